//! The operations by which the owner of an endpoint configures, controls and inspects its tunnels.

use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use super::Endpoint;
use crate::PORT;
use crate::config::TunnelConfig;
use crate::event::TunnelStatus;
use crate::failure::Failure;
use crate::services::timers::{MAX_LIFETIME, Timer, TimerQueue};
use crate::tunnel::status::SessionStatus;
use crate::types::{ChildSpi, Path, TunnelId};
use crate::v2::session::Session;

impl Endpoint {
    /// Adds tunnels and returns their IDs, which may be those of removed tunnels.
    pub fn add_tunnels(&mut self, now: Instant, configs: Vec<TunnelConfig>) -> Vec<TunnelId> {
        self.services.now = now;
        let referenced_ids = self.sessions.values().flat_map(|session| session.iter_negotiating_tunnels()).collect();
        self.tunnels.add_tunnels(&mut self.services, configs, &referenced_ids)
    }

    /// Deletes the tunnel's SAs immediately, and notifies the peer. `tunnel` is invalid until it is assigned again.
    pub fn remove_tunnel(&mut self, now: Instant, tunnel: TunnelId) {
        for id in self.tunnels[tunnel].list_own_sessions() {
            self.update_session(id, Session::reassign_tunnel);
        }
        self.disable_tunnel(now, tunnel, String::new());
        self.tunnels.remove_tunnel(&mut self.services, tunnel);
    }

    /// Applies the name, lifetimes and DPD settings of `config`, and keeps the SAs. A duration that has become shorter
    /// counts from `now`; one that has become longer applies from the next SA.
    pub fn update_tunnel_timers(&mut self, now: Instant, tunnel: TunnelId, config: &TunnelConfig) {
        self.services.now = now;
        self.tunnels.update_config(tunnel, |current| {
            (current.rekey_after, current.ike_rekey_after) = (config.rekey_after, config.ike_rekey_after);
            (current.name, current.dpd) = (config.name.clone(), config.dpd);
        });
        for &spi in self.tunnels[tunnel].child_spis() {
            self.services.shorten_lifetime(Timer::RekeyChild(spi), Timer::ExpireChild(spi), config.rekey_after);
        }
        for id in self.tunnels[tunnel].list_own_sessions() {
            self.services.shorten_lifetime(Timer::RekeyIke(id), Timer::ExpireIke(id), config.ike_rekey_after);
            self.services.timers.advance_deadline(Timer::Liveness(id), now + config.dpd.delay.min(MAX_LIFETIME));
        }
    }

    /// Deletes the tunnel's SAs. It neither initiates nor accepts its peer until [`enable_tunnel`](Self::enable_tunnel),
    /// and reports `reason` as its last error.
    pub fn disable_tunnel(&mut self, now: Instant, tunnel: TunnelId, reason: String) {
        self.services.now = now;
        self.tunnels[tunnel].set_disable_reason(Some(reason));
        for id in self.tunnels[tunnel].list_own_sessions() {
            self.update_session(id, |session, context| session.revoke(context, None));
        }
        for spi in self.tunnels[tunnel].child_spis().to_vec() {
            self.update_child_session(now, spi, |session, context, _| session.evict_child(context, spi));
        }
        self.tunnels[tunnel].remove_lingering_children(&mut self.services);
        self.tunnels[tunnel].update_state(&mut self.services);
        self.run_tasks();
    }

    /// Reverses [`disable_tunnel`](Self::disable_tunnel). A tunnel that is not up initiates now, despite any backoff.
    pub fn enable_tunnel(&mut self, now: Instant, tunnel: TunnelId) {
        self.services.now = now;
        self.tunnels[tunnel].set_disable_reason(None);
        if !self.tunnels[tunnel].is_up() {
            self.tunnels[tunnel].clear_error();
            self.tunnels[tunnel].reset_initiation(&mut self.services);
            self.run_tasks();
            self.start_initiation(tunnel);
        }
    }

