//! The owner of the SAD: it installs and removes SA pairs, tracks their MTUs, and publishes snapshots to the workers.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};

use sprat_control::status::{Rejected, Traffic};
use sprat_crypto::{Backend, InstallError, Keys};
use sprat_datapath::{SaPair, Sad, SecurityDatabases, SharedState, TunnelBinding};
use sprat_ike::KeyLog;
use sprat_packet_io::socket::OuterPath;
use sprat_privsep::MonitorClient;

use super::installed::{InstalledPair, InstalledPairs};
use super::interfaces::Interfaces;
use super::registry::TunnelRegistry;
use super::traffic_counters;
use crate::wireshark::EspKeys;

pub struct SaManager {
    table: SecurityDatabases,
    /// The tunnels that have changed since the last snapshot was published.
    changed: BTreeSet<usize>,
    registry: Arc<TunnelRegistry>,
    monitor: MonitorClient,
    interfaces: Interfaces,
    /// Includes the pairs of disabled tunnels, which are not in the SAD.
    installed: InstalledPairs,
    /// Keyed by tunnel.
    tunnel_states: HashMap<usize, TunnelState>,
    key_log: KeyLog<EspKeys>,
}

/// Every pair, installed in another backend and not yet in use.
pub struct ClonedPairs(InstalledPairs, Sad);

/// The state of a tunnel that persists across rekeys.
#[derive(Default)]
pub struct TunnelState {
    /// The largest inner packet that crosses the path unfragmented.
    pub path_mtu: Option<usize>,
    pub last_rejected: Option<Rejected>,
    logged_unsegmented: bool,
    spis: Vec<u32>,
    is_disabled: bool,
    /// The traffic of the pairs that have been removed.
    traffic: Traffic,
}

/// Keeps a forged ICMP Packet Too Big error from reducing a tunnel's MTU to nothing.
const MIN_MTU: usize = sprat_ip::IPV4_MIN_MTU;
/// Ensures that any inner packet, with the ESP overhead, fits in one datagram.
const MAX_MTU: usize = 65000;

impl SaManager {
    pub fn new(backend: Arc<dyn Backend>, monitor: MonitorClient) -> Self {
        Self {
            table: SecurityDatabases::default(),
            changed: BTreeSet::new(),
            registry: Arc::default(),
            interfaces: Interfaces::new(monitor.clone()),
            monitor,
            installed: InstalledPairs::new(backend),
            tunnel_states: HashMap::new(),
            key_log: KeyLog::default(),
        }
    }

    /// A tunnel that is removed, or moves to another interface, must have no pair left.
    pub fn set_registry(&mut self, registry: Arc<TunnelRegistry>) {
        self.table.spds = registry.build_spds().into();
        self.interfaces.retain_registered(&registry);
        self.tunnel_states = registry
            .iter()
            .map(|(tunnel, _)| (tunnel, self.tunnel_states.remove(&tunnel).unwrap_or_default()))
            .collect();
        self.changed = self.tunnel_states.keys().copied().collect();
        self.registry = registry;
    }

    pub fn installed(&self) -> &InstalledPairs {
        &self.installed
    }

    pub fn table(&self) -> &SecurityDatabases {
        &self.table
    }

    pub fn get_binding(&self, tunnel: usize) -> TunnelBinding {
        self.registry.get_binding(tunnel)
    }

    pub fn get_tunnel_state(&self, tunnel: usize) -> &TunnelState {
        &self.tunnel_states[&tunnel]
    }

    pub fn get(&self, spi: u32) -> Option<Arc<SaPair>> {
        self.installed.get(spi).map(|entry| entry.pair.clone())
    }

    /// Returns the tunnel's pairs that are in the SAD.
    pub fn list_receiving_pairs(&self, tunnel: usize) -> impl Iterator<Item = &Arc<SaPair>> {
        self.tunnel_states[&tunnel].spis.iter().filter_map(|&spi| self.table.sad.get(spi))
    }

