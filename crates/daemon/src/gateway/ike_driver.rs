//! Connects the IKE endpoint to the sockets, the clock and the SAD.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use rand::rngs::{StdRng, SysRng};
use rand::{RngExt, SeedableRng};
use sprat_config::keyring::TunnelKeys;
use sprat_config::{Authentication, Remote, Tunnel};
use sprat_datapath::{DropCause, IkeDatagram, SaPair, SharedState, UnknownSpiEvent};
use sprat_ike::{
    ChildSaParameters, ChildSpi, Discard, Encapsulation, Endpoint, Event, IkeSaKeys, Path, TunnelConfig, TunnelId,
};
use sprat_ipsec::{InboundSa, OutboundSa, Sa, Selectors};
use sprat_packet_io::socket::{BatchReceiver, BatchSender, Destination, Socket};
use sprat_privsep::MonitorClient;
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::task::JoinSet;

use super::crl_fetcher::{CrlFetch, CrlFetcher};
use super::peer_address_cache::PeerAddressCache;
use super::peer_resolver::{PeerResolver, ResolveResult};
use super::registry::TunnelRegistry;
use super::sa_manager::SaManager;

pub struct IkeDriver {
    endpoint: Endpoint,
    registry: Arc<TunnelRegistry>,
    /// The endpoint assigns its own tunnel IDs. These map the registry's IDs to them, and back.
    endpoint_ids: HashMap<usize, TunnelId>,
    registry_ids: HashMap<TunnelId, usize>,
    peer_addresses: PeerAddressCache,
    pub crl_fetcher: CrlFetcher,
    sockets: Vec<Arc<Socket>>,
    sender: BatchSender,
    shared: Arc<SharedState>,
    _listeners: JoinSet<()>,
}

impl IkeDriver {
    /// Listens on the sockets of port 500. The workers forward the IKE messages that arrive on port 4500.
    pub fn start(
        peer_addresses: PeerAddressCache,
        sockets: Vec<Arc<Socket>>,
        shared: &Arc<SharedState>,
    ) -> Result<Self> {
        let mut listeners = JoinSet::new();
        for socket in sockets.iter().filter(|socket| socket.port() == sprat_ike::PORT) {
            let readiness = UdpSocket::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
            listeners.spawn_local(listen(socket.clone(), readiness, shared.clone()));
        }
        Ok(Self {
            endpoint: Endpoint::new(Instant::now(), Vec::new(), StdRng::try_from_rng(&mut SysRng)?),
            registry: Arc::default(),
            endpoint_ids: HashMap::new(),
            registry_ids: HashMap::new(),
            peer_addresses,
            crl_fetcher: CrlFetcher::new(),
            sockets,
            sender: BatchSender::default(),
            shared: shared.clone(),
            _listeners: listeners,
        })
    }

    pub fn set_registry(&mut self, registry: Arc<TunnelRegistry>) {
        self.peer_addresses.retain_registered(&registry);
        self.registry = registry;
    }

    /// For a tunnel with manual keys, IKE only reserves the inbound SPI.
    pub fn add(&mut self, tunnels: impl Iterator<Item = usize>) {
        let (mut registry_ids, mut configs) = (Vec::new(), Vec::new());
        for tunnel in tunnels {
            self.reserve_spi(tunnel, true);
            if let Some(config) = self.build_config(tunnel) {
                registry_ids.push(tunnel);
                configs.push(config);
            }
        }
        for (endpoint_id, registry_id) in
            self.endpoint.add_tunnels(Instant::now(), configs).into_iter().zip(registry_ids)
        {
            self.endpoint_ids.insert(registry_id, endpoint_id);
            self.registry_ids.insert(endpoint_id, registry_id);
        }
    }

    pub fn remove(&mut self, tunnel: usize) {
        self.reserve_spi(tunnel, false);
        self.with_tunnel(tunnel, Endpoint::remove_tunnel);
        if let Some(endpoint_id) = self.endpoint_ids.remove(&tunnel) {
            self.registry_ids.remove(&endpoint_id);
        }
    }

