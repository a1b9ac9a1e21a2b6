//! Exclusive access to every queue pair at once, which a change of key slot needs.

use std::sync::MutexGuard;

use sprat_crypto::device::{Fault, SubmitError};

use crate::layout::RINGS;
use crate::queue_pair::QueuePair;

pub struct LockedQueuePairs<'a>(pub [MutexGuard<'a, Option<QueuePair>>; RINGS]);

impl LockedQueuePairs<'_> {
    pub fn get(&mut self, pair: usize) -> Result<&mut QueuePair, SubmitError> {
        self.0[pair].as_mut().ok_or(SubmitError::Full)
    }

    pub fn iter(&self) -> impl Iterator<Item = &QueuePair> {
        self.iter_indexed().map(|(_, pair)| pair)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut QueuePair> {
        self.0.iter_mut().filter_map(|pair| pair.as_mut())
    }

    pub fn iter_except(&self, own: usize) -> impl Iterator<Item = &QueuePair> {
        self.iter_indexed().filter(move |&(index, _)| index != own).map(|(_, pair)| pair)
    }

    /// Returns the index of the last queue pair with the highest score.
    pub fn find_max_by<T: Ord>(&self, score: impl Fn(&QueuePair) -> T) -> Option<usize> {
        self.iter_indexed().max_by_key(|(_, pair)| score(pair)).map(|(index, _)| index)
    }

    pub fn collect_completions(&mut self) -> Result<(), Fault> {
        self.iter_mut().try_for_each(QueuePair::collect_completions)
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = QueuePair> {
        self.0.iter_mut().filter_map(|pair| pair.take())
    }

    fn iter_indexed(&self) -> impl Iterator<Item = (usize, &QueuePair)> {
        self.0.iter().enumerate().filter_map(|(index, pair)| Some((index, pair.as_ref()?)))
    }
}
