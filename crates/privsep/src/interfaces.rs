//! Configures the TUN interfaces: addresses, MTU and carrier.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use nix::net::if_::if_nametoindex;
use sprat_netlink::rtnl::Netlink;

use super::guard::MARK;
use super::guard::snapshot::{ROUTE_BASED_ALIAS, SHARED_ALIAS};
use super::plan::{InterfacePlan, NetworkPlan};

pub(super) struct Interfaces {
    netlink: Netlink,
    /// By name, each with its index in the kernel.
    by_name: HashMap<String, (u32, InterfacePlan)>,
    /// The transmit drops of interfaces that have left the plan, so that the total never decreases.
    retired_drops: u64,
    /// What persistent interfaces had dropped before this daemon opened them.
    inherited_drops: u64,
}

/// Applies until an SA determines the MTU.
const INITIAL_MTU: usize = 1400;
/// Below this range an interface would lose its IPv6 addresses and routes.
const MTU_RANGE: std::ops::RangeInclusive<usize> = sprat_ip::IPV6_MIN_MTU..=65535;

impl InterfacePlan {
    pub(super) fn exists(&self) -> bool {
        if_nametoindex(self.name.as_str()).is_ok()
    }

    /// Deletes the interface, and with it its addresses and routes.
    pub(super) async fn delete(&self, netlink: &Netlink) {
        if let Ok(index) = if_nametoindex(self.name.as_str())
            && let Err(error) = netlink.delete_link(index).await
        {
            tracing::warn!("cannot remove interface {name}: {error}; run `ip link del {name}`", name = self.name);
        }
    }

    /// Fails if the name belongs to another program's interface, to which opening it would attach.
    pub(super) async fn check_name_available(&self, netlink: &Netlink) -> Result<()> {
        let Ok(index) = if_nametoindex(self.name.as_str()) else { return Ok(()) };
        let (name, Some(link)) = (&self.name, netlink.get_link(index).await?) else { return Ok(()) };
        ensure!(
            link.is_idle_tun && (link.is_multi_queue || !self.is_route_based),
            "interface {name} already exists; stop what made it, or set another `interface`"
        );
        ensure!(
            self.is_route_based || link.alias != ROUTE_BASED_ALIAS,
            "interface {name} already exists, as a route-based tunnel leaves it; run `ip link del {name}`, or set another `interface`"
        );
        Ok(())
    }
}

impl Interfaces {
    pub fn new(netlink: Netlink) -> Self {
        Self { netlink, by_name: HashMap::new(), retired_drops: 0, inherited_drops: 0 }
    }

    /// Deletes the shared interface of an earlier config that had another name, or that had `offload = false`, whose
    /// single-queue device cannot be given more queues.
    pub async fn delete_unusable_shared_interfaces(&self, plan: &NetworkPlan) -> Result<()> {
        for link in self.netlink.list_links().await.context("cannot list interfaces")? {
            let is_planned = plan.interfaces.iter().any(|interface| interface.name == link.name);
            let is_usable = is_planned && (link.is_multi_queue || !plan.offload);
            if link.is_idle_tun && (is_planned || link.alias == SHARED_ALIAS) && !is_usable {
                let name = link.name.escape_debug();
                tracing::info!(
                    "removing interface {name}, which was created for another `interface` or `offload` setting"
                );
                self.netlink.delete_link(link.index).await.with_context(|| format!("cannot remove {name}"))?;
            }
        }
        Ok(())
    }

    /// Deletes the interfaces that do not outlive the daemon.
    pub async fn delete_temporary_interfaces(self) {
        for (_, plan) in self.by_name.values().filter(|(_, plan)| !plan.outlives_daemon) {
            plan.delete(&self.netlink).await;
        }
    }

    pub fn is_configured(&self, plan: &InterfacePlan) -> Result<bool> {
        let known = self.by_name.get(&plan.name);
        ensure!(
            known.is_none_or(|(_, known)| known.is_route_based == plan.is_route_based),
            "interface {} cannot change between shared and route-based; give it another name, or restart the daemon",
            plan.name
        );
        Ok(known.is_some())
    }

    /// Configures the interfaces in `plans`. Existing ones keep their carrier and MTU, and those that `plans` lacks
    /// remain until [`retain_interfaces`](Self::retain_interfaces).
    pub async fn apply_plan(&mut self, plans: &[InterfacePlan]) -> Result<()> {
        let mut previous_addresses = HashSet::new();
        for plan in plans {
            let index = if_nametoindex(plan.name.as_str()).with_context(|| format!("cannot find {}", plan.name))?;
            match self.by_name.insert(plan.name.clone(), (index, plan.clone())) {
                Some((_, old)) => previous_addresses.extend(old.addresses.into_iter().map(|address| (index, address))),
                None => {
                    self.inherited_drops += self.netlink.count_transmit_drops(index).await?;
                    previous_addresses.extend(self.list_inherited_addresses(index, plan).await?);
                    self.initialize_interface(index, plan).await?;
                }
            }
        }
        // New addresses are added first, since a link that loses its last address loses its routes. They are checked
        // again afterwards, since deleting a primary address also deletes the secondary addresses of its subnet.
        self.restore_addresses().await?;
        self.delete_old_addresses(&previous_addresses).await?;
        self.restore_addresses().await
    }

