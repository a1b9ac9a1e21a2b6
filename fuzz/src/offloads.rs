//! Fuzzes segmentation (GSO) and coalescing (GRO).
//!
//! Each TUN read must be segmented into packets that together contain its payload. The packets are then modified,
//! reordered and coalesced, and segmenting the resulting writes must give each flow the same packets in the same order.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;

use sprat_ip::{IpHeader, TCP, read_be16, read_be32, write_be16};
use sprat_packet_io::offload::{Coalescer, GsoPacket, VirtioHeader};
use sprat_packet_io::tun::Offloads;

use crate::input::{Input, chunk, damage, steps};
use crate::{Target, inner};

pub const TARGET: Target = Target { name: "offloads", run: run_input, seeds: build_seeds };

steps! {
    /// Reads an arbitrary offload header and packet.
    Read,
    /// Reads a GSO packet of up to 64 KB, with the offload header and partial checksum that Linux gives it.
    ReadGso,
    Corrupt,
    /// Corrupts a packet and recomputes its checksums, so that only a comparison of headers can detect the change.
    CorruptAndFixChecksums,
    Swap,
}

type Flow = (IpAddr, IpAddr, u8, Option<(u16, u16)>);

const MAX_PACKETS: usize = 200;
const MAX_STEPS: usize = 24;

fn run_input(input: &[u8]) -> bool {
    let input = &mut Input(input);
    let offloads = input.pick(&[Offloads::TcpAndUdp, Offloads::Tcp, Offloads::None]);
    let (rejects_coalesced, mtu) = (input.flag(), 68 + usize::from(input.word() % 1500));
    let mut packets: Vec<Vec<u8>> = Vec::new();
    for _ in 0..MAX_STEPS {
        let Some(step) = input.step(Step::ALL) else { break };
        let (count, index) = (packets.len(), input.below(packets.len()));
        match step {
            Step::Read => packets.extend(segment_packet(input.array(), input.chunk().into()).unwrap_or_default()),
            Step::ReadGso => packets.extend(read_gso_packet(input).unwrap_or_default()),
            _ if packets.is_empty() => {}
            Step::Corrupt => input.damage(&mut packets[index]),
            Step::CorruptAndFixChecksums => {
                input.damage(&mut packets[index]);
                inner::fix_checksums(&mut packets[index]);
            }
            Step::Swap => packets.swap(index, input.below(count)),
        }
        packets.truncate(MAX_PACKETS);
        if let Some(packet) = packets.get(count).filter(|packet| packet.len() > mtu) {
            inner::check_oversized(packet, mtu);
        }
    }
    packets.retain_mut(|packet| IpHeader::parse(packet).map(|header| packet.truncate(header.len)).is_some());
    let writes = coalesce_packets(offloads, rejects_coalesced, &packets);
    assert!(group_by_flow(writes.concat()) == group_by_flow(packets), "coalescing changed a flow");
    writes.iter().any(|write| write.len() > 1)
}

fn read_gso_packet(input: &mut Input<'_>) -> Option<Vec<Vec<u8>>> {
    let (extra_len, segment_len, mut packet) = (usize::from(input.word()), input.word(), input.chunk().to_vec());
    let header = IpHeader::parse(&packet)?;
    let header = IpHeader { len: (header.len + extra_len).min(u16::MAX.into()), ..header };
    packet.extend((0..extra_len).map(|index| (index % 251) as u8));
    header.set_len(&mut packet, header.len);
    let pseudo_sum = inner::compute_sum(&inner::build_pseudo_header(&packet, &header));
    write_be16(&mut packet, inner::get_checksum_offset(&header)?, pseudo_sum);
    let segments = segment_packet(VirtioHeader::for_gso(&header, 0, segment_len.into()).emit(), packet)?;
    assert!(
        segments
            .iter()
            .all(|segment| inner::compute_transport_sum(segment, &inner::parse_exact_packet(segment)) == u16::MAX)
    );
    Some(segments)
}

