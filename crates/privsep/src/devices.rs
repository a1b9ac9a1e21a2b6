//! Opens the TUN devices and the sockets.

use std::io;

use anyhow::{Context, Result, anyhow, ensure};
use nix::libc;
use serde::{Deserialize, Serialize};
use sprat_packet_io::socket::Socket;
use sprat_packet_io::tun;

use super::guard::MARK;
use super::plan::{InterfacePlan, NetworkPlan};

/// The TUN queues and the sockets that the monitor opens for the gateway.
#[derive(Serialize, Deserialize)]
pub struct Devices {
    /// For each worker, its queue of each interface and its sockets on port 4500.
    pub workers: Vec<(Vec<tun::Queue>, Vec<Socket>)>,
    /// The IKE sockets, on port 500.
    pub ike: Vec<Socket>,
    /// The raw ESP sockets. Empty without `CAP_NET_RAW`.
    pub raw: Vec<Socket>,
}

/// The settings that the workers started with, which an interface that is added later must match.
#[derive(Clone, Copy)]
pub(super) struct WorkerSettings {
    workers: usize,
    offload: bool,
    pub has_raw: bool,
}

/// The sockets of [`Devices`]. They are opened first, so that a start that fails for a port changes no interface.
pub(super) struct Sockets {
    /// For each IP version, one socket for each worker.
    nat_traversal: Vec<Vec<Socket>>,
    ike: Vec<Socket>,
    raw: Vec<Socket>,
}

impl Sockets {
    pub fn open(plan: &NetworkPlan) -> Result<Self> {
        let nat_traversal = open_udp(sprat_ike::NAT_PORT, plan.workers, plan.offload)?;
        let ike = open_udp(sprat_ike::PORT, 1, false)?.into_iter().flatten().collect();
        let raw = match open_for_each_ip_version(|is_ipv4| Socket::open_raw_esp(is_ipv4, MARK)) {
            Err(error) if !plan.needs_raw => {
                tracing::info!("ESP will travel only in UDP, since raw sockets need CAP_NET_RAW: {error}");
                Vec::new()
            }
            raw => raw.context("encapsulation = \"raw\" needs CAP_NET_RAW; grant it, or use \"udp\"")?,
        };
        Ok(Self { nat_traversal, ike, raw })
    }
}

impl Devices {
    /// Opens the interfaces of `plan`, and distributes their queues and `sockets` over the workers.
    pub(super) fn open(plan: &NetworkPlan, Sockets { nat_traversal, ike, raw }: Sockets) -> Result<Self> {
        let (shared, route_based) = plan.interfaces.split_at(usize::from(plan.guards.get_shared_interface().is_some()));
        let mut workers: Vec<(Vec<_>, Vec<_>)> = match shared.first() {
            Some(shared) => open_shared(&shared.name, plan.workers, plan.offload)?
                .into_iter()
                .map(|queue| (vec![queue], vec![]))
                .collect(),
            None => (0..plan.workers).map(|_| Default::default()).collect(),
        };
        // If the kernel refuses TUN offloads there is one worker, and the other sockets are closed here.
        for family in nat_traversal {
            for ((_, sockets), socket) in workers.iter_mut().zip(family) {
                sockets.push(socket);
            }
        }
        for interface in route_based {
            let offload = workers[0].0.first().map_or(plan.offload, |queue| queue.offloads() > tun::Offloads::None);
            let queues = open_route_based(interface, workers.len(), offload)?;
            for ((tuns, _), queue) in workers.iter_mut().zip(queues) {
                tuns.push(queue);
            }
        }
        for queue in &workers[0].0 {
            queue.make_device_persistent().map_err(explain_tun_error)?;
        }
        Ok(Self { workers, ike, raw })
    }

    pub(super) fn get_worker_settings(&self) -> WorkerSettings {
        let offload = self.workers[0].0[0].offloads() > tun::Offloads::None;
        WorkerSettings { workers: self.workers.len(), offload, has_raw: !self.raw.is_empty() }
    }
}

impl WorkerSettings {
    /// Opens one queue of `interface` for each worker.
    pub fn open(self, interface: &InterfacePlan) -> Result<Vec<tun::Queue>> {
        let queues = match interface.is_route_based {
            true => open_route_based(interface, self.workers, self.offload),
            false => open_shared(&interface.name, self.workers, self.offload),
        }?;
        let is_compatible =
            queues.len() == self.workers && (queues[0].offloads() > tun::Offloads::None) == self.offload;
        ensure!(
            is_compatible,
            "{} cannot have the offloads of the other interfaces; restart the daemon",
            interface.name
        );
        queues[0].make_device_persistent().map_err(explain_tun_error)?;
        Ok(queues)
    }
}

/// Adds the remedy to an error from opening a TUN device.
pub fn explain_tun_error(error: io::Error) -> anyhow::Error {
    let fix = match error.raw_os_error() {
        Some(libc::ENOENT | libc::ENODEV) => "load the tun module, or give the container --device /dev/net/tun",
        Some(libc::EACCES) => "run as root, or let this user read and write it",
        Some(libc::EMFILE) => "raise the limit on open files, or set fewer workers",
        _ => "run as root, or with CAP_NET_ADMIN",
    };
    anyhow!("cannot use {}: {error}; {fix}", tun::DEVICE)
}

fn open_route_based(interface: &InterfacePlan, workers: usize, offload: bool) -> Result<Vec<tun::Queue>> {
    let open = |offload| tun::open_without_carrier(&interface.name, workers, offload);
    open(offload)
        .or_else(|error| if error.raw_os_error() == Some(libc::EINVAL) { open(false) } else { Err(error) })
        .map_err(explain_tun_error)
}

fn open_shared(name: &str, workers: usize, offload: bool) -> Result<Vec<tun::Queue>> {
    let offloaded = offload.then(|| tun::open_offloaded(name, workers)).transpose();
    if let Ok(Some(queues)) = offloaded {
        return Ok(queues);
    }
    let plain = match tun::open_plain(name) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => tun::reopen_without_offloads(name),
        plain => plain.map(|queue| vec![queue]),
    };
    let plain = plain.map_err(explain_tun_error)?;
    if let Err(error) = offloaded {
        tracing::warn!("the kernel refuses TUN offloads, so one worker carries one packet at a time: {error}");
    }
    Ok(plain)
}

fn open_udp(port: u16, count: usize, offload: bool) -> Result<Vec<Vec<Socket>>> {
    open_for_each_ip_version(|is_ipv4| Socket::open_udp(is_ipv4, port, count, offload, MARK)).map_err(|error| {
        let fix = match error.kind() {
            io::ErrorKind::AddrInUse => "stop the other IKE daemon (`ss -ulpn` names it)",
            _ => "run as root, or with CAP_NET_ADMIN and CAP_NET_BIND_SERVICE",
        };
        anyhow!("cannot listen on UDP port {port}: {error}; {fix}")
    })
}

/// Calls `open` for IPv4, and for IPv6 if the kernel supports it.
fn open_for_each_ip_version<T>(open: impl Fn(bool) -> io::Result<T>) -> io::Result<Vec<T>> {
    let is_absent =
        |opened: &io::Result<T>| matches!(opened, Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT));
    [true, false].into_iter().map(open).filter(|opened| !is_absent(opened)).collect()
}

pub(super) fn listen_for_metrics(address: std::net::SocketAddr) -> Result<std::net::TcpListener> {
    let listener = std::net::TcpListener::bind(address).with_context(|| {
        format!("cannot serve metrics at {address}; in [metrics], set listen to a free port at an address of this host")
    })?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}
