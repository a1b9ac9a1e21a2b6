//! The timer queue, and the durations that several modules share.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crate::types::{ChildSpi, IkeSpi, SessionId, TunnelId};

/// Timers with the same deadline fire in the order of these variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Timer {
    Initiate(TunnelId),
    DeleteDuplicates(TunnelId),
    Retransmit(IkeSpi),
    RemoveIkeSa(IkeSpi),
    ResumeAuth(IkeSpi),
    RecheckCrls,
    Liveness(SessionId),
    Keepalive(SessionId),
    RekeyIke(SessionId),
    ExpireIke(SessionId),
    ExpireFollowupKe(SessionId),
    CreateMissingChildren(SessionId),
    Reauthenticate(SessionId),
    RecheckCertificate(SessionId),
    RekeyChild(ChildSpi),
    ExpireChild(ChildSpi),
    RemoveChild(ChildSpi, TunnelId),
}

#[derive(Default)]
pub struct TimerQueue {
    by_deadline: BTreeSet<(Instant, Timer)>,
    deadlines: HashMap<Timer, Instant>,
}

/// The time that a peer has to complete a handshake, rekey or deletion. It exceeds the default retransmission timeout.
pub const COMPLETION_TIMEOUT: Duration = Duration::from_secs(30);
/// The maximum delay before retrying an exchange that failed temporarily.
pub const SHORT_RETRY_DELAY: Duration = Duration::from_millis(400);
/// The maximum delay before retrying a rekey that the peer rejected.
pub const LONG_RETRY_DELAY: Duration = Duration::from_secs(10);
/// Prevents the sum of an `Instant` and a configured duration from overflowing.
pub const MAX_LIFETIME: Duration = Duration::from_hours(10 * 365 * 24);

impl Timer {
    pub fn list_session_timers(id: SessionId) -> [Self; 8] {
        use Timer::*;
        [
            Liveness,
            Keepalive,
            RekeyIke,
            ExpireIke,
            ExpireFollowupKe,
            CreateMissingChildren,
            Reauthenticate,
            RecheckCertificate,
        ]
        .map(|timer| timer(id))
    }
}

impl TimerQueue {
    pub fn set(&mut self, timer: Timer, deadline: Instant) {
        self.cancel(timer);
        self.deadlines.insert(timer, deadline);
        self.by_deadline.insert((deadline, timer));
    }

    /// Sets `timer`, unless it already has an earlier deadline.
    pub fn set_at_latest(&mut self, timer: Timer, deadline: Instant) {
        if self.deadlines.get(&timer).is_none_or(|current| *current > deadline) {
            self.set(timer, deadline);
        }
    }

    /// Moves `timer` to `deadline`, only if it is set to a later time.
    pub fn advance_deadline(&mut self, timer: Timer, deadline: Instant) {
        if self.is_set(timer) {
            self.set_at_latest(timer, deadline);
        }
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(deadline) = self.deadlines.remove(&timer) {
            self.by_deadline.remove(&(deadline, timer));
        }
    }

    pub fn is_set(&self, timer: Timer) -> bool {
        self.deadlines.contains_key(&timer)
    }

    #[cfg(test)]
    pub fn iter(&self) -> impl Iterator<Item = Timer> {
        self.by_deadline.iter().map(|(_, timer)| *timer)
    }

    pub fn get_next_deadline(&self) -> Option<Instant> {
        self.by_deadline.first().map(|(deadline, _)| *deadline)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<Timer> {
        let &(_, timer) = self.by_deadline.first().filter(|(deadline, _)| *deadline <= now)?;
        self.cancel(timer);
        Some(timer)
    }
}
