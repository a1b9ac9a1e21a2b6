//! Follows the host's network through notifications, so that no event costs a dump of the routing tables.

use std::collections::{HashMap, HashSet};
use std::io;

use nix::net::if_::if_nametoindex;
use sprat_config::is_default_like_prefix;
use sprat_netlink::rtnl::{Notification, NotificationListener, Route, RouteDump, Target};

use super::plan::GuardPlan;
use super::snapshot::NetworkSnapshot;
use super::tables::TABLES;
use super::topology::is_operator_route;

/// Collects the routes that the guards depend on, and reports every change that may concern them.
pub struct RouteWatcher {
    listener: NotificationListener,
    /// The dump that recovers lost notifications. It is read one datagram at a time, between other work.
    recovery_dump: Option<RouteDump>,
    collector: RouteCollector,
}

#[derive(Default)]
struct RouteCollector {
    plan: GuardPlan,
    shared_link: Option<u32>,
    route_based_links: HashSet<u32>,
    /// The relevant routes that have appeared since they were last taken, even if they are gone again.
    new_routes: HashSet<Route>,
    /// The current routes without a gateway on the route-based links.
    direct_tunnel_routes: HashSet<Route>,
    /// By link and `is_ipv4`, the latest default route.
    default_routes: HashMap<(u32, bool), Route>,
    has_changed: bool,
    has_lost_routes: bool,
}

impl RouteWatcher {
    /// Subscribes to notifications in the calling thread's network namespace.
    pub fn open() -> io::Result<Self> {
        Ok(Self { listener: NotificationListener::open()?, recovery_dump: None, collector: RouteCollector::default() })
    }

    /// Collects the routes that `plan` depends on from a dump of all tables.
    pub fn scan_routes(&mut self, plan: &GuardPlan) -> io::Result<()> {
        let get_index = |name: &str| if_nametoindex(name).ok();
        let collector = &mut self.collector;
        collector.plan = plan.clone();
        collector.shared_link = plan.get_shared_interface().and_then(get_index);
        collector.route_based_links = plan.list_route_based_interfaces().filter_map(get_index).collect();
        collector.direct_tunnel_routes.clear();
        (self.recovery_dump, collector.has_lost_routes) = (None, false);
        let mut dump = RouteDump::start(None)?;
        while dump.read_batch(|route| collector.add_route(route))? {}
        Ok(())
    }

    /// Returns when the guards may be out of date. Cancel safe.
    pub async fn wait_for_change(&mut self) -> io::Result<()> {
        let collector = &mut self.collector;
        while !std::mem::take(&mut collector.has_changed) {
            if collector.has_lost_routes && self.recovery_dump.is_none() {
                self.recovery_dump = Some(RouteDump::start(None)?);
                collector.has_lost_routes = false;
            }
            if let Some(mut dump) = self.recovery_dump.take() {
                self.listener.read_pending(|notification| collector.handle_notification(notification));
                self.recovery_dump = dump.read_batch(|route| collector.add_route(route))?.then_some(dump);
            } else {
                self.listener.receive(|notification| collector.handle_notification(notification)).await?;
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Moves the collected routes into `snapshot`. Call it after the addresses were read, so that an address is not
    /// judged without the default route that was added just after it.
    pub fn move_routes_into(&mut self, snapshot: &mut NetworkSnapshot) {
        let collector = &mut self.collector;
        self.listener.read_pending(|notification| collector.handle_notification(notification));
        // The kernel does not report the IPv4 routes that it deletes when a link goes down.
        let is_up = |index| snapshot.links.get(&index).is_some_and(|link| link.is_up);
        collector.direct_tunnel_routes.retain(|route| route.get_link_index().is_some_and(is_up));
        collector.default_routes.retain(|(index, _), _| is_up(*index));
        let mut routes = std::mem::take(&mut collector.new_routes);
        routes.extend(collector.direct_tunnel_routes.iter().chain(collector.default_routes.values()));
        snapshot.routes = routes.into_iter().collect();
    }
}

impl RouteCollector {
    fn handle_notification(&mut self, notification: Notification) {
        match notification {
            Notification::RouteAdded(route) | Notification::RouteDeleted(route) if TABLES.contains(&route.table) => {
                self.has_changed = true;
            }
            Notification::RouteAdded(route) => self.add_route(route),
            Notification::RouteDeleted(route) => self.has_changed |= self.direct_tunnel_routes.remove(&route),
            Notification::RoutesLost => (self.has_changed, self.has_lost_routes) = (true, true),
            Notification::Other => self.has_changed = true,
        }
    }

    fn add_route(&mut self, route: Route) {
        let Some(link) = route.get_link_index().filter(|link| Some(*link) != self.shared_link) else { return };
        if !is_operator_route(&route) {
            return;
        }
        let is_route_based = self.route_based_links.contains(&link);
        if is_route_based && matches!(route.target, Target::Link { .. }) {
            self.direct_tunnel_routes.insert(route);
        }
        if !is_route_based && route.subnet.prefix_len() == 0 {
            self.default_routes.insert((link, route.subnet.addr().is_ipv4()), route);
        }
        if is_route_based
            || route.is_dynamic
            || is_default_like_prefix(&route.subnet)
            || self.plan.contains_peer(&route.subnet)
            || self.plan.is_lan_candidate(&route.subnet, false)
        {
            self.new_routes.insert(route);
            self.has_changed = true;
        }
    }
}
