//! One tunnel's status.

use std::fmt::{self, Display, Formatter};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use sprat_text::Printable;

use super::format_traffic;

/// The state and counters of one tunnel.
#[derive(Debug, Serialize, Deserialize)]
pub struct TunnelStatus {
    /// The tunnel's name.
    pub name: String,
    /// The connection state.
    pub state: State,
    /// Whether it is up, and not on standby for a tunnel with a better priority.
    pub sending: bool,
    /// The `priority` setting, or `None` for a route-based tunnel.
    pub priority: Option<usize>,
    /// Whether another tunnel lists one of its remote subnets.
    pub redundant: bool,
    /// The TUN interface that it uses.
    pub interface: String,
    /// The `valid_until` setting, in UTC.
    pub valid_until: Option<String>,
    /// The number of completed Child SA rekeys.
    pub rekeys: u64,
    /// The number of completed IKE SA rekeys.
    pub ike_rekeys: u64,
    /// Why it is not up, or why a rekey failed.
    pub last_error: Option<String>,
    /// Other problems that need the operator's attention.
    pub warnings: Vec<String>,
    /// The last packet that was dropped as `selector_mismatch`.
    pub last_rejected: Option<Rejected>,
    /// The first pairs of subnets that no SA fully covers.
    pub uncovered: Vec<Uncovered>,
    /// The identity that the peer last sent, even if it was rejected.
    pub peer_id: Option<String>,
    /// How the peer authenticated.
    pub authentication: Option<String>,
    /// The IKE SA's suite.
    pub ike: Option<String>,
    /// The key exchange methods, such as `x25519+mlkem768`.
    pub key_exchange: Option<String>,
    /// Whether the key exchange includes a post-quantum method.
    pub post_quantum: bool,
    /// The inner MTU.
    pub mtu: Option<usize>,
    /// The total traffic.
    pub traffic: Traffic,
    /// The installed SA pairs.
    pub children: Vec<ChildStatus>,
}

/// A tunnel's counters of whole ESP packets, which persist across rekeys and reloads.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    /// Packets received.
    pub packets_in: u64,
    /// Bytes received.
    pub bytes_in: u64,
    /// Packets sent.
    pub packets_out: u64,
    /// Bytes sent.
    pub bytes_out: u64,
}

/// The connection state of a tunnel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// Its SAs are installed.
    Up,
    /// It is being established.
    Connecting,
    /// It has no SA, and none is being established.
    Down,
    /// Its `valid_until` has passed.
    Expired,
}

/// A pair of configured subnets that no SA fully covers.
#[derive(Debug, Serialize, Deserialize)]
pub struct Uncovered {
    /// The local subnet.
    pub local: String,
    /// The remote subnet.
    pub remote: String,
}

/// The inner addresses of a packet that failed the inbound policy check.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rejected {
    /// The source address.
    pub source: IpAddr,
    /// The destination address.
    pub destination: IpAddr,
}

/// The status of one pair of ESP SAs.
#[derive(Debug, Serialize, Deserialize)]
pub struct ChildStatus {
    /// The ESP suite.
    pub esp: String,
    /// Whether extended sequence numbers are in use.
    pub esn: bool,
    /// `udp` or `raw`.
    pub encapsulation: String,
    /// The peer's outer address.
    pub peer: String,
    /// The SPI of the inbound SA.
    pub inbound_spi: u32,
    /// The SPI of the outbound SA.
    pub outbound_spi: u32,
    /// Whether outbound packets use this pair.
    pub sending: bool,
    /// The local traffic selectors.
    pub local_selectors: Vec<String>,
    /// The remote traffic selectors.
    pub remote_selectors: Vec<String>,
    /// Packets received.
    pub packets_in: u64,
    /// Bytes received.
    pub bytes_in: u64,
    /// Packets sent.
    pub packets_out: u64,
    /// Bytes sent.
    pub bytes_out: u64,
}

impl Display for TunnelStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", Printable(&self.name), self.state)?;
        let mut write_line = |label: &str, text: &dyn Display| writeln!(f, "  {label:<9}{}", Printable(text));
        if let Some(error) = &self.last_error {
            write_line("error", error)?;
        }
        for warning in &self.warnings {
            write_line("warning", warning)?;
        }
        if let Some(Rejected { source, destination }) = self.last_rejected {
            write_line("rejected", &format_args!("{source} -> {destination}, which is outside this tunnel's subnets"))?;
        }
        match (self.priority, self.state) {
            (None, _) => write_line("device", &self.interface),
            (Some(_), _) if !self.redundant => Ok(()),
            (Some(priority), State::Up) => write_line(
                "priority",
                &format_args!("{priority}, {}", if self.sending { "sending" } else { "standing by" }),
            ),
            (Some(priority), _) => write_line("priority", &priority),
        }?;
        if let Some(end) = &self.valid_until {
            write_line("until", end)?;
        }
        match (&self.peer_id, &self.authentication) {
            (Some(id), Some(method)) if self.state == State::Up => {
                write_line("peer", &format_args!("{id}, by {method}"))
            }
            (Some(id), _) => write_line("peer", &format_args!("last sent the identity {id}")),
            (None, _) => Ok(()),
        }?;
        if let Some(exchange) = &self.key_exchange {
            write_line(
                "exchange",
                &format_args!("{exchange}, {}post-quantum", if self.post_quantum { "" } else { "not " }),
            )?;
        }
        if let Some(ike) = &self.ike {
            write_line("ike", &format_args!("{ike}, {} rekeys of ESP and {} of IKE", self.rekeys, self.ike_rekeys))?;
        }
        for child in self.children.iter().filter(|child| child.sending) {
            let ChildStatus { esp, encapsulation, peer, packets_in, bytes_in, packets_out, bytes_out, .. } = child;
            write_line("esp", &format_args!("{esp}, {encapsulation} to {peer}"))?;
            write_line(
                "subnets",
                &format_args!("{} <-> {}", child.local_selectors.join(" "), child.remote_selectors.join(" ")),
            )?;
            write_line(
                "in",
                &format_args!("{}, SPI {:#010x}", format_traffic(*packets_in, *bytes_in), child.inbound_spi),
            )?;
            write_line(
                "out",
                &format_args!("{}, SPI {:#010x}", format_traffic(*packets_out, *bytes_out), child.outbound_spi),
            )?;
        }
        let Traffic { packets_in, bytes_in, packets_out, bytes_out } = self.traffic;
        if packets_in + packets_out > 0 {
            write_line(
                "total",
                &format_args!(
                    "in {}; out {}",
                    format_traffic(packets_in, bytes_in),
                    format_traffic(packets_out, bytes_out)
                ),
            )?;
        }
        if let Some(mtu) = &self.mtu {
            write_line("mtu", mtu)?;
        }
        Ok(())
    }
}
