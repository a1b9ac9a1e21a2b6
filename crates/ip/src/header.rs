//! IPv4 and IPv6 header parsing.

use std::net::IpAddr;

use crate::bytes::{read_array, read_be16, write_be16};
use crate::{ICMP, ICMPV6, IPV4_HEADER_LEN, IPV6_HEADER_LEN, SCTP, TCP, UDP, checksum};

/// The parsed IP header. For the packet that it was parsed from, `transport_offset <= len <= packet.len()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    /// The source address.
    pub source: IpAddr,
    /// The destination address.
    pub destination: IpAddr,
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// The protocol after any extension headers.
    pub protocol: u8,
    /// Whether the packet is a fragment.
    pub fragmentation: Fragmentation,
    /// Whether the packet is IPv4 with DF clear.
    pub may_fragment: bool,
    /// The offset of the header of `protocol`.
    pub transport_offset: usize,
    /// The total length of the packet, including the IP header.
    pub len: usize,
}

/// The position of a packet in its original datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fragmentation {
    /// The packet is the complete datagram.
    Unfragmented,
    /// The fragment at offset 0, which contains the transport header.
    FirstFragment,
    /// A fragment at a nonzero offset.
    LaterFragment,
}

pub(crate) const DONT_FRAGMENT: u16 = 0x4000;
pub(crate) const MORE_FRAGMENTS: u16 = 0x2000;
pub(crate) const FRAGMENT_OFFSET: u16 = 0x1fff;

const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const FRAGMENT: u8 = 44;
const DESTINATION_OPTIONS: u8 = 60;

impl IpHeader {
    /// Returns `None` if the header is malformed or `packet` is truncated. Trailing bytes are ignored.
    #[inline]
    pub fn parse(packet: &[u8]) -> Option<Self> {
        match packet.first()? >> 4 {
            4 => Self::parse_ipv4(packet),
            6 => Self::parse_ipv6(packet),
            _ => None,
        }
    }

    /// Whether the packet is IPv4.
    pub fn is_ipv4(&self) -> bool {
        self.source.is_ipv4()
    }

    /// Returns the header length without options or extension headers.
    pub fn fixed_len(&self) -> usize {
        if self.is_ipv4() { IPV4_HEADER_LEN } else { IPV6_HEADER_LEN }
    }