    /// Stops managing the interfaces that `plans` lacks. The caller deletes them.
    pub async fn retain_interfaces(&mut self, plans: &[InterfacePlan]) {
        let desired: HashSet<_> = plans.iter().map(|plan| &plan.name).collect();
        for (_, (index, _)) in Vec::from_iter(self.by_name.extract_if(|name, _| !desired.contains(name))) {
            self.retired_drops += self.netlink.count_transmit_drops(index).await.unwrap_or(0);
        }
    }

    pub fn contains(&self, interface: &str) -> bool {
        self.by_name.contains_key(interface)
    }

    pub fn get_index(&self, interface: &str) -> Result<u32> {
        Ok(self.by_name.get(interface).context("there is no such interface")?.0)
    }

    pub async fn restore_addresses(&self) -> Result<()> {
        let present = self.netlink.list_addresses().await.context("cannot list addresses")?;
        let on_links: HashSet<_> = present.iter().map(|found| (found.link, found.address)).collect();
        let on_host: HashSet<_> = present.iter().map(|found| found.address.addr()).collect();
        for (index, plan) in self.by_name.values() {
            let is_missing = |address: &&IpNet| match plan.is_route_based {
                true => !on_links.contains(&(*index, **address)),
                false => !on_host.contains(&address.addr()),
            };
            for address in plan.addresses.iter().filter(is_missing) {
                match self.netlink.add_address(*index, *address).await {
                    // The IPv6 address exists with another prefix length, and is about to be deleted.
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    // The gateway has closed it, and is stopping.
                    Err(error) if error.raw_os_error() == Some(nix::libc::ENODEV) => {}
                    added => added.with_context(|| format!("cannot add {address} to {}", plan.name))?,
                }
            }
        }
        Ok(())
    }

    pub async fn set_mtu(&self, interface: &str, mtu: usize) -> Result<()> {
        let index = self.get_index(interface)?;
        ensure!(
            MTU_RANGE.contains(&mtu),
            "invalid MTU {mtu} for interface {interface}: expected {} to {}",
            MTU_RANGE.start(),
            MTU_RANGE.end()
        );
        self.netlink.set_mtu(index, mtu).await.with_context(|| format!("cannot set the MTU of {interface}"))
    }

    pub async fn set_carrier(&self, interface: &str, on: bool) -> Result<()> {
        let set = self.netlink.set_carrier(self.get_index(interface)?, on).await;
        set.with_context(|| format!("cannot set the carrier of {interface}"))
    }

    pub async fn count_tun_drops(&self) -> io::Result<u64> {
        let mut count = self.retired_drops;
        for (index, _) in self.by_name.values() {
            count += self.netlink.count_transmit_drops(*index).await?;
        }
        Ok(count.saturating_sub(self.inherited_drops))
    }

    pub async fn is_routed_into(&self, interface: &str, local: Option<IpAddr>, remote: IpAddr) -> Result<bool> {
        Ok(Some(self.get_index(interface)?) == self.netlink.find_output_link(local, remote, MARK).await?)
    }

    /// Returns the addresses that an earlier daemon left on the shared interface.
    async fn list_inherited_addresses(&self, index: u32, plan: &InterfacePlan) -> Result<Vec<(u32, IpNet)>> {
        if plan.is_route_based {
            return Ok(Vec::new());
        }
        let addresses = self.netlink.list_addresses().await.context("cannot list addresses")?;
        Ok(addresses.iter().filter(|found| found.link == index).map(|found| (index, found.address)).collect())
    }

    async fn initialize_interface(&self, index: u32, plan: &InterfacePlan) -> Result<()> {
        if plan.is_route_based {
            // Before Linux 6.0 a TUN device cannot be opened without carrier.
            self.set_carrier(&plan.name, false).await?;
        } else {
            // Fails only if the kernel has no IPv6, and then there is no link-local address to disable.
            let _ = self.netlink.disable_link_local_address(index).await;
        }
        self.set_mtu(&plan.name, INITIAL_MTU).await?;
        self.netlink.set_link_up(index).await.with_context(|| format!("cannot bring {} up", plan.name))
    }

    /// Deletes the addresses of an earlier config. The operator manages those of a route-based interface with no
    /// planned address.
    async fn delete_old_addresses(&self, previous_addresses: &HashSet<(u32, IpNet)>) -> Result<()> {
        let plans: HashMap<_, _> = self.by_name.values().map(|(index, plan)| (*index, plan)).collect();
        for found in self.netlink.list_addresses().await? {
            let (link, address) = (found.link, found.address);
            let Some(InterfacePlan { name, addresses, is_route_based, .. }) = plans.get(&link) else { continue };
            let is_managed = previous_addresses.contains(&(link, address))
                || *is_route_based && found.is_global && !addresses.is_empty();
            if is_managed && !addresses.contains(&address) {
                tracing::info!("removing {address} from {name}, since tunnel_address does not list it");
                self.netlink.delete_address(link, address).await.context("cannot remove an old address")?;
            }
        }
        Ok(())
    }
}
