//! The partitioning of packet memory.
//!
//! The rings come first. The remainder is two regions of equal size: plaintext and key records are stored only in the
//! first, and ciphertext only in the second. No buffer that is sent as ciphertext has therefore ever held plaintext.

use std::ops::Range;

use sprat_crypto::device::Fault;

use crate::layout::{Completion, Descriptor, RINGS};

/// The unit of the `memory_base` and `memory_size` registers.
const PAGE_LEN: usize = 4096;
const ADDRESS_BITS: u32 = 52;
/// Holds the rings, and the input and output of one packet of the maximum length.
const MIN_SIZE: usize = 32 << 10;
const MAX_ENTRIES: usize = 256;
/// The memory for the input and output of one TCP burst of 45 packets of 1,500 bytes, which each queue pair needs.
const BURST_LEN: usize = 160 << 10;
const BYTES_PER_ENTRY: usize = RINGS * (Descriptor::LEN + Completion::LEN);

#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub size: usize,
    pub entries: usize,
    /// The number of queue pairs in use.
    pub pairs: usize,
}

impl Geometry {
    /// Enough for full rings of jumbo packets.
    pub const MAX_SIZE: usize = 16 << 20;

    pub fn fit(len: usize, bus_address: u64) -> Result<Self, Fault> {
        let size = len.min(Self::MAX_SIZE) / PAGE_LEN * PAGE_LEN;
        if size < MIN_SIZE {
            return Err(Fault(format!("its packet memory has {len} bytes; give it at least {MIN_SIZE}")));
        }
        if !bus_address.is_multiple_of(PAGE_LEN as u64) || bus_address > (1 << ADDRESS_BITS) - size as u64 {
            return Err(Fault(format!(
                "its packet memory is at {bus_address:#x}; put it at a multiple of {PAGE_LEN}, below 2^{ADDRESS_BITS}"
            )));
        }
        // The rings take at most a sixth of the memory.
        let entries = MAX_ENTRIES.min(1 << (size / 6 / BYTES_PER_ENTRY).ilog2());
        Ok(Self { size, entries, pairs: ((size - entries * BYTES_PER_ENTRY) / BURST_LEN).clamp(1, RINGS) })
    }

    pub fn descriptors(&self, pair: usize) -> usize {
        pair * self.entries * Descriptor::LEN
    }

    pub fn completions(&self, pair: usize) -> usize {
        self.descriptors(RINGS) + pair * self.entries * Completion::LEN
    }

    /// A queue pair's part of the plaintext region.
    pub fn plaintext_buffers(&self, pair: usize) -> Range<usize> {
        let (first, len_per_pair) = (self.completions(RINGS), self.ciphertext_offset() / self.pairs);
        first + pair * len_per_pair..first + (pair + 1) * len_per_pair
    }

    /// The distance from each plaintext buffer to the ciphertext buffer of the same job.
    pub fn ciphertext_offset(&self) -> usize {
        let region_len = (self.size - self.completions(RINGS)) / 2;
        region_len - region_len % (self.pairs * crate::arena::ALIGNMENT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::MAX_LENGTH;

    #[test]
    fn every_size_gives_each_pair_disjoint_regions_for_the_longest_packet() {
        for len in (MIN_SIZE..20 << 20).step_by(PAGE_LEN + 1000) {
            let geometry = Geometry::fit(len, 0).unwrap();
            let (first, last) = (geometry.plaintext_buffers(0), geometry.plaintext_buffers(geometry.pairs - 1));
            assert_eq!(first.start, 288 * geometry.entries);
            assert!(first.len() > MAX_LENGTH + 512 && geometry.entries >= 16);
            assert!(last.end <= first.start + geometry.ciphertext_offset(), "the regions overlap in {len} bytes");
            assert!(last.end + geometry.ciphertext_offset() <= geometry.size && geometry.size <= len);
        }
    }

    #[test]
    fn unrepresentable_size_or_address_is_rejected() {
        for (len, address) in [(MIN_SIZE - 1, 0), (MIN_SIZE, 0x800), (MIN_SIZE, (1 << 52) - 4096), (MIN_SIZE, !0xfff)] {
            assert!(Geometry::fit(len, address).is_err(), "{len} at {address:#x}");
        }
    }
}
