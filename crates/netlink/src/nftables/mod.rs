//! nftables through netlink, so that no `nft` program is needed. Every operation requires `CAP_NET_ADMIN`.

mod firewall;
mod numbers;
mod probe;
mod rule;
mod set_contents;
mod table;

use std::io;
use std::net::IpAddr;

pub use firewall::{Firewall, RuleLocation, Verdict};
use nix::libc;
pub use probe::Probe;
pub use rule::{Field, Rule};
pub use table::{Chain, Connection, Ownership, Set, Table, read_rule_counters};
use tokio::io::unix::AsyncFd;

use crate::raw::{AttributeReader, AttributeWriter, RawSocket};

/// A netfilter hook. The discriminant is its `NF_INET_*` number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// Received packets, before routing.
    Prerouting,
    /// Packets addressed to the host.
    Input,
    /// Packets that the host forwards.
    Forward,
    /// Locally generated packets.
    Output,
    /// Outgoing packets, after routing.
    Postrouting,
}

/// Receives notifications of changes to one `inet` table. Needs a tokio runtime.
pub struct TableWatcher {
    socket: AsyncFd<RawSocket>,
    table: &'static str,
}

const INET: u8 = libc::NFPROTO_INET as u8;
/// The size of `struct nfgenmsg` (family, version and resource ID), which precedes each message's attributes.
const HEADER_LEN: usize = 4;

impl TableWatcher {
    /// Subscribes to changes of the table named `table`.
    pub fn new(table: &'static str) -> io::Result<Self> {
        Ok(Self { socket: open_socket(1 << (libc::NFNLGRP_NFTABLES - 1))?.register()?, table })
    }

    /// Returns when the table has changed, or when notifications were lost, as when a large ruleset is loaded. Cancel
    /// safe.
    pub async fn wait_for_change(&self) {
        while let Ok(mut ready) = self.socket.readable().await {
            let mut has_changed = false;
            let received = self.socket.get_ref().receive(|_, _, body| {
                let fields = AttributeReader(body.get(HEADER_LEN..).unwrap_or_default());
                has_changed |= body.first() == Some(&INET) && fields.get_string(numbers::TABLE) == self.table;
            });
            if has_changed || received.is_err() {
                return;
            }
            ready.clear_ready();
        }
    }
}

/// Pads `name` with zeros to `IFNAMSIZ` bytes, the form in which rules compare it.
pub fn encode_interface_name(name: &str) -> [u8; libc::IFNAMSIZ] {
    std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0))
}

fn to_octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

fn get_family(is_ipv4: bool) -> u8 {
    (if is_ipv4 { libc::NFPROTO_IPV4 } else { libc::NFPROTO_IPV6 }) as u8
}

fn open_socket(groups: u32) -> io::Result<RawSocket> {
    RawSocket::open(libc::NETLINK_NETFILTER, groups)
}

fn make_message_type(kind: i32) -> u16 {
    (libc::NFNL_SUBSYS_NFTABLES << 8 | kind) as u16
}

/// Returns the family and the attributes of each object. A `family` of 0 selects all families.
fn dump_objects(kind: i32, family: u8, filter: &AttributeWriter) -> io::Result<Vec<(u8, Vec<u8>)>> {
    dump_objects_on(&open_socket(0)?, kind, family, filter)
}

fn dump_objects_on(
    socket: &RawSocket,
    kind: i32,
    family: u8,
    filter: &AttributeWriter,
) -> io::Result<Vec<(u8, Vec<u8>)>> {
    let bodies = socket.dump(make_message_type(kind), &[&[family, 0, 0, 0], &filter.0])?;
    Ok(bodies.iter().filter_map(|body| Some((*body.first()?, body.get(HEADER_LEN..)?.to_vec()))).collect())
}
