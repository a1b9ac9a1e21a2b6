//! A copy-on-write map whose clones share unmodified shards, so that publishing a SAD with thousands of SAs is cheap.

use std::sync::Arc;

/// The low bits of a key select its shard, so they must be well distributed, as in random SPIs and sequential tunnel
/// IDs.
#[derive(Clone)]
pub struct ShardedMap<T>([Arc<[(u32, T)]>; SHARD_COUNT]);

const SHARD_COUNT: usize = 128;

impl<T> Default for ShardedMap<T> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Arc::default()))
    }
}

impl<T: Clone> ShardedMap<T> {
    #[inline]
    pub fn get(&self, key: u32) -> Option<&T> {
        let shard = &self.0[key as usize % SHARD_COUNT];
        shard.binary_search_by_key(&key, |(key, _)| *key).ok().map(|index| &shard[index].1)
    }

    pub fn map(&self, transform: impl Fn(&T) -> T) -> Self {
        Self(self.0.each_ref().map(|shard| shard.iter().map(|(key, value)| (*key, transform(value))).collect()))
    }

    /// Sets the value of `key`, or removes `key` if `value` is `None`.
    pub fn set(&mut self, key: u32, value: Option<T>) {
        let shard = &mut self.0[key as usize % SHARD_COUNT];
        let below = shard.iter().filter(|(other, _)| *other < key).cloned();
        let above = shard.iter().filter(|(other, _)| *other > key).cloned();
        *shard = below.chain(value.map(|value| (key, value))).chain(above).collect();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn map_matches_hash_map_and_clones_are_unaffected_by_updates() {
        let (mut rng, mut shards, mut reference) = (StdRng::seed_from_u64(1), ShardedMap::default(), HashMap::new());
        let mut snapshots = Vec::new();
        for step in 0..5000 {
            let (key, value) = (rng.random_range(..1000), rng.random_bool(0.7).then_some(step));
            shards.set(key, value);
            reference.insert(key, value);
            if step % 500 == 499 {
                snapshots.push((shards.clone(), reference.clone()));
            }
        }
        for (shards, reference) in snapshots {
            assert!((0..1000).all(|key| shards.get(key).copied() == reference.get(&key).copied().flatten()));
        }
    }
}
