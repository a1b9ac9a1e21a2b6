//! The host's network at one moment. Reading it needs no privilege.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ipnet::IpNet;
use sprat_netlink::rtnl::{Address, Link, MAIN_TABLE, Netlink, Route};

/// Links, addresses and routes.
#[derive(Default)]
pub struct NetworkSnapshot {
    /// By index.
    pub links: BTreeMap<u32, Link>,
    /// In the kernel's order.
    pub addresses: Vec<Address>,
    /// Every route for a command; for the daemon, only those that the [`RouteWatcher`](super::watcher) selects.
    pub routes: Vec<Route>,
}

/// The alias by which sprat recognizes a route-based tunnel's interface without a config.
pub const ROUTE_BASED_ALIAS: &str = "sprat tunnel";
/// The same for the shared interface.
pub const SHARED_ALIAS: &str = "sprat shared interface";

impl NetworkSnapshot {
    /// Reads the links and addresses. The caller adds the routes that it needs.
    pub async fn read_without_routes(netlink: &Netlink) -> Result<Self> {
        let links = netlink.list_links().await.context("cannot list interfaces")?;
        Ok(Self {
            links: links.into_iter().map(|link| (link.index, link)).collect(),
            addresses: netlink.list_addresses().await.context("cannot list addresses")?,
            routes: Vec::new(),
        })
    }

    /// Returns the link with this name.
    pub fn find_link(&self, name: &str) -> Option<&Link> {
        self.links.values().find(|link| link.name == name)
    }

    /// Returns an empty name for an unknown index.
    pub fn get_link_name(&self, index: u32) -> &str {
        self.links.get(&index).map_or("", |link| &link.name)
    }

    /// Returns the link unless it is the loopback interface or one of sprat's.
    pub fn get_external_link(&self, index: u32) -> Option<&Link> {
        self.links.get(&index).filter(|link| !link.is_loopback && !is_tunnel_link(link))
    }

    /// Returns the interfaces that sprat created.
    pub fn list_tunnel_links(&self) -> impl Iterator<Item = &Link> {
        self.links.values().filter(|link| is_tunnel_link(link))
    }

    /// Whether a process has one of sprat's interfaces open.
    pub fn has_daemon(&self) -> bool {
        self.list_tunnel_links().any(|link| !link.is_idle_tun)
    }

    /// Returns the prefix and the link's index of each route in the main table.
    pub fn list_main_routes(&self) -> impl Iterator<Item = (IpNet, u32)> {
        let routes = self.routes.iter().filter(|route| route.table == MAIN_TABLE);
        routes.filter_map(|route| Some((route.subnet, route.get_link_index()?)))
    }

    /// Returns each global address on an external link, with that link.
    pub fn list_external_addresses(&self) -> impl Iterator<Item = (&Address, &Link)> {
        let global = self.addresses.iter().filter(|address| address.is_global);
        global.filter_map(|address| Some((address, self.get_external_link(address.link)?)))
    }

    /// The same, for the addresses that attach the host to a network. A route without a gateway does not make a
    /// network attached, since any DHCP server can push one.
    pub fn list_attached_networks(&self) -> impl Iterator<Item = (&Address, &Link)> {
        self.list_external_addresses().filter(|(address, _)| {
            address.network != IpNet::from(address.address.addr()) && address.network.prefix_len() > 0
        })
    }
}

/// Whether sprat created the link.
pub fn is_tunnel_link(link: &Link) -> bool {
    link.is_tun && [ROUTE_BASED_ALIAS, SHARED_ALIAS].contains(&link.alias.as_str())
}

/// Reads a number from a file under /proc/sys/net.
pub fn read_sysctl(path: &str) -> Option<u64> {
    std::fs::read_to_string(format!("/proc/sys/net/{path}")).ok()?.trim().parse().ok()
}

/// Whether the link's reverse-path filter is in strict mode.
pub fn has_strict_reverse_path(link: &str) -> bool {
    read_ipv4_setting(link, "rp_filter") == 1
}

/// Whether the link has a strict reverse-path filter that looks a marked packet up as if it had no mark.
pub fn ignores_marks(link: &str) -> bool {
    has_strict_reverse_path(link) && read_ipv4_setting(link, "src_valid_mark") == 0
}

/// The kernel uses the larger of the link's own setting and the one under `all`.
fn read_ipv4_setting(link: &str, name: &str) -> u64 {
    ["all", link].iter().filter_map(|scope| read_sysctl(&format!("ipv4/conf/{scope}/{name}"))).max().unwrap_or(0)
}
