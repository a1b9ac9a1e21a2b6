//! Which key is in which slot.

use std::rc::Rc;

use sprat_fpga::layout::SLOTS;

use super::{Job, Key};

/// Odd, so that every slot is visited, and large, so that a few keys already exercise every bit of the slot index.
const STRIDE: usize = 27;

pub struct KeySlotTable {
    keys: [Option<Rc<Key>>; SLOTS],
    keystream_used: [usize; SLOTS],
    next: usize,
}

type Changes = Vec<(u8, Option<Rc<Key>>)>;

impl KeySlotTable {
    /// Assigns slots to the longest prefix of `keys` that fits, evicting the oldest other keys.
    pub(super) fn assign_slots<'a>(&mut self, keys: impl Iterator<Item = &'a Rc<Key>>) -> (Vec<u8>, Changes) {
        let (mut slots, mut changes) = (Vec::new(), Changes::new());
        for key in keys {
            let existing = self.keys.iter().position(|existing| existing.as_ref() == Some(key));
            let mut candidates = (0..SLOTS).map(|step| (self.next + step * STRIDE) % SLOTS);
            let Some(slot) = existing.or_else(|| candidates.find(|&slot| !slots.contains(&(slot as u8)))) else {
                break;
            };
            if existing.is_none() {
                (self.keys[slot], self.next) = (Some(key.clone()), slot + STRIDE);
                self.keystream_used[slot] = 0;
                changes.push((slot as u8, Some(key.clone())));
            }
            slots.push(slot as u8);
        }
        (slots, changes)
    }

    /// The job as it will run next in this slot.
    pub(super) fn prepare_job(&mut self, slot: u8, job: &Job) -> Job {
        let used = &mut self.keystream_used[usize::from(slot)];
        let prepared = Job { keystream_used: *used, ..job.clone() };
        *used += if job.consumes_keystream() { job.body.len() } else { 0 };
        prepared
    }

    pub(super) fn clear(&mut self) -> Changes {
        (0..).zip(&mut self.keys).filter_map(|(slot, key)| key.take().map(|_| (slot, None))).collect()
    }
}

impl Default for KeySlotTable {
    fn default() -> Self {
        Self { keys: [const { None }; SLOTS], keystream_used: [0; SLOTS], next: 0 }
    }
}
