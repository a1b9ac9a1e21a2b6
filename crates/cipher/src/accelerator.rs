//! The handle to a device, and the counters of the work done on it and on the CPU.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use sprat_crypto::device::Fault;
use sprat_fpga::{Answer, Chain, Fpga, RawCipherDevice, Settings, SpecError};

/// A device that this process owns until the last clone, and the last cipher made with one, is dropped.
#[derive(Clone)]
pub struct Accelerator {
    shared: Arc<SharedDevice>,
    small_buffer_bytes: usize,
    verifies_fully: bool,
}

struct SharedDevice {
    device: RawCipherDevice,
    jobs: AtomicU64,
    bytes: [AtomicU64; Route::COUNT],
}

/// The work done since the device was opened. Calls that take a single block are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Jobs that the device completed, excluding those that install and erase keys.
    pub jobs: u64,
    /// Bytes that the device processed.
    pub device_bytes: u64,
    /// Bytes that the CPU processed because the buffer was small, or an RC4 stream had advanced too far in small
    /// buffers.
    pub small_bytes: u64,
    /// Bytes that the CPU processed because the image lacks the core, or the core does not support the key length.
    pub unsupported_bytes: u64,
    /// Bytes that the CPU processed because all key slots were in use.
    pub no_key_slot_bytes: u64,
    /// Bytes that the CPU processed or reprocessed because the device had failed.
    pub no_device_bytes: u64,
}

/// Where bytes are processed: on the device, or on the CPU for one of four reasons.
#[derive(Clone, Copy)]
pub(crate) enum Route {
    Device,
    Small,
    Unsupported,
    NoKeySlot,
    NoDevice,
}

impl Accelerator {
    /// Buffers shorter than this are processed on the CPU. [`with_small_buffer_bytes`](Self::with_small_buffer_bytes)
    /// overrides it.
    pub const SMALL_BUFFER_BYTES: usize = 256;

    /// Opens `uio:PATH`, `uio:NAME`, `pci:ADDRESS` or `sim:PATH`, resets the device, and runs known-answer tests for
    /// each of its ciphers. Fails if the device is already in use.
    pub fn open(device: &str) -> Result<Self, Fault> {
        let device = device.parse().map_err(|error: SpecError| Fault(error.to_string()))?;
        Self::open_with(Settings { device, memory_file: None })
    }

    /// As [`open`](Self::open), with explicit settings, for a PCI card that needs a `memory_file`.
    pub fn open_with(settings: Settings) -> Result<Self, Fault> {
        let device = Fpga::new(move || sprat_fpga::open(&settings), true).attach_raw()?;
        let shared = Arc::new(SharedDevice { device, jobs: AtomicU64::new(0), bytes: Default::default() });
        Ok(Self { shared, small_buffer_bytes: Self::SMALL_BUFFER_BYTES, verifies_fully: true })
    }

    /// Ciphers created with the returned accelerator process buffers shorter than `bytes` on the CPU.
    #[must_use]
    pub fn with_small_buffer_bytes(self, bytes: usize) -> Self {
        Self { small_buffer_bytes: bytes, ..self }
    }

    /// By default the CPU recomputes every byte that the device returns, so no call is faster than on the CPU alone.
    /// Ciphers that are made with the result recompute only the first and last block of each CBC job, and none of RC4's
    /// keystream. They return wrong bytes if the device miscomputes anywhere else.
    #[must_use]
    pub fn without_full_verification(self) -> Self {
        Self { verifies_fully: false, ..self }
    }

    /// The fault that disabled the device, if any. The CPU then does all work, and the device can be opened again.
    pub fn fault(&self) -> Option<Fault> {
        self.shared.device.fault()
    }

    /// The counters, summed over all clones and threads.
    pub fn usage(&self) -> Usage {
        let bytes = |route: Route| self.shared.bytes[route as usize].load(Relaxed);
        Usage {
            jobs: self.shared.jobs.load(Relaxed),
            device_bytes: bytes(Route::Device),
            small_bytes: bytes(Route::Small),
            unsupported_bytes: bytes(Route::Unsupported),
            no_key_slot_bytes: bytes(Route::NoKeySlot),
            no_device_bytes: bytes(Route::NoDevice),
        }
    }

    pub(crate) fn device(&self) -> &RawCipherDevice {
        &self.shared.device
    }

    pub(crate) fn verifies_fully(&self) -> bool {
        self.verifies_fully
    }

    pub(crate) fn is_small(&self, len: usize) -> bool {
        len < self.small_buffer_bytes.max(1)
    }

    pub(crate) fn shares_device_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    /// Runs `chains`, and checks each result with `is_correct`. Returns the CPU route for the chains that remain
    /// incomplete.
    pub(crate) fn run(&self, chains: &mut [Chain<'_>], is_correct: &dyn Fn(&Answer<'_>) -> bool) -> Route {
        let mut jobs = 0;
        let mut accept = |answer: &Answer<'_>| {
            let is_accepted = is_correct(answer);
            jobs += u64::from(is_accepted);
            is_accepted
        };
        let result = self.device().run(chains, &mut accept);
        self.shared.jobs.fetch_add(jobs, Relaxed);
        result.map_or(Route::NoDevice, |()| Route::NoKeySlot)
    }

    pub(crate) fn record_bytes(&self, route: Route, bytes: usize) {
        self.shared.bytes[route as usize].fetch_add(bytes as u64, Relaxed);
    }
}

/// Formats the device, its image's cores and its memory on one line.
impl fmt::Display for Accelerator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.device().description())
    }
}

impl fmt::Debug for Accelerator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Accelerator({self})")
    }
}

impl Route {
    const COUNT: usize = Self::NoDevice as usize + 1;
}
