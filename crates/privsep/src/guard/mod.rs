//! The routes into the tunnels, and the guards that keep the tunnels' traffic from travelling unencrypted.
//!
//! There are two guards, unreachable routes and an nftables table, so that either covers a failure of the other. Both
//! are kernel state that outlives the daemon. They derive from three inputs: the [`GuardPlan`] of the config, the
//! remembered [`Topology`], and a [`NetworkSnapshot`]. A [`Layout`] combines them into one policy for each prefix.

mod delivery;
mod filter;
mod layout;
mod matches;
pub mod offline;
mod plan;
mod prefixes;
mod resolvers;
mod routing;
mod ruleset;
pub mod snapshot;
mod store;
mod support;
mod tables;
mod topology;
pub mod warnings;
mod watcher;

use std::net::UdpSocket;

use anyhow::{Context, Result};
pub use filter::{OWNED_TABLE, TABLE};
pub use layout::{Layout, PrefixKind};
pub use plan::GuardPlan;
pub use routing::{is_release_request, list_installed_routes, make_release_request};
pub use snapshot::NetworkSnapshot;
use sprat_control::status::GuardStatus;
use sprat_netlink::rtnl::{Netlink, enable_src_valid_mark};
pub use store::{GuardStore, load_guards};
pub use topology::Topology;

use self::filter::Filter;
use self::routing::{ROUTE_BASED_GROUP, Routing};
use self::ruleset::Ruleset;
use self::snapshot::{ROUTE_BASED_ALIAS, SHARED_ALIAS, ignores_marks, is_tunnel_link};
use self::support::KernelSupport;
use self::watcher::RouteWatcher;

/// The firewall mark of the daemon's own packets: IKEv2's RFC number. The routing tables and rules start from it too.
pub const MARK: u32 = 7296;

/// Keeps the kernel's routes, rules and nftables table equal to what a plan requires.
pub struct Guards {
    netlink: Netlink,
    support: KernelSupport,
    watcher: RouteWatcher,
    store: Option<GuardStore>,
    plan: GuardPlan,
    topology: Topology,
    layout: Layout,
    filter: Filter,
    /// What was last installed without an error.
    routing: Option<Routing>,
    warnings: Vec<String>,
}

impl Guards {
    /// Changes nothing yet. With `is_daemon`, no other program can change the nftables table while this value exists.
    pub async fn new(netlink: Netlink, topology: Topology, store: Option<GuardStore>, is_daemon: bool) -> Result<Self> {
        let support = KernelSupport::detect(&netlink).await?;
        let watcher = RouteWatcher::open().context("cannot watch the host's network")?;
        let ((plan, layout, routing, warnings), filter) = (Default::default(), Filter::new(is_daemon));
        Ok(Self { netlink, support, watcher, store, plan, topology, layout, filter, routing, warnings })
    }

    /// Fails if the kernel lacks a feature that `plan` needs. It changes nothing.
    pub async fn check_plan(&mut self, plan: &GuardPlan) -> Result<()> {
        self.support.check_routing(plan)?;
        support::check_nftables(plan, &mut self.filter).await
    }

    /// Replaces whatever routes and guards the host has, with no gap for a prefix that remains. If the shared interface
    /// is not open, its subnets get only their guards.
    pub async fn apply_plan(&mut self, plan: GuardPlan) -> Result<()> {
        let previous_topology = self.topology.clone();
        self.topology.retain_for_plan(&plan);
        self.plan = plan;
        let result = self.update_kernel(true).await;
        match (&result, &mut self.store) {
            // The caller returns to the previous plan, which needs what this one has discarded.
            (Err(_), _) => self.topology = previous_topology,
            (Ok(()), Some(store)) => {
                store.save_guards(&self.plan, &self.topology);
                store.flush().await;
            }
            (Ok(()), None) => {}
        }
        result
    }

    /// Makes the kernel agree with the plan, whatever state it is in.
    pub async fn reconcile(&mut self) -> Result<()> {
        let previous_topology = self.topology.clone();
        let result = self.update_kernel(false).await;
        if let Some(store) = self.store.as_ref().filter(|_| self.topology != previous_topology) {
            store.save_guards(&self.plan, &self.topology);
        }
        result
    }

    /// Returns when [`reconcile`](Self::reconcile) is due. Meanwhile it repairs the nftables table at once. Cancel safe.
    pub async fn wait_for_network_change(&mut self) -> Result<()> {
        loop {
            tokio::select! {
                result = self.watcher.wait_for_change() => return result.context("cannot watch the host's network"),
                () = self.filter.wait_for_ruleset_change() => {
                    let repaired = self.filter.apply_ruleset(&Ruleset::new(&self.plan, &self.layout));
                    repaired.context("cannot restore the nftables table")?;
                    tracing::warn!("the nftables table {TABLE} was changed or flushed, and has been restored");
                }
            }
        }
    }

