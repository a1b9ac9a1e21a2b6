//! The control plane: one task that keys the tunnels and publishes their SAs to the workers.

mod accelerator;
mod active_backend;
mod admin_state;
mod credential_watcher;
mod crl_fetcher;
mod device_access;
mod ike_driver;
mod installed;
mod interfaces;
mod io_resources;
mod key_export;
mod lookahead;
mod manual;
mod peer_address_cache;
mod peer_resolver;
mod registry;
mod reload;
mod requests;
mod sa_manager;
mod senders;
mod sequence_store;
mod status;
mod traffic_counters;

use std::future::Future;
use std::rc::Rc;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use sprat_config::Config;
use sprat_control::status::Backends;
use sprat_datapath::{
    DropCounters, SaEvent, SecurityDatabases, SharedState, WorkerEvent, WorkerEventReceiver, WorkerEventSender,
    WorkerPool,
};
use sprat_privsep::MonitorClient;
use sprat_privsep::runtime::sleep_until;
use tokio::sync::mpsc;

use self::accelerator::Accelerator;
use self::active_backend::ActiveBackend;
use self::admin_state::AdminState;
use self::credential_watcher::{CredentialWatcher, KeysByTunnel};
use self::ike_driver::IkeDriver;
use self::io_resources::IoResources;
use self::manual::ManualKeying;
use self::peer_address_cache::PeerAddressCache;
use self::peer_resolver::{PeerResolver, ResolveResult};
use self::registry::TunnelRegistry;
use self::reload::{Changes, Reloads};
pub use self::requests::Handle;
use self::requests::{PendingCommand, Request};
use self::sa_manager::SaManager;

/// The control plane of a running gateway.
pub struct Gateway {
    registry: Arc<TunnelRegistry>,
    monitor: MonitorClient,
    shared: Arc<SharedState>,
    worker_events: WorkerEventReceiver,
    workers: WorkerPool,
    io_resources: IoResources,
    active_backend: Rc<ActiveBackend>,
    /// The traffic that was processed before the last change of backend.
    earlier_volumes: Backends,
    ike: IkeDriver,
    manual: ManualKeying,
    sa_manager: SaManager,
    peer_resolver: PeerResolver,
    admin_state: AdminState,
    credential_watcher: CredentialWatcher,
    reloads: Reloads,
    is_key_export_allowed: bool,
    /// The SA events that wait for the next review, and its time. Without traffic there are none, and no timer runs.
    pending_sa_events: Vec<(u32, SaEvent)>,
    review_at: Option<Instant>,
    handle: Handle,
    requests: mpsc::Receiver<Request>,
    waiting: Vec<PendingCommand>,
}

/// The interval at which SAs with traffic are reviewed.
const REVIEW_DELAY: Duration = Duration::from_millis(500);
const MAX_EVENTS_PER_ITERATION: usize = 32;

impl Gateway {
    /// Starts the backend, the workers and the tunnels of `config`.
    pub async fn start(config: Config, monitor: MonitorClient) -> Result<Self> {
        let active_backend = Rc::new(ActiveBackend::start(&config, &monitor).await?);
        match Self::start_on(active_backend.clone(), config, monitor).await {
            Err(error) => active_backend.detach().await.and(Err(error)),
            started => started,
        }
    }

