//! The contents of the device's key slots.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use crate::layout::SLOTS;
use crate::waker::EventFdWaker;

pub const EMPTY: u64 = 0;
/// The key has been dropped, and has not yet been erased from the device.
pub const PENDING_ERASE: u64 = 1;

/// The ID of the key that each slot will hold when the jobs submitted so far have run.
pub struct KeySlotTable {
    ids: [AtomicU64; SLOTS],
    waker: Arc<EventFdWaker>,
}

/// One queue pair's view of a key slot.
#[derive(Clone, Copy, Default)]
pub struct Lease {
    /// The ID of the key that this queue pair's next job would find in the slot.
    pub key: u64,
    /// The outstanding jobs that use the slot, including key jobs.
    pub jobs: u16,
    pub releases: u16,
    pub installed: bool,
    /// Several queue pairs were installing the key concurrently.
    pub raced: bool,
    /// The key belongs to a stream cipher, whose keystream would restart if the key were installed again.
    pub pinned: bool,
    pub last_used: Option<Instant>,
}

impl KeySlotTable {
    pub const FIRST_ID: u64 = 2;

    pub fn new(waker: Arc<EventFdWaker>) -> Self {
        Self { ids: [const { AtomicU64::new(EMPTY) }; SLOTS], waker }
    }

    /// Takes no lock, so a key may be dropped in any context.
    pub fn schedule_erase(&self, slot: usize, id: u64) {
        if self.ids[slot].compare_exchange(id, PENDING_ERASE, Relaxed, Relaxed).is_ok() {
            self.waker.wake();
        }
    }

    pub fn has_pending_erase(&self) -> bool {
        self.find_slots(PENDING_ERASE).next().is_some()
    }

    pub fn id(&self, slot: usize) -> u64 {
        self.ids[slot].load(Relaxed)
    }

    pub fn set_id(&self, slot: usize, id: u64) {
        self.ids[slot].store(id, Relaxed);
    }

    pub fn find_slots(&self, id: u64) -> impl Iterator<Item = usize> {
        (0..SLOTS).filter(move |&slot| self.id(slot) == id)
    }
}
