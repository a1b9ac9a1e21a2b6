//! A backend that finishes late, out of order, and is sometimes full.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::{Backend, Batch, InstallError, Key, Keys, Queue, Software, Suite};

/// The software backend behind a queue that delays and reorders batches.
pub struct Delayed {
    /// The seed of the delays and the order.
    pub seed: u64,
}

struct DelayedQueue {
    rng: StdRng,
    waiting: Vec<Batch>,
    cpu: Box<dyn Queue>,
}

const RING_LEN: usize = 3;

impl Backend for Delayed {
    fn name(&self) -> &'static str {
        "delayed"
    }

    fn install(&self, suite: Suite, keys: &Keys) -> Result<Key, InstallError> {
        Software.install(suite, keys)
    }

    fn open_queue(&self) -> Box<dyn Queue> {
        Box::new(DelayedQueue {
            rng: StdRng::seed_from_u64(self.seed),
            waiting: Vec::new(),
            cpu: Software.open_queue(),
        })
    }
}

impl Queue for DelayedQueue {
    fn submit(&mut self, batch: Batch) -> Result<(), Batch> {
        if self.waiting.len() == RING_LEN {
            return Err(batch);
        }
        self.waiting.push(batch);
        Ok(())
    }

    fn poll(&mut self) -> Option<Batch> {
        if self.waiting.is_empty() || self.rng.random_ratio(7, 8) {
            return None;
        }
        let batch = self.waiting.swap_remove(self.rng.random_range(..self.waiting.len()));
        Some(self.cpu.finish(batch))
    }
}
