//! The address of packet memory, and the offsets of the rings in it.

use rand::RngExt;
use sprat_fpga::layout::{Completion, Descriptor, RINGS};

use crate::bench::Rng;

#[derive(Clone, Copy, Debug)]
pub struct MemoryLayout {
    pub base: u64,
    pub size: usize,
    pub ring_order: u32,
}

impl MemoryLayout {
    const SIZE: usize = 8 << 20;

    /// It straddles a multiple of 4 GiB, so that offsets carry into the high half of the address.
    pub(super) fn random(rng: &mut Rng) -> Self {
        let base = (rng.random_range(1..1 << 20) << 32) - (rng.random_range(1..64) << 12);
        Self { base, size: Self::SIZE, ring_order: 0 }
    }

    pub fn entries(self) -> usize {
        1 << self.ring_order
    }

    /// The offset of a ring's descriptor number `count`, which wraps at the ring's size.
    pub fn descriptor(self, ring: usize, count: usize) -> usize {
        Descriptor::LEN * (ring * self.entries() + count % self.entries())
    }

    pub fn completion(self, ring: usize, count: usize) -> usize {
        self.descriptor(RINGS, 0) + Completion::LEN * (ring * self.entries() + count % self.entries())
    }

    /// The lowest offset that a buffer may have.
    pub fn buffers(self) -> usize {
        self.completion(RINGS, 0)
    }
}
