//! The state of a tunnel that does not depend on the IKE version.
//!
//! A tunnel decides when to initiate, which of its Child SAs send, which subnets lack a Child SA, which duplicate
//! sessions to delete, and what its last error is. It has no reference to a session: sessions report their changes by
//! calling its methods, and it controls them through return values and [`Task`](crate::services::Task)s.

pub mod children;
mod duplicates;
mod initiation;
mod last_error;
mod missing_children;
mod peer_index;
pub mod registry;
mod sessions;
pub mod status;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use tracing::info;

use self::children::ChildRecord;
use self::initiation::{Backoff, InitiationState};
use self::last_error::RecordedError;
use self::missing_children::MissingChildSaState;
pub use self::missing_children::may_split_selectors;
use crate::config::TunnelConfig;
use crate::services::Services;
use crate::types::{ChildSpi, EventSerial, IkeSpi, Path, Role, SessionId, TunnelId};

pub struct Tunnel {
    id: TunnelId,
    pub config: Arc<TunnelConfig>,
    /// The peer's last known address.
    pub last_path: Option<Path>,
    /// The identity that the peer last sent.
    pub last_identity: Option<String>,
    /// Whether the peer has responded only to offers without ML-KEM.
    pub is_kem_unsupported: bool,
    /// Oldest first. There is normally one.
    sessions: Vec<SessionRecord>,
    children: HashMap<ChildSpi, ChildRecord>,
    /// The keys of `children`, oldest first.
    child_spis: Vec<ChildSpi>,
    /// Deleted Child SAs that still receive.
    lingering_spis: BTreeSet<ChildSpi>,
    is_up: bool,
    disable_reason: Option<String>,
    initiation: InitiationState,
    backoff: Backoff,
    child_rekey_count: u64,
    ike_rekey_count: u64,
    /// The Child SAs and the IKE SA whose rekey the operator requested.
    requested_child_rekeys: Vec<ChildSpi>,
    requested_ike_rekey: Option<(SessionId, IkeSpi)>,
    last_error: Option<RecordedError>,
}

/// What a session has reported to its tunnel.
struct SessionRecord {
    id: SessionId,
    origin: SessionOrigin,
    /// The session's Child SAs, which may belong to other tunnels.
    children: Vec<(TunnelId, ChildSpi)>,
    /// Whether the peer has used this session since it last had a reason to delete it.
    is_confirmed: bool,
    is_closing: bool,
    /// When the first indication arrived that the peer has lost the session.
    suspect_since: Option<EventSerial>,
    reauthentication_due_since: Option<EventSerial>,
    missing_children: MissingChildSaState,
}

/// The properties of a session's handshake by which duplicates are ranked.
pub struct SessionOrigin {
    pub role: Role,
    /// When the handshake started.
    pub start_serial: EventSerial,
    pub lowest_nonce: Vec<u8>,
}

impl Tunnel {
    fn new(now: Instant, id: TunnelId, config: TunnelConfig) -> Self {
        Self {
            id,
            config: Arc::new(config),
            last_path: None,
            last_identity: None,
            is_kem_unsupported: false,
            sessions: Vec::new(),
            children: HashMap::new(),
            child_spis: Vec::new(),
            lingering_spis: BTreeSet::new(),
            is_up: false,
            disable_reason: None,
            initiation: InitiationState::Idle,
            backoff: Backoff::new(now),
            child_rekey_count: 0,
            ike_rekey_count: 0,
            requested_child_rekeys: Vec::new(),
            requested_ike_rekey: None,
            last_error: None,
        }
    }

    pub fn is_up(&self) -> bool {
        self.is_up
    }

    pub fn is_disabled(&self) -> bool {
        self.disable_reason.is_some()
    }

    /// Disables the tunnel, or enables it if `reason` is `None`. The caller deletes its SAs.
    pub fn set_disable_reason(&mut self, reason: Option<String>) {
        self.disable_reason = reason;
    }

    /// Derives `is_up` from the Child SAs, and schedules or cancels initiation.
    pub fn update_state(&mut self, services: &mut Services) {
        let is_up = self.find_active_session().is_some();
        match (std::mem::replace(&mut self.is_up, is_up), is_up) {
            (false, true) => {
                info!(tunnel = self.config.name, "up");
                self.clear_error();
                self.backoff.reset(services.now);
            }
            (true, false) => info!(tunnel = self.config.name, "down"),
            _ => {}
        }
        self.update_initiation(services);
    }
}