    /// Starts with no tunnel, and adds the configured ones as a reload would.
    async fn start_on(active_backend: Rc<ActiveBackend>, mut config: Config, monitor: MonitorClient) -> Result<Self> {
        let mut manual = ManualKeying::new(monitor.clone());
        manual.prepare(config.tunnels.iter()).await?;
        let registry =
            TunnelRegistry::default().build_next(std::mem::take(&mut config.tunnels), config.interface.clone());
        let io_resources = IoResources::new(monitor.open_network().await?, &registry);

        let (event_sender, worker_events) = WorkerEventSender::new(sprat_ike::is_initial_message);
        let databases = ArcSwap::from_pointee(SecurityDatabases::default());
        let shared = Arc::new(SharedState { databases, drops: DropCounters::default(), event_sender });
        let workers = WorkerPool::prepare(
            &shared,
            io_resources.build_worker_io(&registry),
            &active_backend.backend,
            active_backend.get_completion_mode(),
        );
        let peer_addresses = PeerAddressCache::load(monitor.clone(), &registry).await;
        let (handle, requests) = mpsc::channel(1);
        let mut gateway = Self {
            ike: IkeDriver::start(peer_addresses, io_resources.sockets().cloned().collect(), &shared)?,
            workers: workers.context("cannot start the workers")?,
            sa_manager: SaManager::new(active_backend.backend.clone(), monitor.clone()),
            peer_resolver: PeerResolver::new(monitor.clone()),
            admin_state: AdminState::new()?,
            credential_watcher: CredentialWatcher::default(),
            reloads: Reloads::new(&config),
            is_key_export_allowed: false,
            handle: Handle(handle),
            registry: Arc::default(),
            earlier_volumes: Backends::new(),
            pending_sa_events: Vec::new(),
            review_at: None,
            waiting: Vec::new(),
            monitor,
            shared,
            worker_events,
            io_resources,
            active_backend,
            manual,
            requests,
        };
        let (backend, workers) = (gateway.active_backend.backend.name(), gateway.workers.worker_count());
        tracing::info!(interface = registry.shared_interface(), backend, workers, "started");
        gateway.allow_key_export(config.allow_key_export);
        let empty_registry = gateway.set_registry(Arc::new(registry));
        gateway
            .begin_tunnels(&Changes::between(&empty_registry, &gateway.registry), &empty_registry, config.keyring)
            .await;
        gateway.apply_pending_changes().await;
        gateway.workers.start();
        Ok(gateway)
    }

    /// Returns a handle for the control socket and the metrics server.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Runs until `stop` returns or an error occurs, and then deletes the IKE SAs and saves the state.
    pub async fn run(mut self, stop: impl Future<Output = Result<()>>) -> Result<()> {
        let result = self.serve(stop).await;
        self.ike.delete_all_ike_sas();
        // The device is detached before the workers stop, so that they need not wait for it.
        let detached = self.reloads.abandon().await.and(self.active_backend.detach().await);
        // The workers stop before the last save, so that it is final.
        drop(self.workers);
        result.and(self.manual.finish().await).and(detached)
    }

    /// Stops only between iterations, and so never during a save.
    async fn serve(&mut self, stop: impl Future<Output = Result<()>>) -> Result<()> {
        let mut stop = std::pin::pin!(stop);
        let (mut worker_events, mut unauthenticated_events) = (Vec::new(), Vec::new());
        loop {
            tokio::select! {
                result = &mut stop => return result,
                _ = self.worker_events.established_queue.recv_many(&mut worker_events, MAX_EVENTS_PER_ITERATION) => {}
                _ = self.worker_events.unauthenticated_queue.recv_many(&mut unauthenticated_events, MAX_EVENTS_PER_ITERATION) => {}
                results = self.peer_resolver.wait_for_results() => self.handle_resolve_results(results).await,
                () = sleep_until(self.ike.next_timeout()) => self.ike.handle_timeout(),
                Some(fetch) = self.ike.crl_fetcher.wait_for_fetch() => self.ike.complete_crl_fetch(fetch),
                () = sleep_until(self.review_at) => self.review_sas().await,
                () = sleep_until(self.waiting.iter().map(|waiting| waiting.deadline).min()) => {}
                event = self.manual.wait_for_event() => self.manual.handle_event(event),
                result = self.admin_state.wait_for_expiry() => result?,
                Some(renewed) = self.credential_watcher.wait_for_update() => self.renew(renewed),
                Some(prepared) = self.reloads.wait_for_prepared() => self.finish_reload(prepared).await?,
                Some(request) = self.requests.recv() => self.handle_request(request).await,
            }
            let is_backlogged = worker_events.len() + unauthenticated_events.len() == MAX_EVENTS_PER_ITERATION;
            for worker_event in worker_events.drain(..).chain(unauthenticated_events.drain(..)) {
                self.handle_worker_event(worker_event).await?;
            }
            self.apply_pending_changes().await;
            if is_backlogged {
                // Port 500, the control socket and the timers share this thread.
                tokio::task::yield_now().await;
            }
        }
    }

