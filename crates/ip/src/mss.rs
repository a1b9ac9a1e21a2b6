//! TCP MSS clamping, which keeps segments within the tunnel MTU even where ICMP errors are filtered.

use crate::checksum::{self, PartialChecksum};
use crate::{Fragmentation, IpHeader, TCP, TCP_HEADER_LEN, read_be16, write_be16};

const SYN: u8 = 0x02;
const END_OF_OPTIONS: u8 = 0;
const NO_OPERATION: u8 = 1;
const MAXIMUM_SEGMENT_SIZE: u8 = 2;

/// Lowers the MSS option of a SYN so that segments fit `mtu`. Other packets are not modified.
#[inline]
pub fn clamp_mss(packet: &mut [u8], header: &IpHeader, mtu: usize) {
    let tcp = &mut packet[header.transport_offset..header.len];
    if header.protocol == TCP
        && header.fragmentation == Fragmentation::Unfragmented
        && tcp.len() > TCP_HEADER_LEN
        && tcp[13] & SYN != 0
    {
        clamp_mss_option(tcp, mtu.saturating_sub(header.fixed_len() + TCP_HEADER_LEN) as u16);
    }
}

fn clamp_mss_option(tcp: &mut [u8], limit: u16) -> Option<()> {
    let header_len = usize::from(tcp[12] >> 4) * 4;
    let header = tcp.get_mut(..header_len)?;
    let mut offset = TCP_HEADER_LEN;
    let value_offset = loop {
        match *header.get(offset..)? {
            [] | [END_OF_OPTIONS, ..] => return None,
            [NO_OPERATION, ..] => offset += 1,
            [MAXIMUM_SEGMENT_SIZE, 4, _, _, ..] => break offset + 2,
            [_, len @ 2..=255, ..] => offset += usize::from(len),
            _ => return None,
        }
    };
    if read_be16(header, value_offset) > limit {
        // The value may straddle two of the checksum's words.
        let old = PartialChecksum::from_bytes(&header[TCP_HEADER_LEN..]).fold();
        write_be16(header, value_offset, limit);
        checksum::update_checksum(header, 16, old, PartialChecksum::from_bytes(&header[TCP_HEADER_LEN..]).fold());
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use etherparse::TcpOptionElement::{MaximumSegmentSize, Noop, WindowScale};

    use super::*;
    use crate::testing::PacketTemplate;

    #[test]
    fn mss_is_lowered_at_any_option_offset_and_never_raised() {
        for (sample, limit) in PacketTemplate::both_families().into_iter().zip([1360, 1340]) {
            for preceding_options in [&[][..], &[Noop], &[WindowScale(7)], &[WindowScale(7), Noop]] {
                for (advertised, expected) in [(1460, limit), (536, 536)] {
                    let syn = |mss| sample.build_syn(&[preceding_options, &[MaximumSegmentSize(mss)]].concat());
                    let mut packet = syn(advertised);
                    clamp_mss(&mut packet, &IpHeader::parse(&syn(advertised)).unwrap(), 1400);
                    assert_eq!(packet, syn(expected));
                }
            }
        }
    }
}