    /// Applies a change that keeps the SAs. A soft byte lifetime is fixed when an SA is created, so a new one needs a
    /// rekey.
    pub fn adjust(&mut self, tunnel: usize, before: &Tunnel) {
        let Some(config) = self.build_config(tunnel) else { return };
        self.with_tunnel(tunnel, |endpoint, now, endpoint_id| endpoint.update_tunnel_timers(now, endpoint_id, &config));
        let byte_limit = |tunnel: &Tunnel| tunnel.ike()?.rekey_after_bytes;
        if byte_limit(before) != byte_limit(&self.registry[tunnel]) {
            self.rekey_tunnel(tunnel, false);
        }
    }

    pub fn is_spi_taken(&self, spi: u32) -> bool {
        self.endpoint.is_spi_taken(ChildSpi(spi))
    }

    /// Initiates once to the last known address of a peer that has no fixed address.
    pub fn initiate_to_last_address(&mut self, tunnel: usize) {
        if let Some(path) = self.peer_addresses.get_last_path(&self.registry[tunnel]) {
            self.with_tunnel(tunnel, |endpoint, now, endpoint_id| {
                endpoint.initiate_to_last_address(now, endpoint_id, path)
            });
        }
    }

    pub fn receive(&mut self, datagram: &IkeDatagram) -> Result<(), DropCause> {
        self.read_wall_clock();
        let path = Path { local: datagram.local, remote: datagram.remote };
        self.endpoint.handle_datagram(Instant::now(), path, &datagram.bytes).map_err(|discard| match discard {
            Discard::Malformed => DropCause::IkeMalformed,
            Discard::UnknownSa => DropCause::IkeUnknownSa,
            Discard::AuthFailed => DropCause::IkeAuthFailed,
            Discard::Unexpected => DropCause::IkeUnexpected,
            Discard::Busy => DropCause::IkeBusy,
        })
    }

    pub async fn report_unknown_spi(&mut self, event: &UnknownSpiEvent, monitor: &MonitorClient) {
        let path = match event.local {
            _ if self.registry_ids.is_empty() => return,
            Some(local) => Path { local: (local, sprat_ike::NAT_PORT).into(), remote: event.sender },
            None => {
                let remote = (event.sender.ip(), sprat_ike::PORT).into();
                let Ok(path) = monitor.find_path(None, remote).await else { return };
                Path { local: (path.local, sprat_ike::PORT).into(), remote }
            }
        };
        self.endpoint.report_unknown_spi(Instant::now(), path, ChildSpi(event.spi));
    }

    pub fn handle_resolve_result(&mut self, tunnel: usize, found: ResolveResult) {
        self.with_tunnel(tunnel, |endpoint, now, endpoint_id| match found {
            Ok((path, remote)) => endpoint.initiate(now, endpoint_id, path.local, remote),
            Err(cause) => endpoint.fail_initiation(now, endpoint_id, cause),
        });
    }

    /// Delivers a result from `crl_fetcher`.
    pub fn complete_crl_fetch(&mut self, (source, result): CrlFetch) {
        self.read_wall_clock();
        self.endpoint.complete_crl_fetch(Instant::now(), &source, result);
    }

    pub fn enable_tunnel(&mut self, tunnel: usize) {
        self.with_tunnel(tunnel, Endpoint::enable_tunnel);
    }

    pub fn disable_tunnel(&mut self, tunnel: usize, reason: String) {
        self.with_tunnel(tunnel, |endpoint, now, endpoint_id| endpoint.disable_tunnel(now, endpoint_id, reason));
    }

    /// Returns false if the tunnel is not up.
    pub fn rekey_tunnel(&mut self, tunnel: usize, ike_sa: bool) -> bool {
        self.with_tunnel(tunnel, if ike_sa { Endpoint::rekey_ike } else { Endpoint::rekey_children }) == Some(true)
    }

    pub fn renew(&mut self, tunnel: usize, keys: &TunnelKeys) {
        self.with_tunnel(tunnel, |endpoint, now, endpoint_id| {
            endpoint.set_authentication(now, endpoint_id, keys.authentication())
        });
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        self.endpoint.poll_timeout()
    }

    pub fn handle_timeout(&mut self) {
        self.read_wall_clock();
        self.endpoint.handle_timeout(Instant::now());
    }

