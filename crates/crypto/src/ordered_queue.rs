//! Returns a backend's batches in submission order, whichever order the backend finishes them in.

use std::collections::VecDeque;
use std::task::Waker;

use crate::{Batch, Queue};

/// The queue and the batch pool for one direction of one worker. `Metadata` is the worker's own data about each batch.
///
/// Each batch cycles through [`take_free`](Self::take_free), [`submit`](Self::submit),
/// [`take_finished`](Self::take_finished) and [`recycle`](Self::recycle).
pub struct OrderedQueue<Metadata> {
    queue: Box<dyn Queue>,
    free: Vec<(Batch, Metadata)>,
    /// Oldest first. The front entry has the ticket `first_ticket`.
    submitted: VecDeque<(Stage, Metadata)>,
    first_ticket: u64,
}

enum Stage {
    /// The backend's queue was full.
    Waiting(Batch),
    InBackend,
    Finished(Batch),
}

impl<Metadata> OrderedQueue<Metadata> {
    /// The size of `pool` bounds both the memory and the number of batches in flight.
    pub fn new(queue: Box<dyn Queue>, pool: Vec<(Batch, Metadata)>) -> Self {
        Self { queue, submitted: VecDeque::with_capacity(pool.len()), free: pool, first_ticket: 0 }
    }

    /// Returns the batch that was recycled last, whose memory is the most likely to be in cache.
    pub fn take_free(&mut self) -> Option<(Batch, Metadata)> {
        self.free.pop()
    }

    /// The number of batches in the pool.
    pub fn free_batches(&self) -> usize {
        self.free.len()
    }

    /// Submits `batch`, or holds it until the backend has capacity.
    pub fn submit(&mut self, mut batch: Batch, metadata: Metadata) {
        batch.ticket = self.first_ticket + self.submitted.len() as u64;
        self.submitted.push_back((Stage::Waiting(batch), metadata));
        self.submit_waiting_batches();
    }

    /// Returns the oldest batch, if it has finished.
    pub fn take_finished(&mut self) -> Option<(Batch, Metadata)> {
        if self.is_idle() {
            return None;
        }
        while let Some(batch) = self.queue.poll() {
            let index = (batch.ticket - self.first_ticket) as usize;
            self.submitted[index].0 = Stage::Finished(batch);
        }
        self.submit_waiting_batches();
        match self.submitted.pop_front()? {
            (Stage::Finished(batch), metadata) => {
                self.first_ticket += 1;
                Some((batch, metadata))
            }
            unfinished => {
                self.submitted.push_front(unfinished);
                None
            }
        }
    }

    /// Clears `batch` and returns it to the pool.
    pub fn recycle(&mut self, mut batch: Batch, metadata: Metadata) {
        batch.clear();
        self.free.push((batch, metadata));
    }

    /// Whether no batch is in flight. Until then the worker must keep calling [`take_finished`](Self::take_finished).
    pub fn is_idle(&self) -> bool {
        self.submitted.is_empty()
    }

    /// Requests one wake-up for when the backend finishes a batch. Returns false if there will be none, as when the
    /// queue is idle or a batch is ready now. A failed device sends no wake-up, so the caller must sleep at most about
    /// 20 ms in either case.
    pub fn wake_on_finish(&mut self, waker: &Waker) -> bool {
        !matches!(self.submitted.front(), None | Some((Stage::Finished(_), _))) && self.queue.wake_on_finish(waker)
    }

    fn submit_waiting_batches(&mut self) {
        for (stage, _) in &mut self.submitted {
            *stage = match std::mem::replace(stage, Stage::InBackend) {
                Stage::Waiting(batch) => self.queue.submit(batch).map_or_else(Stage::Waiting, |()| Stage::InBackend),
                other => other,
            };
            if matches!(stage, Stage::Waiting(_)) {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::testing::{Delayed, random_keys};
    use crate::{Backend, Direction, Framing, JobStatus, Software};

    fn assert_batches_return_in_order(backend: &dyn Backend, seed: u64) {
        const BATCHES: u8 = 200;
        let mut rng = StdRng::seed_from_u64(seed);
        let suite = "aes128gcm16".parse().unwrap();
        let key = backend.install(suite, &random_keys(suite, &mut rng)).unwrap();
        let pool = (0..6).map(|_| (Batch::new(Direction::Seal, 64, 1), 0)).collect();
        let mut queue = OrderedQueue::new(backend.open_queue(), pool);
        let (mut sent, mut received) = (0, 0);
        while received < BATCHES {
            if sent < BATCHES
                && rng.random()
                && let Some((mut batch, _)) = queue.take_free()
            {
                batch.buffer[0] = sent;
                batch.push(&key, 0..64, Framing::esp(None));
                queue.submit(batch, sent);
                sent += 1;
            } else if let Some((batch, metadata)) = queue.take_finished() {
                assert_eq!((batch.buffer[0], metadata), (received, received));
                assert!(matches!(batch.jobs(), [job] if job.outcome == JobStatus::Done));
                received += 1;
                queue.recycle(batch, metadata);
            }
        }
        assert!(queue.is_idle());
    }

    #[test]
    fn order_is_preserved_with_reordering_backend() {
        (0..20).for_each(|seed| assert_batches_return_in_order(&Delayed { seed }, seed));
    }

    #[test]
    fn order_is_preserved_with_cpu_backend() {
        assert_batches_return_in_order(&Software, 0);
    }
}
