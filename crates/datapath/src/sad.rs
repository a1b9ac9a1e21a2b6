//! The Security Association Database (RFC 4301 section 4.4.2).

use std::sync::Arc;

use super::SaPair;
use super::sharded_map::ShardedMap;

/// The installed SA pairs. A clone shares all unmodified shards with the original.
#[derive(Clone, Default)]
pub struct Sad {
    /// Keyed by inbound SPI.
    by_spi: ShardedMap<Arc<SaPair>>,
    /// The pairs enabled for outbound traffic, keyed by tunnel ID, the most recently enabled last.
    sending_by_tunnel: ShardedMap<Arc<[Arc<SaPair>]>>,
}

impl Sad {
    /// Returns a copy in which each pair is replaced by the result of `replace`.
    pub fn map_pairs(&self, replace: impl Fn(&Arc<SaPair>) -> Arc<SaPair>) -> Self {
        let sending_by_tunnel = self.sending_by_tunnel.map(|pairs| pairs.iter().map(&replace).collect());
        Self { by_spi: self.by_spi.map(replace), sending_by_tunnel }
    }

    /// Returns the pair whose inbound SPI is `spi`.
    pub fn get(&self, spi: u32) -> Option<&Arc<SaPair>> {
        self.by_spi.get(spi)
    }

    /// Returns the pairs of `tunnel` that are enabled for outbound traffic, the most recently enabled last.
    pub fn get_sending_pairs(&self, tunnel: usize) -> &[Arc<SaPair>] {
        self.sending_by_tunnel.get(tunnel as u32).map_or(&[], |pairs| pairs)
    }

    /// Adds `pair` for inbound traffic. [`set_sending`](Self::set_sending) enables it for outbound traffic.
    pub fn insert(&mut self, pair: Arc<SaPair>) {
        self.by_spi.set(pair.spi(), Some(pair));
    }

    /// Enables or disables outbound traffic on the pair whose inbound SPI is `spi`, if there is one.
    pub fn set_sending(&mut self, spi: u32, is_sending: bool) {
        let Some(pair) = self.by_spi.get(spi) else { return };
        let others = self.get_sending_pairs(pair.tunnel).iter().filter(|other| other.spi() != spi);
        let pairs = others.chain(is_sending.then_some(pair)).cloned().collect();
        self.sending_by_tunnel.set(pair.tunnel as u32, Some(pairs));
    }

    /// Removes the pair whose inbound SPI is `spi`, if there is one.
    pub fn remove(&mut self, spi: u32) {
        self.set_sending(spi, false);
        self.by_spi.set(spi, None);
    }
}
