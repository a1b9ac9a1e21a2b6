//! Generic receive offload (GRO): coalesces runs of packets of one flow into single TUN writes, without copying
//! payloads.
//!
//! Packets are coalesced only if the kernel would segment the result into identical packets. No packet is altered, an
//! incorrect checksum is never corrected, and the order within each flow is preserved.

use std::io::{self, IoSlice};
use std::ops::Range;

use sprat_ip::checksum::PartialChecksum;
use sprat_ip::{Fragmentation, IPV6_HEADER_LEN, IpHeader, TCP, read_be16, read_be32, write_be16};

use super::{
    IPV4_ID, Offloads, PSH, TCP_FLAGS, TCP_SEQUENCE, UDP_CHECKSUM, UDP_LEN, VirtioHeader, parse_transport_header_len,
};

/// Collects the packets of a batch and writes them with as few calls as possible.
pub struct Coalescer {
    offloads: Offloads,
    /// Ordered by first packet.
    runs: Vec<FlowRun>,
    packets: Vec<QueuedPacket>,
    /// Runs before this index cannot be extended, because a packet of an unidentified flow followed them.
    first_open: usize,
}

struct FlowRun {
    /// The header of the first packet.
    header: IpHeader,
    /// The length of the IP and transport headers, or 0 if the run cannot be extended.
    headers_len: usize,
    first: usize,
    last: usize,
    count: usize,
    payload_len: usize,
}

struct QueuedPacket {
    bytes: Range<usize>,
    next_in_run: usize,
}

/// The maximum number of UDP segments per packet that every supported kernel accepts.
const MAX_RUN_PACKETS: usize = 64;
/// The number of recent runs searched for a packet's flow. The limit keeps the cost per packet constant.
const MAX_SEARCHED_RUNS: usize = 16;
const MAX_HEADERS_LEN: usize = IPV6_HEADER_LEN + 60;
const ACK: u8 = 0x10;
const ECE: u8 = 0x40;

impl Coalescer {
    /// Preallocates for `max_packets` packets between flushes.
    pub fn new(offloads: Offloads, max_packets: usize) -> Self {
        Self {
            offloads,
            runs: Vec::with_capacity(max_packets),
            packets: Vec::with_capacity(max_packets),
            first_open: 0,
        }
    }

    /// Adds the packet at offset `start` in `buffer`, which must not change until [`flush`](Self::flush).
    #[inline]
    pub fn push(&mut self, buffer: &[u8], start: usize, header: &IpHeader) {
        let (index, bytes) = (self.packets.len(), start..start + header.len);
        let packet = &buffer[bytes.clone()];
        self.packets.push(QueuedPacket { bytes, next_in_run: index });

        let required_offloads = if header.protocol == TCP { Offloads::Tcp } else { Offloads::TcpAndUdp };
        let is_eligible = self.offloads >= required_offloads
            && header.fragmentation == Fragmentation::Unfragmented
            && header.transport_offset == header.fixed_len();
        let transport_len =
            parse_transport_header_len(header.protocol, &packet[header.transport_offset..]).filter(|_| is_eligible);
        let headers_len = transport_len.map_or(0, |len| header.transport_offset + len);
        if headers_len == 0 {
            self.first_open = self.runs.len() + 1;
        } else if self.try_coalesce(buffer, packet, header, headers_len) {
            return;
        }
        let payload_len = header.len - headers_len;
        self.runs.push(FlowRun { header: *header, headers_len, first: index, last: index, count: 1, payload_len });
    }

