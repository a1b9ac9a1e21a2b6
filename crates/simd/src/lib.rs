//! The `simd` backend. aws-lc-rs runs the AEADs. CBC encryption and HMAC are serial within a packet, so this crate's
//! kernels process a different packet in each vector lane.
//!
//! No kernel has a branch or a memory address that depends on a key or on a packet's contents. Packet lengths, and
//! which packets share a key, are not secret.
//!
//! Code that is generic over vectors is `#[inline(always)]` and uses indexed loops instead of closures, because it must
//! be inlined into one function that is compiled for the instruction set.
#![cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(unused))]
#![warn(missing_docs)]

mod aead;
pub mod cbc;
pub mod hmac;
mod instructions;
mod min_batch_size;
mod queue;
mod schedule;
mod vectors;

pub use instructions::InstructionSet;
pub use min_batch_size::MinBatchSize;
pub use schedule::MAX_JOBS;
use sprat_crypto::{Backend, CpuQueue, InstallError, Key, Keys, Queue, Software, Suite};

use self::queue::{LaneKey, LaneQueue};

/// The multi-buffer SIMD backend.
#[derive(Clone, Copy, Debug)]
pub struct Simd {
    /// The instruction set of the kernels. With `None`, all suites except the AEADs use the `software` backend.
    pub instructions: Option<InstructionSet>,
    /// The batch size from which the kernels use their lanes.
    pub min_batch_size: MinBatchSize,
}

impl Default for Simd {
    fn default() -> Self {
        Self { instructions: InstructionSet::list_available().next(), min_batch_size: MinBatchSize::Measured }
    }
}

impl Backend for Simd {
    fn name(&self) -> &'static str {
        "simd"
    }

    fn install(&self, suite: Suite, keys: &Keys) -> Result<Key, InstallError> {
        match (aead::select_algorithm(suite), self.instructions.zip(suite.integrity())) {
            (Some(algorithm), _) => Ok(CpuQueue::key(self.name(), aead::AeadKey::new(algorithm, suite, keys)?)),
            (None, Some((instructions, mac))) => {
                Ok(Key::new(self.name(), LaneKey::new(instructions, suite, mac.hash, keys)?))
            }
            (None, None) => Software.install(suite, keys),
        }
    }

    fn open_queue(&self) -> Box<dyn Queue> {
        match self.instructions {
            Some(instructions) => Box::new(LaneQueue::new(instructions, self.min_batch_size)),
            None => Box::new(CpuQueue::default()),
        }
    }
}
