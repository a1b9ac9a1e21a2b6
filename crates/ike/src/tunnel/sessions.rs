//! A tunnel's records of its sessions, and the reports that change them.

use std::collections::BTreeSet;
use std::time::Instant;

use super::missing_children::MissingChildSaState;
use super::{SessionOrigin, SessionRecord, Tunnel};
use crate::services::Services;
use crate::types::{Path, Role, SessionId};

impl Tunnel {
    pub fn add_session(&mut self, now: Instant, id: SessionId, origin: SessionOrigin, path: Path) {
        self.sessions.push(SessionRecord {
            id,
            is_confirmed: origin.role == Role::Initiator,
            origin,
            children: Vec::new(),
            is_closing: false,
            suspect_since: None,
            reauthentication_due_since: None,
            missing_children: MissingChildSaState::default(),
        });
        self.last_path = Some(path);
        self.clear_error();
        if self.is_up {
            self.backoff.reset(now);
        }
    }

    pub fn remove_session(&mut self, services: &mut Services, id: SessionId) {
        self.sessions.retain(|session| session.id != id);
        // A failed rekey of that session does not apply to the session that remains.
        if self.is_up {
            self.clear_error();
        }
        self.update_state(services);
    }

    /// Returns the tunnel's own sessions, oldest first.
    pub fn list_own_sessions(&self) -> Vec<SessionId> {
        self.sessions.iter().map(|session| session.id).collect()
    }

    /// Returns the tunnel's own sessions, and those of other tunnels that have a Child SA of this one.
    pub fn list_used_sessions(&self) -> BTreeSet<SessionId> {
        self.children.values().map(|child| child.session).chain(self.list_own_sessions()).collect()
    }

    /// Initiates a replacement until the peer uses session `id` again. The session itself is kept.
    pub fn mark_suspect(&mut self, services: &mut Services, id: SessionId) {
        let serial = services.next_event_serial();
        self.get_session_mut(id).suspect_since.get_or_insert(serial);
        self.update_state(services);
    }

    /// Records a fresh, authenticated message in session `id`. Returns whether the session was unconfirmed.
    pub fn confirm_session(&mut self, services: &mut Services, id: SessionId) -> bool {
        let session = self.get_session_mut(id);
        let was_confirmed = std::mem::replace(&mut session.is_confirmed, true);
        if session.suspect_since.take().is_some() {
            self.update_state(services);
        }
        !was_confirmed
    }

    /// Initiates a new session, which then replaces session `id` as it would any duplicate.
    pub fn start_reauthentication(&mut self, services: &mut Services, id: SessionId) {
        self.get_session_mut(id).reauthentication_due_since = Some(services.next_event_serial());
        self.schedule_initiation(services);
    }

    pub(super) fn iter_open_sessions(&self) -> impl Iterator<Item = &SessionRecord> {
        self.sessions.iter().filter(|session| !session.is_closing)
    }

    pub(super) fn get_session(&self, id: SessionId) -> &SessionRecord {
        self.sessions.iter().find(|session| session.id == id).expect("a session's tunnel has a record of it")
    }

    pub(super) fn get_session_mut(&mut self, id: SessionId) -> &mut SessionRecord {
        self.sessions.iter_mut().find(|session| session.id == id).expect("a session's tunnel has a record of it")
    }
}