    /// Reads the drop counters from the kernel.
    pub fn get_status(&mut self) -> GuardStatus {
        let filter = self.filter.refresh_counters();
        let [cleartext_in, cleartext_out] = self.filter.count_drops();
        let store_warning = self.store.as_ref().and_then(GuardStore::get_warning);
        GuardStatus {
            subnets: self.layout.list_guarded().count(),
            routes: self.routing.as_ref().is_some_and(Routing::has_guards),
            filter,
            cleartext_in,
            cleartext_out,
            repairs: self.filter.repair_count,
            uplinks: self.topology.uplinks.iter().cloned().collect(),
            learned_prefixes: self.layout.list_guarded().filter(|(_, policy)| policy.is_learned).count(),
            warnings: self.warnings.iter().cloned().chain(store_warning).collect(),
        }
    }

    /// Opens a marked socket to each name server that is reachable only through a tunnel.
    pub fn open_resolvers(&self) -> Vec<UdpSocket> {
        resolvers::open_sockets(&self.plan, &self.layout)
    }

    /// Removes the routes into the shared interface and leaves the guards. Returns whether any guard remains.
    pub async fn release(mut self) -> Result<bool> {
        // After a failure, what is installed may still guard something.
        if self.routing.is_some() {
            // A route that was added a moment ago is protected too.
            self.reconcile().await.unwrap_or_else(|error| tracing::warn!("{error:#}"));
            let guards_only = Routing::new(&self.layout, None, |is_ipv4| self.support.get_routing_support(is_ipv4));
            guards_only.install(&self.netlink, &list_installed_routes()?, &self.routing.unwrap_or_default()).await?;
        }
        if let Some(store) = &mut self.store {
            store.flush().await;
        }
        self.filter.release_ownership().context("cannot release the nftables table")?;
        let installed = read_installed_status()?;
        Ok(installed.routes || installed.filter)
    }

    async fn update_kernel(&mut self, mut needs_scan: bool) -> Result<()> {
        let installed = list_installed_routes()?;
        for request in installed.iter().filter(|route| is_release_request(route)) {
            tracing::info!("releasing the learned prefixes and LAN networks inside {}", request.subnet);
            self.topology.release_prefix(&request.subnet);
            // What is still routed must be learned again.
            needs_scan = true;
        }
        if needs_scan {
            self.watcher.scan_routes(&self.plan).context("cannot list routes")?;
        }
        let mut snapshot = NetworkSnapshot::read_without_routes(&self.netlink).await?;
        self.label_interfaces(&mut snapshot).await?;
        self.watcher.move_routes_into(&mut snapshot);
        self.topology.observe(&self.plan, &snapshot);
        self.layout = Layout::new(&self.plan, &self.topology, &snapshot);

        let ruleset = Ruleset::new(&self.plan, &self.layout);
        let filtered = self.filter.apply_ruleset(&ruleset).context("cannot install the nftables table");
        if ruleset.needs_marks() {
            for link in snapshot.links.values().filter(|link| !is_tunnel_link(link) && ignores_marks(&link.name)) {
                // It fails only for a link that has just been deleted.
                let _ = enable_src_valid_mark(link.index);
            }
        }
        let shared_link = self.plan.get_shared_interface().and_then(|name| snapshot.find_link(name));
        let shared_link =
            shared_link.filter(|link| link.is_up && link.is_tun && !link.is_idle_tun).map(|link| link.index);
        let routing = Routing::new(&self.layout, shared_link, |is_ipv4| self.support.get_routing_support(is_ipv4));
        let routed = routing.install(&self.netlink, &installed, &self.routing.take().unwrap_or_default()).await;
        self.routing = routed.is_ok().then_some(routing);

        let mut warnings = Vec::from_iter(self.filter.warning.clone());
        warnings.extend(warnings::list_warnings(&self.plan, &self.topology, &self.layout, &snapshot));
        for warning in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            tracing::warn!("{warning}");
        }
        self.warnings = warnings;
        filtered.and(routed)
    }

    /// Sets the alias by which commands recognize an interface, and the group that the route-based rules test.
    async fn label_interfaces(&self, snapshot: &mut NetworkSnapshot) -> Result<()> {
        let route_based: std::collections::HashSet<_> = self.plan.list_route_based_interfaces().collect();
        for link in snapshot.links.values_mut().filter(|link| link.is_tun) {
            let is_route_based = route_based.contains(link.name.as_str());
            if !is_route_based && self.plan.get_shared_interface() != Some(&link.name) {
                continue;
            }
            let alias = if is_route_based { ROUTE_BASED_ALIAS } else { SHARED_ALIAS };
            if link.alias != alias && (link.alias.is_empty() || is_tunnel_link(link)) {
                self.netlink
                    .set_alias(link.index, alias)
                    .await
                    .with_context(|| format!("cannot label {}", link.name))?;
            }
            // Even with the operator's alias, this snapshot must not take the link for an external one.
            link.alias = alias.into();
            if is_route_based && link.group == 0 && self.plan.has_guards() {
                let grouped = self.netlink.set_group(link.index, ROUTE_BASED_GROUP).await;
                grouped.with_context(|| format!("cannot set the interface group of {}", link.name))?;
            }
        }
        Ok(())
    }
}

/// Returns which guards the kernel has, whoever installed them. Only `routes`, `filter` and `subnets` are set.
pub fn read_installed_status() -> Result<GuardStatus> {
    let subnets = list_installed_routes()?.iter().filter(|route| routing::is_guard(route)).count();
    Ok(GuardStatus { subnets, routes: subnets > 0, filter: filter::is_installed(), ..GuardStatus::default() })
}

#[cfg(test)]
mod tests;
