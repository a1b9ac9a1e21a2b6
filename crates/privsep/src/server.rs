//! The monitor's request handlers. They act only on resources named in a config that the monitor has read itself.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use sprat_config::keyring::FileWatcher;
use sprat_config::{Config, Fpga, Loading, Snapshot};
use sprat_fpga::DeviceSpec;
use zeroize::Zeroizing;

use super::Devices;
use super::guard::{MARK, offline};
use super::instance_lock::InstanceLock;
use super::interfaces::Interfaces;
use super::network::{GUARDS_REMAIN, Network};
use super::open_fpgas::OpenFpgas;
use super::plan::NetworkPlan;
use super::protocol::{Reply, Request};
use crate::state::StateDir;

/// Where the config comes from.
pub enum ConfigSource {
    File(PathBuf),
    Text(Zeroizing<String>),
}

pub struct Server {
    /// `None` once released.
    config_source: Option<ConfigSource>,
    /// From the config that was last read, until it becomes active.
    staged: Option<AuthorizedResources>,
    active: Option<AuthorizedResources>,
    instance_lock: Option<InstanceLock>,
    network: Option<Network>,
    /// Whether the guards of a config have been installed.
    has_started: bool,
    pub open_fpgas: OpenFpgas,
}

/// The resources that one config authorizes the gateway to request. It holds no secret.
struct AuthorizedResources {
    state_dir: PathBuf,
    control_socket: PathBuf,
    metrics: Option<SocketAddr>,
    network: NetworkPlan,
    fpga: Option<Fpga>,
    key_files: FileWatcher,
}

const CONFIG_NOT_READ: &str = "no config has been read";
const NETWORK_NOT_OPEN: &str = "the network is not open";

impl Server {
    pub fn new(config_source: ConfigSource) -> Self {
        let (has_started, open_fpgas) = Default::default();
        Self {
            config_source: Some(config_source),
            staged: None,
            active: None,
            instance_lock: None,
            network: None,
            has_started,
            open_fpgas,
        }
    }

    pub async fn handle_request(&mut self, request: Request) -> Result<Reply> {
        Ok(match request {
            Request::ReadConfig => Reply::Config(self.read_config()?),
            Request::RereadKeyFiles => {
                let changed = self.active.as_mut().context(NETWORK_NOT_OPEN)?.key_files.read_changed();
                Reply::Files(changed.into_iter().map(|(path, contents)| (path.into(), contents)).collect())
            }
            Request::LockInstance => {
                ensure!(self.instance_lock.is_none(), "state_dir is locked already");
                let AuthorizedResources { state_dir, control_socket, .. } =
                    self.staged.as_ref().context(CONFIG_NOT_READ)?;
                self.instance_lock = Some(InstanceLock::new(state_dir, control_socket.clone())?);
                Reply::Done
            }
            Request::ReadState(file) => {
                let directory = self.get_state_dir()?;
                Reply::PersistentState(directory.get_file_path(file).display().to_string(), directory.read(file)?)
            }
            Request::OpenNetwork => Reply::Devices(self.open_network().await?),
            Request::ChangeNetwork => {
                let new = self.staged.take().context(CONFIG_NOT_READ)?;
                let (network, old) = self.network.as_mut().zip(self.active.as_mut()).context(NETWORK_NOT_OPEN)?;
                let queues = network.change_plan(&old.network, &new.network).await?;
                *old = new;
                Reply::Queues(queues)
            }
            Request::OpenFpga(settings) => {
                ensure!(
                    self.list_fpgas().any(|configured| configured.settings == settings),
                    "the config does not name that device"
                );
                let (id, opened) = self.open_fpgas.open(&settings)?;
                Reply::Fpga(id, opened)
            }
            Request::CloseFpga(id) => {
                self.open_fpgas.close(id);
                Reply::Done
            }
            Request::Listen => Reply::Listener(self.get_instance_lock()?.listen()?),
            Request::ListenForMetrics => {
                let address = self.staged.as_ref().and_then(|resources| resources.metrics);
                Reply::MetricsListener(crate::devices::listen_for_metrics(
                    address.context("the config has no [metrics]")?,
                )?)
            }
            Request::FindPath { local, remote } => {
                Reply::Path(sprat_packet_io::socket::find_path(local, remote, MARK)?)
            }
            Request::IsRoutedInto { interface, local, remote } => {
                Reply::Boolean(self.get_interfaces()?.is_routed_into(&interface, local, remote).await?)
            }
            Request::SetMtu { interface, mtu } => {
                self.get_interfaces()?.set_mtu(&interface, mtu).await.map(|()| Reply::Done)?
            }
            Request::SetCarrier { interface, on } => {
                self.get_interfaces()?.set_carrier(&interface, on).await.map(|()| Reply::Done)?
            }
            Request::CountTunDrops => Reply::Count(self.get_interfaces()?.count_tun_drops().await?),
            Request::GetGuardStatus => {
                Reply::Guards(self.network.as_mut().context(NETWORK_NOT_OPEN)?.guards.get_status())
            }
            Request::OpenResolvers => {
                Reply::Resolvers(self.network.as_ref().context(NETWORK_NOT_OPEN)?.guards.open_resolvers())
            }
            Request::CheckAlive => Reply::Done,
            Request::Release => Reply::Released(self.release().await?),
            Request::WriteState(..) | Request::CheckImage(_) | Request::LoadImage(_) | Request::WaitForStop => {
                bail!("this request is answered later, by the loop")
            }
        })
    }

