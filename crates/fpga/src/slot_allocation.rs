//! The allocation and eviction of key slots.
//!
//! Each queue pair keeps its own [`Lease`] on a slot, so a packet accesses no memory that another pair writes. A slot's
//! key changes only while every pair is locked. The device preserves order within a ring but not between rings, so a
//! pair that needs a key which another pair is still installing also installs it: the second job completes with
//! `slot_in_use`.

use std::sync::Arc;

use sprat_crypto::device::SubmitError;

use crate::key::SlotKey;
use crate::layout::SLOTS;
use crate::locked_pairs::LockedQueuePairs;
use crate::queue_pair::QueuePair;
use crate::slot_table::{EMPTY, KeySlotTable, Lease, PENDING_ERASE};

/// A key job stalls the whole engine, so a queue pair evicts a key that is in use at most once in this many packets.
const PACKETS_PER_EVICTION: u64 = 256;

/// Whether [`acquire_slot`] might succeed. This avoids locking every queue pair for each packet of a key that has no slot.
pub fn may_acquire_slot(slot_table: &KeySlotTable, pair: &QueuePair, key: &SlotKey) -> bool {
    pair.packets_since_eviction >= PACKETS_PER_EVICTION
        || (0..SLOTS).any(|slot| [EMPTY, PENDING_ERASE, key.id].contains(&slot_table.id(slot)))
}

#[inline]
pub fn find_leased_slot(pair: &QueuePair, key: &SlotKey) -> Option<usize> {
    Some(key.last_slot()).filter(|&slot| pair.leases[slot].key == key.id)
}

/// Makes `key` usable by the next job of the queue pair with index `own_index`.
pub fn acquire_slot(
    pairs: &mut LockedQueuePairs<'_>,
    own_index: usize,
    slot_table: &Arc<KeySlotTable>,
    key: &SlotKey,
) -> Result<usize, SubmitError> {
    if let Some(slot) = find_leased_slot(pairs.get(own_index)?, key) {
        return Ok(slot);
    }
    let slot = match slot_table.find_slots(key.id).next() {
        Some(slot) => slot,
        None => {
            let slot = allocate_slot(pairs, own_index, slot_table)?;
            slot_table.set_id(slot, key.id);
            key.move_to(slot_table, slot);
            slot
        }
    };
    if !pairs.iter().any(|pair| pair.leases[slot].installed) {
        // The release of the slot's previous key, on another ring, could run after this install.
        if pairs.iter_except(own_index).any(|pair| pair.leases[slot].releases > 0) {
            return Err(SubmitError::NoKeySlot);
        }
        pairs.get(own_index)?.push_install(key, slot)?;
        let raced = pairs.iter_except(own_index).any(|pair| pair.leases[slot].key == key.id);
        for pair in pairs.iter_mut() {
            pair.leases[slot].raced = raced;
        }
    }
    let lease = &mut pairs.get(own_index)?.leases[slot];
    (lease.key, lease.pinned) = (key.id, key.cores.cipher.is_stream());
    Ok(slot)
}

/// Returns a slot that is empty, or will be when the next job of the queue pair `own_index` runs.
fn allocate_slot(
    pairs: &mut LockedQueuePairs<'_>,
    own_index: usize,
    slot_table: &KeySlotTable,
) -> Result<usize, SubmitError> {
    if let Some(slot) = slot_table.find_slots(EMPTY).find(|&slot| is_idle(pairs, slot)) {
        return Ok(slot);
    }
    let dropped = slot_table.find_slots(PENDING_ERASE).find(|&slot| is_idle(pairs, slot));
    let slot = dropped.or_else(|| choose_victim(pairs, own_index)).ok_or(SubmitError::NoKeySlot)?;
    release_slot(pairs, own_index, slot_table, slot).map(|()| slot)
}

fn choose_victim(pairs: &mut LockedQueuePairs<'_>, own_index: usize) -> Option<usize> {
    pairs
        .get(own_index)
        .ok()
        .filter(|pair| pair.packets_since_eviction >= PACKETS_PER_EVICTION)?
        .packets_since_eviction = 0;
    let last_used = |&slot: &usize| pairs.iter().map(|pair| pair.leases[slot].last_used).max();
    let is_pinned = |slot: usize| pairs.iter().any(|pair| pair.leases[slot].pinned);
    (0..SLOTS).filter(|&slot| is_idle(pairs, slot) && !is_pinned(slot)).min_by_key(last_used)
}

/// Submits the release of one dropped key, if possible. Releases run one at a time, so that packets run between them.
pub fn release_one_dropped_key(pairs: &mut LockedQueuePairs<'_>, slot_table: &KeySlotTable) -> bool {
    let releasing = pairs.iter().flat_map(|pair| &pair.leases).any(|lease| lease.releases > 0);
    let slot = slot_table.find_slots(PENDING_ERASE).find(|&slot| !releasing && is_idle(pairs, slot));
    slot.zip(pairs.find_max_by(QueuePair::get_free_entry_count))
        .is_some_and(|(slot, pair)| release_slot(pairs, pair, slot_table, slot).is_ok())
}

fn release_slot(
    pairs: &mut LockedQueuePairs<'_>,
    pair_index: usize,
    slot_table: &KeySlotTable,
    slot: usize,
) -> Result<(), SubmitError> {
    pairs.get(pair_index)?.push_release(slot)?;
    slot_table.set_id(slot, EMPTY);
    for lease in pairs.iter_mut().map(|pair| &mut pair.leases[slot]) {
        *lease = Lease { jobs: lease.jobs, releases: lease.releases, ..Lease::default() };
    }
    Ok(())
}

fn is_idle(pairs: &LockedQueuePairs<'_>, slot: usize) -> bool {
    pairs.iter().all(|pair| pair.leases[slot].jobs == 0)
}
