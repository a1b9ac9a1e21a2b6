//! Builds the status of the gateway.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use sprat_control::status::{ChildStatus, State, Status, TunnelStatus, Uncovered, encapsulation_name};
use sprat_datapath::{DropCause, SaPair};
use sprat_ipsec::Selector;

use super::admin_state::DisableReason;
use super::{Accelerator, Gateway, sa_manager, senders, traffic_counters};

impl Gateway {
    pub(super) async fn get_status(&self) -> Status {
        // The kernel counts these two causes.
        let socket_overflow = self.io_resources.sockets().filter_map(|socket| socket.get_overflow_count().ok()).sum();
        let tun_overflow = self.monitor.count_tun_drops().await.unwrap_or(0);
        let mut drops = self.shared.drops.get_counts_by_name();
        for (cause, count) in [(DropCause::SocketOverflow, socket_overflow), (DropCause::TunOverflow, tun_overflow)] {
            *drops.entry(cause.to_string()).or_default() += count;
        }
        let (backends, fpga) = self.active_backend.accelerator.as_ref().map(Accelerator::get_status).unzip();
        let mut backends = backends.unwrap_or_else(|| self.sa_manager.installed().volume_by_backend());
        traffic_counters::add_all(&mut backends, self.earlier_volumes.clone());
        let senders = senders::find_senders(&self.registry, &self.sa_manager);
        Status {
            tunnels: self
                .registry
                .iter()
                .map(|(index, _)| self.get_tunnel_status(index, senders.contains(&index)))
                .collect(),
            drops,
            backends,
            fpga,
            workers: self.workers.worker_count(),
            offloads: self.io_resources.get_offloads(),
            guards: self.monitor.get_guard_status().await.unwrap_or_default(),
            privilege: None,
        }
    }

    /// Returns a tunnel's state and its last error.
    pub(super) fn get_tunnel_state(
        &self,
        index: usize,
        ike: Option<&sprat_ike::TunnelStatus>,
    ) -> (State, Option<String>) {
        let tunnel = &self.registry[index];
        if let Some(reason) = self.admin_state.get_disable_reason(index) {
            let state = if reason == DisableReason::Operator { State::Down } else { State::Expired };
            return (state, Some(reason.format_message(&tunnel.name)));
        }
        let Some(ike) = ike else {
            let is_up = !self.sa_manager.table().sad.get_sending_pairs(index).is_empty();
            return (if is_up { State::Up } else { State::Down }, self.manual.get_error(index));
        };
        let state = match ike.state {
            sprat_ike::TunnelState::Up => State::Up,
            sprat_ike::TunnelState::Connecting => State::Connecting,
            sprat_ike::TunnelState::Down => State::Down,
        };
        (state, ike.last_error.clone())
    }

    /// Returns the warnings about the local certificates and CRLs, and about the peer's.
    pub(super) fn list_key_warnings(&self, index: usize, ike: Option<&sprat_ike::TunnelStatus>) -> Vec<String> {
        let Some(keys) = self.credential_watcher.get_keys(index) else { return Vec::new() };
        let now = SystemTime::now();
        let of_peer = ike.and_then(|ike| ike.peer.as_ref()).map_or_default(|peer| peer.warnings(now));
        keys.warnings(now).into_iter().chain(of_peer.iter().map(ToString::to_string)).collect()
    }