    /// Returns the tunnel's traffic since it was added to the config.
    pub fn sum_traffic(&self, tunnel: usize) -> Traffic {
        let TunnelState { spis, traffic, .. } = self.get_tunnel_state(tunnel);
        spis.iter()
            .filter_map(|&spi| self.get(spi))
            .fold(*traffic, |total, pair| traffic_counters::add_traffic(total, &pair))
    }

    /// Asks the monitor for the outer path, unless `path` is given.
    pub async fn insert(&mut self, pair: SaPair, keys: [Keys; 2], path: Option<OuterPath>) -> Arc<SaPair> {
        let pair = Arc::new(pair);
        match path {
            Some(_) => self.update_mtu(&pair, path),
            None => self.refresh_mtu(&pair).await,
        }
        self.installed.insert(pair.clone(), keys);
        self.get_tunnel_state_mut(pair.tunnel).spis.push(pair.spi());
        self.add_to_sad(&pair);
        pair
    }

    pub fn set_sending(&mut self, spi: u32, sending: bool) {
        self.table.sad.set_sending(spi, sending);
        self.changed.extend(self.table.sad.get(spi).map(|pair| pair.tunnel));
    }

    pub fn remove(&mut self, spi: u32) {
        let Some(entry) = self.installed.remove(spi) else { return };
        self.key_log.push(|| build_esp_keys(&entry, &self.registry));
        let pair = entry.pair;
        self.table.sad.remove(spi);
        self.changed.insert(pair.tunnel);
        let state = self.get_tunnel_state_mut(pair.tunnel);
        state.traffic = traffic_counters::add_traffic(state.traffic, &pair);
        state.spis.retain(|&other| other != spi);
        state.last_rejected = get_last_rejected(&pair).or(state.last_rejected);
    }

    /// Disabling stops both directions immediately, without waiting for the peer. Enabling does not restore old pairs.
    pub fn set_disabled(&mut self, tunnel: usize, is_disabled: bool) {
        self.get_tunnel_state_mut(tunnel).is_disabled = is_disabled;
        if is_disabled {
            for &spi in &self.tunnel_states[&tunnel].spis {
                self.table.sad.remove(spi);
            }
            self.changed.insert(tunnel);
        }
    }

    /// Adds an inserted pair to the SAD, so that it receives, unless its tunnel is disabled.
    pub fn add_to_sad(&mut self, pair: &Arc<SaPair>) {
        if !self.tunnel_states[&pair.tunnel].is_disabled {
            self.table.sad.insert(pair.clone());
            self.changed.insert(pair.tunnel);
        }
    }

    /// Updates the pair's MTU, and returns whether it has received a packet since its last review.
    pub async fn review(&mut self, pair: &SaPair) -> bool {
        self.refresh_mtu(pair).await;
        let received = pair.inbound.sa.packets();
        self.installed
            .get_mut(pair.spi())
            .is_some_and(|entry| std::mem::replace(&mut entry.received, received) < received)
    }

    /// Recomputes the MTUs of the tunnel's pairs, after a change to its `mtu`.
    pub async fn refresh_mtus(&mut self, tunnel: usize) {
        for pair in Vec::from_iter(self.get_tunnel_state(tunnel).spis.iter().filter_map(|&spi| self.get(spi))) {
            self.refresh_mtu(&pair).await;
        }
    }

    pub fn report_gso_rejected(&mut self, spi: u32) {
        let Some(pair) = self.get(spi) else { return };
        if !std::mem::replace(&mut self.get_tunnel_state_mut(pair.tunnel).logged_unsegmented, true) {
            tracing::warn!(
                tunnel = self.registry[pair.tunnel].name,
                "the kernel refused a segmented send (the path's MTU fell, or the interface lacks checksum offload); \
                 such batches go unsegmented"
            );
        }
    }

