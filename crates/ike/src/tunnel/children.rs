//! Selects which Child SAs of a tunnel send, across all sessions.
//!
//! A Child SA receives before it starts sending and after it stops, so that replacing it loses no packet.

use std::sync::Arc;
use std::time::Duration;

use sprat_ipsec::Selectors;

use super::Tunnel;
use crate::event::Event;
use crate::negotiation::authentication::AuthenticatedPeer;
use crate::negotiation::narrowing::covers;
use crate::services::Services;
use crate::services::timers::{COMPLETION_TIMEOUT, Timer};
use crate::types::{ChildSpi, SessionId};

/// The outbound state of one Child SA.
pub struct ChildRecord {
    pub session: SessionId,
    /// The peer as that session authenticated it.
    pub peer: Arc<AuthenticatedPeer>,
    pub selectors: Selectors,
    pub phase: ChildPhase,
    /// Whether it has been rekeyed, and only awaits deletion.
    pub is_replaced: bool,
    /// The Child SA that it rekeys.
    pub replaces: Option<ChildSpi>,
    pub is_session_closing: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ChildPhase {
    /// It only receives, because the peer may not have installed it yet.
    Standby,
    Sending,
    /// It is being deleted.
    Stopped,
}

/// The maximum number of Child SAs in one session, apart from those that a rekey adds.
pub const MAX_CHILDREN: usize = 256;
/// How long a deleted Child SA still accepts the packets that were in flight.
const LINGER_DURATION: Duration = Duration::from_secs(2);

impl ChildRecord {
    pub fn is_sending(&self) -> bool {
        self.phase == ChildPhase::Sending
    }

    /// Whether it is neither replaced nor being deleted.
    pub fn is_live(&self) -> bool {
        !self.is_replaced && self.phase != ChildPhase::Stopped
    }
}

impl Tunnel {
    /// Returns the inbound SPIs of the Child SAs, oldest first.
    pub fn child_spis(&self) -> &[ChildSpi] {
        &self.child_spis
    }

    pub fn find_child(&self, spi: ChildSpi) -> Option<&ChildRecord> {
        self.children.get(&spi)
    }

    /// Returns the session of the newest Child SA that is sending.
    pub fn find_active_session(&self) -> Option<SessionId> {
        self.find_active_child().map(|child| child.session)
    }

    /// Whether the active session's peer authenticated with the same certificate as `peer`.
    pub fn is_certificate_in_use(&self, peer: &AuthenticatedPeer) -> bool {
        let active_signer = self.find_active_child().and_then(|child| child.peer.signer.as_ref());
        active_signer.zip(peer.signer.as_ref()).is_some_and(|(active, signer)| active.has_same_certificate(signer))
    }

    /// Returns false if the Child SA was already replaced or deleted. It expires if its deletion does not follow.
    pub fn mark_replaced(&mut self, services: &mut Services, spi: ChildSpi) -> bool {
        let Some(child) = self.children.get_mut(&spi).filter(|child| !child.is_replaced) else { return false };
        child.is_replaced = true;
        services.timers.set(Timer::ExpireChild(spi), services.now + COMPLETION_TIMEOUT);
        true
    }

    /// Whether `child` is on standby while the Child SA that it rekeys still sends.
    pub fn is_waiting_for_predecessor(&self, child: &ChildRecord) -> bool {
        child.phase == ChildPhase::Standby
            && child.replaces.and_then(|old_spi| self.children.get(&old_spi)).is_some_and(ChildRecord::is_sending)
    }

    pub fn start_sending(&mut self, services: &mut Services, inbound_spi: ChildSpi) {
        let Some(child) = self.children.get_mut(&inbound_spi) else { return };
        if child.phase == ChildPhase::Standby && !child.is_session_closing {
            child.phase = ChildPhase::Sending;
            services.events.push_back(Event::StartSending { inbound_spi });
            self.update_state(services);
        }
    }

    /// Starts a Child SA that the peer is known to have installed, unless it is replaced or its predecessor sends.
    pub fn start_confirmed_child(&mut self, services: &mut Services, spi: ChildSpi) {
        if self.children.get(&spi).is_some_and(|child| !child.is_replaced && !self.is_waiting_for_predecessor(child)) {
            self.start_sending(services, spi);
        }
    }

    /// Starts each standby Child SA whose selectors no sending Child SA covers, newest first.
    pub fn start_uncovered_children(&mut self, services: &mut Services) {
        for spi in self.child_spis.clone().into_iter().rev() {
            let child = &self.children[&spi];
            if child.phase == ChildPhase::Standby
                && !self.is_waiting_for_predecessor(child)
                && !self.iter_children().any(|other| other.is_sending() && covers(&other.selectors, &child.selectors))
            {
                self.start_sending(services, spi);
            }
        }
    }

    pub fn stop_sending(&mut self, services: &mut Services, inbound_spi: ChildSpi) {
        let Some(child) = self.children.get_mut(&inbound_spi) else { return };
        if std::mem::replace(&mut child.phase, ChildPhase::Stopped) == ChildPhase::Sending {
            self.start_uncovered_children(services);
            services.events.push_back(Event::StopSending { inbound_spi });
            self.update_state(services);
        }
    }

    pub fn remove_lingering_children(&mut self, services: &mut Services) {
        while let Some(&spi) = self.lingering_spis.first() {
            self.remove_lingering_child(services, spi);
        }
    }

    pub fn remove_lingering_child(&mut self, services: &mut Services, inbound_spi: ChildSpi) {
        self.lingering_spis.remove(&inbound_spi);
        services.timers.cancel(Timer::RemoveChild(inbound_spi, self.id));
        services.spis.set_child_spi_reserved(inbound_spi, false);
        services.events.push_back(Event::ChildRemoved { inbound_spi });
    }

    pub(super) fn add_child(&mut self, spi: ChildSpi, child: ChildRecord) {
        self.children.insert(spi, child);
        self.child_spis.push(spi);
    }

    /// Stops sending on the Child SA now, and stops receiving after `LINGER_DURATION`.
    pub(super) fn retire_child(&mut self, services: &mut Services, spi: ChildSpi) {
        self.stop_sending(services, spi);
        self.children.remove(&spi);
        self.child_spis.retain(|other| *other != spi);
        self.lingering_spis.insert(spi);
        services.timers.set(Timer::RemoveChild(spi, self.id), services.now + LINGER_DURATION);
    }

    pub(super) fn iter_children(&self) -> impl DoubleEndedIterator<Item = &ChildRecord> {
        self.child_spis.iter().map(|spi| &self.children[spi])
    }

    fn find_active_child(&self) -> Option<&ChildRecord> {
        self.iter_children().rfind(|child| child.is_sending())
    }
}
