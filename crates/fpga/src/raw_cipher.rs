//! Raw cipher jobs, which have no ESP framing and no MAC: CBC, or the keystream of a stream cipher.

use std::collections::VecDeque;
use std::sync::Arc;

use sprat_crypto::device::{Attachment, Fault, Ring, SubmitError};
use sprat_crypto::{Algorithm, Direction, JobStatus, RawCipher};
use zeroize::Zeroizing;

use crate::attachment::AttachedDevice;
use crate::job::{Job, PacketLayout};
use crate::key::{Cores, SlotKey, find_core};
use crate::layout::{Cipher, Descriptor, Hash, MAX_LENGTH, Mode};
use crate::opened::add_device_name;
use crate::ring::FpgaRing;
use crate::waiting::{CompletionWaiter, ProgressWatchdog};

/// A device that is attached for raw cipher jobs. Threads may share it, and dropping it detaches the device.
pub struct RawCipherDevice(pub(crate) Arc<AttachedDevice>);

/// A raw cipher key. It is installed with its first job, and erased from the device when it is dropped. The position of
/// a stream cipher in its keystream is stored only in the key slot, so such a key is never evicted.
pub struct DeviceKey(Box<SlotKey>);

/// A buffer of whole blocks that is encrypted or decrypted in place, by jobs that run one after another.
pub struct Chain<'a> {
    key: &'a SlotKey,
    direction: Direction,
    iv: [u8; 16],
    rest: &'a mut [u8],
}

/// The input and output of a completed job, before the output overwrites the input.
pub struct Answer<'a> {
    /// The index of the job's chain in the slice that was passed to [`RawCipherDevice::run`].
    pub chain: usize,
    /// The job's IV.
    pub iv: &'a [u8],
    /// The job's input.
    pub input: &'a [u8],
    /// The output that the device computed.
    pub output: &'a [u8],
}

impl RawCipherDevice {
    /// A description of the device and its image, in one line.
    pub fn description(&self) -> String {
        self.0.description()
    }

    /// Every cipher that the image has a core for, in each key length.
    pub fn ciphers(&self) -> impl Iterator<Item = RawCipher> {
        RawCipher::all().filter(|cipher| self.find_cores(cipher.algorithm, cipher.key_len).is_some())
    }

    /// Returns `None` if the image has no core for `algorithm`, or the core does not accept the length of `key`.
    pub fn prepare(&self, algorithm: Algorithm, key: &[u8]) -> Option<DeviceKey> {
        self.find_cores(algorithm, key.len()).map(|cores| DeviceKey(Box::new(SlotKey::new(cores, key, &[]))))
    }

    /// Runs `chains` concurrently, and returns when each has finished or has found no free key slot. Their keys must
    /// come from this device, and no two chains may share a stream cipher key.
    ///
    /// A result for which `approve` returns false is an error. An error detaches the device permanently, and leaves the
    /// unprocessed input of each chain unchanged.
    pub fn run(&self, chains: &mut [Chain<'_>], approve: &mut dyn FnMut(&Answer<'_>) -> bool) -> Result<(), Fault> {
        self.run_chains(chains, approve).map_err(|fault| {
            let first = self.0.engine.fail(fault);
            // The next attach confirms that the device has stopped.
            _ = self.0.detach();
            add_device_name(&self.0.device, first)
        })
    }

    /// The error that made the device unusable, if one has occurred.
    pub fn fault(&self) -> Option<Fault> {
        self.0.engine.check_health().err().map(|fault| add_device_name(&self.0.device, fault))
    }

