//! The gateway's interface to the monitor: one method for each request.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use sprat_config::{Config, Contents, Fpga};
use sprat_control::status::GuardStatus;
use sprat_packet_io::socket::OuterPath;
use sprat_packet_io::tun;

use crate::devices::Devices;
use crate::event_loop;
use crate::protocol::{ImageReference, Reply, Request};
use crate::rpc_channel::RpcChannel;
use crate::server::ConfigSource;
use crate::state::{self, PersistentState};

/// The gateway's client for the monitor. Its clones share one connection.
#[derive(Clone)]
pub struct MonitorClient(RpcChannel);

macro_rules! call {
    ($client:expr, $request:expr, $reply:pat => $value:expr) => {
        match $client.0.call($request).await? {
            $reply => Ok($value),
            _ => unreachable!("each request has one kind of reply"),
        }
    };
}

impl MonitorClient {
    /// For the demo: serves the config text `config` from a task on the calling thread, in that thread's network
    /// namespace.
    pub fn start_in_process(config: String) -> Result<Self> {
        let (client_stream, monitor_stream) = UnixStream::pair()?;
        tokio::task::spawn_local(event_loop::serve(
            monitor_stream,
            ConfigSource::Text(config.into()),
            std::future::pending(),
        ));
        Self::from_stream(client_stream)
    }

    pub(crate) fn from_stream(stream: UnixStream) -> Result<Self> {
        Ok(Self(RpcChannel::open(stream)?))
    }

    /// Reads the config file and the secrets that it names, and stages the result. The staged config becomes active
    /// when the network is opened or changed.
    pub async fn read_config(&self) -> Result<Config> {
        call!(self, Request::ReadConfig, Reply::Config(mut snapshot) => Config::from_snapshot(&mut snapshot)?)
    }

    /// Returns the active config's key, certificate and CRL files that have changed since they were last read.
    pub async fn reread_key_files(&self) -> Result<Vec<(PathBuf, Contents)>> {
        let by_path = |(name, contents)| (PathBuf::from(name), contents);
        call!(self, Request::RereadKeyFiles, Reply::Files(files) => files.into_iter().map(by_path).collect())
    }

    /// Creates and locks the state directory, and removes a stale control socket.
    pub async fn lock_instance(&self) -> Result<()> {
        call!(self, Request::LockInstance, Reply::Done => ())
    }

    /// Reads a state file. A missing file yields the empty state.
    pub async fn load_state<T: PersistentState>(&self) -> Result<T> {
        let parse =
            |path: String, bytes: Option<Vec<u8>>| bytes.map_or(Ok(T::empty()), |bytes| T::parse(&bytes, &path));
        call!(self, Request::ReadState(T::FILE), Reply::PersistentState(path, bytes) => parse(path, bytes)?)
    }

    /// Replaces a state file atomically. The new state is durable when this returns, and the old one until then.
    pub async fn save_state<T: PersistentState>(&self, state: &T) -> Result<()> {
        let text = serde_json::to_string_pretty(state)?;
        ensure!(
            text.len() <= state::MAX_FILE_BYTES,
            "a file in state_dir would be over {} MiB",
            state::MAX_FILE_BYTES >> 20
        );
        call!(self, Request::WriteState(T::FILE, text), Reply::Done => ())
    }

    /// Activates the staged config: opens its TUN devices and sockets, and from then on maintains its routes.
    pub async fn open_network(&self) -> Result<Devices> {
        call!(self, Request::OpenNetwork, Reply::Devices(devices) => devices)
    }

    /// Activates the staged config, or keeps the active one after an error. Returns the name of each new interface,
    /// with one queue for each worker.
    pub async fn change_network(&self) -> Result<Vec<(String, Vec<tun::Queue>)>> {
        call!(self, Request::ChangeNetwork, Reply::Queues(queues) => queues)
    }

