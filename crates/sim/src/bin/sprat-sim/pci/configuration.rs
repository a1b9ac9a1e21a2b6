//! The card's configuration space: a type 0 header, and no capabilities.

use super::Placement;
use super::memory::CARD_MEMORY_BYTES;
use super::protocol::Access;
use crate::board::REGISTER_BYTES;

const VENDOR: u32 = 0x1234;
const DEVICE: u32 = 0x5350;
/// An encryption controller of no particular kind.
const CLASS: u32 = 0x10_80_00;

const IDENTITY: usize = 0x00;
const COMMAND_AND_STATUS: usize = 0x04;
const REVISION_AND_CLASS: usize = 0x08;
const INTERRUPT_LINE_AND_PIN: usize = 0x3c;
const HEADER_WORDS: usize = 16;

const MEMORY_ENABLE: u32 = 1 << 1;
const BUS_MASTER: u32 = 1 << 2;
const INTERRUPT_DISABLE: u32 = 1 << 10;
const INTERRUPT_STATUS: u32 = 1 << 19;
const PIN_A: u32 = 1 << 8;

pub struct Configuration {
    words: [Word; HEADER_WORDS],
}

#[derive(Clone, Copy, Default)]
struct Word {
    value: u32,
    writable: u32,
}

/// Each is its offset. Low bits of zero make them 32-bit memory that is not prefetchable.
#[derive(Clone, Copy)]
pub enum Bar {
    Registers = 0x10,
    Memory = 0x18,
}

impl Configuration {
    pub fn new(placement: Placement) -> Self {
        let memory_bytes = if placement == Placement::Card { CARD_MEMORY_BYTES as u32 } else { 0 };
        let mut words = [Word::default(); HEADER_WORDS];
        for (offset, value, writable) in [
            (IDENTITY, DEVICE << 16 | VENDOR, 0),
            (COMMAND_AND_STATUS, 0, MEMORY_ENABLE | BUS_MASTER | INTERRUPT_DISABLE),
            (REVISION_AND_CLASS, CLASS << 8, 0),
            (Bar::Registers as usize, 0, (REGISTER_BYTES as u32).wrapping_neg()),
            (Bar::Memory as usize, 0, memory_bytes.wrapping_neg()),
            (INTERRUPT_LINE_AND_PIN, PIN_A, 0xff),
        ] {
            words[offset / 4] = Word { value, writable };
        }
        Self { words }
    }

    /// Performs the access, and returns the read value.
    pub fn access(&mut self, Access { address, bytes, written }: Access, is_interrupting: bool) -> u64 {
        let status = &mut self.words[COMMAND_AND_STATUS / 4].value;
        *status = if is_interrupting { *status | INTERRUPT_STATUS } else { *status & !INTERRUPT_STATUS };

        let Some(word) = self.words.get_mut(address as usize / 4) else { return 0 };
        let shift = 8 * (address % 4);
        let covered = u32::MAX >> (32 - 8 * bytes.min(4)) << shift;
        if let Some(value) = written {
            let changed = covered & word.writable;
            word.value = word.value & !changed | (value as u32) << shift & changed;
        }
        u64::from((word.value & covered) >> shift)
    }

    pub fn is_bus_master(&self) -> bool {
        self.is_command_bit_set(BUS_MASTER)
    }

    /// The BAR that claims an access, and the access with its address made an offset.
    pub fn decode(&self, access: Access) -> Option<(Bar, Access)> {
        let claim = |bar: Bar| {
            let Word { value: base, writable } = self.words[bar as usize / 4];
            let address = access.address.checked_sub(base.into())?;
            (address < writable.wrapping_neg().into()).then_some((bar, Access { address, ..access }))
        };
        claim(Bar::Registers).or_else(|| claim(Bar::Memory)).filter(|_| self.is_command_bit_set(MEMORY_ENABLE))
    }

    fn is_command_bit_set(&self, bit: u32) -> bool {
        self.words[COMMAND_AND_STATUS / 4].value & bit != 0
    }
}
