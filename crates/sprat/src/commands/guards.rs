//! `sprat guard`, `sprat release`, `sprat clear`, and the routes and warnings that `sprat check` prints.

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use sprat_config::{AddressConfig, Config};
use sprat_netlink::rtnl::{Netlink, delete_routes, list_routes, replace_routes};
use sprat_privsep::guard::snapshot::SHARED_ALIAS;
use sprat_privsep::guard::{self, GuardPlan, Layout, NetworkSnapshot, Topology, offline, warnings};

const NEEDS_ROOT: &str = "run as root, or with CAP_NET_ADMIN";
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);
const SAVE_TIMEOUT: Duration = Duration::from_secs(2);
const RELEASE_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A guard plan, and the layout that it would produce on this host.
pub struct HostPreview {
    pub plan: GuardPlan,
    pub topology: Topology,
    pub layout: Layout,
    pub snapshot: NetworkSnapshot,
}

pub fn install_guards(config: &Path, out: &mut impl Write) -> Result<()> {
    super::block_on(async {
        let (netlink, snapshot) = connect_netlink().await?;
        if snapshot.has_daemon() {
            AddressConfig::load(config)?;
            return Ok(writeln!(out, "sprat is running and keeps its own guards; nothing was changed")?);
        }
        let status = offline::install_from_config(&netlink, config).await.map_err(explain_permission_error)?;
        for warning in &status.warnings {
            eprintln!("warning: {warning}");
        }
        Ok(writeln!(out, "guards: {}", status.describe_protection())?)
    })
}

/// Deletes the learned prefixes and LAN networks inside `prefixes`. If no daemon is running, this process handles the
/// request, as `sprat guard` would.
pub fn release_prefixes(prefixes: &[IpNet], config: &Path, out: &mut impl Write) -> Result<()> {
    ensure!(super::capabilities::has_net_admin(), "cannot change the host's network; {NEEDS_ROOT}");
    let state_dir = AddressConfig::recover(config).state_dir;
    // The daemon saves a prefix in the background, shortly after it has guarded it.
    let save_deadline = Instant::now() + SAVE_TIMEOUT;
    while let Err(error) = check_prefixes_learned(prefixes, &state_dir) {
        if Instant::now() >= save_deadline {
            return Err(error);
        }
        std::thread::sleep(RELEASE_POLL_INTERVAL);
    }
    let requests: Vec<_> = prefixes.iter().copied().map(guard::make_release_request).collect();
    replace_routes(&requests).context("cannot request the release")?;
    let result = super::block_on(async {
        let (netlink, snapshot) = connect_netlink().await?;
        if !snapshot.has_daemon() {
            // With an invalid config the release could not be saved.
            AddressConfig::load(config)?;
            offline::install_from_config(&netlink, config).await?;
        }
        let deadline = Instant::now() + RELEASE_TIMEOUT;
        while guard::list_installed_routes()?.iter().any(guard::is_release_request) {
            ensure!(Instant::now() < deadline, "the daemon did not release the prefixes within {RELEASE_TIMEOUT:?}");
            tokio::time::sleep(RELEASE_POLL_INTERVAL).await;
        }
        Ok(())
    });
    result.and(delete_routes(&requests).context("cannot withdraw the request"))?;
    for prefix in prefixes {
        writeln!(out, "released {prefix}; what is still routed to a tunnel or a LAN is learned again")?;
    }
    Ok(())
}

fn check_prefixes_learned(prefixes: &[IpNet], state_dir: &Path) -> Result<()> {
    let (_, topology) = guard::load_guards(state_dir)?
        .with_context(|| format!("{} has no guards.json; name the config with --config", state_dir.display()))?;
    let learned: Vec<_> =
        topology.learned_prefixes.into_values().flatten().chain(topology.lan_networks.into_keys()).collect();
    if let Some(prefix) =
        prefixes.iter().find(|prefix| !learned.iter().any(|learned_prefix| prefix.contains(learned_prefix)))
    {
        match learned.iter().find(|learned_prefix| learned_prefix.contains(prefix)) {
            Some(covering_prefix) => {
                bail!(
                    "{prefix} was learned only as part of {covering_prefix}; release that, or add {prefix} to `exclude`"
                )
            }
            None => {
                bail!("no learned prefix or LAN network lies inside {prefix}; `sprat check` lists the guarded prefixes")
            }
        }
    }
    Ok(())
}

