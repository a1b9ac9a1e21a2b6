//! Segmentation is compared with packets from an independent implementation, and coalescing is verified by segmenting
//! its output.

use std::collections::HashMap;
use std::io;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sprat_ip::testing::PacketTemplate;
use sprat_ip::{IpHeader, checksum, write_be16};

use super::*;

fn segment_packet(offload: VirtioHeader, mut packet: Vec<u8>) -> Option<Vec<Vec<u8>>> {
    let header = IpHeader::parse(&packet)?;
    let gso_packet = GsoPacket::new(offload, &mut packet, header)?;
    let write = |index| {
        let mut segment = vec![0; gso_packet.segment_len(index)];
        gso_packet.write_segment(index, &mut segment);
        segment
    };
    Some((0..gso_packet.segment_count()).map(write).collect())
}

/// Leaves only the pseudo-header's sum in the checksum field, as the kernel does.
fn make_gso_packet(mut packet: Vec<u8>, segment_len: usize) -> (VirtioHeader, Vec<u8>) {
    let header = IpHeader::parse(&packet).unwrap();
    let offload = VirtioHeader::for_gso(&header, 0, segment_len);
    let pseudo = header.sum_pseudo_header(&packet, header.len - header.transport_offset).fold();
    write_be16(&mut packet, header.transport_offset + usize::from(offload.checksum_offset), pseudo);
    (offload, packet)
}

/// Coalesces `packets` for a mock device that fails the writes that `is_rejected` selects. Returns the segments of each
/// successful write, and the number of failed packets.
fn coalesce_packets(
    offloads: Offloads,
    packets: &[Vec<u8>],
    is_rejected: fn(VirtioHeader) -> bool,
) -> (Vec<Vec<Vec<u8>>>, u64) {
    let buffer = packets.concat();
    let mut coalescer = Coalescer::new(offloads, packets.len());
    let mut start = 0;
    for packet in packets {
        coalescer.push(&buffer, start, &IpHeader::parse(packet).unwrap());
        start += packet.len();
    }
    let mut writes = Vec::new();
    let failed_count = coalescer.flush(&buffer, |parts| {
        let offload = VirtioHeader::parse((*parts[0]).try_into().unwrap());
        if is_rejected(offload) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        writes
            .push(segment_packet(offload, parts[1..].iter().flat_map(|part| part.iter().copied()).collect()).unwrap());
        Ok(())
    });
    (writes, failed_count)
}

fn get_run_lengths(offloads: Offloads, packets: &[Vec<u8>]) -> Vec<usize> {
    let (writes, _) = coalesce_packets(offloads, packets, |_| false);
    assert_eq!(writes.concat(), packets);
    writes.iter().map(Vec::len).collect()
}

fn build_tcp_stream(sample: PacketTemplate, count: usize, len: usize) -> Vec<Vec<u8>> {
    (0..count)
        .map(|index| sample.advance_id(index).build_tcp((index * len) as u32, false, &vec![index as u8; len]))
        .collect()
}

fn build_udp_datagrams(sample: PacketTemplate, count: usize) -> Vec<Vec<u8>> {
    (0..count).map(|index| sample.advance_id(index).build_udp(&[index as u8; 64])).collect()
}

#[test]
fn gso_segments_match_individually_built_packets() {
    let data: Vec<u8> = (0..65_000u32).map(|index| (index * 7) as u8).collect();
    for sample in PacketTemplate::both_families() {
        for (len, gso_size) in [(65_000, 1386), (2772, 1386), (1, 1386), (1000, 7)] {
            let chunks = data[..len].chunks(gso_size).enumerate();
            let first = u32::MAX - 2000;
            let tcp = chunks.clone().map(|(index, chunk)| {
                sample.advance_id(index).build_tcp(
                    first.wrapping_add((index * gso_size) as u32),
                    (index + 1) * gso_size >= len,
                    chunk,
                )
            });
            let (offload, packet) = make_gso_packet(sample.build_tcp(first, true, &data[..len]), gso_size);
            assert_eq!(segment_packet(offload, packet).unwrap(), tcp.collect::<Vec<_>>());

            let udp = chunks.map(|(index, chunk)| sample.advance_id(index).build_udp(chunk));
            let (offload, packet) = make_gso_packet(sample.build_udp(&data[..len]), gso_size);
            assert_eq!(segment_packet(offload, packet).unwrap(), udp.collect::<Vec<_>>());
        }
    }
}

#[test]
fn partial_udp_checksum_is_completed_and_never_zero() {
    for word in 0..=u16::MAX {
        let complete = PacketTemplate::IPV6.build_udp(&word.to_be_bytes());
        let (offload, packet) = make_gso_packet(complete.clone(), 0);
        assert_eq!(segment_packet(VirtioHeader { gso_type: GSO_NONE, ..offload }, packet).unwrap(), [complete]);
    }
}

