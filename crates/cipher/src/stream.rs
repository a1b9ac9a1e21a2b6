//! RC4 behind RustCrypto's `StreamCipher`.
//!
//! The device only generates keystream, which the CPU XORs with the data. A stream's state is either in the device's
//! slot or on the CPU, and cannot be copied between them: the side that takes over restarts from the key and skips
//! ahead.

use std::fmt;

use cipher::consts::U32;
use cipher::{InOutBuf, InvalidLength, Key, KeyInit, KeySizeUser, StreamCipher, StreamCipherError};
use ctutils::CtEq;
use sprat_crypto::{Algorithm, Direction};
use sprat_fpga::layout::{Cipher, MAX_LENGTH};
use sprat_fpga::{Chain, DeviceKey};
use zeroize::{ZeroizeOnDrop, Zeroizing};

use crate::accelerator::{Accelerator, Route};

/// The minimum keystream of a job, so that small buffers do not need one job each.
const MIN_JOB_BYTES: usize = 1024;
/// A stream beyond this position on the CPU remains there, because the device would have to regenerate all of it.
const MAX_MIGRATION_POSITION: u64 = 4096;

/// A replacement for `rc4::Rc4`. It moves to the device with its first large buffer, and holds a key slot from then on.
pub struct Rc4 {
    key: Zeroizing<Vec<u8>>,
    /// The number of keystream bytes consumed.
    position: u64,
    /// `None` while the device generates the keystream.
    cpu: Option<Box<rc4::Rc4>>,
    /// Runs in step with the device's slot, to verify its keystream. `None` without full verification.
    verifier: Option<Box<rc4::Rc4>>,
    /// The device key, or the reason why the stream is permanently on the CPU.
    device: Result<DeviceKey, Route>,
    /// The last job's keystream, of which the first `used` bytes precede `position`.
    keystream: Zeroizing<Vec<u8>>,
    used: usize,
    accelerator: Accelerator,
}

impl Rc4 {
    /// As `KeyInit::new`.
    pub fn new(accelerator: &Accelerator, key: &Key<Self>) -> Self {
        Self::new_from_slice(accelerator, key).expect("RC4 takes a key of its own size")
    }

    /// As `KeyInit::new_from_slice`. Keys that are not 8, 16, 24 or 32 bytes long are processed on the CPU.
    pub fn new_from_slice(accelerator: &Accelerator, key: &[u8]) -> Result<Self, InvalidLength> {
        let create_cpu_stream = || rc4::Rc4::new_from_slice(key).map(Box::new);
        Ok(Self {
            cpu: Some(create_cpu_stream()?),
            verifier: accelerator.verifies_fully().then(create_cpu_stream).transpose()?,
            key: Zeroizing::new(key.into()),
            position: 0,
            device: accelerator.device().prepare(Algorithm::Rc4, key).ok_or(Route::Unsupported),
            keystream: Zeroizing::default(),
            used: 0,
            accelerator: accelerator.clone(),
        })
    }

