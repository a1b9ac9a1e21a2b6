//! Installs and removes the guards while no daemon runs.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use sprat_config::AddressConfig;
use sprat_control::status::GuardStatus;
use sprat_netlink::rtnl::Netlink;

use super::filter::{self, Filter};
use super::routing::{self, Routing};
use super::ruleset::Ruleset;
use super::store::{GuardStore, load_guards};
use super::{GuardPlan, Guards, Layout, NetworkSnapshot};
use crate::state::StateDir;

/// Installs the guards of the config at `path`, and saves them in its `state_dir`.
///
/// If the config is invalid, this installs the saved guards, or without any those of the tunnels that can be read, and
/// returns the config's error.
pub async fn install_from_config(netlink: &Netlink, path: &Path) -> Result<GuardStatus> {
    let config = match AddressConfig::load(path) {
        Ok(config) => config,
        Err(error) => {
            let outcome = install_fallback(netlink, AddressConfig::recover(path)).await;
            return Err(anyhow!("{error:#}; {}", outcome.unwrap_or_else(|error| format!("{error:#}"))));
        }
    };
    let locked = lock_state_dir(&config.state_dir);
    let saved = load_guards(&config.state_dir);
    // The installed guards may know prefixes that only the unreadable file could supply again.
    if saved.is_err() && filter::is_installed() {
        return saved.map(|_| GuardStatus::default());
    }
    let topology = saved.as_ref().ok().and_then(|saved| Some(saved.as_ref()?.1.clone())).unwrap_or_default();
    let store = locked.as_ref().ok().filter(|_| saved.is_ok()).cloned().map(GuardStore::start);
    let mut guards = Guards::new(netlink.clone(), topology, store, false).await?;
    let plan = GuardPlan::from(config);
    guards.check_plan(&plan).await?;
    guards.apply_plan(plan).await?;
    let mut status = guards.get_status();
    status.warnings.extend(locked.err().map(|error| format!("the guards were not saved: {error:#}")));
    saved.map(|_| status)
}

/// For a daemon that failed to start on a host without guards, as after a boot without `sprat guard`. It changes
/// nothing unless guards were saved before. Returns whether it installed any.
pub async fn restore_after_failed_start(path: &Path) -> Result<bool> {
    let netlink = Netlink::connect().context("cannot open netlink")?;
    if filter::is_installed() || NetworkSnapshot::read_without_routes(&netlink).await?.has_daemon() {
        return Ok(false);
    }
    let config = AddressConfig::load(path).ok();
    let state_dir =
        config.as_ref().map_or_else(|| AddressConfig::recover(path).state_dir, |config| config.state_dir.clone());
    let Some((saved_plan, topology)) = load_guards(&state_dir)? else { return Ok(false) };
    install_without_saving(&netlink, config.map_or(saved_plan, GuardPlan::from), topology).await
}

/// Fails if the kernel lacks a feature that `plan` needs. It changes nothing.
pub async fn check_kernel(plan: &GuardPlan) -> Result<()> {
    let netlink = Netlink::connect().context("cannot open netlink")?;
    Guards::new(netlink, Default::default(), None, false).await?.check_plan(plan).await
}

/// Removes sprat's nftables table, routes and rules. Returns whether there were guards.
pub async fn remove_all(netlink: &Netlink) -> Result<bool> {
    let (had_filter, routes) = (filter::is_installed(), routing::list_installed_routes()?);
    let (plan, layout) = (GuardPlan::default(), Layout::default());
    Filter::new(false).apply_ruleset(&Ruleset::new(&plan, &layout)).context("cannot remove the nftables table")?;
    Routing::default().install(netlink, &routes, &Routing::default()).await?;
    Ok(had_filter || routes.iter().any(routing::is_guard))
}

/// Returns which guards it installed, as the end of an error message.
async fn install_fallback(netlink: &Netlink, config: AddressConfig) -> Result<String> {
    if let Ok(Some((plan, topology))) = load_guards(&config.state_dir) {
        install_without_saving(netlink, plan, topology).await?;
        return Ok("the guards of the last valid config are installed".into());
    }
    if filter::is_installed() {
        return Ok("the installed guards remain".into());
    }
    Ok(match install_without_saving(netlink, config.into(), Default::default()).await? {
        true => "no guards were saved, so those of the tunnels that could be read are installed".into(),
        false => "no guards were saved and no tunnel could be read, so nothing is guarded".into(),
    })
}

/// Returns false, and changes nothing, if `plan` has no guards.
async fn install_without_saving(netlink: &Netlink, plan: GuardPlan, topology: super::Topology) -> Result<bool> {
    if !plan.has_guards() {
        return Ok(false);
    }
    let mut guards = Guards::new(netlink.clone(), topology, None, false).await?;
    guards.check_plan(&plan).await?;
    guards.apply_plan(plan).await.map(|()| true)
}

fn lock_state_dir(path: &Path) -> Result<Arc<StateDir>> {
    // A daemon that runs as the directory's owner could not read the files of another user.
    if path.metadata().is_ok_and(|metadata| metadata.uid() != nix::unistd::geteuid().as_raw()) {
        return Err(anyhow!("state_dir {} belongs to another user", path.display()));
    }
    StateDir::lock(path, || false).map(Arc::new)
}
