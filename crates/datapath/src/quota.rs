//! A limit on the bytes queued for the control plane, of which one source address can use at most half.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A total quota, and a quota per source address.
pub struct QueueQuota {
    total: Arc<Semaphore>,
    /// Source addresses map to these buckets by a randomly keyed hash, which a sender cannot predict.
    by_sender: Box<[Arc<Semaphore>]>,
    hasher: RandomState,
}

/// Returns its bytes to the quota when dropped.
pub struct QuotaPermit(#[expect(dead_code)] [OwnedSemaphorePermit; 2]);

const BUCKET_COUNT: usize = 1024;

impl QueueQuota {
    pub fn new(bytes: usize) -> Self {
        let make_semaphore = |bytes| Arc::new(Semaphore::new(bytes));
        Self {
            total: make_semaphore(bytes),
            by_sender: (0..BUCKET_COUNT).map(|_| make_semaphore(bytes / 2)).collect(),
            hasher: RandomState::new(),
        }
    }

    /// Charges `bytes` to the total and to the bucket of `sender`. Returns `None` if either is exhausted.
    pub fn try_acquire(&self, sender: IpAddr, bytes: usize) -> Option<QuotaPermit> {
        let acquire = |semaphore: &Arc<Semaphore>| semaphore.clone().try_acquire_many_owned(bytes as u32).ok();
        Some(QuotaPermit([
            acquire(&self.by_sender[self.hasher.hash_one(sender) as usize % BUCKET_COUNT])?,
            acquire(&self.total)?,
        ]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_sender_is_limited_to_half_and_all_senders_to_the_total() {
        let quota = QueueQuota::new(1000);
        let flood: Vec<_> = (0..100).filter_map(|_| quota.try_acquire([192, 0, 2, 1].into(), 100)).collect();
        let others: Vec<_> = (2..100).filter_map(|host| quota.try_acquire([192, 0, 2, host].into(), 100)).collect();
        assert_eq!((flood.len(), others.len()), (5, 5));
        drop(flood);
        assert!(quota.try_acquire([192, 0, 2, 1].into(), 100).is_some());
    }
}
