//! Manages the interfaces, routes and guards from startup, through each reload, to shutdown.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sprat_netlink::rtnl::Netlink;
use sprat_packet_io::tun;
use tokio::time::Instant;

use super::devices::{Devices, Sockets, WorkerSettings};
use super::guard::{GuardStore, Guards, load_guards};
use super::interfaces::Interfaces;
use super::plan::NetworkPlan;
use crate::runtime::sleep_until;
use crate::state::StateDir;

pub struct Network {
    netlink: Netlink,
    pub interfaces: Interfaces,
    pub guards: Guards,
    worker_settings: WorkerSettings,
    reconcile_at: Option<Instant>,
    /// Whether the network is watched. After an error it is not, until the next reconciliation.
    is_watching: bool,
}

/// Coalesces a burst of changes into one reconciliation.
const DEBOUNCE_INTERVAL: Duration = Duration::from_millis(20);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The end of the last log line of a daemon that leaves guards.
pub const GUARDS_REMAIN: &str = "the guards stay and block traffic for remote_subnets; `sprat clear` removes them";

impl Network {
    /// Changes nothing if the kernel lacks a feature that `plan` needs. Nothing is configured until
    /// [`apply_plan`](Self::apply_plan). Without `state_dir` the guards are not saved.
    pub async fn open(plan: &NetworkPlan, state_dir: Option<Arc<StateDir>>) -> Result<(Self, Devices)> {
        let netlink = Netlink::connect().context("cannot open netlink")?;
        for interface in &plan.interfaces {
            interface.check_name_available(&netlink).await?;
        }
        let saved = state_dir.as_ref().map_or(Ok(None), |state_dir| load_guards(state_dir.path()))?;
        let topology = saved.map(|(_, topology)| topology).unwrap_or_default();
        let mut guards = Guards::new(netlink.clone(), topology, state_dir.map(GuardStore::start), true).await?;
        // A second daemon has a clearer error here than in the check of the guards.
        let sockets = Sockets::open(plan)?;
        guards.check_plan(&plan.guards).await?;
        let interfaces = Interfaces::new(netlink.clone());
        interfaces.delete_unusable_shared_interfaces(plan).await?;
        let devices = Devices::open(plan, sockets)?;
        let worker_settings = devices.get_worker_settings();
        Ok((Self { netlink, interfaces, guards, worker_settings, reconcile_at: None, is_watching: true }, devices))
    }

    /// Changes from plan `old` to `new`, and returns the queues of the added interfaces. An error rolls back to `old`.
    pub async fn change_plan(
        &mut self,
        old: &NetworkPlan,
        new: &NetworkPlan,
    ) -> Result<Vec<(String, Vec<tun::Queue>)>> {
        ensure!(
            !new.needs_raw || self.worker_settings.has_raw,
            "encapsulation = \"raw\" needs CAP_NET_RAW; grant it and restart"
        );
        self.guards.check_plan(&new.guards).await?;
        let mut added = Vec::new();
        for interface in &new.interfaces {
            if !self.interfaces.is_configured(interface)? {
                interface.check_name_available(&self.netlink).await?;
                added.push(interface);
            }
        }
        // An interface that already existed belongs to the operator, and remains even if the change fails.
        let created: Vec<_> = added.iter().copied().filter(|interface| !interface.exists()).collect();
        let changed = async {
            let queues =
                added.into_iter().map(|interface| Ok((interface.name.clone(), self.worker_settings.open(interface)?)));
            let queues = queues.collect::<Result<_>>()?;
            self.apply_plan(new).await.map(|()| queues)
        };
        let changed = changed.await;
        self.interfaces.retain_interfaces(&if changed.is_ok() { new } else { old }.interfaces).await;
        if changed.is_err() {
            self.apply_plan(old).await.unwrap_or_else(|error| tracing::warn!("cannot undo a change: {error:#}"));
        }
        for interface in old.interfaces.iter().chain(created) {
            if !self.interfaces.contains(&interface.name) {
                interface.delete(&self.netlink).await;
            }
        }
        changed
    }

    /// Every interface of the plan must exist.
    pub async fn apply_plan(&mut self, plan: &NetworkPlan) -> Result<()> {
        self.interfaces.apply_plan(&plan.interfaces).await?;
        self.guards.apply_plan(plan.guards.clone()).await
    }

    /// Returns when it is time to [`reconcile`](Self::reconcile). Cancel safe.
    pub async fn wait_for_change(&mut self) {
        loop {
            tokio::select! {
                result = self.guards.wait_for_network_change(), if self.is_watching => match result {
                    Ok(()) => self.schedule_reconciliation(DEBOUNCE_INTERVAL),
                    Err(error) => {
                        tracing::warn!("{error:#}");
                        self.is_watching = false;
                        self.schedule_reconciliation(RETRY_INTERVAL);
                    }
                },
                () = sleep_until(self.reconcile_at) => return (self.reconcile_at, self.is_watching) = (None, true),
            }
        }
    }

    /// Restores the addresses, routes and guards. A failure is retried.
    pub async fn reconcile(&mut self) -> Result<()> {
        let addresses = self.interfaces.restore_addresses().await;
        addresses.and(self.guards.reconcile().await).inspect_err(|_| self.schedule_reconciliation(RETRY_INTERVAL))
    }

    /// Returns whether guards remain on the host.
    pub async fn release(self) -> Result<bool> {
        let has_guards = self.guards.release().await;
        self.interfaces.delete_temporary_interfaces().await;
        has_guards
    }

    fn schedule_reconciliation(&mut self, delay: Duration) {
        let deadline = Instant::now() + delay;
        self.reconcile_at = Some(self.reconcile_at.map_or(deadline, |earlier| earlier.min(deadline)));
    }
}
