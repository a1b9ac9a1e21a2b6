//! ICMP Fragmentation Needed and ICMPv6 Packet Too Big errors, which report the tunnel MTU (RFC 1191, RFC 4443).

use std::net::IpAddr;

use crate::checksum::PartialChecksum;
use crate::{Fragmentation, ICMP, ICMPV6, IPV4_MIN_MTU, IPV6_MIN_MTU, IpHeader, write_be16};

const ICMP_HEADER_LEN: usize = 8;

/// Builds the error for `packet` in `reply` and returns it. Returns `None` if the RFCs forbid an error for `packet`.
///
/// The error's source is the destination of `packet`. That address is routed into the tunnel, so the error passes
/// reverse path filtering.
pub fn build_too_big_error<'a>(
    packet: &[u8],
    header: &IpHeader,
    mtu: usize,
    reply: &'a mut [u8; IPV6_MIN_MTU],
) -> Option<&'a [u8]> {
    if !is_error_allowed(packet, header) {
        return None;
    }
    let icmp_offset = header.fixed_len();
    let len =
        (icmp_offset + ICMP_HEADER_LEN + header.len).min(if header.is_ipv4() { IPV4_MIN_MTU } else { IPV6_MIN_MTU });
    let reply = &mut reply[..len];
    let [mtu_high, mtu_low] = (mtu as u16).to_be_bytes();
    let (start, source, destination, kind): (&[u8], _, _, _) = match header.is_ipv4() {
        true => (&[0x45, 0xc0, 0, 0, 0, 0, 0, 0, 64, ICMP, 0, 0], 12..16, 16..20, [3, 4]),
        false => (&[0x60, 0, 0, 0, 0, 0, ICMPV6, 64], 8..24, 24..40, [2, 0]),
    };
    reply[..start.len()].copy_from_slice(start);
    reply[source.clone()].copy_from_slice(&packet[destination.clone()]);
    reply[destination].copy_from_slice(&packet[source]);
    let (message, quoted) = reply[icmp_offset..].split_at_mut(ICMP_HEADER_LEN);
    message.copy_from_slice(&[kind[0], kind[1], 0, 0, 0, 0, mtu_high, mtu_low]);
    quoted.copy_from_slice(&packet[..quoted.len()]);

    let reply_header = IpHeader { transport_offset: icmp_offset, protocol: ICMPV6, ..*header };
    reply_header.set_len(reply, len);
    let pseudo = if header.is_ipv4() {
        PartialChecksum::default()
    } else {
        reply_header.sum_pseudo_header(reply, len - icmp_offset)
    };
    write_be16(reply, icmp_offset + 2, pseudo.add_bytes(&reply[icmp_offset..]).finish());
    Some(reply)
}

/// Whether RFC 1122 section 3.2.2 and RFC 4443 section 2.4 allow an ICMP error in response to `packet`.
fn is_error_allowed(packet: &[u8], header: &IpHeader) -> bool {
    let is_error = match (header.protocol, header.payload(packet).and_then(<[u8]>::first)) {
        (ICMP, Some(kind)) => matches!(kind, 3..=5 | 11 | 12),
        (ICMPV6, Some(kind)) => *kind < 128,
        _ => false,
    };
    let is_unicast = |address: IpAddr| !address.is_multicast() && !address.is_unspecified();
    let is_non_initial_ipv4_fragment = header.is_ipv4() && header.fragmentation == Fragmentation::LaterFragment;
    !is_error && !is_non_initial_ipv4_fragment && is_unicast(header.source) && is_unicast(header.destination)
}

#[cfg(test)]
mod tests {
    use etherparse::icmpv4::DestUnreachableHeader::FragmentationNeeded;
    use etherparse::{Icmpv4Type, Icmpv6Type, PacketBuilder};

    use super::*;
    use crate::testing::PacketTemplate;

    fn build_error(packet: &[u8]) -> Option<Vec<u8>> {
        build_too_big_error(packet, &IpHeader::parse(packet).unwrap(), 1400, &mut [0; IPV6_MIN_MTU]).map(<[u8]>::to_vec)
    }

    #[test]
    fn oversized_ipv4_packet_yields_fragmentation_needed() {
        let packet = PacketTemplate::IPV4.build_udp(&[7; 1500]);
        let reverse =
            PacketTemplate { traffic_class: 0xc0, dont_fragment: false, id: 0, ..PacketTemplate::IPV4.reversed() };
        let kind = Icmpv4Type::DestinationUnreachable(FragmentationNeeded { next_hop_mtu: 1400 });
        let mut expected = Vec::new();
        PacketBuilder::ip(reverse.build_ip_header()).icmpv4(kind).write(&mut expected, &packet[..548]).unwrap();
        assert_eq!(build_error(&packet).unwrap(), expected);
        assert_eq!(build_error(&expected), None, "an ICMP error must not trigger another");
    }

    #[test]
    fn oversized_ipv6_packet_yields_packet_too_big() {
        let packet = PacketTemplate::IPV6.build_udp(&[7; 1500]);
        let mut expected = Vec::new();
        let builder = PacketBuilder::ip(PacketTemplate::IPV6.reversed().build_ip_header())
            .icmpv6(Icmpv6Type::PacketTooBig { mtu: 1400 });
        builder.write(&mut expected, &packet[..1232]).unwrap();
        assert_eq!(build_error(&packet).unwrap(), expected);
        assert_eq!(build_error(&expected), None, "an ICMP error must not trigger another");
    }
}