    async fn handle_resolve_results(&mut self, results: Vec<(usize, ResolveResult)>) {
        let (manual_results, ike_results): (Vec<_>, _) =
            results.into_iter().partition(|(tunnel, _)| self.manual.has(*tunnel));
        for (tunnel, found) in ike_results {
            self.ike.handle_resolve_result(tunnel, found);
        }
        self.manual.handle_resolve_results(manual_results, &mut self.sa_manager, &mut self.peer_resolver).await;
    }

    async fn handle_worker_event(&mut self, worker_event: WorkerEvent) -> Result<()> {
        match worker_event {
            WorkerEvent::Ike(datagram) => {
                self.ike.receive(&datagram).unwrap_or_else(|cause| self.shared.drops.increment(cause))
            }
            WorkerEvent::UnknownSpi(unknown_spi) => self.ike.report_unknown_spi(&unknown_spi, &self.monitor).await,
            WorkerEvent::Sa { spi, event: sa_event } => {
                match sa_event {
                    SaEvent::Traffic => {}
                    SaEvent::SoftExpire => self.ike.rekey(spi),
                    SaEvent::PeerAddressChanged if self.handle_peer_address_change(spi).await => return Ok(()),
                    SaEvent::PeerAddressChanged => {}
                    SaEvent::GsoRejected => self.sa_manager.report_gso_rejected(spi),
                    // `ManualKeying` clears this event's flag when a write succeeds.
                    SaEvent::ReservationDue => {
                        self.manual.renew_due_reservations();
                        return Ok(());
                    }
                }
                self.pending_sa_events.push((spi, sa_event));
                self.review_at.get_or_insert(Instant::now() + REVIEW_DELAY);
            }
            WorkerEvent::TunReadFailed(queue, error) => {
                if let Some(name) = self.io_resources.find_interface_name(&queue) {
                    return Err(error).context(format!("cannot read the TUN device; was interface {name} deleted?"));
                }
            }
            WorkerEvent::Failed(error) => return Err(error).context("a worker has stopped"),
        }
        Ok(())
    }

    /// An accepted address change clears its flag immediately, so that the next change is handled as quickly. A
    /// rejected one would be reported for every batch, so its flag is cleared at the review.
    async fn handle_peer_address_change(&mut self, spi: u32) -> bool {
        let Some(pair) = self.sa_manager.get(spi) else { return false };
        let Some(remote) = *pair.new_peer_address.lock().unwrap_or_else(PoisonError::into_inner) else { return false };
        self.manual.report_peer_address(&pair, remote);
        self.ike.report_peer_address(spi, remote);
        self.ike.apply_events(&mut self.sa_manager, &mut self.peer_resolver).await;
        let is_accepted = pair.destination.load().remote == remote;
        if is_accepted {
            pair.clear_event_flag(SaEvent::PeerAddressChanged);
        }
        is_accepted
    }

    fn renew(&mut self, renewed: KeysByTunnel) {
        for (&tunnel, keys) in &renewed {
            self.ike.renew(tunnel, keys);
        }
        let mut warnings = Vec::new();
        for (index, tunnel) in self.registry.iter() {
            let key_warnings_of_tunnel = self.list_key_warnings(index, self.ike.get_status(index).as_ref());
            warnings.extend(key_warnings_of_tunnel.into_iter().map(|warning| (tunnel.name.as_str(), warning)));
        }
        self.credential_watcher.log_new(warnings);
    }

    /// Event flags are cleared before the counters are read, so a packet is either seen now or sets its flag again.
    async fn review_sas(&mut self) {
        self.review_at = None;
        for (spi, sa_event) in std::mem::take(&mut self.pending_sa_events) {
            let Some(pair) = self.sa_manager.get(spi) else { continue };
            pair.clear_event_flag(sa_event);
            if sa_event == SaEvent::Traffic {
                match self.sa_manager.review(&pair).await {
                    true => self.ike.report_received_traffic(spi),
                    false => self.ike.report_unanswered_traffic(spi),
                }
            }
        }
        self.manual.schedule_write();
    }

    /// The workers receive a new SA before the peer does.
    async fn apply_pending_changes(&mut self) {
        self.disable_expired_tunnels(SystemTime::now());
        self.ike.apply_events(&mut self.sa_manager, &mut self.peer_resolver).await;
        self.sa_manager.publish(&self.shared).await;
        self.ike.transmit();
        self.complete_pending_commands();
    }
}