    pub(crate) fn run_chains(
        &self,
        chains: &mut [Chain<'_>],
        approve: &mut dyn FnMut(&Answer<'_>) -> bool,
    ) -> Result<(), Fault> {
        self.0.engine.check_health()?;
        let mut ring = FpgaRing::new(self.0.engine.clone(), self.0.clone());
        let mut ready: VecDeque<usize> = (0..chains.len()).filter(|&index| !chains[index].is_done()).collect();
        let mut scratch = Zeroizing::new(vec![0; chains.iter().map(Chain::job_len).max().unwrap_or(0)]);
        let (mut running_count, mut watchdog, mut waiter) = (0, ProgressWatchdog::new(), CompletionWaiter::new());
        while running_count > 0 || !ready.is_empty() {
            while let Some(&index) = ready.front() {
                match chains[index].push(&mut ring, index as u32) {
                    Ok(()) => running_count += 1,
                    Err(SubmitError::Full) => break,
                    Err(SubmitError::NoKeySlot | SubmitError::Unsupported) => {}
                }
                ready.pop_front();
            }
            ring.ring_doorbell();
            let previous_count = running_count;
            while let Some(ticket) = ring.poll()? {
                let (index, chain) = (ticket as usize, &mut chains[ticket as usize]);
                let output = &mut scratch[..chain.job_len()];
                let outcome = ring.take(output);
                self.0.engine.check_health()?;
                ring.check_present()?;
                let answer = Answer { chain: index, iv: chain.iv(), input: &chain.rest[..output.len()], output };
                if outcome != JobStatus::Done || !approve(&answer) {
                    return Err(Fault("it computes wrongly; run `sprat fpga selftest`".into()));
                }
                chain.advance(output);
                running_count -= 1;
                if !chain.is_done() {
                    ready.push_back(index);
                }
            }
            if running_count < previous_count {
                (watchdog, waiter) = (ProgressWatchdog::new(), waiter.restart_spin());
            } else if running_count > 0 || !ready.is_empty() {
                watchdog.check(&self.0)?;
                waiter.wait(&mut ring)?;
            }
        }
        Ok(())
    }

    fn find_cores(&self, algorithm: Algorithm, key_len: usize) -> Option<Cores> {
        let cipher = find_core(algorithm).filter(|core| core.key_bytes().contains(&key_len))?;
        let cores = Cores { cipher, mode: if cipher.is_stream() { Mode::Ecb } else { Mode::Cbc }, hash: Hash::None };
        self.0.engine.capabilities.has(cores).then_some(cores)
    }
}

impl DeviceKey {
    /// The cipher core that this key is for.
    pub fn core(&self) -> Cipher {
        self.0.cores.cipher
    }
}

impl<'a> Chain<'a> {
    /// `iv` is one block. A stream cipher ignores it, so it may then be empty.
    pub fn new(key: &'a DeviceKey, direction: Direction, iv: &[u8], data: &'a mut [u8]) -> Self {
        assert!(data.len().is_multiple_of(key.core().block_bytes()), "a chain is whole blocks");
        let mut chain = Self { key: &key.0, direction, iv: [0; 16], rest: data };
        chain.iv[..iv.len()].copy_from_slice(iv);
        chain
    }

    /// Whether all input has been processed.
    pub fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    /// Returns the IV of the next job and the unprocessed input.
    pub fn rest(&mut self) -> (&[u8], &mut [u8]) {
        (&self.iv[..self.block_len()], self.rest)
    }

    fn push(&self, ring: &mut FpgaRing, ticket: u32) -> Result<(), SubmitError> {
        let (packet, mode) = (&self.rest[..self.job_len()], self.key.cores.mode);
        let layout = PacketLayout::raw(self.direction, packet.len());
        let descriptor = Descriptor { iv: self.iv, ..layout.build_base_descriptor(mode) };
        ring.push_job(self.key, &Job { ticket, layout, packet, descriptor })
    }

    fn advance(&mut self, output: &[u8]) {
        let (done, block_len) = (
            self.rest.split_off_mut(..output.len()).expect("the output is no longer than the remaining input"),
            self.block_len(),
        );
        if self.key.cores.mode == Mode::Cbc {
            let ciphertext = if self.direction == Direction::Seal { output } else { &*done };
            self.iv[..block_len].copy_from_slice(&ciphertext[ciphertext.len() - block_len..]);
        }
        done.copy_from_slice(output);
    }

    fn iv(&self) -> &[u8] {
        &self.iv[..self.block_len()]
    }

    fn job_len(&self) -> usize {
        self.rest.len().min(MAX_LENGTH)
    }

    fn block_len(&self) -> usize {
        self.key.cores.cipher.block_bytes()
    }
}
