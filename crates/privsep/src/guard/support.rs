//! Checks that the kernel can enforce a plan, before anything is changed.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use nix::libc;
use socket2::{Domain, Socket, Type};
use sprat_netlink::rtnl::Netlink;

use super::filter::{Filter, TABLE};
use super::layout::{Bypass, Layout, PrefixKind};
use super::plan::GuardPlan;
use super::routing::RoutingSupport;
use super::ruleset::Ruleset;

/// What the kernel's routing supports, for each IP version.
#[derive(Clone, Copy)]
pub struct KernelSupport {
    ipv4: RoutingSupport,
    ipv6: RoutingSupport,
}

/// A killed daemon can release its state lock slightly before its nftables table.
const OWNER_EXIT_ATTEMPTS: u32 = 20;
const OWNER_EXIT_POLL_INTERVAL: Duration = Duration::from_millis(25);

impl KernelSupport {
    /// Queries the kernel. It needs no privilege.
    pub async fn detect(netlink: &Netlink) -> Result<Self> {
        let detect_version = async |is_ipv4, domain| {
            if Socket::new(domain, Type::DGRAM, None)
                .is_err_and(|error| error.raw_os_error() == Some(libc::EAFNOSUPPORT))
            {
                return Ok(RoutingSupport::Absent);
            }
            let rules = netlink.list_rules(is_ipv4).await.context("cannot list the routing rules")?;
            anyhow::Ok(if rules.is_some() { RoutingSupport::PolicyRouting } else { RoutingSupport::MainTableOnly })
        };
        Ok(Self { ipv4: detect_version(true, Domain::IPV4).await?, ipv6: detect_version(false, Domain::IPV6).await? })
    }

    /// Returns the support for one IP version.
    pub fn get_routing_support(self, is_ipv4: bool) -> RoutingSupport {
        if is_ipv4 { self.ipv4 } else { self.ipv6 }
    }

    /// Fails, naming the kernel option, if `plan` needs routing rules that the kernel lacks.
    pub fn check_routing(self, plan: &GuardPlan) -> Result<()> {
        for (is_ipv4, version, option) in
            [(true, 4, "CONFIG_IP_MULTIPLE_TABLES"), (false, 6, "CONFIG_IPV6_MULTIPLE_TABLES")]
        {
            if self.get_routing_support(is_ipv4) != RoutingSupport::MainTableOnly {
                continue;
            }
            let cause = format!("the kernel has no IPv{version} routing rules");
            let layout = Layout::new(plan, &Default::default(), &Default::default());
            let mut guarded = plan.list_guarded_tunnels().flat_map(|tunnel| tunnel.remote_subnets.iter().copied());
            if guarded.any(|subnet| subnet.addr().is_ipv4() == is_ipv4)
                || layout.list_guarded().any(|(prefix, _)| prefix.addr().is_ipv4() == is_ipv4)
            {
                bail!("{cause}, which the guards need; {}", describe_fix(option));
            }
            for (prefix, policy) in layout.prefixes.iter().filter(|(prefix, _)| prefix.addr().is_ipv4() == is_ipv4) {
                let is_shared = plan.tunnels[policy.tunnel_index].interface.is_none();
                let is_exception = matches!(policy.kind, PrefixKind::FullTunnel | PrefixKind::Bypass(Bypass::Excluded));
                if is_shared && (is_exception || plan.contains_peer(&prefix)) {
                    bail!(
                        "{cause}, which {prefix} needs as a full tunnel, an excluded subnet or the subnet of a peer's \
                         address; use a kernel with {option}, or remove it"
                    );
                }
            }
        }
        Ok(())
    }
}

/// Fails, naming the kernel option, if `plan` needs an nftables table that cannot be installed.
pub async fn check_nftables(plan: &GuardPlan, filter: &mut Filter) -> Result<()> {
    let Some(table) = Ruleset::new(plan, &Layout::default()).build_table(false) else { return Ok(()) };
    let mut result = filter.check_table(&table);
    // Without CAP_NET_ADMIN the error is the same, and the table cannot be listed either.
    let is_owned = |error: &io::Error| {
        error.kind() == io::ErrorKind::PermissionDenied && sprat_netlink::nftables::read_rule_counters(TABLE).is_ok()
    };
    for _ in 0..OWNER_EXIT_ATTEMPTS {
        if !result.as_ref().is_err_and(is_owned) {
            break;
        }
        tokio::time::sleep(OWNER_EXIT_POLL_INTERVAL).await;
        result = filter.check_table(&table);
    }
    result.map_err(|error| match error.kind() {
        _ if is_owned(&error) => anyhow!(
            "another program owns the nftables table `inet {TABLE}`; stop it (`nft list table inet {TABLE}` names it), \
             or set `guard = false` in every tunnel"
        ),
        io::ErrorKind::PermissionDenied => anyhow!("cannot use nftables: {error}; run as root, or with CAP_NET_ADMIN"),
        _ => anyhow!(
            "nftables is unavailable ({error}), and the guards need it; {}",
            describe_fix("CONFIG_NF_TABLES and CONFIG_NF_TABLES_INET (the module nf_tables)")
        ),
    })
}

fn describe_fix(options: &str) -> String {
    format!("use a kernel with {options}, or set `guard = false` in every tunnel to run without leak protection")
}
