//! Well-formed packets for tests, built by an independent implementation (`etherparse`).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::{
    IpDscp, IpEcn, IpHeaders, Ipv4Header, Ipv6Header, PacketBuilder, PacketBuilderStep, TcpHeader, TcpOptionElement,
};

/// The header fields from which test packets are built. The destination port is always 5201.
#[derive(Clone, Copy, Debug)]
pub struct PacketTemplate {
    /// The source address.
    pub source: IpAddr,
    /// The destination address, of the same IP version as `source`.
    pub destination: IpAddr,
    /// The TCP or UDP source port.
    pub source_port: u16,
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// The IPv4 DF flag.
    pub dont_fragment: bool,
    /// The IPv4 Identification field.
    pub id: u16,
}

impl PacketTemplate {
    /// A flow from 10.1.0.1 to 10.2.0.1.
    pub const IPV4: Self = Self {
        source: IpAddr::V4(Ipv4Addr::new(10, 1, 0, 1)),
        destination: IpAddr::V4(Ipv4Addr::new(10, 2, 0, 1)),
        source_port: 40000,
        traffic_class: 0,
        dont_fragment: true,
        id: 0xfffe,
    };
    /// A flow from fd01::1 to fd02::1.
    pub const IPV6: Self = Self {
        source: IpAddr::V6(Ipv6Addr::new(0xfd01, 0, 0, 0, 0, 0, 0, 1)),
        destination: IpAddr::V6(Ipv6Addr::new(0xfd02, 0, 0, 0, 0, 0, 0, 1)),
        ..Self::IPV4
    };

    /// Returns the IPv4 and the IPv6 template.
    pub fn both_families() -> [Self; 2] {
        [Self::IPV4, Self::IPV6]
    }

    /// Swaps the source and destination addresses.
    pub fn reversed(self) -> Self {
        Self { source: self.destination, destination: self.source, ..self }
    }

    /// Advances the IPv4 Identification field by `count` packets.
    pub fn advance_id(self, count: usize) -> Self {
        Self { id: self.id.wrapping_add(count as u16), ..self }
    }

    /// Builds a UDP packet.
    pub fn build_udp(self, payload: &[u8]) -> Vec<u8> {
        let mut packet = Vec::new();
        PacketBuilder::ip(self.build_ip_header()).udp(self.source_port, 5201).write(&mut packet, payload).unwrap();
        packet
    }

    /// Builds a TCP segment with the ACK flag and a timestamp option.
    pub fn build_tcp(self, sequence: u32, push: bool, payload: &[u8]) -> Vec<u8> {
        let options = [TcpOptionElement::Noop, TcpOptionElement::Noop, TcpOptionElement::Timestamp(1, 2)];
        let builder = self.create_tcp_builder(sequence, &options).ack(99);
        let mut packet = Vec::new();
        if push { builder.psh() } else { builder }.write(&mut packet, payload).unwrap();
        packet
    }

    /// Builds a TCP SYN with `options`.
    pub fn build_syn(self, options: &[TcpOptionElement]) -> Vec<u8> {
        let mut packet = Vec::new();
        self.create_tcp_builder(1, options).syn().write(&mut packet, &[]).unwrap();
        packet
    }

    /// Builds the IP header.
    pub fn build_ip_header(self) -> IpHeaders {
        match (self.source, self.destination) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                let header = Ipv4Header {
                    dscp: IpDscp::try_new(self.traffic_class >> 2).unwrap(),
                    ecn: IpEcn::try_new(self.traffic_class & 3).unwrap(),
                    identification: self.id,
                    dont_fragment: self.dont_fragment,
                    time_to_live: 64,
                    source: source.octets(),
                    destination: destination.octets(),
                    ..Default::default()
                };
                IpHeaders::Ipv4(header, Default::default())
            }
            (IpAddr::V6(source), IpAddr::V6(destination)) => {
                let header = Ipv6Header {
                    traffic_class: self.traffic_class,
                    hop_limit: 64,
                    source: source.octets(),
                    destination: destination.octets(),
                    ..Default::default()
                };
                IpHeaders::Ipv6(header, Default::default())
            }
            _ => panic!("source {} and destination {} must have the same IP version", self.source, self.destination),
        }
    }

    fn create_tcp_builder(self, sequence: u32, options: &[TcpOptionElement]) -> PacketBuilderStep<TcpHeader> {
        PacketBuilder::ip(self.build_ip_header()).tcp(self.source_port, 5201, sequence, 512).options(options).unwrap()
    }
}