    /// The MTU is set before the first packet can be sent, and the carrier is raised only afterwards.
    pub async fn publish(&mut self, shared: &SharedState) {
        let changed = std::mem::take(&mut self.changed);
        if changed.is_empty() {
            return;
        }
        for &tunnel in &changed {
            let max_mtu = self.list_receiving_pairs(tunnel).map(|pair| pair.mtu()).max();
            self.interfaces.update_mtu(&self.registry, tunnel, max_mtu).await;
        }
        self.store(shared);
        for tunnel in changed.into_iter().filter(|&tunnel| self.registry[tunnel].interface.is_some()) {
            self.interfaces
                .update_carrier(&self.registry, tunnel, !self.table.sad.get_sending_pairs(tunnel).is_empty())
                .await;
        }
    }

    /// Publishes a snapshot to the workers, and returns the previous one.
    pub fn store(&self, shared: &SharedState) -> Arc<SecurityDatabases> {
        shared.databases.swap(self.table.clone().into())
    }

    pub fn clone_for_backend(&self, backend: Arc<dyn Backend>) -> Result<ClonedPairs, InstallError> {
        let installed = self.installed.clone_for_backend(backend)?;
        let table = self
            .table
            .sad
            .map_pairs(|pair| installed.get(pair.spi()).expect("every pair in the SAD is installed").pair.clone());
        Ok(ClonedPairs(installed, table))
    }

    /// No worker may be running, and nothing may have changed since the pairs were cloned. Returns the old pairs.
    pub fn switch(&mut self, ClonedPairs(mut installed, table): ClonedPairs) -> InstalledPairs {
        installed.copy_state_from(&self.installed);
        self.table.sad = table;
        std::mem::replace(&mut self.installed, installed)
    }

    pub fn set_key_log_enabled(&mut self, is_on: bool) {
        self.key_log.set_enabled(is_on);
    }

    pub fn export_keys(&self) -> impl Iterator<Item = EspKeys> {
        self.key_log.iter().cloned().chain(self.installed.iter().map(|entry| build_esp_keys(entry, &self.registry)))
    }

    fn get_tunnel_state_mut(&mut self, tunnel: usize) -> &mut TunnelState {
        self.tunnel_states.entry(tunnel).or_default()
    }

    async fn refresh_mtu(&mut self, pair: &SaPair) {
        let destination = **pair.destination.load();
        let path = self.monitor.find_path(Some(destination.local), destination.remote).await;
        self.update_mtu(pair, path.ok());
    }

    fn update_mtu(&mut self, pair: &SaPair, path: Option<OuterPath>) {
        let (destination, tunnel) = (**pair.destination.load(), &self.registry[pair.tunnel]);
        let path_mtu = &mut self.tunnel_states.entry(pair.tunnel).or_default().path_mtu;
        // While there is no route, the last MTU remains.
        if let Some(path) = path {
            let payload_capacity = path.mtu.saturating_sub(destination.kind().overhead());
            *path_mtu = Some(pair.outbound.sa.layout.mtu(payload_capacity).clamp(MIN_MTU, MAX_MTU));
        }
        if let Some(mtu) = tunnel.mtu.or(*path_mtu)
            && pair.mtu.swap(mtu, Relaxed) != mtu
        {
            self.changed.insert(pair.tunnel);
        }
    }
}

pub fn get_last_rejected(pair: &SaPair) -> Option<Rejected> {
    let (source, destination) = (*pair.last_rejected.lock().unwrap_or_else(PoisonError::into_inner))?;
    Some(Rejected { source, destination })
}

fn build_esp_keys(InstalledPair { pair, keys, .. }: &InstalledPair, registry: &TunnelRegistry) -> EspKeys {
    EspKeys {
        spis: [pair.outbound.sa.spi, pair.spi()],
        suite: pair.outbound.sa.suite,
        keys: (**keys).clone(),
        peer: pair.destination.load().remote.ip(),
        is_manual: registry[pair.tunnel].manual_keys().is_some(),
    }
}
