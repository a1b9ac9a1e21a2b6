//! One running copy of a design, through the C interface in `verilator/shim.cpp`.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use libloading::Library;

use crate::verilator::Design;

const RESET_CYCLES: usize = 16;

pub struct Model {
    shim: Shim,
    instance: *mut c_void,
    state: *mut [u8],
    cycles: u64,
}

/// The location of a port in its model's state.
#[derive(Clone, Copy, Debug)]
pub struct Port {
    offset: usize,
    bytes: usize,
}

impl Port {
    pub fn get_offsets(self) -> Range<usize> {
        self.offset..self.offset + self.bytes
    }
}

/// Declares a struct of ports, each named as its field after a prefix.
macro_rules! ports {
    ($name:ident, $prefix:literal, [$($port:ident),* $(,)?]) => {
        #[derive(Clone, Copy)]
        struct $name {
            $($port: $crate::Port,)*
        }

        impl $name {
            fn of(model: &$crate::Model) -> anyhow::Result<Self> {
                Ok(Self { $($port: model.port(concat!($prefix, stringify!($port)))?,)* })
            }
        }
    };
}
pub(crate) use ports;

impl Model {
    /// Builds the design if necessary. Its inputs, registers and RAMs start with contents drawn from `seed`.
    pub fn new(design: &Design, seed: u64) -> Result<Self> {
        let shim = design.build(Shim::load)?;
        let waveform = CString::new(design.waveform.clone().unwrap_or_default().as_os_str().as_bytes())?;
        // Verilator takes zero to mean an unrepeatable seed.
        let seed = (seed % c_int::MAX as u64) as c_int + 1;
        let mut bytes = 0;
        // SAFETY: the path ends with a NUL and is not kept, and the second call gets the instance that the first made.
        let (instance, state) = unsafe {
            let instance = (shim.new)(seed, waveform.as_ptr());
            (instance, (shim.state)(instance, &mut bytes))
        };
        Ok(Self { shim, instance, state: std::ptr::slice_from_raw_parts_mut(state, bytes), cycles: 0 })
    }

    pub fn port(&self, name: &str) -> Result<Port> {
        let (text, mut port) = (CString::new(name)?, Port { offset: 0, bytes: 0 });
        // SAFETY: the instance is alive, and the other pointers are to locals.
        let found = unsafe { (self.shim.port)(self.instance, text.as_ptr(), &mut port.offset, &mut port.bytes) };
        ensure!(found, "the design has no port {name}");
        Ok(port)
    }

    /// Holds `rst_ni` low, with these inputs at zero. Assertions are enabled at the end of the first reset.
    pub fn reset(&mut self, zeroed_inputs: &[Port]) -> Result<()> {
        let reset = self.port("rst_ni")?;
        zeroed_inputs.iter().chain([&reset]).for_each(|&port| self.set(port, 0u8));
        for _ in 0..RESET_CYCLES {
            self.settle().and(self.rise()).ok();
        }
        self.set(reset, true);
        // SAFETY: the instance is alive.
        unsafe { (self.shim.start_asserting)(self.instance) };
        Ok(())
    }

    /// The first half of a cycle: the outputs follow the inputs, to what the next edge will see.
    #[inline]
    pub fn settle(&mut self) -> Result<()> {
        self.clock(false)
    }

    /// The second half of a cycle: the clock's rising edge.
    #[inline]
    pub fn rise(&mut self) -> Result<()> {
        self.cycles += 1;
        self.clock(true)
    }

    pub fn cycles(&self) -> u64 {
        self.cycles
    }

    /// For ports of up to 64 bits.
    #[inline]
    pub fn get(&self, port: Port) -> u64 {
        match self.state()[port.get_offsets()] {
            [byte] => byte.into(),
            [a, b] => u16::from_le_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            ref bytes => u64::from_le_bytes(bytes.try_into().expect("a port of up to 64 bits")),
        }
    }

    #[inline]
    pub fn is_high(&self, port: Port) -> bool {
        self.state()[port.offset] != 0
    }

    /// For ports of up to 64 bits. The value must fit.
    #[inline]
    pub fn set(&mut self, port: Port, value: impl Into<u64>) {
        let value = value.into().to_le_bytes();
        match self.port_mut(port) {
            [byte] => *byte = value[0],
            bytes => bytes.copy_from_slice(&value[..bytes.len()]),
        }
    }

    /// The port's top bytes, the highest first.
    pub fn get_bytes(&self, port: Port, bytes: &mut [u8]) {
        bytes.iter_mut().zip(self.state()[port.get_offsets()].iter().rev()).for_each(|(to, from)| *to = *from);
    }

    /// The inverse of [`get_bytes`](Self::get_bytes).
    pub fn set_bytes(&mut self, port: Port, bytes: &[u8]) {
        self.port_mut(port).iter_mut().rev().zip(bytes).for_each(|(to, from)| *to = *from);
    }

    /// Every register and RAM, as Verilator lays them out.
    #[inline]
    pub fn state(&self) -> &[u8] {
        // SAFETY: the state lives as long as the instance, which changes it only in calls that take `&mut self`.
        unsafe { &*self.state }
    }

    #[inline]
    fn port_mut(&mut self, port: Port) -> &mut [u8] {
        // SAFETY: as in `state`; and a port is plain data, for which any bytes are valid.
        unsafe { &mut (&mut *self.state)[port.get_offsets()] }
    }

    #[inline]
    fn clock(&mut self, level: bool) -> Result<()> {
        // SAFETY: the instance is alive, and no reference into its state is.
        let failure = unsafe { (self.shim.clock)(self.instance, level) };
        if !failure.is_null() {
            // SAFETY: the text ends with a NUL, and stays until the next call.
            bail!("in cycle {}: {}", self.cycles, unsafe { CStr::from_ptr(failure) }.to_string_lossy());
        }
        Ok(())
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        // SAFETY: the instance is alive, and is not used again.
        unsafe { (self.shim.delete)(self.instance) }
    }
}

struct Shim {
    new: unsafe extern "C" fn(c_int, *const c_char) -> *mut c_void,
    delete: unsafe extern "C" fn(*mut c_void),
    state: unsafe extern "C" fn(*mut c_void, *mut usize) -> *mut u8,
    port: unsafe extern "C" fn(*mut c_void, *const c_char, *mut usize, *mut usize) -> bool,
    start_asserting: unsafe extern "C" fn(*mut c_void),
    clock: unsafe extern "C" fn(*mut c_void, bool) -> *const c_char,
}

impl Shim {
    fn load(path: &Path) -> Result<Self> {
        // SAFETY: we built this library from shim.cpp, whose functions have the types above. It is never unloaded, so
        // they stay valid, and so do the destructors of its thread-local variables.
        unsafe {
            let library = Box::leak(Box::new(Library::new(path)?));
            Ok(Self {
                new: *library.get(b"sprat_new")?,
                delete: *library.get(b"sprat_delete")?,
                state: *library.get(b"sprat_state")?,
                port: *library.get(b"sprat_port")?,
                start_asserting: *library.get(b"sprat_start_asserting")?,
                clock: *library.get(b"sprat_clock")?,
            })
        }
    }
}
