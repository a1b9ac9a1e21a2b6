//! One SA's keys for both the CPU and the device, because either may process any of its packets.

use sprat_crypto::{Framing, Key, Suite};

pub struct HybridKey {
    pub suite: Suite,
    /// The suite's index in the [`DispatchTable`](crate::dispatch::DispatchTable).
    pub suite_index: usize,
    pub cpu: Key,
    pub device: Key,
}

/// The length of ESP's Pad Length and Next Header fields.
pub const TRAILER_LEN: usize = 2;

impl HybridKey {
    /// The inner length including padding, or `None` if the body is not a whole number of blocks.
    #[inline]
    pub fn inner_len(&self, framing: Framing, packet_len: usize) -> Option<usize> {
        Some(framing.body_len(self.suite, packet_len)?.saturating_sub(TRAILER_LEN))
    }
}

/// Finds the keys of a batch's jobs, with one downcast for each run of jobs that share a key.
pub struct KeyFinder<'a> {
    keys: &'a [Key],
    last: Option<(usize, &'a HybridKey)>,
}

impl<'a> KeyFinder<'a> {
    pub fn new(keys: &'a [Key]) -> Self {
        Self { keys, last: None }
    }

    /// `None` for a key that another backend installed.
    #[inline]
    pub fn find(&mut self, key_index: usize) -> Option<&'a HybridKey> {
        if self.last.is_none_or(|(index, _)| index != key_index) {
            self.last = Some((key_index, self.keys[key_index].state()?));
        }
        self.last.map(|(_, key)| key)
    }
}
