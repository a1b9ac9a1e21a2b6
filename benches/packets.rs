//! Benchmarks of the work other than encryption: ESP framing, GSO, GRO and the replay window. Throughput is in packets.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use sprat_crypto::testing::random_keys;
use sprat_crypto::{Backend, Software, Suite};
use sprat_ip::IpHeader;
use sprat_ip::testing::PacketTemplate;
use sprat_ipsec::{OutboundSa, ReplayWindow, Sa};
use sprat_packet_io::offload::{Coalescer, GsoPacket, VirtioHeader};
use sprat_packet_io::tun::Offloads;

const SEGMENT_COUNT: usize = 45;
const FAMILIES: [(&str, PacketTemplate); 2] = [("ipv4", PacketTemplate::IPV4), ("ipv6", PacketTemplate::IPV6)];
const PAYLOAD_LENS: [usize; 2] = [64, 1366];

fn bench_framing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("framing");
    group.throughput(Throughput::Elements(1));
    for suite in ["aes128gcm16", "aes128-sha256"].map(|name| name.parse::<Suite>().unwrap()) {
        let mut rng = rand::rng();
        let key = Software.install(suite, &random_keys(suite, &mut rng)).unwrap();
        let outbound = OutboundSa::new(Sa::negotiated(256, suite, key, true));
        let (layout, inner) = (outbound.sa.layout, PacketTemplate::IPV4.build_udp(&[0; 1379]));
        let mut packet = vec![0; layout.packet_len(inner.len())];
        packet[layout.inner_start()..][..inner.len()].copy_from_slice(&inner);
        group.bench_function(format!("frame/{suite}"), |bencher| {
            bencher.iter(|| {
                layout.write_trailer(black_box(&mut packet), inner.len(), true);
                outbound.write_header(&mut packet, black_box(7), &mut rng)
            });
        });
        layout.write_trailer(&mut packet, inner.len(), true);
        group.bench_function(format!("unframe/{suite}"), |bencher| {
            bencher.iter(|| layout.read_inner(black_box(&packet)).unwrap())
        });
    }
}

fn bench_offloads(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("offload");
    group.throughput(Throughput::Elements(SEGMENT_COUNT as u64));
    for ((family, sample), len) in FAMILIES.into_iter().flat_map(|family| PAYLOAD_LENS.map(|len| (family, len))) {
        let mut packet = sample.build_tcp(0, false, &vec![7; SEGMENT_COUNT * len]);
        let header = IpHeader::parse(&packet).unwrap();
        let gso_packet = GsoPacket::new(VirtioHeader::for_gso(&header, 0, len), &mut packet, header).unwrap();
        let segment_len = gso_packet.segment_len(0);
        let mut buffer = vec![0; SEGMENT_COUNT * segment_len];
        group.bench_function(format!("segment/{family}/{len}"), |bencher| {
            bencher.iter(|| {
                for (index, segment) in black_box(&mut buffer).chunks_mut(segment_len).enumerate() {
                    gso_packet.write_segment(index, segment);
                }
            });
        });

        let segment = |index| sample.advance_id(index).build_tcp((index * len) as u32, false, &vec![7; len]);
        let buffer: Vec<u8> = (0..SEGMENT_COUNT).flat_map(segment).collect();
        let mut coalescer = Coalescer::new(Offloads::Tcp, SEGMENT_COUNT);
        group.bench_function(format!("coalesce/{family}/{len}"), |bencher| {
            bencher.iter(|| {
                for start in (0..buffer.len()).step_by(segment_len) {
                    coalescer.push(&buffer, start, &IpHeader::parse(&buffer[start..]).unwrap());
                }
                coalescer.flush(&buffer, |parts| {
                    assert_eq!(parts.len(), 2 + SEGMENT_COUNT);
                    Ok(())
                })
            });
        });
    }
}

fn bench_replay_window(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("replay");
    group.throughput(Throughput::Elements(1));
    for (name, reorder_mask) in [("in_order", 0), ("reordered_by_1024", 0x2a5)] {
        let (mut window, mut count) = (ReplayWindow::new(0), 1023u64);
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                count += 1;
                let sequence = window.extend(black_box(count ^ reorder_mask) as u32);
                window.check(sequence).and_then(|()| window.commit(sequence)).unwrap();
            });
        });
    }
}

criterion_group!(benches, bench_framing, bench_offloads, bench_replay_window);
criterion_main!(benches);
