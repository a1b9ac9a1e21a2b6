//! The link and the clock.

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sprat_crypto::{Keys, Suite};
use sprat_pki::testing;

use super::{ADDRESSES, Endpoint, Host, LEFT, RIGHT, Timer, millis, secs};
use crate::negotiation::narrowing::iter_selector_pairs;
use crate::types::{ChildSpi, SessionId, TunnelId};
use crate::v2::fragmentation::Reassembly;
use crate::v2::wire::{Datagram, Exchange, Header, Message, Payloads, frame_message};
use crate::{
    ChildSaParameters, Discard, Encapsulation, NAT_PORT, PORT, Path, Transmit, TunnelConfig, TunnelState, TunnelStatus,
};

pub struct Network {
    pub now: Instant,
    pub rng: StdRng,
    pub hosts: [Host; 2],
    pub link: Link,
    /// Chooses the action for each IKE datagram, given its sender, before `link` applies.
    pub fault_injector: FaultInjector,
    /// A NAT in front of the left host adds this to its ports.
    pub nat_offset: Option<u16>,
    /// Data packets that the receiver could not open. The link itself loses none.
    pub lost_count: usize,
    /// Data packets for which there was no SA.
    pub unsent_count: usize,
    pub sent: Vec<(usize, Transmit)>,
    /// The number of Child SAs that each tunnel has after convergence.
    pub children_per_tunnel: usize,
    /// Whether every sent packet is reported as unanswered. The daemon reports only twice a second.
    pub reports_unanswered_traffic: bool,
    started: Instant,
    in_flight: BTreeMap<(Instant, u64), (usize, Packet)>,
    seed: u64,
}

#[derive(Clone, Copy)]
pub struct Link {
    pub loss: f64,
    pub duplication: f64,
    pub jitter: Duration,
}

#[derive(Clone, Copy, Debug)]
pub enum PacketAction {
    Pass,
    Drop,
    Duplicate,
    Delay(Duration),
}

enum Packet {
    Ike(Transmit),
    Data { path: Path, spi: ChildSpi, parameters: EspParameters },
}

type FaultInjector = Box<dyn FnMut(usize, &Transmit) -> PacketAction>;
type EspParameters = (TunnelId, Suite, bool, Encapsulation, Vec<u8>);

const NAT_ADDRESS: [u8; 4] = [198, 51, 100, 7];
const LATENCY: Duration = Duration::from_millis(1);
const DATA_INTERVAL: Duration = Duration::from_millis(20);

impl Link {
    pub const LOSSLESS: Self = Self { loss: 0.0, duplication: 0.0, jitter: Duration::ZERO };
    pub const LOSSY: Self = Self { loss: 0.1, duplication: 0.1, jitter: Duration::from_millis(300) };
}

impl Network {
    pub fn new(seed: u64, configs: [TunnelConfig; 2]) -> Self {
        Self::with_tunnels(seed, configs.map(|config| vec![config]))
    }

    pub fn with_tunnels(seed: u64, [left, right]: [Vec<TunnelConfig>; 2]) -> Self {
        let (now, mut rng) = (Instant::now(), StdRng::seed_from_u64(seed));
        Self {
            now,
            hosts: [(LEFT, left), (RIGHT, right)]
                .map(|(side, configs)| Host::new(now, testing::now(), ADDRESSES[side], configs, &mut rng)),
            rng,
            link: Link::LOSSLESS,
            fault_injector: Box::new(|_, _| PacketAction::Pass),
            nat_offset: None,
            lost_count: 0,
            unsent_count: 0,
            sent: Vec::new(),
            children_per_tunnel: 1,
            reports_unanswered_traffic: false,
            started: now,
            in_flight: BTreeMap::new(),
            seed,
        }
    }

    /// Returns a network whose tunnel is up and idle.
    pub fn connected(seed: u64, configs: [TunnelConfig; 2]) -> Self {
        let mut network = Self::new(seed, configs);
        network.run(secs(5));
        network.assert_up();
        network
    }

    pub fn restart(&mut self, side: usize) {
        let (Host { address, configs, .. }, date) = (&self.hosts[side], testing::now() + (self.now - self.started));
        self.hosts[side] = Host::new(self.now, date, *address, configs.clone(), &mut self.rng);
    }