    /// As `apply_keystream` on each pair, but with all of them in the device at once.
    pub fn apply_many<'a>(work: impl IntoIterator<Item = (&'a mut Self, &'a mut [u8])>) {
        let mut work: Vec<_> = work.into_iter().collect();
        loop {
            work.retain_mut(|(stream, data)| !stream.apply_without_job(data));
            if work.is_empty() {
                return;
            }
            for group in work.chunk_by_mut(|first, next| first.0.accelerator.shares_device_with(&next.0.accelerator)) {
                Self::run_one_job_each(group);
            }
        }
    }

    /// Processes the prefix of `data` that needs no new job, and leaves the rest in `data`. Returns whether nothing
    /// remains.
    fn apply_without_job(&mut self, data: &mut &mut [u8]) -> bool {
        let (route, len) = match (self.cpu.is_some(), self.get_cpu_route(data.len())) {
            (false, _) => (Route::Device, data.len().min(self.keystream.len() - self.used)),
            (true, Some(reason)) => (reason, data.len()),
            (true, None) => return false,
        };
        let done = data.split_off_mut(..len).expect("it is no longer than the data");
        match &mut self.cpu {
            Some(cpu) => cpu.apply_keystream(done),
            None => {
                InOutBuf::from(done).xor_in2out(&self.keystream[self.used..][..len]);
                self.used += len;
            }
        }
        self.position += len as u64;
        self.accelerator.record_bytes(route, len);
        data.is_empty()
    }

    /// For a stream that is on the CPU, returns why it remains there for a buffer of `len` bytes, or `None` to move it.
    fn get_cpu_route(&self, len: usize) -> Option<Route> {
        match self.device {
            _ if self.accelerator.is_small(len) => Some(Route::Small),
            Err(reason) => Some(reason),
            Ok(_) => (self.position > MAX_MIGRATION_POSITION).then_some(Route::Small),
        }
    }

    fn run_one_job_each(work: &mut [(&mut Self, &mut [u8])]) {
        let accelerator = work[0].0.accelerator.clone();
        let (mut chains, expected): (Vec<_>, Vec<_>) =
            work.iter_mut().map(|(stream, data)| stream.prepare_job(data.len())).unzip();
        let reason = accelerator.run(&mut chains, &|answer| {
            expected[answer.chain].as_ref().is_none_or(|keystream| keystream[..].ct_eq(answer.output).to_bool())
        });
        let finished: Vec<bool> = chains.iter().map(Chain::is_done).collect();
        for ((stream, _), is_finished) in work.iter_mut().zip(finished) {
            if is_finished { stream.cpu = None } else { stream.fall_back_to_cpu(reason) }
        }
    }

    /// Returns the job, and with full verification the keystream that it must produce.
    fn prepare_job(&mut self, requested_len: usize) -> (Chain<'_>, Option<Zeroizing<Vec<u8>>>) {
        // The slot's keystream starts at position 0, regardless of the CPU's position.
        self.used = if self.cpu.is_some() { self.position as usize } else { 0 };
        let len =
            (self.used + requested_len).clamp(MIN_JOB_BYTES, MAX_LENGTH).next_multiple_of(Cipher::Rc4.block_bytes());
        // Reallocation would leave unwiped keystream in memory.
        self.keystream = Zeroizing::new(vec![0; len]);
        let Ok(key) = &self.device else { unreachable!("a stream without a device key needs no job") };
        let expected = self.verifier.as_mut().map(|verifier| {
            let mut keystream = Zeroizing::new(vec![0; len]);
            verifier.apply_keystream(&mut keystream);
            keystream
        });
        (Chain::new(key, Direction::Seal, &[], &mut self.keystream), expected)
    }

    fn fall_back_to_cpu(&mut self, reason: Route) {
        (self.device, self.keystream, self.used) = (Err(reason), Zeroizing::default(), 0);
        self.cpu.get_or_insert_with(|| {
            let mut cpu = Box::new(rc4::Rc4::new_from_slice(&self.key).expect("it took this key before"));
            let (mut skipped, mut remaining) = (Zeroizing::new([0; 256]), self.position);
            while remaining > 0 {
                let len = remaining.min(skipped.len() as u64);
                cpu.write_keystream(&mut skipped[..len as usize]);
                remaining -= len;
            }
            cpu
        });
    }
}

impl StreamCipher for Rc4 {
    fn check_remaining(&self, _: usize) -> Result<(), StreamCipherError> {
        Ok(())
    }

    fn unchecked_apply_keystream_inout(&mut self, data: InOutBuf<'_, '_, u8>) {
        let mut data = data.into_out_with_copied_in();
        if !self.apply_without_job(&mut data) {
            Self::apply_many([(self, data)]);
        }
    }

    fn unchecked_write_keystream(&mut self, data: &mut [u8]) {
        data.fill(0);
        self.unchecked_apply_keystream(data);
    }
}

impl KeySizeUser for Rc4 {
    type KeySize = U32;
}

impl ZeroizeOnDrop for Rc4 {}

impl fmt::Debug for Rc4 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Rc4 { ... }")
    }
}