    /// Like the three methods after it, this ignores an SPI that IKE did not negotiate.
    pub fn rekey(&mut self, spi: u32) {
        self.endpoint.rekey_child(Instant::now(), ChildSpi(spi));
    }

    pub fn report_received_traffic(&mut self, spi: u32) {
        self.endpoint.report_received_traffic(Instant::now(), ChildSpi(spi));
    }

    pub fn report_unanswered_traffic(&mut self, spi: u32) {
        self.endpoint.report_unanswered_traffic(Instant::now(), ChildSpi(spi));
    }

    pub fn report_peer_address(&mut self, spi: u32, remote: SocketAddr) {
        self.endpoint.report_peer_address(Instant::now(), ChildSpi(spi), remote);
    }

    pub fn get_status(&self, tunnel: usize) -> Option<sprat_ike::TunnelStatus> {
        Some(self.endpoint.get_status(*self.endpoint_ids.get(&tunnel)?))
    }

    pub fn set_key_log_enabled(&mut self, is_on: bool) {
        self.endpoint.set_key_log_enabled(is_on);
    }

    pub fn export_keys(&self) -> Vec<IkeSaKeys> {
        self.endpoint.export_keys()
    }

    pub async fn apply_events(&mut self, sa_manager: &mut SaManager, peer_resolver: &mut PeerResolver) {
        while let Some(event) = self.endpoint.poll_event() {
            match event {
                Event::ResolvePeer { tunnel } => {
                    if let Some(&tunnel) = self.registry_ids.get(&tunnel) {
                        peer_resolver.resolve_after(tunnel, Duration::ZERO);
                    }
                }
                Event::FetchCrl(source) => self.crl_fetcher.start_fetch(source),
                Event::ChildInstalled(child) => {
                    // A response may arrive after its tunnel has been removed. The next event then removes the Child
                    // SA.
                    let Some(&tunnel) = self.registry_ids.get(&child.tunnel) else { continue };
                    self.peer_addresses.record_path(&self.registry[tunnel], child.path);
                    if let Err(error) = self.install(tunnel, *child, sa_manager).await {
                        tracing::error!("cannot install an SA: {error}");
                    }
                }
                Event::StartSending { inbound_spi } => sa_manager.set_sending(inbound_spi.0, true),
                Event::StopSending { inbound_spi } => sa_manager.set_sending(inbound_spi.0, false),
                Event::ChildRemoved { inbound_spi } => sa_manager.remove(inbound_spi.0),
                Event::PathChanged { inbound_spi, path } => {
                    if let Some(pair) = sa_manager.get(inbound_spi.0) {
                        self.peer_addresses.record_path(&self.registry[pair.tunnel], path);
                        pair.destination.store(make_destination(path, pair.destination.load().in_udp).into());
                    }
                }
            }
        }
    }

    pub fn transmit(&mut self) {
        while let Some(transmit) = self.endpoint.poll_transmit() {
            let (destination, whole) = (make_destination(transmit.path, true), 0..transmit.bytes.len());
            let is_matching_socket = |socket: &&Arc<Socket>| {
                (socket.kind(), socket.port()) == (destination.kind(), transmit.path.local.port())
            };
            let send = |socket: &Arc<Socket>| {
                self.sender.send(socket, (&destination, 0), &transmit.bytes, &[whole], false).failed_count
            };
            self.shared.drops.add(DropCause::SendFailed, self.sockets.iter().find(is_matching_socket).map_or(1, send));
        }
    }

    pub fn delete_all_ike_sas(&mut self) {
        self.endpoint.shutdown(Instant::now());
        self.transmit();
    }

    /// Returns `None` for a tunnel with manual keys.
    fn with_tunnel<T>(
        &mut self,
        tunnel: usize,
        callback: impl FnOnce(&mut Endpoint, Instant, TunnelId) -> T,
    ) -> Option<T> {
        let endpoint_id = *self.endpoint_ids.get(&tunnel)?;
        self.read_wall_clock();
        Some(callback(&mut self.endpoint, Instant::now(), endpoint_id))
    }