    fn get_tunnel_status(&self, index: usize, is_sender: bool) -> TunnelStatus {
        let (tunnel, ike, table) = (&self.registry[index], self.ike.get_status(index), self.sa_manager.table());
        let (ike, sending) = (ike.as_ref(), table.sad.get_sending_pairs(index));
        let is_sending = |pair: &SaPair| sending.iter().any(|other| other.spi() == pair.spi());
        let mut children: Vec<_> =
            self.sa_manager.list_receiving_pairs(index).map(|pair| get_child_status(pair, is_sending(pair))).collect();
        children.sort_by_key(|child| (!child.sending, child.inbound_spi));
        let rejected = sending
            .iter()
            .rev()
            .chain(self.sa_manager.list_receiving_pairs(index))
            .find_map(|pair| sa_manager::get_last_rejected(pair));
        let uncovered = ike.iter().flat_map(|ike| &ike.uncovered);
        let uncovered: Vec<_> = uncovered
            .map(|(local, remote)| Uncovered { local: local.to_string(), remote: remote.to_string() })
            .collect();
        let (state, last_error) = self.get_tunnel_state(index, ike);
        let crl_warnings = ike.map(|ike| ike.crl_warnings.clone()).unwrap_or_default();
        let spd = &table.spds[self.registry.get_binding(index).interface];
        TunnelStatus {
            name: tunnel.name.clone(),
            state,
            sending: is_sender,
            priority: tunnel.interface.is_none().then_some(tunnel.priority),
            redundant: tunnel.remote_subnets.iter().any(|&subnet| spd.lookup_tunnels_for_subnet(subnet).len() > 1),
            interface: self.registry.get_interface_name(index).into(),
            valid_until: tunnel.valid_until.map(|end| humantime::format_rfc3339(end).to_string()),
            rekeys: ike.map_or(0, |ike| ike.rekeys),
            ike_rekeys: ike.map_or(0, |ike| ike.ike_rekeys),
            last_error,
            warnings: [
                self.list_tunnel_warnings(index, sending, &uncovered),
                self.list_key_warnings(index, ike),
                crl_warnings,
            ]
            .concat(),
            last_rejected: rejected.or(self.sa_manager.get_tunnel_state(index).last_rejected),
            uncovered,
            peer_id: ike.and_then(|ike| ike.peer_identity.clone()),
            authentication: ike.and_then(|ike| ike.authentication.clone()),
            ike: ike.and_then(|ike| ike.ike_suite.clone()),
            key_exchange: ike.and_then(|ike| ike.key_exchange.clone()),
            post_quantum: ike.is_some_and(|ike| ike.post_quantum),
            mtu: sending.last().map(|pair| pair.mtu()),
            traffic: self.sa_manager.sum_traffic(index),
            children,
        }
    }

    fn list_tunnel_warnings(&self, index: usize, sending: &[Arc<SaPair>], uncovered: &[Uncovered]) -> Vec<String> {
        let tunnel = &self.registry[index];
        let mut warnings = self.manual.list_warnings(index);
        if let Some(pair) =
            sending.iter().find(|pair| pair.has_truncated_tags.load(Relaxed) && pair.inbound.sa.packets() == 0)
        {
            let cipher = pair.inbound.sa.suite.cipher().keyword;
            warnings.push(format!("the peer seems to cut HMAC-SHA-256 to 96 bits; try esp = [\"{cipher}-sha256_96\"]"));
        }
        if let (Some(mtu), Some(path_mtu)) = (tunnel.mtu, self.sa_manager.get_tunnel_state(index).path_mtu)
            && mtu > path_mtu
        {
            warnings.push(format!(
                "mtu = {mtu} is over the {path_mtu} that the path carries, so larger packets are fragmented"
            ));
        }
        // A route-based tunnel that lists no subnets accepts any selectors that the peer offers.
        if tunnel.lists_subnets {
            warnings.extend(uncovered.iter().map(|Uncovered { local, remote }| {
                format!("the peer did not agree to all of {local} <-> {remote}; list the same subnets at both ends")
            }));
        }
        warnings
    }
}

fn get_child_status(pair: &SaPair, sending: bool) -> ChildStatus {
    let (inbound, outbound, destination) = (&pair.inbound.sa, &pair.outbound.sa, pair.destination.load());
    let names = |selectors: &[Selector]| selectors.iter().map(Selector::to_string).collect();
    ChildStatus {
        esp: outbound.suite.to_string(),
        esn: outbound.extended_sequence,
        encapsulation: encapsulation_name(destination.in_udp).into(),
        peer: if destination.in_udp { destination.remote.to_string() } else { destination.remote.ip().to_string() },
        inbound_spi: inbound.spi,
        outbound_spi: outbound.spi,
        sending,
        local_selectors: names(&pair.selectors.local),
        remote_selectors: names(&pair.selectors.remote),
        packets_in: inbound.packets(),
        bytes_in: inbound.bytes(),
        packets_out: outbound.packets(),
        bytes_out: outbound.bytes(),
    }
}
