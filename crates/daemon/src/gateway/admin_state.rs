//! The administrative state of the tunnels, which `sprat down` and `valid_until` disable.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::Gateway;
use super::registry::TunnelRegistry;
use crate::wall_clock_timer::WallClockTimer;

pub struct AdminState {
    disabled_by_operator: HashSet<usize>,
    expired: HashMap<usize, SystemTime>,
    /// Each future `valid_until`, with its tunnel.
    expiry_times: BTreeSet<(SystemTime, usize)>,
    timer: WallClockTimer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DisableReason {
    Operator,
    Expired(SystemTime),
}

impl AdminState {
    pub fn new() -> Result<Self> {
        let (disabled_by_operator, expired, expiry_times) = Default::default();
        Ok(Self {
            disabled_by_operator,
            expired,
            expiry_times,
            timer: WallClockTimer::new().context("cannot make a timer")?,
        })
    }

    pub fn set_registry(&mut self, registry: &TunnelRegistry) {
        self.disabled_by_operator.retain(|&tunnel| registry.get(tunnel).is_some());
        self.expired.retain(|&tunnel, _| registry.get(tunnel).is_some());
        self.expiry_times
            .retain(|&(end, tunnel)| registry.get(tunnel).is_some_and(|tunnel| tunnel.valid_until == Some(end)));
    }

    pub fn get_disable_reason(&self, tunnel: usize) -> Option<DisableReason> {
        let expired = self.expired.get(&tunnel).copied().map(DisableReason::Expired);
        expired.or(self.disabled_by_operator.contains(&tunnel).then_some(DisableReason::Operator))
    }

    fn update_expiry(&mut self, tunnel: usize, valid_until: Option<SystemTime>) {
        self.expired.remove(&tunnel);
        match valid_until {
            Some(end) if end <= SystemTime::now() => drop(self.expired.insert(tunnel, end)),
            Some(end) => drop(self.expiry_times.insert((end, tunnel))),
            None => {}
        }
    }

    /// Returns when a `valid_until` may have passed.
    pub async fn wait_for_expiry(&mut self) -> Result<()> {
        match self.expiry_times.first() {
            Some(&(end, _)) => self.timer.wait_until(end).await.context("cannot wait for valid_until"),
            None => std::future::pending().await,
        }
    }
}

impl DisableReason {
    pub fn format_message(self, name: &str) -> String {
        match self {
            Self::Operator => format!("taken down by `sprat down`; run `sprat up {name}` to bring it back"),
            Self::Expired(end) => {
                format!(
                    "valid_until passed at {}; to let the peer back, set a later time and reload",
                    humantime::format_rfc3339(end)
                )
            }
        }
    }
}

impl Gateway {
    pub(super) fn disable_expired_tunnels(&mut self, now: SystemTime) {
        while let Some(&(_, tunnel)) = self.admin_state.expiry_times.first().filter(|(end, _)| *end <= now) {
            self.admin_state.expiry_times.pop_first();
            self.check_expiry(tunnel);
        }
    }

    pub(super) fn disable_tunnel(&mut self, tunnel: usize) {
        self.update_admin_state(tunnel, |access| _ = access.disabled_by_operator.insert(tunnel));
    }

    /// An expired tunnel is enabled only if the clock has been set back since it expired.
    pub(super) fn enable_tunnel(&mut self, tunnel: usize) -> Result<(), String> {
        self.check_expiry(tunnel);
        if let Some(expired @ DisableReason::Expired(_)) = self.admin_state.get_disable_reason(tunnel) {
            return Err(expired.format_message(&self.registry[tunnel].name));
        }
        self.update_admin_state(tunnel, |access| _ = access.disabled_by_operator.remove(&tunnel));
        self.ike.enable_tunnel(tunnel);
        Ok(())
    }

    /// Re-evaluates `valid_until` for a tunnel that is new or changed, or may have expired.
    pub(super) fn check_expiry(&mut self, tunnel: usize) {
        let valid_until = self.registry[tunnel].valid_until;
        self.update_admin_state(tunnel, |access| access.update_expiry(tunnel, valid_until));
    }

    fn update_admin_state(&mut self, tunnel: usize, change: impl FnOnce(&mut AdminState)) {
        let (name, before) = (&self.registry[tunnel].name, self.admin_state.get_disable_reason(tunnel));
        change(&mut self.admin_state);
        if let Some(reason) = self.admin_state.get_disable_reason(tunnel) {
            if before != Some(reason) {
                tracing::warn!(tunnel = name, "{}", reason.format_message(name));
            }
            self.sa_manager.set_disabled(tunnel, true);
            self.ike.disable_tunnel(tunnel, reason.format_message(name));
        } else if let Some(reason) = before {
            let cause =
                if reason == DisableReason::Operator { "by `sprat up`" } else { "since valid_until has not passed" };
            tracing::info!(tunnel = name, "opened {cause}");
            self.sa_manager.set_disabled(tunnel, false);
            self.manual.reopen(tunnel, &mut self.sa_manager);
            self.ike.enable_tunnel(tunnel);
        }
    }
}
