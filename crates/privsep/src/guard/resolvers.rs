//! Sockets by which the daemon reaches name servers that are behind the tunnel whose peer it has to resolve.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use socket2::{Domain, Socket, Type};
use sprat_config::Remote;

use super::MARK;
use super::layout::Layout;
use super::plan::GuardPlan;

/// As many as the C library queries.
const MAX_SERVERS: usize = 3;

/// Returns the system's name servers, or those behind systemd-resolved's stub.
pub fn list_name_servers() -> Vec<IpAddr> {
    let read = |path| parse_resolv_conf(&std::fs::read_to_string(path).unwrap_or_default());
    let listed = read("/etc/resolv.conf");
    let upstream = listed.contains(&[127, 0, 0, 53].into()).then(|| read("/run/systemd/resolve/resolv.conf"));
    upstream.filter(|upstream| !upstream.is_empty()).unwrap_or(listed)
}

/// Opens none if the system's resolver can reach a server, and none to a server that is behind a tunnel that can come
/// up without DNS.
pub fn open_sockets(plan: &GuardPlan, layout: &Layout) -> Vec<UdpSocket> {
    let mut servers = list_name_servers();
    servers.retain(|server| !server.is_loopback());
    let get_policy = |server: &IpAddr| layout.lookup_address(*server).filter(|policy| !policy.kind.is_bypass());
    if !plan.has_peer_names() || !servers.iter().all(|server| get_policy(server).is_some()) {
        return Vec::new();
    }
    servers.retain(|server| {
        get_policy(server).is_some_and(|policy| {
            policy.kind.admits_administrator() || matches!(plan.tunnels[policy.tunnel_index].remote, Remote::Name(_))
        })
    });
    servers.into_iter().filter_map(|server| connect_socket((server, 53).into()).ok()).collect()
}

fn connect_socket(server: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(server), Type::DGRAM.nonblocking(), None)?;
    socket.set_mark(MARK)?;
    socket.connect(&server.into())?;
    Ok(socket.into())
}

fn parse_resolv_conf(text: &str) -> Vec<IpAddr> {
    let parse_server = |line: &str| line.strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok();
    text.lines().filter_map(parse_server).take(MAX_SERVERS).collect()
}
