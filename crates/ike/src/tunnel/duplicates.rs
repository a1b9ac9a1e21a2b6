//! Reduces a tunnel's sessions to one after simultaneous initiation, a peer's restart or reauthentication.
//!
//! Both peers select the same session to keep. Neither deletes another before the peer has used the kept one.

use std::time::Duration;

use super::registry::TunnelRegistry;
use super::{SessionRecord, Tunnel};
use crate::negotiation::narrowing::covers;
use crate::services::timers::Timer;
use crate::services::{Services, Task};
use crate::types::{SessionId, TunnelId};

/// Lets a reauthenticating peer create its other Child SAs and delete the old session itself.
const GRACE_PERIOD: Duration = Duration::from_secs(1);
const MAX_SESSIONS: usize = 16;

impl Tunnel {
    /// Marks the sessions other than `new_id` unconfirmed, and has those removed that it makes obsolete.
    pub fn supersede_sessions(&mut self, services: &mut Services, new_id: SessionId, is_initial_contact: bool) {
        let start_serial = self.get_session(new_id).origin.start_serial;
        let excess_count = self.sessions.len().saturating_sub(MAX_SESSIONS);
        for (index, other) in self.sessions.iter_mut().filter(|other| other.id != new_id).enumerate() {
            // The peer may have deleted any of them in favor of the new one.
            other.is_confirmed = false;
            // INITIAL_CONTACT does not apply to a session whose handshake was in progress when it was sent.
            if (is_initial_contact && other.id.0 < start_serial) || index < excess_count {
                services.tasks.push_back(Task::Remove(other.id));
            }
        }
    }

    /// Returns the session to keep, if there are several. An unconfirmed one gets a liveness check instead.
    pub fn select_confirmed_session(&self, services: &mut Services) -> Option<SessionId> {
        self.iter_open_sessions().nth(1)?;
        let best =
            self.iter_open_sessions().reduce(|older, newer| if is_preferred(newer, older) { newer } else { older })?;
        if !best.is_confirmed {
            services.tasks.push_front(Task::CheckLiveness(best.id));
            return None;
        }
        Some(best.id)
    }
}

impl TunnelRegistry {
    /// If `tunnel` has duplicate sessions, moves its traffic to the one to keep and schedules the others' deletion.
    pub fn resolve_duplicates(&mut self, services: &mut Services, tunnel: TunnelId) {
        let Some(kept_id) = self[tunnel].select_confirmed_session(services) else { return };
        for (child_tunnel, spi) in self[tunnel].get_session(kept_id).children.clone() {
            self[child_tunnel].start_confirmed_child(services, spi);
        }
        let are_others_suspect =
            self[tunnel].iter_open_sessions().all(|session| session.id == kept_id || session.suspect_since.is_some());
        let delay = if are_others_suspect { Duration::ZERO } else { GRACE_PERIOD };
        services.timers.set_at_latest(Timer::DeleteDuplicates(tunnel), services.now + delay);
    }

    /// Has each session of `tunnel` deleted that the session to keep makes redundant.
    pub fn delete_duplicates(&self, services: &mut Services, tunnel: TunnelId) {
        let Some(kept_id) = self[tunnel].select_confirmed_session(services) else { return };
        let kept = self[tunnel].get_session(kept_id);
        for other in self[tunnel].iter_open_sessions() {
            if other.id != kept_id && self.covers_all_children(kept, other) {
                // The peer is unlikely to respond in a suspect session.
                services.tasks.push_back(if other.suspect_since.is_some() {
                    Task::Abort(other.id)
                } else {
                    Task::Close(other.id)
                });
            }
        }
    }

    /// A peer may distribute one tunnel's subnets over several sessions, and those are not duplicates.
    fn covers_all_children(&self, kept: &SessionRecord, other: &SessionRecord) -> bool {
        other.children.iter().all(|(tunnel, spi)| {
            let children = &self[*tunnel].children;
            kept.children.iter().any(|(kept_tunnel, kept_spi)| {
                kept_tunnel == tunnel && covers(&children[kept_spi].selectors, &children[spi].selectors)
            })
        })
    }
}

fn is_preferred(newer: &SessionRecord, older: &SessionRecord) -> bool {
    let is_simultaneous = newer.origin.start_serial < older.id.0;
    match (newer.children.is_empty(), older.children.is_empty()) {
        (true, false) => false,
        (false, true) => true,
        _ => !is_simultaneous || newer.origin.lowest_nonce > older.origin.lowest_nonce,
    }
}