    pub fn get_state_dir(&self) -> Result<Arc<StateDir>> {
        Ok(self.get_instance_lock()?.state_dir.clone())
    }

    pub fn find_image_loader(&self, table: [u8; 32]) -> Result<(DeviceSpec, Loading)> {
        let fpga = self.list_fpgas().find(|fpga| fpga.digest() == table);
        let configured = fpga.and_then(|fpga| Some((fpga.settings.device.clone(), fpga.loading.clone()?)));
        configured.context("the config does not name that library")
    }

    /// Returns when [`reconcile_network`](Self::reconcile_network) is due. Cancel safe.
    pub async fn wait_for_network_change(&mut self) {
        match &mut self.network {
            Some(network) => network.wait_for_change().await,
            None => std::future::pending().await,
        }
    }

    pub async fn reconcile_network(&mut self) -> Result<()> {
        self.network.as_mut().context(NETWORK_NOT_OPEN)?.reconcile().await
    }

    /// Releases every resource, and describes the state that remains on the host. Nothing can be opened afterwards.
    pub async fn release(&mut self) -> Result<Option<String>> {
        let config_source = self.config_source.take();
        (self.staged, self.active) = (None, None);
        let _lock_held_until_return = self.instance_lock.take();
        let mut has_guards = false;
        if let Some(network) = self.network.take() {
            has_guards = network.release().await?;
        }
        if let (false, Some(ConfigSource::File(path))) = (self.has_started, config_source) {
            // An error is ignored here, so that the one that stopped the start is reported.
            has_guards |= offline::restore_after_failed_start(&path).await.unwrap_or(false);
        }
        Ok(has_guards.then(|| GUARDS_REMAIN.into()))
    }

    pub fn holds_resources(&self) -> bool {
        self.instance_lock.is_some() || self.network.is_some()
    }

    fn read_config(&mut self) -> Result<Snapshot> {
        self.staged = None;
        let mut snapshot = match self.config_source.as_ref().context("the daemon is stopping")? {
            ConfigSource::File(path) => Snapshot::from_file(path)?,
            ConfigSource::Text(text) => Snapshot::from_text(text, Path::new("the config")),
        };
        let config = Config::from_snapshot(&mut snapshot)?;
        let network = NetworkPlan::new(&config);
        let Config { state_dir, control_socket, metrics, fpga, key_files, .. } = config;
        self.staged = Some(AuthorizedResources { state_dir, control_socket, metrics, network, fpga, key_files });
        Ok(snapshot)
    }

    async fn open_network(&mut self) -> Result<Devices> {
        ensure!(self.network.is_none(), "the network is open already");
        ensure!(self.staged.is_some(), CONFIG_NOT_READ);
        // Only the demo, whose config is not a file, has no state directory.
        let state_dir =
            matches!(self.config_source, Some(ConfigSource::File(_))).then(|| self.get_state_dir()).transpose()?;
        let plan = &self.active.insert(self.staged.take().context(CONFIG_NOT_READ)?).network;
        let (network, devices) = Network::open(plan, state_dir).await?;
        self.network.insert(network).apply_plan(plan).await?;
        self.has_started = true;
        Ok(devices)
    }

    fn list_fpgas(&self) -> impl Iterator<Item = &Fpga> {
        self.staged.iter().chain(&self.active).filter_map(|resources| resources.fpga.as_ref())
    }

    fn get_instance_lock(&self) -> Result<&InstanceLock> {
        self.instance_lock.as_ref().context("state_dir is not locked")
    }

    fn get_interfaces(&self) -> Result<&Interfaces> {
        Ok(&self.network.as_ref().context(NETWORK_NOT_OPEN)?.interfaces)
    }
}