    /// Returns the transport header and its data, or `None` for a non-initial fragment.
    pub fn payload<'a>(&self, packet: &'a [u8]) -> Option<&'a [u8]> {
        (self.fragmentation != Fragmentation::LaterFragment).then(|| &packet[self.transport_offset..self.len])
    }

    /// Returns the source and destination ports that traffic selectors match. For ICMP, both are the type and code (RFC
    /// 7296 section 3.13.1).
    #[inline]
    pub fn ports(&self, packet: &[u8]) -> Option<(u16, u16)> {
        let start = self.payload(packet)?.first_chunk::<4>()?;
        match self.protocol {
            TCP | UDP | SCTP => Some((read_be16(start, 0), read_be16(start, 2))),
            ICMP | ICMPV6 => Some((read_be16(start, 0), read_be16(start, 0))),
            _ => None,
        }
    }

    /// Sums the pseudo-header for a transport payload of `len` bytes.
    #[inline]
    pub fn sum_pseudo_header(&self, packet: &[u8], len: usize) -> checksum::PartialChecksum {
        let addresses = if self.is_ipv4() { &packet[12..20] } else { &packet[8..40] };
        checksum::PartialChecksum::from_bytes(addresses).add_word(self.protocol.into()).add_word(len as u16)
    }

    /// Writes the total length `len` to `copy`, a copy of this header's bytes, and recomputes the IPv4 checksum.
    #[inline]
    pub fn set_len(&self, copy: &mut [u8], len: usize) {
        if self.is_ipv4() {
            write_be16(copy, 2, len as u16);
            checksum::write_ipv4_checksum(&mut copy[..self.transport_offset]);
        } else {
            write_be16(copy, 4, (len - IPV6_HEADER_LEN) as u16);
        }
    }

    #[inline]
    fn parse_ipv4(packet: &[u8]) -> Option<Self> {
        let fixed = packet.first_chunk::<IPV4_HEADER_LEN>()?;
        let (transport_offset, len) = (usize::from(fixed[0] & 0xf) * 4, usize::from(read_be16(fixed, 2)));
        let flags = read_be16(fixed, 6);
        (IPV4_HEADER_LEN <= transport_offset && transport_offset <= len && len <= packet.len()).then(|| Self {
            source: read_array::<4>(fixed, 12).into(),
            destination: read_array::<4>(fixed, 16).into(),
            traffic_class: fixed[1],
            protocol: fixed[9],
            fragmentation: Fragmentation::new(flags & FRAGMENT_OFFSET, flags & MORE_FRAGMENTS != 0),
            may_fragment: flags & DONT_FRAGMENT == 0,
            transport_offset,
            len,
        })
    }

    #[inline]
    fn parse_ipv6(packet: &[u8]) -> Option<Self> {
        let fixed = packet.first_chunk::<IPV6_HEADER_LEN>()?;
        let packet = packet.get(..IPV6_HEADER_LEN + usize::from(read_be16(fixed, 4)))?;
        let (mut protocol, mut transport_offset, mut fragmentation) =
            (fixed[6], IPV6_HEADER_LEN, Fragmentation::Unfragmented);
        while fragmentation != Fragmentation::LaterFragment
            && matches!(protocol, HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION_OPTIONS)
        {
            let extension = packet.get(transport_offset..)?.first_chunk::<8>()?;
            if protocol == FRAGMENT {
                fragmentation = Fragmentation::new(read_be16(extension, 2) >> 3, extension[3] & 1 != 0);
            } else {
                transport_offset += usize::from(extension[1]) * 8;
            }
            transport_offset += 8;
            protocol = extension[0];
        }
        (transport_offset <= packet.len()).then(|| Self {
            source: read_array::<16>(fixed, 8).into(),
            destination: read_array::<16>(fixed, 24).into(),
            traffic_class: (read_be16(fixed, 0) >> 4) as u8,
            protocol,
            fragmentation,
            may_fragment: false,
            transport_offset,
            len: packet.len(),
        })
    }
}

impl Fragmentation {
    fn new(offset: u16, has_more_fragments: bool) -> Self {
        match (offset, has_more_fragments) {
            (0, false) => Self::Unfragmented,
            (0, true) => Self::FirstFragment,
            _ => Self::LaterFragment,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ipv4_header_with_options_is_parsed() {
        #[rustfmt::skip]
        let packet = [
            0x46, 0xb9, 0, 32, 0, 1, 0x20, 0, 64, 17, 0, 0, 10, 1, 0, 1, 10, 2, 0, 1, 1, 1, 1, 0,
            0x30, 0x39, 0, 53, 0, 8, 0, 0, 0xff, 0xff,
        ];
        let header = IpHeader::parse(&packet).unwrap();
        assert_eq!((header.source, header.destination), ([10, 1, 0, 1].into(), [10, 2, 0, 1].into()));
        assert_eq!(
            (header.traffic_class, header.fragmentation, header.may_fragment),
            (0xb9, Fragmentation::FirstFragment, true)
        );
        assert_eq!((header.transport_offset, header.len, header.ports(&packet)), (24, 32, Some((12345, 53))));
        assert_eq!(IpHeader::parse(&packet[..31]), None);
    }

    #[test]
    fn ipv6_extension_headers_are_skipped_and_non_initial_fragment_has_no_ports() {
        let mut packet = [&[0x6b, 0x90, 0, 0, 0, 20, HOP_BY_HOP, 64][..], &[0x20; 32]].concat();
        packet.extend([FRAGMENT, 0, 1, 4, 0, 0, 0, 0, TCP, 0, 0, 1, 0, 0, 0, 9, 0, 80, 0, 22]);
        let header = IpHeader::parse(&packet).unwrap();
        assert_eq!((header.traffic_class, header.protocol, header.transport_offset), (0xb9, TCP, 56));
        assert_eq!(header.ports(&packet), Some((80, 22)));

        packet[51] = 8;
        assert_eq!(IpHeader::parse(&packet).unwrap().ports(&packet), None);
        packet[41] = 3;
        assert_eq!(IpHeader::parse(&packet), None);
    }
}
