//! A session: one authenticated relationship with a peer.
//!
//! It owns its Child SAs and outlives the IKE SAs that succeed each other by rekeying. It has no access to any other
//! session.

mod children;
mod dispatch;
mod liveness;
pub mod pending;
mod reauthentication;
mod requests;
mod teardown;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use self::pending::{AwaitingFollowupKe, PendingExchange, QueuedRequest};
use super::keys::Nonces;
use super::sa::IkeSa;
use crate::context::Context;
use crate::negotiation::authentication::AuthenticatedPeer;
use crate::negotiation::group::Group;
use crate::revocation::RevocationChecker;
use crate::services::Task;
use crate::services::timers::Timer;
use crate::tunnel::SessionOrigin;
use crate::types::{ChildSpi, EventSerial, IkeSpi, Role, SessionId, TunnelId};

pub struct Session {
    pub(in crate::v2) id: SessionId,
    pub(in crate::v2) tunnel: TunnelId,
    pub(in crate::v2) peer: Arc<AuthenticatedPeer>,
    /// The local role in the handshake.
    role: Role,
    /// The local SPI of the IKE SA that new exchanges use.
    pub(in crate::v2) current_spi: IkeSpi,
    /// The current IKE SA and those that rekeys left, oldest first. Empty once the session has ended.
    pub(in crate::v2) sas: Vec<SessionSa>,
    /// Oldest first.
    pub(in crate::v2) children: Vec<ChildSa>,
    /// The requests to start once the current IKE SA has none outstanding.
    request_queue: VecDeque<QueuedRequest>,
    pub(in crate::v2) awaited_followup: Option<Box<AwaitingFollowupKe>>,
    /// The peer's SPIs in DELETEs that may have overtaken the response to a request for a Child SA.
    pub(in crate::v2) early_deleted_spis: Vec<ChildSpi>,
    pub(in crate::v2) preferences: PeerPreferences,
    last_received_at: Instant,
    /// Whether ESP was sent since `last_received_at`, which advances the liveness check.
    has_unanswered_traffic: bool,
    /// Limits such early checks, because some traffic only ever flows in one direction.
    next_early_check_at: Instant,
    next_notify_allowed_at: Instant,
    pub(in crate::v2) is_closing: bool,
    /// Whether it is closing because the peer is no longer authorized, so that no Child SA may receive.
    is_revoked: bool,
}

pub(in crate::v2) struct SessionSa {
    pub sa: IkeSa,
    /// The exchange of `sa.request`.
    pub exchange: Option<PendingExchange>,
}

/// The IKEv2 state of a Child SA. Its tunnel decides whether it sends.
pub(in crate::v2) struct ChildSa {
    pub tunnel: TunnelId,
    pub inbound_spi: ChildSpi,
    pub outbound_spi: ChildSpi,
    /// The local role in the exchange that created it, and that exchange's lower nonce.
    pub role: Role,
    pub lowest_nonce: Vec<u8>,
}

/// What the peer's rejections have revealed about the rekeys that it accepts.
#[derive(Default)]
pub(in crate::v2) struct PeerPreferences {
    pub ike_group: Option<&'static Group>,
    pub pfs_group: Option<&'static Group>,
    pub rejects_pfs: bool,
}

impl Session {
    /// Creates the session of an authenticated `sa`, registers it with `tunnel` and starts its timers.
    pub(in crate::v2) fn establish(
        context: &mut Context,
        crls: &mut RevocationChecker,
        sa: IkeSa,
        tunnel: TunnelId,
        peer: AuthenticatedPeer,
        start_serial: EventSerial,
        nonces: &Nonces,
    ) -> Self {
        let (id, now) = (SessionId(context.services.next_event_serial()), context.services.now);
        let origin = SessionOrigin { role: sa.role, start_serial, lowest_nonce: nonces.get_lowest() };
        context.tunnels[tunnel].add_session(now, id, origin, sa.path);
        context.services.spis.insert_ike_spi(sa.get_local_spi(), Some(id));
        let mut session = Self {
            id,
            tunnel,
            peer: Arc::new(peer),
            role: sa.role,
            current_spi: sa.get_local_spi(),
            sas: vec![SessionSa { sa, exchange: None }],
            children: Vec::new(),
            request_queue: VecDeque::new(),
            awaited_followup: None,
            early_deleted_spis: Vec::new(),
            preferences: PeerPreferences::default(),
            last_received_at: now,
            has_unanswered_traffic: false,
            next_early_check_at: now,
            next_notify_allowed_at: now,
            is_closing: false,
            is_revoked: false,
        };
        session.start_liveness_timers(context);
        session.start_certificate_timers(context.services);
        let config = &context.tunnels[tunnel].config;
        crls.monitor_peer(context.services, config, &session.peer);
        context.services.schedule_lifetime(Timer::RekeyIke(id), Timer::ExpireIke(id), config.ike_rekey_after);
        session
    }

    pub fn id(&self) -> SessionId {
        self.id
    }

    pub fn tunnel(&self) -> TunnelId {
        self.tunnel
    }

    pub fn peer(&self) -> &AuthenticatedPeer {
        &self.peer
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing
    }

    pub fn is_revoked(&self) -> bool {
        self.is_revoked
    }

    /// Whether the session has released everything, so that its owner must drop it.
    pub fn has_ended(&self) -> bool {
        self.sas.is_empty()
    }

    pub fn get_current_sa(&self) -> &IkeSa {
        self.find_sa(self.current_spi).expect("a session has its current IKE SA until it ends")
    }

    pub fn find_sa(&self, spi: IkeSpi) -> Option<&IkeSa> {
        self.iter_sas().find(|sa| sa.get_local_spi() == spi)
    }

    pub fn iter_sas(&self) -> impl Iterator<Item = &IkeSa> {
        self.sas.iter().map(|entry| &entry.sa)
    }

    /// Before its tunnel is removed, moves the session to another tunnel for which it has a Child SA, if any.
    pub fn reassign_tunnel(&mut self, context: &mut Context) {
        self.tunnel = context.tunnels.reassign_session(self.tunnel, self.id).unwrap_or(self.tunnel);
    }

    /// Has the tunnel resolve its duplicate sessions, and sends a liveness check that it requires of this one.
    pub(in crate::v2) fn resolve_duplicates(&mut self, context: &mut Context) {
        context.tunnels.resolve_duplicates(context.services, self.tunnel);
        if context.services.tasks.pop_front_if(|task| *task == Task::CheckLiveness(self.id)).is_some() {
            self.send_liveness_check(context);
        }
    }

    pub(in crate::v2) fn find_entry_mut(&mut self, spi: IkeSpi) -> Option<&mut SessionSa> {
        self.sas.iter_mut().find(|entry| entry.sa.get_local_spi() == spi)
    }
}

#[cfg(test)]
impl Session {
    pub fn iter_sas_mut(&mut self) -> impl Iterator<Item = &mut IkeSa> {
        self.sas.iter_mut().map(|entry| &mut entry.sa)
    }

    pub fn find_oldest_child(&self) -> Option<ChildSpi> {
        self.children.first().map(|child| child.inbound_spi)
    }

    /// Whether no exchange other than a liveness check is in progress.
    pub fn is_idle(&self) -> bool {
        let mut exchanges = self.sas.iter().flat_map(|entry| &entry.exchange);
        self.awaited_followup.is_none() && exchanges.all(|exchange| matches!(exchange, PendingExchange::LivenessCheck))
    }
}