/// Segments a TUN read, checks the segments against it, and returns the first [`MAX_PACKETS`].
fn segment_packet(offload: [u8; VirtioHeader::LEN], mut read: Vec<u8>) -> Option<Vec<Vec<u8>>> {
    assert_eq!(VirtioHeader::parse(&offload).emit(), offload);
    let header = IpHeader::parse(&read)?;
    let original = read[..header.len].to_vec();
    let gso_packet = GsoPacket::new(VirtioHeader::parse(&offload), &mut read, header)?;
    let write = |index| {
        let mut segment = vec![0; gso_packet.segment_len(index)];
        gso_packet.write_segment(index, &mut segment);
        segment
    };
    let mut segments: Vec<_> = (0..gso_packet.segment_count().min(MAX_PACKETS)).map(write).collect();
    let [flags, gso_type, _, _, size_0, size_1, ..] = offload;
    if gso_type == 0 {
        let changed = segments[0].iter().zip(&original).filter(|(new, old)| new != old).count();
        assert!(
            gso_packet.segment_count() == 1
                && segments[0].len() == original.len()
                && changed <= usize::from(flags & 1) * 2
        );
        // An invalid checksum offset can put the checksum in the IP header.
        segments.retain(|segment| {
            IpHeader::parse(segment).is_some_and(|segment_header| segment_header.len == segment.len())
        });
        return Some(segments);
    }

    let (transport, step) = (header.transport_offset, usize::from(u16::from_ne_bytes([size_0, size_1])));
    let headers_len =
        transport + if header.protocol == TCP { usize::from(original[transport + 12] >> 4) * 4 } else { 8 };
    let mut payloads = original[headers_len..].chunks(step);
    assert_eq!(gso_packet.segment_count(), payloads.len().max(1));
    for (index, segment) in segments.iter().enumerate() {
        let segment_header = inner::parse_exact_packet(segment);
        assert_eq!(segment_header, IpHeader { len: segment_header.len, ..header });
        assert!(segment[headers_len..] == *payloads.next().unwrap_or_default(), "segment {index} has the wrong data");
        assert_eq!(inner::compute_network_sum(segment, &segment_header), u16::MAX);
        assert!(flags & 1 == 1 || inner::compute_transport_sum(segment, &segment_header) == u16::MAX);
        if header.protocol == TCP {
            let last_segment_flags = if index + 1 < gso_packet.segment_count() { 0x09 } else { 0 };
            assert_eq!(
                read_be32(segment, transport + 4),
                read_be32(&original, transport + 4).wrapping_add((index * step) as u32)
            );
            assert_eq!(segment[transport + 13], original[transport + 13] & !last_segment_flags);
        } else {
            assert_eq!(usize::from(read_be16(segment, transport + 4)), segment_header.len - transport);
            assert_ne!(read_be16(segment, transport + 6), 0);
        }
    }
    Some(segments)
}

/// Coalesces `packets`, and returns the segments of each resulting write.
fn coalesce_packets(offloads: Offloads, rejects_coalesced: bool, packets: &[Vec<u8>]) -> Vec<Vec<Vec<u8>>> {
    let (buffer, mut coalescer, mut start) = (packets.concat(), Coalescer::new(offloads, packets.len()), 0);
    for packet in packets {
        coalescer.push(&buffer, start, &inner::parse_exact_packet(packet));
        start += packet.len();
    }
    let mut writes = Vec::new();
    let rejected_count = coalescer.flush(&buffer, |parts| {
        let offload: [u8; VirtioHeader::LEN] = (*parts[0]).try_into().unwrap();
        let packet = parts[1..].iter().map(|part| &**part).collect::<Vec<_>>().concat();
        let required_offloads =
            if inner::parse_exact_packet(&packet).protocol == TCP { Offloads::Tcp } else { Offloads::TcpAndUdp };
        let is_coalesced = offload != [0; VirtioHeader::LEN];
        assert!(!is_coalesced || (offloads >= required_offloads && packet.len() <= u16::MAX.into()));
        if is_coalesced && rejects_coalesced {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        writes.push(segment_packet(offload, packet).expect("the kernel can segment the write"));
        Ok(())
    });
    assert_eq!(rejected_count, 0);
    writes
}

fn group_by_flow(packets: Vec<Vec<u8>>) -> HashMap<Flow, Vec<Vec<u8>>> {
    let mut flows = HashMap::<_, Vec<_>>::new();
    for mut packet in packets {
        let header = inner::parse_exact_packet(&packet);
        // One's complement has two representations of zero, and only UDP distinguishes them.
        let checksum_offsets =
            [header.is_ipv4().then_some(10), inner::get_checksum_offset(&header).filter(|_| header.protocol == TCP)];
        for offset in checksum_offsets.into_iter().flatten() {
            let checksum = read_be16(&packet, offset) % u16::MAX;
            write_be16(&mut packet, offset, checksum);
        }
        let flow = (header.source, header.destination, header.protocol, header.ports(&packet));
        flows.entry(flow).or_default().push(packet);
    }
    flows
}

fn build_seeds() -> Vec<Vec<u8>> {
    let samples = inner::build_sample_packets();
    let gso_step = |packet: &[u8], extra_len: u16, segment_len: u16| {
        Step::ReadGso.with(&[&[0], &extra_len.to_be_bytes(), &segment_len.to_be_bytes(), &chunk(packet)])
    };
    let read = |packet: &[u8]| {
        let mut offload = VirtioHeader::for_gso(&inner::parse_exact_packet(packet), 0, 40).emit();
        offload[0] = 0;
        Step::Read.with(&[&[0], &offload, &chunk(packet)])
    };
    let settings = vec![0, 0, 0, 20];
    let mixed = samples.iter().map(|packet| {
        [
            settings.clone(),
            gso_step(packet, 300, 64),
            read(packet),
            read(&samples[4]),
            Step::CorruptAndFixChecksums.with(&[&[2], &damage(8, &[1])]),
            Step::Corrupt.with(&[&[4], &damage(70, &[1])]),
            Step::Swap.with(&[&[5, 8]]),
        ]
        .concat()
    });
    let longest = [0, 4].map(|sample| [settings.clone(), gso_step(&samples[sample], u16::MAX, 1386)].concat());
    // A packet in the middle of a coalescible sequence differs in one byte of its headers.
    let altered = |sample: usize| {
        let start = [settings.clone(), gso_step(&samples[sample], 300, 64)].concat();
        (0..72).map(move |offset| {
            [start.clone(), Step::CorruptAndFixChecksums.with(&[&[2], &damage(offset, &[1])])].concat()
        })
    };
    mixed.chain(longest).chain([0, 1, 3, 4].into_iter().flat_map(altered)).collect()
}