    /// Completes [`Event::ResolvePeer`] with the addresses to use.
    pub fn initiate(&mut self, now: Instant, tunnel: TunnelId, local: IpAddr, remote: IpAddr) {
        self.services.now = now;
        if self.is_shut_down || self.tunnels[tunnel].has_handshake() {
            return;
        }
        self.tunnels.peers.set_peer_address(tunnel, remote);
        self.tunnels[tunnel].end_initiation();
        if self.tunnels[tunnel].needs_session() {
            self.start_handshake(
                tunnel,
                Path { local: SocketAddr::new(local, PORT), remote: SocketAddr::new(remote, PORT) },
            );
        }
    }

    /// Completes [`Event::ResolvePeer`] when the peer has no usable address. `cause` becomes the tunnel's last error.
    pub fn fail_initiation(&mut self, now: Instant, tunnel: TunnelId, cause: String) {
        self.services.now = now;
        if self.tunnels[tunnel].is_resolving() {
            self.tunnels[tunnel].fail_initiation(&mut self.services, Some(Failure::Unreachable(cause)));
        }
    }

    /// Makes a responder-only tunnel initiate once, on the `path` that its peer used before this host restarted.
    pub fn initiate_to_last_address(&mut self, now: Instant, tunnel: TunnelId, path: Path) {
        self.services.now = now;
        let tunnel = &mut self.tunnels[tunnel];
        if !tunnel.config.is_initiation_enabled {
            tunnel.last_path = Some(path);
            tunnel.schedule_initiation(&mut self.services);
        }
    }

    /// Rekeys a Child SA that is near a limit. Repeated calls start only one rekey.
    pub fn rekey_child(&mut self, now: Instant, inbound_spi: ChildSpi) {
        self.update_child_session(now, inbound_spi, |session, context, _| session.rekey_child(context, inbound_spi));
    }

    /// Rekeys all the tunnel's Child SAs. Returns false if the tunnel is not up.
    pub fn rekey_children(&mut self, now: Instant, tunnel: TunnelId) -> bool {
        for spi in self.tunnels[tunnel].request_child_rekeys() {
            self.rekey_child(now, spi);
        }
        self.tunnels[tunnel].is_up()
    }

    /// Rekeys the tunnel's IKE SA. Returns false if the tunnel is not up.
    pub fn rekey_ike(&mut self, now: Instant, tunnel: TunnelId) -> bool {
        self.services.now = now;
        let Some(id) = self.tunnels[tunnel].find_active_session() else { return false };
        self.tunnels[tunnel].request_ike_rekey(id, self.sessions[&id].get_current_sa().get_local_spi());
        self.update_session(id, Session::rekey_ike);
        true
    }

    /// Returns the current state of a tunnel.
    pub fn get_status(&self, tunnel: TunnelId) -> TunnelStatus {
        let tunnel = &self.tunnels[tunnel];
        let session_status = tunnel.find_active_session().map(|id| {
            let session = &self.sessions[&id];
            let crl_warnings = self.crls.list_warnings(&tunnel.config, session.peer());
            SessionStatus { suite: session.get_current_sa().suite, peer: session.peer(), crl_warnings }
        });
        tunnel.get_status(session_status, |id, spi| {
            self.sessions
                .get(&id)
                .is_some_and(|session| session.get_current_sa().get_local_spi() == spi && !session.is_closing())
        })
    }

    /// Whether a Child SA has the inbound SPI `spi`, is being negotiated with it, or it is reserved.
    pub fn is_spi_taken(&self, spi: ChildSpi) -> bool {
        self.services.spis.is_child_spi_reserved(spi)
    }

    /// Prevents or allows the allocation of the inbound SPI `spi` to a Child SA.
    pub fn set_spi_reserved(&mut self, spi: ChildSpi, is_reserved: bool) {
        self.services.spis.set_child_spi_reserved(spi, is_reserved);
    }

    /// Sends one DELETE for every IKE SA that is not half-open. Nothing is retransmitted or accepted afterwards.
    pub fn shutdown(&mut self, now: Instant) {
        self.services.now = now;
        if std::mem::replace(&mut self.is_shut_down, true) {
            return;
        }
        for spi in self.services.spis.list_ike_spis() {
            if let Some(id) = self.services.spis.find_session(spi) {
                self.update_session(id, |session, context| session.send_ike_delete(context, spi));
            } else if let Some(initiator) = self.initiators.get_mut(&spi) {
                initiator.send_ike_delete(&mut self.services);
            }
        }
        self.services.timers = TimerQueue::default();
    }
}