    pub fn run(&mut self, duration: Duration) {
        let end = self.now + duration;
        loop {
            self.drain(LEFT);
            self.drain(RIGHT);
            let timeouts = self.hosts.iter().filter(|host| host.is_running).map(|host| host.endpoint.poll_timeout());
            let next = timeouts.flatten().chain(self.in_flight.keys().next().map(|(index, _)| *index)).min();
            let Some(next) = next.filter(|next| *next <= end) else { break };
            self.now = self.now.max(next);
            if let Some(entry) = self.in_flight.first_entry().filter(|entry| entry.key().0 <= self.now) {
                let (receiver, packet) = entry.remove();
                self.deliver(receiver, packet);
            }
            for host in self.hosts.iter_mut().filter(|host| host.is_running) {
                host.endpoint.handle_timeout(self.now);
            }
        }
        self.now = end;
    }

    pub fn run_with_traffic(&mut self, duration: Duration) {
        for _ in 0..duration.as_millis() / DATA_INTERVAL.as_millis() {
            self.send_traffic();
            self.run(DATA_INTERVAL);
        }
    }

    /// One packet each way between every pair of subnets.
    pub fn send_traffic(&mut self) {
        let mut packets = Vec::new();
        for (side, host) in self.hosts.iter().enumerate().filter(|(_, host)| host.is_running) {
            for (tunnel, config) in host.configs.iter().enumerate() {
                for child in iter_selector_pairs(&config.selectors).map(|pair| host.find_sending_child(tunnel, &pair)) {
                    self.unsent_count += usize::from(child.is_none());
                    let packet = |it: &ChildSaParameters| Packet::Data {
                        path: it.path,
                        spi: it.outbound_spi,
                        parameters: get_esp_parameters(it, &it.outbound_keys),
                    };
                    packets.extend(child.map(|child| (1 - side, packet(child))));
                }
            }
        }
        for host in self.hosts.iter_mut().filter(|host| host.is_running && self.reports_unanswered_traffic) {
            for spi in &host.sending {
                host.endpoint.report_unanswered_traffic(self.now, *spi);
            }
        }
        for (receiver, packet) in packets {
            self.schedule_delivery(receiver, Duration::ZERO, packet);
        }
    }

    /// Changes a running host's configs without notifying its endpoint.
    pub fn reconfigure(&mut self, side: usize, change: impl Fn(&mut TunnelConfig)) {
        let tunnels = &mut self.hosts[side].endpoint.tunnels;
        for id in tunnels.iter_ids() {
            change(Arc::make_mut(&mut tunnels[id].config));
        }
    }

    /// Returns the newest session of the first tunnel.
    pub fn get_session_id(&self, side: usize) -> SessionId {
        *self.hosts[side].endpoint.tunnels[TunnelId(0)].list_own_sessions().last().expect("a session")
    }

    pub fn get_status(&self, side: usize) -> TunnelStatus {
        self.hosts[side].endpoint.get_status(TunnelId(0))
    }

    pub fn get_error(&self, side: usize) -> String {
        self.get_status(side).last_error.unwrap_or_default()
    }

    /// Returns the Child SA that a host sends on.
    pub fn get_child(&self, side: usize) -> &ChildSaParameters {
        &self.hosts[side].installed[self.hosts[side].sending.last().expect("a child is sending")]
    }

    pub fn rekey_child(&mut self, side: usize) {
        let spi = self.get_child(side).inbound_spi;
        self.hosts[side].endpoint.rekey_child(self.now, spi);
    }

    /// Returns the path on which `receiver` receives from its peer, without a NAT.
    pub fn make_path_to(&self, receiver: usize, port: u16) -> Path {
        Path {
            local: SocketAddr::new(ADDRESSES[receiver], port),
            remote: SocketAddr::new(ADDRESSES[1 - receiver], port),
        }
    }

    pub fn inject(&mut self, receiver: usize, path: Path, bytes: &[u8]) -> Result<(), Discard> {
        self.hosts[receiver].endpoint.handle_datagram(self.now, path, bytes)
    }

    /// Sends an arbitrary request under the keys of `sender`, and returns the response.
    pub fn send_raw_request(&mut self, sender: usize, exchange: Exchange, first_payload: u8, chain: &[u8]) -> Payloads {
        let host = &mut self.hosts[sender];
        let spi = host.endpoint.sessions.values().next().expect("a session").get_current_sa().get_local_spi();
        let sa = host.find_ike_sa_mut(spi).unwrap();
        let header = sa.next_request_header(exchange);
        let path = sa.path;
        for datagram in sa.seal(&header, &(first_payload, chain.into()), &mut self.rng) {
            let request = frame_message(path, &datagram);
            let _ = self.inject(1 - sender, reverse_path(&request), &request.bytes);
        }
        let response = Vec::from_iter(std::iter::from_fn(|| self.hosts[1 - sender].endpoint.poll_transmit()));
        self.decrypt_messages(sender, response.iter()).pop().expect("a response").1
    }

