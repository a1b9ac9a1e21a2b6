//! Checks the gateway's processing of inner packets against a reference checksum that shares no code with sprat's.

use sprat_ip::testing::PacketTemplate;
use sprat_ip::{Fragmentation, IPV6_MIN_MTU, IpHeader, Ipv4Fragments, TCP, UDP, ecn, read_be16, write_be16};

/// Returns well-formed packets, including some with IPv4 options and IPv6 extension headers.
pub fn build_sample_packets() -> Vec<Vec<u8>> {
    let mut samples = Vec::new();
    for sample in
        [PacketTemplate { dont_fragment: false, traffic_class: 2, ..PacketTemplate::IPV4 }, PacketTemplate::IPV6]
    {
        let mut syn = sample.build_tcp(1, false, b"");
        let tcp = parse_exact_packet(&syn).transport_offset;
        syn[tcp + 13] = 0x02;
        syn[tcp + 20..][..6].copy_from_slice(&[1, 2, 4, 0x23, 0x00, 0]);
        samples.extend([sample.build_udp(&[7; 90]), sample.build_tcp(u32::MAX - 50, true, &[9; 100]), syn]);
    }
    let mut with_options = samples[1].clone();
    with_options.splice(20..20, [0x94, 4, 0, 0, 7, 3, 4, 0]);
    with_options[0] += 2;
    with_options[3] += 8;
    let mut with_extensions = samples[3].clone();
    with_extensions.splice(40..40, [44, 0, 1, 4, 0, 0, 0, 0, UDP, 0, 0, 0, 0, 0, 0, 1]);
    with_extensions[6] = 0;
    with_extensions[5] += 16;
    samples.extend([with_options, with_extensions]);
    for packet in &mut samples {
        fix_checksums(packet);
    }
    samples
}

/// Parses the header, and asserts that `packet` is exactly one IP packet.
#[track_caller]
pub fn parse_exact_packet(packet: &[u8]) -> IpHeader {
    let header = IpHeader::parse(packet).expect("an IP packet");
    assert!(
        header.fixed_len() <= header.transport_offset
            && header.transport_offset <= header.len
            && header.len == packet.len()
    );
    header
}

/// Returns the one's complement sum (RFC 1071), which is 0xffff if `bytes` include a correct checksum.
pub fn compute_sum(bytes: &[u8]) -> u16 {
    let words = bytes.chunks(2).map(|word| u64::from(word[0]) << 8 | u64::from(*word.get(1).unwrap_or(&0)));
    ((words.sum::<u64>() + 0xfffe) % 0xffff + 1) as u16
}

pub fn build_pseudo_header(packet: &[u8], header: &IpHeader) -> Vec<u8> {
    let addresses = if header.is_ipv4() { &packet[12..20] } else { &packet[8..40] };
    [addresses, &[0, header.protocol], &((header.len - header.transport_offset) as u16).to_be_bytes()].concat()
}

pub fn compute_network_sum(packet: &[u8], header: &IpHeader) -> u16 {
    if header.is_ipv4() { compute_sum(&packet[..header.transport_offset]) } else { u16::MAX }
}

pub fn compute_transport_sum(packet: &[u8], header: &IpHeader) -> u16 {
    compute_sum(&[&build_pseudo_header(packet, header), &packet[header.transport_offset..header.len]].concat())
}

/// Returns the offset of the TCP or UDP checksum, if the packet is long enough to contain it.
pub fn get_checksum_offset(header: &IpHeader) -> Option<usize> {
    let offset = match header.protocol {
        TCP => 16,
        UDP => 6,
        _ => return None,
    };
    Some(header.transport_offset + offset).filter(|offset| offset + 2 <= header.len)
}

/// Recomputes the checksums, because a fuzzer would seldom generate correct ones.
pub fn fix_checksums(packet: &mut [u8]) {
    let Some(header) = IpHeader::parse(packet) else { return };
    if header.is_ipv4() {
        write_be16(packet, 10, 0);
        write_be16(packet, 10, !compute_network_sum(packet, &header));
    }
    if let Some(offset) = get_checksum_offset(&header) {
        write_be16(packet, offset, 0);
        write_be16(packet, offset, !compute_transport_sum(packet, &header));
    }
}

/// Checks that ECN marking and MSS clamping change only their own fields, and preserve the error of each checksum.
pub fn check_inbound_processing(packet: &[u8], outer_class: u8, mtu: usize) {
    let (before, mut changed) = (parse_exact_packet(packet), packet.to_vec());
    let mut header = before;
    let must_drop = before.traffic_class & 3 == 0 && outer_class & 3 == 3;
    assert_eq!(ecn::decapsulate(&mut changed, &mut header, outer_class).is_err(), must_drop);
    sprat_ip::clamp_mss(&mut changed, &header, mtu);
    assert_eq!(parse_exact_packet(&changed), header);
    assert_eq!(header.traffic_class >> 2, before.traffic_class >> 2);
    assert_eq!(compute_network_sum(&changed, &header), compute_network_sum(packet, &before));
    assert_eq!(compute_transport_sum(&changed, &header), compute_transport_sum(packet, &before));
    let differences = changed.iter().zip(packet).skip(header.transport_offset).filter(|(new, old)| new != old);
    assert!(differences.count() <= if header.protocol == TCP { 4 } else { 0 });
}

/// Checks that a packet above `mtu` yields fragments that reassemble to it, or an ICMP error that quotes it.
pub fn check_oversized(packet: &[u8], mtu: usize) {
    let header = parse_exact_packet(packet);
    if let Some(fragments) = Ipv4Fragments::new(packet, header, mtu) {
        let offset = |packet: &[u8]| usize::from(read_be16(packet, 6) & 0x1fff) * 8;
        let has_more = |packet: &[u8]| packet[6] & 0x20 != 0;
        let mut payload = Vec::<u8>::new();
        for index in 0..fragments.fragment_count() {
            let mut fragment = vec![0; fragments.fragment_len(index)];
            fragments.write_fragment(index, &mut fragment);
            let output_header = parse_exact_packet(&fragment);
            assert!(fragment.len() <= mtu && compute_network_sum(&fragment, &output_header) == u16::MAX);
            assert_eq!(offset(&fragment), offset(packet) + payload.len());
            assert_eq!(has_more(&fragment), index + 1 < fragments.fragment_count() || has_more(packet));
            payload.extend(&fragment[output_header.transport_offset..]);
        }
        assert!(payload == packet[header.transport_offset..], "the fragments do not reassemble to the packet");
    } else if let Some(error) = sprat_ip::build_too_big_error(packet, &header, mtu, &mut [0; IPV6_MIN_MTU]) {
        let output_header = parse_exact_packet(error);
        assert_eq!(
            (output_header.source, output_header.destination, output_header.fragmentation),
            (header.destination, header.source, Fragmentation::Unfragmented)
        );
        let icmp_sum = if output_header.is_ipv4() {
            compute_sum(&error[output_header.transport_offset..])
        } else {
            compute_transport_sum(error, &output_header)
        };
        assert_eq!([compute_network_sum(error, &output_header), icmp_sum], [u16::MAX; 2]);
        assert!(packet.starts_with(&error[output_header.transport_offset + 8..]));
    }
}
