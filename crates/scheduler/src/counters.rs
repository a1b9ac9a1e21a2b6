//! Counters. Each queue keeps its own and publishes them once per batch, so workers do not contend.

use std::sync::{Arc, Mutex};

use crate::lock;
use crate::report::{Report, Spill, Volume};

#[derive(Default)]
pub struct QueueCounters {
    backends: Vec<(&'static str, Volume)>,
    spills: [u64; Spill::ALL.len()],
    pub spot_checks: u64,
    pub failed_spot_checks: u64,
}

/// The packets and bytes that one backend processed in one batch.
#[derive(Clone, Copy, Default)]
pub struct BatchCounters {
    packets: u64,
    bytes: u64,
}

/// The published counters of every queue.
#[derive(Default)]
pub struct CounterRegistry(Mutex<RegisteredCounters>);

#[derive(Default)]
struct RegisteredCounters {
    active: Vec<Arc<Mutex<QueueCounters>>>,
    closed: QueueCounters,
}

impl BatchCounters {
    pub fn add(&mut self, packet_len: usize) {
        self.packets += 1;
        self.bytes += packet_len as u64;
    }
}

impl QueueCounters {
    pub fn spill(&mut self, cause: Spill, packets: usize) {
        self.spills[cause as usize] += packets as u64;
    }

    pub fn add_batch(&mut self, backend: &'static str, BatchCounters { packets, bytes }: BatchCounters) {
        if packets > 0 {
            self.add_volume(backend, Volume { packets, bytes, batches: 1, largest_batch: packets });
        }
    }

    /// Adds these counters to `published`, and resets them to zero.
    pub fn publish(&mut self, published: &Mutex<Self>) {
        lock(published).add(self);
        self.backends.clear();
        (self.spills, self.spot_checks, self.failed_spot_checks) = Default::default();
    }

    fn add(&mut self, other: &Self) {
        for &(backend, volume) in &other.backends {
            self.add_volume(backend, volume);
        }
        for (sum, packets) in self.spills.iter_mut().zip(other.spills) {
            *sum += packets;
        }
        self.spot_checks += other.spot_checks;
        self.failed_spot_checks += other.failed_spot_checks;
    }

    fn add_volume(&mut self, backend: &'static str, volume: Volume) {
        let sum = get_or_insert(&mut self.backends, backend);
        sum.packets += volume.packets;
        sum.bytes += volume.bytes;
        sum.batches += volume.batches;
        sum.largest_batch = sum.largest_batch.max(volume.largest_batch);
    }
}

/// Finds or inserts an entry in a map of two or three backends. Unlike a hash map's, its memory is reused after
/// `clear`.
pub fn get_or_insert<'a, T: Default>(list: &'a mut Vec<(&'static str, T)>, backend: &'static str) -> &'a mut T {
    let index = list.iter().position(|&(name, _)| std::ptr::eq(name, backend) || name == backend);
    let index = index.unwrap_or_else(|| {
        list.push((backend, T::default()));
        list.len() - 1
    });
    &mut list[index].1
}

impl CounterRegistry {
    pub fn register(&self) -> Arc<Mutex<QueueCounters>> {
        let RegisteredCounters { active, closed } = &mut *lock(&self.0);
        for published in active.extract_if(.., |published| Arc::strong_count(published) == 1) {
            closed.add(&lock(&published));
        }
        let published = Arc::default();
        active.push(Arc::clone(&published));
        published
    }

    pub fn add_to(&self, report: &mut Report) {
        let (registered, mut sum) = (lock(&self.0), QueueCounters::default());
        sum.add(&registered.closed);
        for published in &registered.active {
            sum.add(&lock(published));
        }
        report.backends.extend(sum.backends);
        report.spills.extend(Spill::ALL.map(|cause| (cause, sum.spills[cause as usize])));
        (report.spot_checks, report.failed_spot_checks) = (sum.spot_checks, sum.failed_spot_checks);
    }
}