    /// The messages in these datagrams, opened with keys that `receiver` still has.
    pub fn decrypt_messages<'a>(
        &self,
        receiver: usize,
        datagrams: impl Iterator<Item = &'a Transmit>,
    ) -> Vec<(Header, Payloads)> {
        let mut reassembly = Reassembly::default();
        let read = |(header, outer, message): (Header, _, _)| {
            let sa = self.hosts[receiver].endpoint.find_ike_sa(header.get_receiver_spi())?;
            let (first_payload, chain) = reassembly.add(sa.open(&header, outer, message).ok()?).ok()??;
            Some((header, Payloads::parse(first_payload, &chain).unwrap()))
        };
        datagrams.filter_map(parse_message).filter_map(read).collect()
    }

    /// Returns the messages that `sender` has sent in exchanges of the type `exchange`.
    pub fn list_messages(&self, sender: usize, exchange: Exchange) -> Vec<Payloads> {
        let sent = self.sent.iter().filter(|(side, _)| *side == sender).map(|(_, transmit)| transmit);
        let messages = self.decrypt_messages(1 - sender, sent).into_iter();
        messages.filter(|(header, _)| header.exchange == exchange).map(|(_, payloads)| payloads).collect()
    }

    /// Returns the first datagram that `sender` sent in an exchange of the type `exchange`.
    pub fn find_first_sent(&self, sender: usize, exchange: Exchange) -> Transmit {
        let is_match = |transmit| parse_message(transmit).is_some_and(|(header, ..)| header.exchange == exchange);
        self.sent.iter().find(|(side, transmit)| *side == sender && is_match(transmit)).unwrap().1.clone()
    }

    pub fn send_request(&mut self, sender: usize, exchange: Exchange, request: &Payloads) -> Payloads {
        let (first_payload, chain) = request.emit();
        self.send_raw_request(sender, exchange, first_payload, &chain)
    }

    #[track_caller]
    pub fn assert_up(&self) {
        for host in &self.hosts {
            for status in (0..host.configs.len()).map(|tunnel| host.endpoint.get_status(TunnelId(tunnel))) {
                assert_eq!((status.state, status.last_error), (TunnelState::Up, None), "seed {}", self.seed);
            }
        }
    }

    /// Asserts that on a lossless link each tunnel converges to one IKE SA with working Child SAs and no other state.
    #[track_caller]
    pub fn assert_converges(&mut self) {
        self.link = Link::LOSSLESS;
        self.fault_injector = Box::new(|_, _| PacketAction::Pass);
        for side in [LEFT, RIGHT] {
            self.reconfigure(side, |config| (config.rekey_after, config.ike_rekey_after) = (secs(3600), secs(3600)));
        }
        self.run(secs(100));
        self.assert_up();
        for Host { endpoint, installed, sending, configs, .. } in &self.hosts {
            let (tunnels, children) = (configs.len(), configs.len() * self.children_per_tunnel);
            assert_eq!([endpoint.iter_ike_sas().count(), endpoint.sessions.len()], [tunnels; 2], "seed {}", self.seed);
            let spis = endpoint.services.spis.count_child_spis();
            let recorded_count: usize =
                endpoint.tunnels.iter_ids().map(|id| endpoint.tunnels[id].child_spis().len()).sum();
            assert_eq!(
                [recorded_count, endpoint.services.spis.list_ike_spis().len()],
                [children, tunnels],
                "seed {}",
                self.seed
            );
            assert_eq!(
                (spis, installed.len(), sending.len()),
                ([children; 3], children, children),
                "seed {}",
                self.seed
            );
            let is_idle = endpoint.sa_init_initiators.is_empty()
                && endpoint.sessions.values().all(|session| session.is_idle())
                && !endpoint.services.spis.has_offered_ike_spis();
            assert!(
                is_idle && endpoint.services.timers.iter().all(|timer| is_timer_expected(endpoint, timer)),
                "seed {}",
                self.seed
            );
        }
        let spis = |host: &Host| HashSet::<_>::from_iter(host.endpoint.iter_ike_sas().map(|sa| sa.spis.initiator));
        assert_eq!(spis(&self.hosts[LEFT]), spis(&self.hosts[RIGHT]), "seed {}", self.seed);
        let before = (self.lost_count, self.unsent_count);
        self.run_with_traffic(millis(40));
        assert_eq!((self.lost_count, self.unsent_count), before, "seed {}", self.seed);
    }

    #[track_caller]
    pub fn assert_lossless(&self) {
        assert_eq!((self.lost_count, self.unsent_count), (0, 0), "seed {}", self.seed);
    }

    fn drain(&mut self, side: usize) {
        let peer = self.hosts[1 - side].address;
        if self.hosts[side].is_running {
            self.hosts[side].apply_events(self.now, peer);
        }
        while let Some(transmit) = self.hosts[side].endpoint.poll_transmit() {
            self.sent.push((side, transmit.clone()));
            let delays = match (self.fault_injector)(side, &transmit) {
                PacketAction::Drop => vec![],
                PacketAction::Duplicate => vec![Duration::ZERO; 2],
                PacketAction::Delay(delay) => vec![delay],
                PacketAction::Pass if self.rng.random_bool(self.link.loss) => vec![],
                PacketAction::Pass => {
                    vec![Duration::ZERO; 1 + usize::from(self.rng.random_bool(self.link.duplication))]
                }
            };
            for delay in delays {
                self.schedule_delivery(1 - side, delay, Packet::Ike(transmit.clone()));
            }
        }
    }

    fn schedule_delivery(&mut self, receiver: usize, delay: Duration, packet: Packet) {
        let arrival = self.now + LATENCY + delay + self.link.jitter.mul_f64(self.rng.random());
        let position =
            self.in_flight.range((arrival, 0)..=(arrival, u64::MAX)).last().map_or(0, |((_, last), _)| last + 1);
        self.in_flight.insert((arrival, position), (receiver, packet));
    }

    fn deliver(&mut self, receiver: usize, packet: Packet) {
        let (Packet::Data { path, .. } | Packet::Ike(Transmit { path, .. })) = packet;
        let (path, host) = (self.translate_path(receiver, path), &mut self.hosts[receiver]);
        match (packet, path) {
            _ if !host.is_running => {}
            (Packet::Ike(Transmit { bytes, .. }), Some(path)) => drop(self.inject(receiver, path, &bytes)),
            (Packet::Ike(_), None) => {}
            (Packet::Data { .. }, None) => self.lost_count += 1,
            (Packet::Data { spi, parameters: sent, .. }, Some(path)) => match host.installed.get(&spi) {
                Some(child) if get_esp_parameters(child, &child.inbound_keys) == sent => {
                    host.endpoint.report_received_traffic(self.now, spi);
                    if path.remote != child.path.remote {
                        host.endpoint.report_peer_address(self.now, spi, path.remote);
                    }
                }
                _ => {
                    host.endpoint.report_unknown_spi(self.now, path, spi);
                    self.lost_count += 1;
                }
            },
        }
    }

    /// Returns the path as `receiver` sees it, or `None` if the datagram does not reach it.
    fn translate_path(&self, receiver: usize, Path { local: mut remote, remote: mut local }: Path) -> Option<Path> {
        match self.nat_offset {
            Some(offset) if receiver == RIGHT => remote = (IpAddr::from(NAT_ADDRESS), remote.port() + offset).into(),
            Some(offset) => local = (ADDRESSES[LEFT], local.port().wrapping_sub(offset)).into(),
            None => {}
        }
        let host = &self.hosts[receiver];
        let is_local = local.ip() == host.address || host.configs.iter().any(|it| it.local_address == Some(local.ip()));
        (is_local && [PORT, NAT_PORT].contains(&local.port())).then_some(Path { local, remote })
    }
}

