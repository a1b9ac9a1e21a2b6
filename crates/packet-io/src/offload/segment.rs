//! Generic segmentation offload (GSO): converts the result of one TUN read into complete packets, each written directly
//! to a send buffer.

use sprat_ip::checksum::PartialChecksum;
use sprat_ip::{IpHeader, TCP, read_be16, read_be32, write_be16};

use super::{
    FIN, GSO_NONE, GSO_TCP_IPV4, GSO_TCP_IPV6, GSO_UDP, IPV4_ID, NEEDS_CHECKSUM, PSH, TCP_FLAGS, TCP_SEQUENCE,
    UDP_CHECKSUM, UDP_LEN, VirtioHeader, get_checksum_offset, parse_transport_header_len,
};

/// The result of one TUN read: a GSO packet, or an ordinary packet, which is treated as a single segment.
pub struct GsoPacket<'a> {
    packet: &'a [u8],
    header: IpHeader,
    /// `None` for an ordinary packet, whose checksum is already complete.
    layout: Option<SegmentLayout>,
}

#[derive(Clone, Copy)]
struct SegmentLayout {
    headers_len: usize,
    gso_size: usize,
    count: usize,
    /// The sum of the IPv4 header fields that all segments share.
    network_sum: PartialChecksum,
    /// The sum of the pseudo-header and transport header fields that all segments share.
    transport_sum: PartialChecksum,
}

const IPV4_LEN: usize = 2;
const IPV4_CHECKSUM: usize = 10;
/// The offsets of the TCP header words that differ between segments, excluding the checksum.
const TCP_VARIABLE_WORDS: [usize; 3] = [TCP_SEQUENCE, TCP_SEQUENCE + 2, TCP_FLAGS - 1];

impl<'a> GsoPacket<'a> {
    /// Returns `None` if `offload` is inconsistent with `packet`. `header` must have been parsed from `packet`.
    #[inline]
    pub fn new(offload: VirtioHeader, packet: &'a mut [u8], header: IpHeader) -> Option<Self> {
        let packet = &mut packet[..header.len];
        let layout = match offload.gso_type {
            GSO_NONE if offload.flags & NEEDS_CHECKSUM == 0 => None,
            GSO_NONE => {
                let summed = packet.get_mut(usize::from(offload.checksum_start)..)?;
                let field_offset = usize::from(offload.checksum_offset);
                summed.get(field_offset + 1)?;
                finish_checksum(summed, field_offset, PartialChecksum::from_bytes(summed));
                None
            }
            GSO_TCP_IPV4 | GSO_TCP_IPV6 | GSO_UDP => Some(SegmentLayout::new(offload, packet, &header)?),
            _ => return None,
        };
        Some(Self { packet, header, layout })
    }

    /// Returns the number of segments.
    #[inline]
    pub fn segment_count(&self) -> usize {
        self.layout.map_or(1, |layout| layout.count)
    }

    /// Returns the length of segment `index`, including its headers. No segment is longer than the first.
    #[inline]
    pub fn segment_len(&self, index: usize) -> usize {
        let len = self.packet.len();
        self.layout.map_or(len, |layout| (len - index * layout.gso_size).min(layout.headers_len + layout.gso_size))
    }

    /// Writes segment `index` to `segment`, whose length must be [`segment_len`](Self::segment_len).
    #[inline]
    pub fn write_segment(&self, index: usize, segment: &mut [u8]) {
        let Some(layout) = self.layout else { return segment.copy_from_slice(self.packet) };
        let (len, offset) = (segment.len(), index * layout.gso_size);
        let payload = &self.packet[layout.headers_len + offset..][..len - layout.headers_len];
        let (headers, payload_copy) = segment.split_at_mut(layout.headers_len);
        headers.copy_from_slice(&self.packet[..layout.headers_len]);
        payload_copy.copy_from_slice(payload);

        // Sums are computed from the values, because loading the bytes just stored is slow.
        let (network, transport) = headers.split_at_mut(self.header.transport_offset);
        if self.header.is_ipv4() {
            let id = read_be16(self.packet, IPV4_ID).wrapping_add(index as u16);
            let sum = write_words(network, layout.network_sum, [(IPV4_LEN, len as u16), (IPV4_ID, id)]);
            write_be16(network, IPV4_CHECKSUM, sum.finish());
        } else {
            self.header.set_len(network, len);
        }
        let (original, transport_len) =
            (&self.packet[self.header.transport_offset..], (len - self.header.transport_offset) as u16);
        let sum = layout.transport_sum.add_word(transport_len).add_bytes(payload);
        let sum = if self.header.protocol == TCP {
            let sequence = read_be32(original, TCP_SEQUENCE).wrapping_add(offset as u32);
            let cleared_flags = if index + 1 < layout.count { FIN | PSH } else { 0 };
            let words = [
                (sequence >> 16) as u16,
                sequence as u16,
                read_be16(original, TCP_FLAGS - 1) & !u16::from(cleared_flags),
            ];
            write_words(transport, sum, TCP_VARIABLE_WORDS.into_iter().zip(words))
        } else {
            write_words(transport, sum, [(UDP_LEN, transport_len)])
        };
        finish_checksum(transport, get_checksum_offset(&self.header), sum);
    }
}

impl SegmentLayout {
    fn new(offload: VirtioHeader, packet: &[u8], header: &IpHeader) -> Option<Self> {
        let transport = header.payload(packet)?;
        let headers_len = header.transport_offset + parse_transport_header_len(header.protocol, transport)?;
        let gso_size = Some(usize::from(offload.gso_size)).filter(|&len| len > 0)?;
        let field_offset = get_checksum_offset(header);
        // The checksum field holds the kernel's pseudo-header sum, which accounts for routing headers.
        let pseudo = match offload.flags & NEEDS_CHECKSUM {
            0 => header.sum_pseudo_header(packet, 0).subtract_word_at(transport, field_offset),
            _ => PartialChecksum::default().add_word(!(transport.len() as u16)),
        };
        let subtract_words = |sum: PartialChecksum, bytes, words: &[usize]| {
            words.iter().fold(sum, |sum, &field_offset| sum.subtract_word_at(bytes, field_offset))
        };
        let variable_words: &[usize] = if header.protocol == TCP { &TCP_VARIABLE_WORDS } else { &[UDP_LEN] };
        Some(Self {
            headers_len,
            gso_size,
            count: (packet.len() - headers_len).div_ceil(gso_size).max(1),
            network_sum: subtract_words(
                PartialChecksum::from_bytes(&packet[..header.transport_offset]),
                packet,
                &[IPV4_LEN, IPV4_ID, IPV4_CHECKSUM],
            ),
            transport_sum: subtract_words(
                pseudo.add_bytes(&packet[header.transport_offset..headers_len]),
                transport,
                variable_words,
            ),
        })
    }
}

/// Writes each `(offset, word)` to `header`, and returns `sum` plus the words.
#[inline]
fn write_words(
    header: &mut [u8],
    mut sum: PartialChecksum,
    words: impl IntoIterator<Item = (usize, u16)>,
) -> PartialChecksum {
    for (field_offset, word) in words {
        write_be16(header, field_offset, word);
        sum = sum.add_word(word);
    }
    sum
}

/// Writes the checksum at `offset`. In UDP, 0 means "no checksum", so it is sent as the equivalent 0xffff (RFC 768).
#[inline]
fn finish_checksum(transport: &mut [u8], field_offset: usize, sum: PartialChecksum) {
    let checksum = sum.finish();
    write_be16(transport, field_offset, if checksum == 0 && field_offset == UDP_CHECKSUM { 0xffff } else { checksum });
}
