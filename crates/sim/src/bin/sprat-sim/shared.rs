//! Memory that another process uses at the same time.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use memmap2::{MmapAsRawDesc, MmapOptions, MmapRaw};
use sprat_sim::axi::{Beat, BusError, Memory, WORD_BYTES};

/// Packet memory, from bus address 0. Each word is read and written atomically and in order, so a
/// host that sees a completion sees its data.
pub struct SharedMemory(MmapRaw);

pub struct SharedRegisters(MmapRaw);

impl SharedMemory {
    /// `offset` is a multiple of the page size.
    pub fn map(file: impl MmapAsRawDesc, offset: u64, bytes: usize) -> io::Result<Self> {
        MmapOptions::new().offset(offset).len(bytes).map_raw(file).map(Self)
    }

    fn words(&self, address: u64, count: usize) -> Result<&[AtomicU64], BusError> {
        let first = usize::try_from(address / WORD_BYTES as u64).map_err(|_| BusError)?;
        as_atomics(&self.0).get(first..).and_then(|rest| rest.get(..count)).ok_or(BusError)
    }
}

impl Memory for SharedMemory {
    fn read(&mut self, address: u64) -> Result<[u8; WORD_BYTES], BusError> {
        Ok(self.words(address, 1)?[0].load(Acquire).to_ne_bytes())
    }

    fn write(&mut self, address: u64, beats: &[Beat]) -> Result<(), BusError> {
        for (word, beat) in self.words(address, beats.len())?.iter().zip(beats) {
            let merge = |old: u64| {
                let mut bytes = old.to_ne_bytes();
                beat.lanes().for_each(|lane| bytes[lane] = beat.data[lane]);
                Some(u64::from_ne_bytes(bytes))
            };
            word.try_update(Release, Relaxed, merge).ok();
        }
        Ok(())
    }
}

impl SharedRegisters {
    pub fn map(file: impl MmapAsRawDesc) -> io::Result<Self> {
        MmapRaw::map_raw(file).map(Self)
    }

    pub fn get(&self, offset: usize) -> u32 {
        u32::from_le(self.register(offset).load(Acquire))
    }

    pub fn set(&self, offset: usize, value: u32) {
        self.register(offset).store(value.to_le(), Release);
    }

    fn register(&self, offset: usize) -> &AtomicU32 {
        &as_atomics(&self.0)[offset / size_of::<u32>()]
    }
}

/// An integer that is valid with any contents, and that may change behind a shared reference.
trait Atomic {}
impl Atomic for AtomicU32 {}
impl Atomic for AtomicU64 {}

#[expect(unsafe_code)]
fn as_atomics<T: Atomic>(mapping: &MmapRaw) -> &[T] {
    let start = mapping.as_mut_ptr().cast::<T>();
    assert!(start.is_aligned(), "a mapping starts inside a word");
    // SAFETY: the words are aligned and lie in the mapping, which outlives them, and we reach it in no other way.
    unsafe { std::slice::from_raw_parts(start, mapping.len() / size_of::<T>()) }
}