pub fn parse_message(transmit: &Transmit) -> Option<(Header, u8, &[u8])> {
    match Datagram::parse(transmit.path.local.port(), &transmit.bytes) {
        Ok(Datagram::Version2(Message { header, first_payload, bytes: message })) => {
            Some((header, first_payload, message))
        }
        _ => None,
    }
}

pub fn reverse_path(transmit: &Transmit) -> Path {
    Path { local: transmit.path.remote, remote: transmit.path.local }
}

/// Whether `timer` refers to state that exists after convergence.
fn is_timer_expected(endpoint: &Endpoint, timer: Timer) -> bool {
    match timer {
        Timer::RekeyChild(spi) | Timer::ExpireChild(spi) => endpoint.services.spis.find_child_owner(spi).is_some(),
        Timer::RecheckCrls => true,
        Timer::Retransmit(spi) => endpoint.find_ike_sa(spi).is_some_and(|sa| sa.request.is_some()),
        _ => endpoint.sessions.keys().any(|id| Timer::list_session_timers(*id).contains(&timer)),
    }
}

fn get_esp_parameters(child: &ChildSaParameters, keys: &Keys) -> EspParameters {
    let keys = [&keys.encryption[..], &keys.integrity].concat();
    (child.tunnel, child.suite, child.extended_sequence, child.encapsulation, keys)
}