#[test]
fn coalescing_respects_kernel_limits_and_offloads() {
    for sample in PacketTemplate::both_families() {
        assert_eq!(get_run_lengths(Offloads::Tcp, &build_tcp_stream(sample, 50, 1386)), [47, 3]);
        assert_eq!(get_run_lengths(Offloads::TcpAndUdp, &build_udp_datagrams(sample, 70)), [64, 6]);
        assert_eq!(get_run_lengths(Offloads::Tcp, &build_udp_datagrams(sample, 2)), [1, 1]);
        assert_eq!(get_run_lengths(Offloads::None, &build_tcp_stream(sample, 2, 1386)), [1, 1]);
    }
}

#[test]
fn incorrect_and_absent_checksums_are_preserved() {
    for corrupt_offset in [10, 60] {
        let mut packets = build_tcp_stream(PacketTemplate::IPV4, 5, 100);
        packets[2][corrupt_offset] ^= 1;
        assert_eq!(get_run_lengths(Offloads::Tcp, &packets), [2, 1, 2]);
    }
    let mut packets = build_udp_datagrams(PacketTemplate::IPV4, 3);
    for packet in &mut packets {
        write_be16(packet, 20 + UDP_CHECKSUM, 0);
    }
    assert_eq!(get_run_lengths(Offloads::TcpAndUdp, &packets), [1, 1, 1]);
}

#[test]
fn interleaved_flows_are_coalesced_separately() {
    let flows = (0..8)
        .map(|source_port| build_tcp_stream(PacketTemplate { source_port, ..PacketTemplate::IPV4 }, 5, 100))
        .collect::<Vec<_>>();
    let packets: Vec<_> = (0..40).map(|index| flows[index % 8][index / 8].clone()).collect();
    assert_eq!(coalesce_packets(Offloads::Tcp, &packets, |_| false).0, flows);
}

#[test]
fn rejected_run_is_retried_per_packet_and_failures_are_counted() {
    let packets = build_tcp_stream(PacketTemplate::IPV4, 5, 100);
    let (writes, failed_count) = coalesce_packets(Offloads::Tcp, &packets, |offload| offload.gso_type != GSO_NONE);
    assert_eq!((writes.len(), writes.concat(), failed_count), (5, packets.clone(), 0));
    assert_eq!(coalesce_packets(Offloads::Tcp, &packets, |_| true).1, 5);
}

#[test]
fn coalescing_preserves_mutated_packets_and_flow_order() {
    let mut rng = StdRng::seed_from_u64(1);
    let group_by_flow = |packets: Vec<Vec<u8>>| {
        let mut flows = HashMap::<_, Vec<_>>::new();
        for packet in packets {
            let header = IpHeader::parse(&packet).unwrap();
            let flow = (header.source, header.destination, header.protocol, header.ports(&packet));
            flows.entry(flow).or_default().push(packet);
        }
        flows
    };
    for _ in 0..3000 {
        let mut flows = PacketTemplate::both_families()
            .map(|sample| [build_tcp_stream(sample, 8, 24), build_udp_datagrams(sample, 8)])
            .concat();
        let mut packets = Vec::new();
        for _ in 0..24 {
            let flow = &mut flows[rng.random_range(..4usize)];
            if !flow.is_empty() {
                packets.push(flow.remove(0));
            }
        }
        for packet in &mut packets {
            if rng.random_ratio(1, 4) {
                mutate_header(packet, &mut rng);
            }
        }
        packets.retain(|packet| IpHeader::parse(packet).is_some_and(|header| header.len == packet.len()));
        assert_eq!(
            group_by_flow(coalesce_packets(Offloads::TcpAndUdp, &packets, |_| false).0.concat()),
            group_by_flow(packets)
        );
    }
}

/// Flips a header bit, and usually corrects the checksums so that only the header comparison can detect it.
fn mutate_header(packet: &mut [u8], rng: &mut StdRng) {
    let header = IpHeader::parse(packet).unwrap();
    packet[rng.random_range(..header.transport_offset + 32)] ^= 1 << rng.random_range(0..8);
    if rng.random_ratio(3, 4) {
        if header.is_ipv4() {
            checksum::write_ipv4_checksum(&mut packet[..20]);
        }
        let field_offset = header.transport_offset + usize::from(VirtioHeader::for_gso(&header, 0, 0).checksum_offset);
        write_be16(packet, field_offset, 0);
        let sum = header
            .sum_pseudo_header(packet, header.len - header.transport_offset)
            .add_bytes(&packet[header.transport_offset..]);
        write_be16(packet, field_offset, sum.finish());
    }
}

#[test]
fn segmentation_does_not_panic_on_corrupt_virtio_header() {
    let mut rng = StdRng::seed_from_u64(2);
    let mut accepted = 0;
    for round in 0..20_000 {
        let (offload, mut packet) =
            make_gso_packet(PacketTemplate::both_families()[round % 2].build_tcp(1, false, &[0; 40]), 16);
        let mut offload = offload.emit();
        offload[rng.random_range(..VirtioHeader::LEN)] = rng.random();
        offload[1] = [offload[1], GSO_NONE][round / 2 % 2];
        packet[rng.random_range(..64usize)] = rng.random();
        let len = packet.len();
        let segments = segment_packet(VirtioHeader::parse(&offload), packet).unwrap_or_default();
        assert!(segments.iter().all(|segment| segment.len() <= len));
        accepted += segments.len();
    }
    assert!(accepted > 10_000);
}