    /// Passes every packet to `write`, and returns the number of packets for which it failed.
    pub fn flush(&mut self, buffer: &[u8], mut write: impl FnMut(&[IoSlice<'_>]) -> io::Result<()>) -> u64 {
        let non_gso_header = VirtioHeader::default().emit();
        let mut failed_count = 0;
        for run in &self.runs {
            let indices = std::iter::successors(Some(run.first), |&index| Some(self.packets[index].next_in_run));
            let packets = indices.take(run.count).map(|index| &buffer[self.packets[index].bytes.clone()]);
            if run.count == 1 || run.write_coalesced(packets.clone(), &mut write).is_err() {
                for packet in packets {
                    if write(&[IoSlice::new(&non_gso_header), IoSlice::new(packet)]).is_err() {
                        failed_count += 1;
                    }
                }
            }
        }
        self.runs.clear();
        self.packets.clear();
        self.first_open = 0;
        failed_count
    }

    /// Appends `packet`, the last one pushed, to the latest run of its flow. Returns false if it does not continue that
    /// run.
    #[inline]
    fn try_coalesce(&mut self, buffer: &[u8], packet: &[u8], header: &IpHeader, headers_len: usize) -> bool {
        let bytes = |index: usize| &buffer[self.packets[index].bytes.clone()];
        let is_same_flow = |run: &&mut FlowRun| {
            (run.header.protocol, run.header.transport_offset) == (header.protocol, header.transport_offset)
                && read_be32(bytes(run.first), header.transport_offset) == read_be32(packet, header.transport_offset)
                && (run.header.source, run.header.destination) == (header.source, header.destination)
        };
        let Some(run) = self.runs[self.first_open..].iter_mut().rev().take(MAX_SEARCHED_RUNS).find(is_same_flow) else {
            return false;
        };
        let can_coalesce = run.headers_len == headers_len
            && run.is_continued_by(bytes(run.last), packet)
            && (run.count > 1 || has_valid_checksums(bytes(run.first), &run.header))
            && has_valid_checksums(packet, header);
        if can_coalesce {
            let index = self.packets.len() - 1;
            self.packets[run.last].next_in_run = index;
            run.last = index;
            run.count += 1;
            run.payload_len += packet.len() - headers_len;
        }
        can_coalesce
    }
}

impl FlowRun {
    #[inline]
    fn is_continued_by(&self, last: &[u8], next: &[u8]) -> bool {
        let is_equal = |range: Range<usize>| last[range.clone()] == next[range];
        let transport_offset = self.header.transport_offset;
        let is_within_limits = self.count < MAX_RUN_PACKETS
            && last.len() == self.header.len
            && (self.headers_len + 1..=last.len()).contains(&next.len())
            && self.payload_len + next.len() <= usize::from(u16::MAX);
        let is_ip_continuation = match self.header.is_ipv4() {
            true => {
                is_equal(0..2) && is_equal(6..9) && read_be16(next, IPV4_ID) == read_be16(last, IPV4_ID).wrapping_add(1)
            }
            false => is_equal(0..4) && is_equal(7..8),
        };
        let is_tcp_continuation = || {
            let (flags, sequence) = (transport_offset + TCP_FLAGS, transport_offset + TCP_SEQUENCE);
            last[flags] & !ECE == ACK
                && next[flags] & !PSH == last[flags]
                && read_be32(next, sequence)
                    == read_be32(last, sequence).wrapping_add((last.len() - self.headers_len) as u32)
                && is_equal(transport_offset + 8..flags)
                && is_equal(transport_offset + 14..transport_offset + 16)
                && is_equal(transport_offset + 18..self.headers_len)
        };
        is_within_limits && is_ip_continuation && (self.header.protocol != TCP || is_tcp_continuation())
    }

    fn write_coalesced<'a>(
        &self,
        packets: impl Iterator<Item = &'a [u8]>,
        write: &mut impl FnMut(&[IoSlice<'_>]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut parts = [IoSlice::new(&[]); 2 + MAX_RUN_PACKETS];
        let mut last: &[u8] = &[];
        let mut headers = [0; MAX_HEADERS_LEN];
        let headers = &mut headers[..self.headers_len];
        for (part, packet) in parts[2..].iter_mut().zip(packets) {
            if last.is_empty() {
                headers.copy_from_slice(&packet[..self.headers_len]);
            }
            (*part, last) = (IoSlice::new(&packet[self.headers_len..]), packet);
        }

        let (len, transport_offset) = (self.headers_len + self.payload_len, self.header.transport_offset);
        let offload = VirtioHeader::for_gso(&self.header, self.headers_len, self.header.len - self.headers_len);
        self.header.set_len(headers, len);
        if self.header.protocol == TCP {
            headers[transport_offset + TCP_FLAGS] = last[transport_offset + TCP_FLAGS];
        } else {
            write_be16(headers, transport_offset + UDP_LEN, (len - transport_offset) as u16);
        }
        let pseudo = self.header.sum_pseudo_header(headers, len - transport_offset).fold();
        write_be16(headers, transport_offset + usize::from(offload.checksum_offset), pseudo);

        let offload = offload.emit();
        (parts[0], parts[1]) = (IoSlice::new(&offload), IoSlice::new(headers));
        write(&parts[..2 + self.count])
    }
}

/// The kernel does not verify the checksums of a coalesced packet, so each segment is verified here.
#[inline]
fn has_valid_checksums(packet: &[u8], header: &IpHeader) -> bool {
    let (network, transport) = packet.split_at(header.transport_offset);
    let is_well_formed_udp =
        || read_be16(transport, UDP_CHECKSUM) != 0 && usize::from(read_be16(transport, UDP_LEN)) == transport.len();
    (!header.is_ipv4() || PartialChecksum::from_bytes(network).is_valid())
        && (header.protocol == TCP || is_well_formed_udp())
        && header.sum_pseudo_header(packet, transport.len()).add_bytes(transport).is_valid()
}