pub fn clear_guards(removes_route_based_interfaces: bool, out: &mut impl Write) -> Result<()> {
    super::block_on(async {
        let (netlink, snapshot) = connect_netlink().await?;
        ensure!(!snapshot.has_daemon(), "sprat is running, and would restore its guards; stop it first");
        // Without `CAP_NET_ADMIN` the nftables table cannot be listed, and would appear to be absent.
        ensure!(super::capabilities::has_net_admin(), "cannot change the host's network; {NEEDS_ROOT}");
        match offline::remove_all(&netlink).await? {
            true => writeln!(out, "removed the guards; traffic for the remote subnets may now leave unencrypted"),
            false => writeln!(out, "there are no guards"),
        }?;
        for link in snapshot.list_tunnel_links() {
            let name = link.name.escape_debug();
            if removes_route_based_interfaces || link.alias == SHARED_ALIAS {
                netlink.delete_link(link.index).await.with_context(|| format!("cannot remove {name}"))?;
                writeln!(out, "removed interface {name} and its routes")?;
            } else {
                writeln!(out, "interface {name} stays and drops what is routed to it; --interfaces removes it")?;
            }
        }
        Ok(())
    })
}

/// Prints TOML comments, so that the output of `check` is still a config.
pub fn print_preview(config: &Config, out: &mut impl Write) -> Result<()> {
    // The config may be for another host, so a failure to read this one's network is not an error.
    let preview = HostPreview::new(config.into(), &config.state_dir, read_whole_snapshot().unwrap_or_default());
    writeln!(out)?;
    for route in warnings::describe_routes(&preview.plan, &preview.layout, &preview.snapshot) {
        writeln!(out, "# route: {route}")?;
    }
    for warning in preview.list_warnings() {
        writeln!(out, "# warning: {warning}")?;
    }
    Ok(())
}

/// Reads the links, the addresses and every route.
pub fn read_whole_snapshot() -> Result<NetworkSnapshot> {
    let (_, snapshot) = super::block_on(connect_netlink())?;
    Ok(NetworkSnapshot { routes: list_routes(None).context("cannot list routes")?, ..snapshot })
}

impl HostPreview {
    /// Starts from the topology that is saved in `state_dir`, if this user can read it.
    pub fn new(plan: GuardPlan, state_dir: &Path, snapshot: NetworkSnapshot) -> Self {
        let mut topology = guard::load_guards(state_dir).ok().flatten().map(|(_, saved)| saved).unwrap_or_default();
        topology.retain_for_plan(&plan);
        topology.observe(&plan, &snapshot);
        Self { layout: Layout::new(&plan, &topology, &snapshot), plan, topology, snapshot }
    }

    /// Returns the daemon's warnings, and those that only a command can detect, such as a risk to the SSH session.
    pub fn list_warnings(&self) -> Vec<String> {
        let Self { plan, topology, layout, snapshot } = self;
        let session = std::env::var("SSH_CONNECTION").unwrap_or_default();
        let mut lines = Vec::from_iter(warnings::describe_ssh_session_at_risk(layout, &session));
        lines.extend(warnings::list_warnings(plan, topology, layout, snapshot));
        lines.extend(warnings::list_overridden_routes(plan, layout, snapshot));
        lines
    }
}

async fn connect_netlink() -> Result<(Netlink, NetworkSnapshot)> {
    let netlink = Netlink::connect().context("cannot open netlink")?;
    let snapshot = NetworkSnapshot::read_without_routes(&netlink).await?;
    Ok((netlink, snapshot))
}

fn explain_permission_error(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::PermissionDenied) => anyhow::anyhow!("{error:#}; {NEEDS_ROOT}"),
        _ => error,
    }
}
