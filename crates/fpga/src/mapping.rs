//! Memory that is shared with a device. Every access is aligned, volatile and bounds-checked.

use std::fs::File;

use memmap2::{MmapOptions, MmapRaw};
use serde::{Deserialize, Serialize};
use sprat_crypto::device::Fault;

const WORD_LEN: usize = size_of::<u64>();

/// The part of a file that holds registers or packet memory.
#[derive(Serialize, Deserialize)]
pub struct Window {
    #[serde(with = "sprat_ipc::descriptor")]
    pub file: File,
    pub offset: u64,
    pub len: usize,
}

pub struct Mapping(MmapRaw);

impl Window {
    pub fn whole(file: File) -> Result<Self, Fault> {
        let len = file.metadata().map_err(|error| Fault(format!("cannot learn a mapping's size: {error}")))?.len();
        Ok(Self { file, offset: 0, len: usize::try_from(len).unwrap_or(usize::MAX) })
    }

    pub fn map(&self, description: &str) -> Result<Mapping, Fault> {
        if !self.offset.is_multiple_of(WORD_LEN as u64) {
            return Err(Fault(format!("cannot map {description}, whose address is not a multiple of {WORD_LEN}")));
        }
        let mapped = MmapOptions::new().offset(self.offset).len(self.len).map_raw(&self.file);
        mapped.map(Mapping).map_err(|error| Fault(format!("cannot map {description}: {error}")))
    }
}

#[expect(unsafe_code)]
impl Mapping {
    pub fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }

    #[inline]
    pub fn read_u32(&self, offset: usize) -> u32 {
        // SAFETY: `get_pointer` has checked the bounds and alignment, and no reference into the mapping exists.
        u32::from_le(unsafe { self.get_pointer::<u32>(offset, 1).read_volatile() })
    }

    #[inline]
    pub fn write_u32(&self, offset: usize, value: u32) {
        // SAFETY: as in `read_u32`.
        unsafe { self.get_pointer::<u32>(offset, 1).write_volatile(value.to_le()) }
    }

    /// Reads whole words, and so up to 7 bytes more than it returns.
    #[inline]
    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        let first = self.get_pointer::<u64>(offset, bytes.len().div_ceil(WORD_LEN));
        // SAFETY: as in `read_u32`, since `index` stays under the count that `get_pointer` was given.
        let load = |index| unsafe { first.add(index).read_volatile() }.to_ne_bytes();
        let (words, rest) = bytes.as_chunks_mut();
        words.iter_mut().enumerate().for_each(|(index, word)| *word = load(index));
        if !rest.is_empty() {
            rest.iter_mut().zip(load(words.len())).for_each(|(byte, loaded)| *byte = loaded);
        }
    }

    /// Writes whole words, and pads the last one with zeros.
    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let first = self.get_pointer::<u64>(offset, bytes.len().div_ceil(WORD_LEN));
        // SAFETY: as in `read`.
        let store = |index, word| unsafe { first.add(index).write_volatile(word) };
        let (words, rest) = bytes.as_chunks();
        words.iter().enumerate().for_each(|(index, word)| store(index, u64::from_ne_bytes(*word)));
        if !rest.is_empty() {
            store(words.len(), rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)).to_le());
        }
    }

    #[inline]
    pub fn zero(&self, offset: usize, len: usize) {
        self.fill(offset, len, [0; WORD_LEN]);
    }

    /// Repeats `word` over `len` bytes, rounded up to whole words.
    #[inline]
    pub fn fill(&self, offset: usize, len: usize, word: [u8; WORD_LEN]) {
        let word_count = len.div_ceil(WORD_LEN);
        let first = self.get_pointer::<u64>(offset, word_count);
        for index in 0..word_count {
            // SAFETY: as in `read`.
            unsafe { first.add(index).write_volatile(u64::from_ne_bytes(word)) }
        }
    }

    /// The mapping is word-aligned, so an aligned offset gives an aligned address.
    #[inline]
    fn get_pointer<T>(&self, offset: usize, count: usize) -> *mut T {
        let fits =
            self.0.len().checked_sub(offset).is_some_and(|remaining_len| count <= remaining_len / size_of::<T>());
        assert!(
            fits && offset.is_multiple_of(size_of::<T>()),
            "out-of-bounds or unaligned device access at offset {offset}"
        );
        self.0.as_mut_ptr().wrapping_add(offset).cast()
    }
}

/// Memory barriers for DMA. Rust's fences order accesses only among CPUs, and on Arm a device is in the outer shareable
/// domain.
pub mod barrier {
    /// Earlier writes to packet memory have completed before a later register write starts, as with Linux's `wmb`.
    /// Ordering them is not enough: the registers and the memory are on separate AXI ports.
    #[inline]
    pub fn before_doorbell() {
        #[cfg(any(target_arch = "aarch64", target_arch = "arm"))]
        #[expect(unsafe_code)]
        // SAFETY: a barrier changes no register and no memory.
        unsafe {
            std::arch::asm!("dsb st", options(nostack, preserves_flags));
        }
        apply_portable_fence();
    }

    /// The device sees earlier writes to packet memory before later ones, as with Linux's `dma_wmb`.
    #[inline]
    pub fn after_writes() {
        #[cfg(any(target_arch = "aarch64", target_arch = "arm"))]
        #[expect(unsafe_code)]
        // SAFETY: a barrier changes no register and no memory.
        unsafe {
            std::arch::asm!("dmb oshst", options(nostack, preserves_flags));
        }
        apply_portable_fence();
    }

    /// Earlier reads complete before any later access, as with Linux's `dma_rmb`.
    #[inline]
    pub fn after_reads() {
        #[cfg(target_arch = "aarch64")]
        #[expect(unsafe_code)]
        // SAFETY: as above.
        unsafe {
            std::arch::asm!("dmb oshld", options(nostack, preserves_flags));
        }
        #[cfg(target_arch = "arm")]
        #[expect(unsafe_code)]
        // SAFETY: as above.
        unsafe {
            std::arch::asm!("dmb osh", options(nostack, preserves_flags));
        }
        apply_portable_fence();
    }

    /// x86-64 needs only a compiler fence, because none of these mappings is write-combining.
    #[inline]
    fn apply_portable_fence() {
        use std::sync::atomic::{Ordering, compiler_fence, fence};
        match cfg!(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "arm")) {
            true => compiler_fence(Ordering::SeqCst),
            false => fence(Ordering::SeqCst),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_mapping() -> Mapping {
        let file = tempfile::tempfile().unwrap();
        file.set_len(32).unwrap();
        Window::whole(file).unwrap().map("a file").unwrap()
    }

    #[test]
    fn partial_word_write_is_padded_to_one_word() {
        let (mapping, mut bytes) = (make_mapping(), [0; 19]);
        mapping.write(0, &[0xff; 32]);
        mapping.write(0, b"eleven long");
        mapping.read(0, &mut bytes);
        assert_eq!(&bytes, b"eleven long\0\0\0\0\0\xff\xff\xff");
    }

    #[test]
    #[should_panic(expected = "out-of-bounds or unaligned")]
    fn out_of_bounds_access_panics() {
        make_mapping().write(24, &[0; 9]);
    }

    #[test]
    #[should_panic(expected = "out-of-bounds or unaligned")]
    fn unaligned_access_panics() {
        make_mapping().read(4, &mut [0; 8]);
    }
}
