//! Activates a config, after every check that could reject it has passed.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result};
use sprat_config::keyring::Keyring;
use sprat_datapath::WorkerPool;

use super::changes::Changes;
use crate::gateway::active_backend::ActiveBackend;
use crate::gateway::registry::TunnelRegistry;
use crate::gateway::{Gateway, traffic_counters};

impl Gateway {
    /// The workers see the change with the next snapshot.
    pub(in crate::gateway) async fn end_tunnels(&mut self, changes: &Changes) {
        for tunnel in changes.list_ending() {
            self.peer_resolver.cancel_lookup(tunnel);
            self.manual.remove(tunnel, &mut self.sa_manager);
            self.ike.remove(tunnel);
        }
        self.ike.apply_events(&mut self.sa_manager, &mut self.peer_resolver).await;
    }

    /// Returns the previous registry.
    pub(in crate::gateway) fn set_registry(&mut self, registry: Arc<TunnelRegistry>) -> Arc<TunnelRegistry> {
        self.sa_manager.set_registry(registry.clone());
        self.peer_resolver.set_registry(registry.clone());
        self.ike.set_registry(registry.clone());
        self.admin_state.set_registry(&registry);
        self.cancel_commands_of_removed_tunnels(&registry);
        std::mem::replace(&mut self.registry, registry)
    }

    pub(in crate::gateway) async fn begin_tunnels(
        &mut self,
        changes: &Changes,
        old: &TunnelRegistry,
        keyring: Keyring,
    ) {
        self.ike.add(changes.list_starting());
        for &tunnel in &changes.adjusted {
            self.ike.adjust(tunnel, &old[tunnel]);
            if old[tunnel].mtu != self.registry[tunnel].mtu {
                self.sa_manager.refresh_mtus(tunnel).await;
            }
        }
        self.credential_watcher.restart(&self.registry, keyring, self.monitor.clone());
        for (tunnel, keys) in self.credential_watcher.list_keys() {
            self.ike.renew(tunnel, keys);
        }
        for tunnel in changes.list_starting().chain(changes.adjusted.iter().copied()) {
            self.check_expiry(tunnel);
        }
        for tunnel in changes.list_starting() {
            self.ike.initiate_to_last_address(tunnel);
        }
        self.manual.add(changes.list_starting(), &mut self.sa_manager, &mut self.peer_resolver).await;
        if changes.list_ending().next().is_some() {
            // Stores the final sequence numbers of the removed manual keys.
            self.manual.flush_state().await;
        }
    }

    /// Moves the traffic to new workers, for other interfaces or another backend. All slow work is done while the old
    /// workers still run. During the switch, packets queue in the kernel.
    pub(in crate::gateway) async fn change_workers(&mut self, active_backend: Option<ActiveBackend>) -> Result<()> {
        let active_backend = active_backend.map_or_else(|| self.active_backend.clone(), Rc::new);
        let old = std::mem::replace(&mut self.active_backend, active_backend);
        let is_switch = !Rc::ptr_eq(&old, &self.active_backend);
        if is_switch {
            // The old workers then need not wait for the device.
            old.detach().await?;
        }
        let cloned_pairs =
            is_switch.then(|| self.sa_manager.clone_for_backend(self.active_backend.backend.clone())).transpose()?;
        let workers = WorkerPool::prepare(
            &self.shared,
            self.io_resources.build_worker_io(&self.registry),
            &self.active_backend.backend,
            self.active_backend.get_completion_mode(),
        );
        let mut old_workers = std::mem::replace(&mut self.workers, workers.context("cannot start the workers")?);

        old_workers.stop();
        let replaced = cloned_pairs.map(|cloned_pairs| self.sa_manager.switch(cloned_pairs));
        let _old_table = self.sa_manager.store(&self.shared);
        self.workers.inherit_queued_packets(&old_workers, &self.shared);
        self.workers.start();

        if let Some(replaced) = replaced {
            let volumes = old.accelerator.as_ref().map_or_else(|| replaced.volume_by_backend(), |it| it.get_status().0);
            traffic_counters::add_all(&mut self.earlier_volumes, volumes);
            self.manual.refresh_pairs(&self.sa_manager);
        }
        Ok(())
    }
}
