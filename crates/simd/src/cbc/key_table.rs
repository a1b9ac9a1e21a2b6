//! The round keys of every lane, for the duration of one call.

use super::CbcKey;
use super::kernel::Kernel;

pub struct KeyTable<'a, K: Kernel> {
    kernel: K,
    rounds: &'a mut [K::Keys],
    /// The most recently assigned key. The masks are of the lanes that already have it and of those that are waiting
    /// for it, which all receive it in one pass over the table.
    latest: &'a [u8],
    assigned: u64,
    pending: u64,
}

impl<'a, K: Kernel> KeyTable<'a, K> {
    #[inline(always)]
    pub fn new(kernel: K, storage: &'a mut [K::Keys], template: &CbcKey) -> Self {
        let rounds = &mut storage[..template.encryption_keys.len() / K::KEY_LEN];
        Self { kernel, rounds, latest: &[], assigned: 0, pending: 0 }
    }

    /// Assigns `key` to the lanes in the mask `lanes`. The write is deferred until `flush`.
    #[inline(always)]
    pub fn assign(&mut self, lanes: u64, key: &'a [u8]) {
        if !std::ptr::eq(self.latest, key) {
            self.flush();
            (self.latest, self.assigned) = (key, 0);
        }
        self.pending |= lanes & !self.assigned;
    }

    /// Writes the pending assignments, and returns the round keys.
    #[inline(always)]
    pub fn flush(&mut self) -> &[K::Keys] {
        let lanes = std::mem::take(&mut self.pending);
        self.assigned |= lanes;
        if lanes != 0 {
            for (keys, key) in self.rounds.iter_mut().zip(self.latest.chunks_exact(K::KEY_LEN)) {
                self.kernel.set_keys(keys, lanes, key);
            }
        }
        self.rounds
    }
}

/// The storage outlives the SAs, so the keys are wiped from it.
impl<K: Kernel> Drop for KeyTable<'_, K> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.latest.is_empty() {
            self.rounds.fill(self.kernel.create_zero_keys());
            zeroize::optimization_barrier(self.rounds);
        }
    }
}
