//! The protocol between the gateway process and the monitor. [`MonitorClient`](super::MonitorClient) documents each request.
//!
//! The gateway may be compromised, so a request can only select among the resources that the config names.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;

use serde::{Deserialize, Serialize};
use sprat_config::{Contents, Snapshot};
use sprat_control::status::GuardStatus;
use sprat_packet_io::socket::OuterPath;
use sprat_packet_io::tun;

use super::Devices;
use crate::state::StateFile;

#[derive(Serialize, Deserialize)]
pub enum Request {
    ReadConfig,
    RereadKeyFiles,
    LockInstance,
    ReadState(StateFile),
    WriteState(StateFile, String),
    OpenNetwork,
    ChangeNetwork,
    OpenFpga(sprat_fpga::Settings),
    /// With the ID from [`Reply::Fpga`].
    CloseFpga(u64),
    CheckImage(ImageReference),
    LoadImage(ImageReference),
    Listen,
    ListenForMetrics,
    FindPath {
        local: Option<IpAddr>,
        remote: SocketAddr,
    },
    IsRoutedInto {
        interface: String,
        local: Option<IpAddr>,
        remote: IpAddr,
    },
    SetMtu {
        interface: String,
        mtu: usize,
    },
    SetCarrier {
        interface: String,
        on: bool,
    },
    CountTunDrops,
    GetGuardStatus,
    OpenResolvers,
    CheckAlive,
    WaitForStop,
    Release,
}

#[derive(Serialize, Deserialize)]
pub struct ImageReference {
    /// The digest of the `[fpga]` table, of either the active or the staged config.
    pub table: [u8; 32],
    /// The image's index in that table's library.
    pub index: usize,
}

/// An error is a message for the user.
pub type Response = Result<Reply, String>;

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done,
    Config(Snapshot),
    Files(Vec<(OsString, Contents)>),
    /// The file's path for error messages, and its contents if it exists.
    PersistentState(String, Option<Vec<u8>>),
    Devices(Devices),
    Queues(Vec<(String, Vec<tun::Queue>)>),
    /// The ID for [`Request::CloseFpga`], and the descriptors.
    Fpga(u64, sprat_fpga::Opened),
    Listener(#[serde(with = "sprat_ipc::descriptor")] UnixListener),
    MetricsListener(#[serde(with = "sprat_ipc::descriptor")] TcpListener),
    Path(OuterPath),
    Count(u64),
    Guards(GuardStatus),
    Resolvers(#[serde(with = "sprat_ipc::descriptors")] Vec<UdpSocket>),
    Boolean(bool),
    /// Describes the state that remains on the host, for the last log line.
    Released(Option<String>),
}