    fn read_wall_clock(&mut self) {
        self.endpoint.set_wall_clock(Instant::now(), SystemTime::now());
    }

    fn build_config(&self, tunnel: usize) -> Option<TunnelConfig> {
        build_tunnel_config(&self.registry[tunnel], self.sockets.iter().any(|socket| !socket.kind().in_udp))
    }

    fn reserve_spi(&mut self, tunnel: usize, is_reserved: bool) {
        if let Some(keys) = self.registry[tunnel].manual_keys() {
            self.endpoint.set_spi_reserved(ChildSpi(keys.inbound.spi), is_reserved);
        }
    }

    async fn install(&self, tunnel: usize, child: ChildSaParameters, sa_manager: &mut SaManager) -> Result<()> {
        // Both peers count the same bytes, so without jitter their rekeys would always collide.
        let jittered = |bytes| (bytes as f64 * rand::rng().random_range(0.85..0.95)) as u64;
        let soft_byte_limit =
            self.registry[tunnel].ike().and_then(|ike| ike.rekey_after_bytes).map_or(u64::MAX, jittered);
        let keys = [child.outbound_keys, child.inbound_keys];
        let [outbound_key, inbound_key] = sa_manager.installed().install(child.suite, &keys)?;
        let sa = |spi, key| {
            Sa::negotiated(spi, child.suite, key, child.extended_sequence).with_soft_byte_limit(soft_byte_limit)
        };
        let outbound = OutboundSa::new(sa(child.outbound_spi.0, outbound_key));
        let inbound = InboundSa::new(sa(child.inbound_spi.0, inbound_key), 0);
        let destination = make_destination(child.path, child.encapsulation == Encapsulation::Udp);
        sa_manager
            .insert(
                SaPair::new(sa_manager.get_binding(tunnel), outbound, inbound, child.selectors, destination),
                keys,
                None,
            )
            .await;
        Ok(())
    }
}

fn make_destination(path: Path, in_udp: bool) -> Destination {
    Destination { local: path.local.ip(), remote: path.remote, in_udp }
}

fn build_tunnel_config(tunnel: &Tunnel, raw_available: bool) -> Option<TunnelConfig> {
    let keying = tunnel.ike()?;
    Some(TunnelConfig {
        name: tunnel.name.clone(),
        is_initiation_enabled: tunnel.remote != Remote::Any,
        remote_address: if let Remote::Address(address) = tunnel.remote { Some(address) } else { None },
        local_id: keying.local_id.clone(),
        remote_id: keying.remote_id.clone(),
        local_address: tunnel.local,
        authentication: match &keying.authentication {
            Authentication::SharedKey(key) => sprat_ike::Authentication::SharedKey(key.clone()),
            Authentication::PublicKey(keys) => keys.authentication(),
        },
        grouping: keying.grouping,
        dpd: keying.dpd,
        ike: keying.ike.clone(),
        esp: keying.esp.clone(),
        legacy: tunnel.legacy,
        selectors: Selectors::from_subnets(&tunnel.local_subnets, &tunnel.remote_subnets),
        encapsulation: tunnel.encapsulation,
        raw_available,
        rekey_after: keying.rekey_after,
        ike_rekey_after: keying.ike_rekey_after,
    })
}

async fn listen(socket: Arc<Socket>, readiness: UdpSocket, shared: Arc<SharedState>) {
    // Reading must be faster than the control plane. Otherwise the kernel would drop datagrams before they are
    // classified into the queues.
    const SLOTS: usize = 32;
    let (mut receiver, mut buffer) = (BatchReceiver::new(SLOTS), vec![0; BatchReceiver::buffer_len(SLOTS)]);
    loop {
        let received = readiness.async_io(Interest::READABLE, || receiver.receive(&socket, &mut buffer)).await;
        for slot in 0..received.map_or(0, |(filled, _)| filled) {
            let meta = receiver.get_meta(&socket, &buffer, slot);
            for range in meta.datagrams() {
                let passed = shared.event_sender.send_ike_datagram(&receiver, &*socket, &meta, &buffer[range]);
                passed.unwrap_or_else(|cause| shared.drops.increment(cause));
            }
        }
    }
}
