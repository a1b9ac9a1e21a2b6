//! `sprat reload`. The file is read and the device is attached in a separate task. Then, without yielding to other
//! events, every check that could reject the config runs, the monitor's last, and only then does anything change.

mod apply;
mod changes;

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use sprat_config::{Config, StartSettings, Tunnel};
use sprat_control::protocol::Outcome;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

pub use self::changes::Changes;
use super::Gateway;
use super::active_backend::ActiveBackend;
use super::registry::TunnelRegistry;

pub struct Reloads {
    start_settings: StartSettings,
    /// At most one task.
    preparing: JoinSet<Result<Prepared>>,
    waiting: Vec<oneshot::Sender<Outcome>>,
    /// These requests arrived after the file was read, so they get a separate reload.
    next: Vec<oneshot::Sender<Outcome>>,
    notice: Option<crate::systemd::Reloading>,
}

pub struct Prepared {
    /// Its tunnels have moved to `registry`.
    config: Config,
    registry: TunnelRegistry,
    /// `None` if the backend is unchanged.
    active_backend: Option<ActiveBackend>,
}

impl Reloads {
    pub fn new(config: &Config) -> Self {
        Self {
            start_settings: config.start_settings(),
            preparing: JoinSet::new(),
            waiting: vec![],
            next: vec![],
            notice: None,
        }
    }

    /// Returns `None` immediately if no reload is in progress.
    pub async fn wait_for_prepared(&mut self) -> Option<Result<Prepared>> {
        Some(self.preparing.join_next().await?.expect("preparing is not cancelled"))
    }

    /// Waits for a reload in progress, and detaches the device that it attached.
    pub async fn abandon(&mut self) -> Result<()> {
        match self.wait_for_prepared().await {
            Some(Ok(Prepared { active_backend: Some(active_backend), .. })) => active_backend.detach().await,
            _ => Ok(()),
        }
    }
}

impl Gateway {
    pub(super) fn request_reload(&mut self, reply: oneshot::Sender<Outcome>) {
        self.reloads.next.push(reply);
        self.prepare_reload();
    }

    /// An error from this function occurs after the commit has begun, and stops the gateway.
    pub(super) async fn finish_reload(&mut self, prepared: Result<Prepared>) -> Result<()> {
        let outcome = match prepared {
            Ok(prepared) => self.commit(prepared).await?,
            Err(error) => Err(error),
        };
        if let Some(active_backend) = self.active_backend.restart_if_detached(&self.monitor).await? {
            self.change_workers(Some(active_backend)).await?;
        }
        self.apply_pending_changes().await;
        let outcome = outcome.map_err(|error| format!("not reloaded, and the running config stays: {error:#}"));
        match &outcome {
            Ok(summary) => tracing::info!("{summary}"),
            Err(error) => tracing::error!("{error}"),
        }
        self.reloads.notice = None;
        for reply in self.reloads.waiting.drain(..) {
            _ = reply.send(outcome.clone());
        }
        crate::heap::trim();
        self.prepare_reload();
        Ok(())
    }

    fn prepare_reload(&mut self) {
        let reloads = &mut self.reloads;
        if !reloads.preparing.is_empty() || reloads.next.is_empty() {
            return;
        }
        reloads.waiting = std::mem::take(&mut reloads.next);
        let (monitor, running, active_backend) =
            (self.monitor.clone(), self.registry.clone(), self.active_backend.clone());
        let start_settings = reloads.start_settings.clone();
        reloads.notice = Some(crate::systemd::notify_reloading());
        reloads.preparing.spawn_local(async move {
            let mut config = monitor.read_config().await?;
            if let Some((key, value)) = start_settings.first_changed_in(&config.start_settings()) {
                bail!("a change to {key} needs a restart; restart the daemon, or go back to {value}");
            }
            let registry = running.build_next(std::mem::take(&mut config.tunnels), config.interface.clone());
            check_interfaces(&running, &registry)?;
            Ok(Prepared {
                active_backend: active_backend.start_replacement(&config, &monitor).await?,
                config,
                registry,
            })
        });
    }

    /// The inner error means that the config was rejected and nothing has changed.
    async fn commit(&mut self, Prepared { config, registry, active_backend }: Prepared) -> Result<Result<String>> {
        let changes = Changes::between(&self.registry, &registry);
        let _watcher_pause = self.credential_watcher.pause().await;
        let last_checks = async {
            self.check_manual_spis(&changes, &registry)?;
            self.manual.prepare(changes.list_starting().map(|tunnel| &registry[tunnel])).await?;
            self.monitor.change_network().await
        };
        let new_interfaces = match (last_checks.await, &active_backend) {
            (Ok(new_interfaces), _) => new_interfaces,
            (Err(error), Some(active_backend)) => return active_backend.detach().await.map(|()| Err(error)),
            (Err(error), None) => return Ok(Err(error)),
        };

        let mut clauses = changes.describe(&self.registry, &registry);
        if clauses.is_empty() {
            clauses.push("no tunnel changed".into());
        }
        clauses.extend(
            active_backend
                .as_ref()
                .map(|active_backend| format!("the backend is now {}", active_backend.backend.name())),
        );
        self.allow_key_export(config.allow_key_export);
        self.end_tunnels(&changes).await;
        let old = self.set_registry(Arc::new(registry));
        if self.io_resources.update_interfaces(&self.registry, new_interfaces) || active_backend.is_some() {
            self.change_workers(active_backend).await?;
        }
        self.begin_tunnels(&changes, &old, config.keyring).await;
        Ok(Ok(format!("reloaded: {}", clauses.join("; "))))
    }

    /// The config parser has checked the SPIs against each other, but cannot know those that IKE has allocated.
    fn check_manual_spis(&self, changes: &Changes, registry: &TunnelRegistry) -> Result<()> {
        let spi_of = |tunnel: &Tunnel| Some(tunnel.manual_keys()?.inbound.spi);
        let freed: HashSet<_> = changes.list_ending().filter_map(|it| spi_of(&self.registry[it])).collect();
        for tunnel in changes.list_starting().map(|tunnel| &registry[tunnel]) {
            if let Some(spi) = spi_of(tunnel).filter(|spi| self.ike.is_spi_taken(*spi) && !freed.contains(spi)) {
                bail!("{}: an SA that IKE made has the inbound spi {spi:#x}; choose another", tunnel.name);
            }
        }
        Ok(())
    }
}

/// The shared interface and a route-based tunnel's own are devices of different kinds.
fn check_interfaces(old: &TunnelRegistry, new: &TunnelRegistry) -> Result<()> {
    if let (Some(old), Some(new)) = (old.shared_interface(), new.shared_interface())
        && old != new
    {
        bail!("a change to the top-level interface needs a restart; restart the daemon, or go back to {old:?}");
    }
    for (one, other) in [(old, new), (new, old)] {
        if let Some(name) = one.shared_interface()
            && other.iter().any(|(_, tunnel)| tunnel.interface.as_deref() == Some(name))
        {
            bail!(
                "interface {name} cannot change between the shared one and a tunnel's own without a restart; choose another name"
            );
        }
    }
    Ok(())
}
