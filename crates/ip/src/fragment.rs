//! IPv4 fragmentation (RFC 791 section 3.2).

use crate::header::{FRAGMENT_OFFSET, MORE_FRAGMENTS};
use crate::{IPV4_HEADER_LEN, IpHeader, read_be16, write_be16};

/// The fragments of one IPv4 packet, each written on demand to the caller's buffer.
pub struct Ipv4Fragments<'a> {
    packet: &'a [u8],
    header: IpHeader,
    /// The payload length of every fragment except the last.
    max_payload_len: usize,
}

const COPIED_OPTION: u8 = 0x80;
const NO_OPERATION: u8 = 1;

impl<'a> Ipv4Fragments<'a> {
    /// Returns `None` if `packet` is IPv6, has DF set, or cannot be fragmented to fit `mtu`.
    pub fn new(packet: &'a [u8], header: IpHeader, mtu: usize) -> Option<Self> {
        let max_payload_len = mtu.checked_sub(header.transport_offset)? & !7;
        let end = usize::from(read_be16(packet, 6) & FRAGMENT_OFFSET) * 8 + header.len;
        (header.may_fragment && max_payload_len > 0 && end <= usize::from(u16::MAX)).then_some(Self {
            packet,
            header,
            max_payload_len,
        })
    }

    /// Returns the number of fragments.
    pub fn fragment_count(&self) -> usize {
        (self.header.len - self.header.transport_offset).div_ceil(self.max_payload_len)
    }

    /// Returns the length of fragment `index`, including its header.
    pub fn fragment_len(&self, index: usize) -> usize {
        (self.header.len - index * self.max_payload_len).min(self.header.transport_offset + self.max_payload_len)
    }

    /// Writes fragment `index` to `fragment`, whose length must be [`fragment_len`](Self::fragment_len).
    pub fn write_fragment(&self, index: usize, fragment: &mut [u8]) {
        let len = fragment.len();
        let (header, payload) = fragment.split_at_mut(self.header.transport_offset);
        header.copy_from_slice(&self.packet[..header.len()]);
        payload.copy_from_slice(&self.packet[header.len() + index * self.max_payload_len..][..payload.len()]);
        if index > 0 {
            clear_uncopied_options(&mut header[IPV4_HEADER_LEN..]);
        }
        let more_flag = if index + 1 < self.fragment_count() { MORE_FRAGMENTS } else { 0 };
        write_be16(header, 6, (read_be16(header, 6) + (index * self.max_payload_len / 8) as u16) | more_flag);
        self.header.set_len(header, len);
    }
}

/// Replaces options without the copied flag by NOPs. Removing them would give the fragments different header lengths.
fn clear_uncopied_options(mut options: &mut [u8]) {
    loop {
        let len = match *options {
            [NO_OPERATION, ..] => 1,
            [1..=255, len @ 2..=255, ..] => usize::from(len),
            _ => return,
        };
        let Some((option, rest)) = options.split_at_mut_checked(len) else { return };
        if option[0] & COPIED_OPTION == 0 {
            option.fill(NO_OPERATION);
        }
        options = rest;
    }
}

#[cfg(test)]
mod tests {
    use etherparse::Ipv4Header;

    use super::*;
    use crate::testing::PacketTemplate;

    fn fragment_packet(packet: &[u8], mtu: usize) -> Vec<Vec<u8>> {
        let fragments = Ipv4Fragments::new(packet, IpHeader::parse(packet).unwrap(), mtu).unwrap();
        let write = |index| {
            let mut fragment = vec![0; fragments.fragment_len(index)];
            fragments.write_fragment(index, &mut fragment);
            fragment
        };
        (0..fragments.fragment_count()).map(write).collect()
    }

    #[test]
    fn refragmented_packet_fits_mtu_and_reassembles() {
        for len in [1373, 1400, 2752, 9000] {
            let payload: Vec<u8> = (0..len).map(|index| index as u8).collect();
            let packet = PacketTemplate { dont_fragment: false, ..PacketTemplate::IPV4 }.build_udp(&payload);
            let mut reassembled: Vec<u8> = Vec::new();
            for fragment in fragment_packet(&packet, 1400).iter().flat_map(|fragment| fragment_packet(fragment, 576)) {
                let (header, fragment_payload) = Ipv4Header::from_slice(&fragment).unwrap();
                assert!(fragment.len() <= 576 && usize::from(header.total_len) == fragment.len());
                assert_eq!(header.header_checksum, header.calc_header_checksum());
                assert_eq!(usize::from(header.fragment_offset.value()) * 8, reassembled.len());
                reassembled.extend(fragment_payload);
                assert_eq!(header.more_fragments, reassembled.len() < packet.len() - 20);
            }
            assert_eq!(reassembled, packet[20..]);
        }
    }

    #[test]
    fn df_and_ipv6_packets_are_not_fragmented() {
        for packet in PacketTemplate::both_families().map(|sample| sample.build_udp(&[0; 2000])) {
            assert!(Ipv4Fragments::new(&packet, IpHeader::parse(&packet).unwrap(), 1400).is_none());
        }
    }

    #[test]
    fn non_initial_fragments_keep_only_copied_options() {
        let mut record_route_then_router_alert = [7, 7, 4, 0, 0, 0, 0, 0x94, 4, 0, 0, 0];
        clear_uncopied_options(&mut record_route_then_router_alert);
        assert_eq!(record_route_then_router_alert, [1, 1, 1, 1, 1, 1, 1, 0x94, 4, 0, 0, 0]);
    }
}