    /// Opens the accelerator's registers, memory and interrupt, if the active or the staged config names it. The
    /// monitor erases the device if this process dies before the result, or the attachment made from it, is dropped.
    pub async fn open_fpga(&self, settings: sprat_fpga::Settings) -> Result<sprat_fpga::Opened> {
        let (channel, runtime) = (self.0.clone(), tokio::runtime::Handle::current());
        let close =
            |id| move || drop(runtime.spawn(async move { channel.call(Request::CloseFpga(id)).await.map(drop) }));
        call!(self, Request::OpenFpga(settings), Reply::Fpga(id, opened) => opened.with_close_callback(close(id)))
    }

    /// Checks the hash of the image at `index` in the library.
    pub async fn check_image(&self, fpga: &Fpga, index: usize) -> Result<()> {
        call!(self, Request::CheckImage(ImageReference { table: fpga.digest(), index }), Reply::Done => ())
    }

    /// Checks the image's hash again, and loads it into the device, which no process may have open.
    pub async fn load_image(&self, fpga: &Fpga, index: usize) -> Result<()> {
        call!(self, Request::LoadImage(ImageReference { table: fpga.digest(), index }), Reply::Done => ())
    }

    /// Creates the control socket. Requires [`lock_instance`](Self::lock_instance).
    pub async fn listen_for_control(&self) -> Result<UnixListener> {
        call!(self, Request::Listen, Reply::Listener(listener) => listener)
    }

    /// Creates the metrics listener at the address in the staged config.
    pub async fn listen_for_metrics(&self) -> Result<std::net::TcpListener> {
        call!(self, Request::ListenForMetrics, Reply::MetricsListener(listener) => listener)
    }

    /// Returns the outer path that the daemon's own packets to `remote` would take.
    pub async fn find_path(&self, local: Option<IpAddr>, remote: SocketAddr) -> Result<OuterPath> {
        call!(self, Request::FindPath { local, remote }, Reply::Path(path) => path)
    }

    /// Whether the daemon's own packets to `remote` would go into this interface.
    pub async fn is_routed_into(&self, interface: String, local: Option<IpAddr>, remote: IpAddr) -> Result<bool> {
        call!(self, Request::IsRoutedInto { interface, local, remote }, Reply::Boolean(is_routed) => is_routed)
    }

    /// Sets the MTU of one of sprat's interfaces.
    pub async fn set_mtu(&self, interface: String, mtu: usize) -> Result<()> {
        call!(self, Request::SetMtu { interface, mtu }, Reply::Done => ())
    }

    /// Turns the carrier of one of sprat's interfaces on or off.
    pub async fn set_carrier(&self, interface: String, on: bool) -> Result<()> {
        call!(self, Request::SetCarrier { interface, on }, Reply::Done => ())
    }

    /// Returns the number of packets that the kernel dropped because no worker read them from a TUN device in time.
    pub async fn count_tun_drops(&self) -> Result<u64> {
        call!(self, Request::CountTunDrops, Reply::Count(count) => count)
    }

    /// Returns the status of the guards, with their drop counters.
    pub async fn get_guard_status(&self) -> Result<GuardStatus> {
        call!(self, Request::GetGuardStatus, Reply::Guards(status) => status)
    }

    /// Returns marked sockets, each connected to a name server that the system's resolver cannot reach while a tunnel
    /// is down.
    pub async fn open_resolvers(&self) -> Result<Vec<UdpSocket>> {
        call!(self, Request::OpenResolvers, Reply::Resolvers(sockets) => sockets)
    }

    /// Returns once the monitor's event loop has replied.
    pub async fn check_alive(&self) -> Result<()> {
        call!(self, Request::CheckAlive, Reply::Done => ())
    }

    /// Returns when the monitor receives a stop signal, and fails if it has exited.
    pub async fn wait_for_stop(&self) -> Result<()> {
        call!(self, Request::WaitForStop, Reply::Done => ())
    }

    /// Reverts the changes that other requests made to the host, and describes the state that remains.
    pub async fn release(&self) -> Result<Option<String>> {
        call!(self, Request::Release, Reply::Released(remaining_state) => remaining_state)
    }
}
