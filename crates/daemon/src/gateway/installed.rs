//! The SA pairs that are installed in one backend, and the traffic that it has processed for them.

use std::collections::HashMap;
use std::sync::Arc;

use sprat_control::status::{Backends, Traffic, Volume};
use sprat_crypto::{Backend, InstallError, Key, Keys, Suite};
use sprat_datapath::SaPair;

use super::traffic_counters;

pub struct InstalledPairs {
    backend: Arc<dyn Backend>,
    /// Keyed by inbound SPI.
    entries: HashMap<u32, InstalledPair>,
    retired: Backends,
}

#[derive(Clone)]
pub struct InstalledPair {
    pub pair: Arc<SaPair>,
    /// The outbound and inbound keys. No backend returns keys, so these are needed to move an SA to another backend.
    pub keys: Arc<[Keys; 2]>,
    /// The number of packets received at the last review.
    pub received: u64,
    /// The traffic that earlier backends processed.
    inherited: Traffic,
}

impl InstalledPairs {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self { retired: [(backend.name().into(), Volume::default())].into(), entries: HashMap::new(), backend }
    }

    pub fn install(&self, suite: Suite, [outbound, inbound]: &[Keys; 2]) -> Result<[Key; 2], InstallError> {
        Ok([self.backend.install(suite, outbound)?, self.backend.install(suite, inbound)?])
    }

    pub fn get(&self, spi: u32) -> Option<&InstalledPair> {
        self.entries.get(&spi)
    }

    pub fn get_mut(&mut self, spi: u32) -> Option<&mut InstalledPair> {
        self.entries.get_mut(&spi)
    }

    pub fn iter(&self) -> impl Iterator<Item = &InstalledPair> {
        self.entries.values()
    }

    pub fn insert(&mut self, pair: Arc<SaPair>, keys: [Keys; 2]) {
        self.entries
            .insert(pair.spi(), InstalledPair { pair, keys: keys.into(), received: 0, inherited: Traffic::default() });
    }

    pub fn remove(&mut self, spi: u32) -> Option<InstalledPair> {
        self.entries.remove(&spi).inspect(|entry| entry.add_to(&mut self.retired))
    }

    /// Installs the same pairs in another backend. They are unusable until [`copy_state_from`](Self::copy_state_from) has been
    /// called.
    pub fn clone_for_backend(&self, backend: Arc<dyn Backend>) -> Result<Self, InstallError> {
        let mut next = Self::new(backend);
        for (&spi, entry) in &self.entries {
            let pair = entry.pair.clone_for_backend(next.install(entry.pair.outbound.sa.suite, &entry.keys)?);
            next.entries.insert(spi, InstalledPair { pair: pair.into(), ..entry.clone() });
        }
        Ok(next)
    }

    /// Copies the sequence numbers, replay windows and counters. No worker may be running.
    pub fn copy_state_from(&mut self, from: &Self) {
        for (spi, entry) in &mut self.entries {
            entry.pair.copy_state_from(&from.entries[spi].pair);
            entry.inherited = traffic_counters::get_traffic(&entry.pair);
        }
    }

    pub fn volume_by_backend(&self) -> Backends {
        let mut totals = self.retired.clone();
        for entry in self.entries.values() {
            entry.add_to(&mut totals);
        }
        totals
    }
}

impl InstalledPair {
    fn add_to(&self, totals: &mut Backends) {
        let (now, before) = (traffic_counters::get_traffic(&self.pair), self.inherited);
        let packets = now.packets_in + now.packets_out - before.packets_in - before.packets_out;
        let bytes = now.bytes_in + now.bytes_out - before.bytes_in - before.bytes_out;
        let total = totals.entry(self.pair.outbound.sa.key.backend().into()).or_default();
        traffic_counters::add(total, Volume { packets, bytes, batches: None });
    }
}
