//! The register file of a device whose identity and version have been verified.

use sprat_crypto::device::Fault;

use crate::layout::{IDENTITY, RING_REGISTER_STRIDE, RING_REGISTERS, RINGS, State, VERSION, register};
use crate::mapping::{Mapping, Window};

pub struct Registers(Mapping);

impl Registers {
    pub const LEN: usize = Self::get_ring_offset(RINGS, 0);

    pub fn identify(window: &Window) -> Result<Self, Fault> {
        if window.len < Self::LEN {
            return Err(Fault(format!("its registers span {} bytes, too few for a sprat accelerator", window.len)));
        }
        let registers = Self(window.map("its registers")?);
        let identity = registers.read(register::IDENTITY)?;
        if identity as usize != IDENTITY {
            return Err(Fault(format!(
                "it is no sprat accelerator, as its identity is {identity:#010x} and not {IDENTITY:#010x}; \
                 check the address, and that the bitstream is loaded"
            )));
        }
        match registers.read(register::VERSION)? as usize {
            VERSION => Ok(registers),
            other => Err(Fault(format!(
                "its registers are of version {other}, and this sprat knows version {VERSION}; \
                 rebuild the bitstream from this release's hw/rtl"
            ))),
        }
    }

    pub const fn get_ring_offset(ring: usize, register: usize) -> usize {
        RING_REGISTERS + ring * RING_REGISTER_STRIDE + register
    }

    pub fn read(&self, register: usize) -> Result<u32, Fault> {
        match self.0.read_u32(register) {
            u32::MAX => Err(Fault("its registers read as all ones: the device is gone, or has no power".into())),
            value => Ok(value),
        }
    }

    #[inline]
    pub fn write(&self, register: usize, value: impl Into<u32>) {
        self.0.write_u32(register, value.into());
    }

    pub fn read_state(&self) -> Result<State, Fault> {
        let number = self.read(register::STATE)?;
        State::ALL.get(number as usize).copied().ok_or_else(|| Fault(format!("it reports the unknown state {number}")))
    }
}

/// Formats a variant of one of the layout's enums in snake case, as the register reference spells it.
pub fn format_enum_name(value: impl std::fmt::Debug) -> String {
    let words = format!("{value:?}").chars().enumerate().fold(String::new(), |mut text, (index, letter)| {
        text.extend((index > 0 && letter.is_uppercase()).then_some('_').into_iter().chain([letter]));
        text
    });
    words.to_lowercase()
}
