//! The FIFO allocator of a queue pair's buffers: they are freed in the order of allocation.

use std::ops::Range;

/// The length of a cache line, so that the device and the CPU never write to the same line.
pub const ALIGNMENT: usize = 64;

pub struct Arena {
    range: Range<usize>,
    next: usize,
    used: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Buffer {
    pub start: usize,
    /// The buffer's length, plus the bytes that were skipped at the end of the arena if the allocation wrapped around.
    reserved_len: usize,
}

impl Arena {
    pub fn new(range: Range<usize>) -> Self {
        Self { next: range.start, range, used: 0 }
    }

    #[inline]
    pub fn allocate(&mut self, len: usize) -> Option<Buffer> {
        let len = len.next_multiple_of(ALIGNMENT);
        let buffer = match self.range.end - self.next {
            remaining if len <= remaining => Buffer { start: self.next, reserved_len: len },
            remaining => Buffer { start: self.range.start, reserved_len: remaining + len },
        };
        (self.used + buffer.reserved_len <= self.range.len()).then(|| {
            self.used += buffer.reserved_len;
            self.next = buffer.start + len;
            buffer
        })
    }

    #[inline]
    pub fn free(&mut self, oldest: Buffer) {
        self.used -= oldest.reserved_len;
        // Restarting at the beginning leaves contiguous space for the longest packet, and reuses cached memory.
        if self.used == 0 {
            self.next = self.range.start;
        }
    }
}
