//! CBC on many packets at once.

mod aes;
mod decrypt;
mod des;
mod driver;
mod encrypt;
mod idea;
mod kernel;
mod key_table;

use std::ops::Range;

use sprat_crypto::{Algorithm, Cipher, Direction, Mode, Secret};

use self::driver::{Cbc, CbcDriver};
use self::kernel::Kernel;
use crate::instructions::with_vectors;
use crate::vectors::Vectors;
use crate::{InstructionSet, MinBatchSize};

/// Round keys, in the representation and order that the kernel uses.
pub struct CbcKey {
    family: CipherFamily,
    encryption_keys: Secret,
    decryption_keys: Secret,
}

/// The CBC operation on one packet.
#[derive(Clone)]
pub struct CbcJob<'a> {
    /// The packet's key.
    pub key: &'a CbcKey,
    /// The range in the buffer of the IV, followed by whole blocks.
    pub bytes: Range<usize>,
}

/// The CBC kernels, with the scratch space of one thread.
pub struct CbcKernels {
    des: Box<dyn Cbc>,
    idea: Box<dyn Cbc>,
    aes: Option<Box<dyn Cbc>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CipherFamily {
    Des,
    Idea,
    Aes,
}

impl CbcKey {
    /// Expands `key`, which must have the cipher's key length. Returns `None` if the cipher has no kernel for
    /// `instructions`.
    pub fn new(instructions: InstructionSet, cipher: &Cipher, key: &[u8]) -> Option<Self> {
        let (family, [encryption_keys, decryption_keys]) = match (cipher.mode, cipher.algorithm) {
            (Mode::Cbc, Algorithm::Des | Algorithm::TripleDes) => (CipherFamily::Des, des::expand(key)),
            (Mode::Cbc, Algorithm::Idea) => (CipherFamily::Idea, idea::expand(key)),
            (Mode::Cbc, Algorithm::Aes) => {
                (CipherFamily::Aes, with_vectors!(instructions, simd => aes::expand(simd.aes()?, key)))
            }
            _ => return None,
        };
        Some(Self { family, encryption_keys, decryption_keys })
    }

    /// Keys can share a batch if they have the same kernel and the same number of rounds.
    fn get_batch_class(&self) -> (CipherFamily, usize) {
        (self.family, self.encryption_keys.len())
    }
}

impl CbcJob<'_> {
    #[inline(always)]
    fn count_blocks<K: Kernel>(&self) -> usize {
        (self.bytes.end - self.bytes.start) / K::BLOCK_LEN - 1
    }
}

impl CbcKernels {
    /// Creates the kernels for `instructions`.
    pub fn new(instructions: InstructionSet, min_batch_size: MinBatchSize) -> Self {
        with_vectors!(instructions, simd => Self {
            des: CbcDriver::boxed(des::Des(simd), min_batch_size),
            idea: CbcDriver::boxed(idea::Idea(simd), min_batch_size),
            aes: simd.aes().map(|rounds| CbcDriver::boxed(aes::Aes(rounds), min_batch_size)),
        })
    }

    /// Encrypts or decrypts in place at most [`MAX_JOBS`](crate::MAX_JOBS) chains, which must not overlap. It reorders
    /// `chains` and modifies their ranges.
    pub fn run(&mut self, direction: Direction, buffer: &mut [u8], chains: &mut [CbcJob<'_>]) {
        chains.sort_unstable_by_key(|chain| chain.key.get_batch_class());
        for chains in chains.chunk_by_mut(|a, b| a.key.get_batch_class() == b.key.get_batch_class()) {
            let kernel = match chains[0].key.family {
                CipherFamily::Des => &mut self.des,
                CipherFamily::Idea => &mut self.idea,
                CipherFamily::Aes => self.aes.as_mut().expect("the key was expanded with AES instructions"),
            };
            match direction {
                Direction::Seal => kernel.encrypt(buffer, chains),
                Direction::Open => kernel.decrypt(buffer, chains),
            }
        }
    }
}
