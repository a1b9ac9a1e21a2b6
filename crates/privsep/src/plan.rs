//! The network configuration that a config requires.

use ipnet::IpNet;
use sprat_config::{Config, Tunnel};
use sprat_ike::Encapsulation;

use super::guard::GuardPlan;

#[derive(Clone)]
pub struct NetworkPlan {
    /// The shared interface first, if any tunnel uses it, and then those of the route-based tunnels in config order.
    pub interfaces: Vec<InterfacePlan>,
    pub workers: usize,
    pub offload: bool,
    /// Whether failing to open raw ESP sockets (IP protocol 50) is an error.
    pub needs_raw: bool,
    pub guards: GuardPlan,
}

#[derive(Clone)]
pub struct InterfacePlan {
    pub name: String,
    pub addresses: Vec<IpNet>,
    /// True if it belongs to one route-based tunnel, and false for the shared interface.
    pub is_route_based: bool,
    /// Firewall rules and queueing disciplines refer to an interface by its index, which recreating it would change.
    pub outlives_daemon: bool,
}

impl NetworkPlan {
    pub fn new(config: &Config) -> Self {
        let shared_tunnels: Vec<_> = config.tunnels.iter().filter(|tunnel| tunnel.interface.is_none()).collect();
        let shared = (!shared_tunnels.is_empty()).then(|| plan_shared_interface(&config.interface, &shared_tunnels));
        let route_based = config.tunnels.iter().filter_map(|tunnel| {
            let (name, addresses) = (tunnel.interface.clone()?, tunnel.tunnel_addresses.clone());
            Some(InterfacePlan { name, addresses, is_route_based: true, outlives_daemon: true })
        });
        Self {
            guards: config.into(),
            interfaces: shared.into_iter().chain(route_based).collect(),
            workers: config.workers,
            offload: config.offload,
            needs_raw: config.tunnels.iter().any(|tunnel| tunnel.encapsulation == Encapsulation::Raw),
        }
    }
}

fn plan_shared_interface(name: &str, tunnels: &[&Tunnel]) -> InterfacePlan {
    let mut addresses: Vec<_> = tunnels.iter().flat_map(|tunnel| tunnel.tunnel_addresses.clone()).collect();
    addresses.sort();
    addresses.dedup();
    let outlives_daemon = tunnels.iter().any(|tunnel| tunnel.guarding.is_on);
    InterfacePlan { name: name.into(), addresses, is_route_based: false, outlives_daemon }
}
