//! Traffic selectors, which define the inner packets that an SA protects (RFC 4301 section 4.4.1).

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use sprat_ip::IpHeader;

/// A traffic selector: an address range, optionally restricted to a protocol and a port range.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selector {
    addresses: RangeInclusive<IpAddr>,
    protocol: u8,
    ports: RangeInclusive<u16>,
}

/// The traffic selectors of an SA pair. A packet must match any local and any remote selector.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selectors {
    /// The selectors for addresses behind this gateway.
    pub local: Vec<Selector>,
    /// The selectors for addresses behind the peer.
    pub remote: Vec<Selector>,
}

/// The fields of a packet that selectors match. Both directions of a connection have the same value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    /// The address behind this gateway.
    pub local: IpAddr,
    /// The address behind the peer.
    pub remote: IpAddr,
    protocol: u8,
    /// The local and the remote port.
    ports: Option<(u16, u16)>,
}

impl Flow {
    /// Extracts the flow of a packet to the peer.
    #[inline]
    pub fn outbound(packet: &[u8], header: &IpHeader) -> Self {
        Self {
            local: header.source,
            remote: header.destination,
            protocol: header.protocol,
            ports: header.ports(packet),
        }
    }

    /// Extracts the flow of a packet from the peer.
    #[inline]
    pub fn inbound(packet: &[u8], header: &IpHeader) -> Self {
        let ports = header.ports(packet).map(|(remote, local)| (local, remote));
        Self { local: header.destination, remote: header.source, protocol: header.protocol, ports }
    }
}

impl Selectors {
    /// Selects all protocols and ports between the subnets `local` and `remote`.
    pub fn from_subnets(local: &[IpNet], remote: &[IpNet]) -> Self {
        let convert = |subnets: &[IpNet]| subnets.iter().copied().map(Selector::from).collect();
        Self { local: convert(local), remote: convert(remote) }
    }

    /// Whether `flow` matches a local and a remote selector.
    pub fn matches(&self, flow: &Flow) -> bool {
        let (local_port, remote_port) = flow.ports.unzip();
        self.local.iter().any(|selector| selector.matches(flow.local, flow.protocol, local_port))
            && self.remote.iter().any(|selector| selector.matches(flow.remote, flow.protocol, remote_port))
    }
}

impl Selector {
    /// The protocol number that matches every protocol.
    pub const ANY_PROTOCOL: u8 = 0;
    /// The port range that matches every packet, including those without ports.
    pub const ANY_PORT: RangeInclusive<u16> = 0..=u16::MAX;

    /// Returns `None` if a range is empty or `addresses` mixes IP versions.
    pub fn new(addresses: RangeInclusive<IpAddr>, protocol: u8, ports: RangeInclusive<u16>) -> Option<Self> {
        let is_same_family = addresses.start().is_ipv4() == addresses.end().is_ipv4();
        (is_same_family && !addresses.is_empty() && !ports.is_empty()).then_some(Self { addresses, protocol, ports })
    }

    /// The address range.
    pub fn addresses(&self) -> &RangeInclusive<IpAddr> {
        &self.addresses
    }

    /// The IP protocol number, or [`ANY_PROTOCOL`](Self::ANY_PROTOCOL).
    pub fn protocol(&self) -> u8 {
        self.protocol
    }

    /// The port range.
    pub fn ports(&self) -> &RangeInclusive<u16> {
        &self.ports
    }

    /// Returns the intersection with `other`, or `None` if it is empty.
    pub fn intersect(&self, other: &Self) -> Option<Self> {
        let protocol = match (self.protocol, other.protocol) {
            (Self::ANY_PROTOCOL, protocol) | (protocol, Self::ANY_PROTOCOL) => protocol,
            (left, right) if left == right => left,
            _ => return None,
        };
        Self::new(
            intersect_ranges(&self.addresses, &other.addresses),
            protocol,
            intersect_ranges(&self.ports, &other.ports),
        )
    }

    /// Whether `other` is a subset of this selector.
    pub fn covers(&self, other: &Self) -> bool {
        self.intersect(other).as_ref() == Some(other)
    }

    /// Whether one endpoint of a packet matches. `port` is `None` if it is unavailable, as in a non-initial fragment.
    pub fn matches(&self, address: IpAddr, protocol: u8, port: Option<u16>) -> bool {
        self.addresses.contains(&address)
            && (self.protocol == Self::ANY_PROTOCOL || self.protocol == protocol)
            && (self.ports == Self::ANY_PORT || port.is_some_and(|port| self.ports.contains(&port)))
    }
}

impl From<IpNet> for Selector {
    fn from(subnet: IpNet) -> Self {
        Self { addresses: subnet.network()..=subnet.broadcast(), protocol: Self::ANY_PROTOCOL, ports: Self::ANY_PORT }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, last) = (*self.addresses.start(), *self.addresses.end());
        let mut subnets = (0..=128).filter_map(|prefix| IpNet::new(first, prefix).ok());
        match subnets.find(|subnet| subnet.network() == first && subnet.broadcast() == last) {
            Some(subnet) => write!(f, "{subnet}")?,
            None => write!(f, "{first}-{last}")?,
        }
        if self.protocol != Self::ANY_PROTOCOL || self.ports != Self::ANY_PORT {
            write!(f, "[{}/{}-{}]", self.protocol, self.ports.start(), self.ports.end())?;
        }
        Ok(())
    }
}

fn intersect_ranges<T: Ord + Copy>(a: &RangeInclusive<T>, b: &RangeInclusive<T>) -> RangeInclusive<T> {
    *a.start().max(b.start())..=*a.end().min(b.end())
}

#[cfg(test)]
mod tests {
    use sprat_ip::testing::PacketTemplate;

    use super::*;

    fn parse_selector(text: &str) -> Selector {
        text.parse::<IpNet>().unwrap().into()
    }

    #[test]
    fn intersection_requires_overlap_and_same_ip_version() {
        assert_eq!(
            parse_selector("10.0.0.0/8").intersect(&parse_selector("10.1.0.0/24")),
            Some(parse_selector("10.1.0.0/24"))
        );
        assert_eq!(parse_selector("10.2.0.0/24").intersect(&parse_selector("10.1.0.0/24")), None);
        assert_eq!(parse_selector("0.0.0.0/0").intersect(&parse_selector("::/0")), None);
    }

    #[test]
    fn remote_port_selector_matches_remote_port_in_both_directions() {
        let service = Selector { protocol: sprat_ip::UDP, ports: 5201..=5201, ..parse_selector("10.2.0.0/24") };
        assert_eq!(service.to_string(), "10.2.0.0/24[17/5201-5201]");
        let selectors = Selectors { local: vec![parse_selector("10.1.0.0/24")], remote: vec![service] };
        let is_selected = |flow: fn(&[u8], &IpHeader) -> Flow, packet: Vec<u8>| {
            selectors.matches(&flow(&packet, &IpHeader::parse(&packet).unwrap()))
        };
        assert!(is_selected(Flow::outbound, PacketTemplate::IPV4.build_udp(b"")));
        assert!(!is_selected(Flow::outbound, PacketTemplate::IPV4.build_tcp(1, false, b"")));
        assert!(!is_selected(Flow::inbound, PacketTemplate::IPV4.reversed().build_udp(b"")));
        assert!(is_selected(
            Flow::inbound,
            PacketTemplate { source_port: 5201, ..PacketTemplate::IPV4.reversed() }.build_udp(b"")
        ));
    }
}
