//! ECN processing at decapsulation (RFC 6040). Encapsulation copies the whole traffic class to the outer header.

use crate::{IpHeader, checksum, read_be16};

const ECN_MASK: u8 = 0b11;
const NOT_ECT: u8 = 0b00;
const ECT_1: u8 = 0b01;
const ECT_0: u8 = 0b10;
const CE: u8 = 0b11;

/// The outer header is marked CE and the inner packet is not ECN-capable, so only a drop can signal the congestion.
#[derive(Debug, PartialEq, Eq)]
pub struct MustDrop;

/// Propagates the ECN field of `outer_class` to `packet` and `header`. The inner DSCP is unchanged (RFC 4301 section
/// 5.1.2.1).
#[inline]
pub fn decapsulate(packet: &mut [u8], header: &mut IpHeader, outer_class: u8) -> Result<(), MustDrop> {
    match (header.traffic_class & ECN_MASK, outer_class & ECN_MASK) {
        (NOT_ECT, CE) => return Err(MustDrop),
        (ECT_0 | ECT_1, mark @ CE) | (ECT_0, mark @ ECT_1) => set_ecn_field(packet, header, mark),
        _ => {}
    }
    Ok(())
}

fn set_ecn_field(packet: &mut [u8], header: &mut IpHeader, mark: u8) {
    header.traffic_class = header.traffic_class & !ECN_MASK | mark;
    if header.is_ipv4() {
        let old = read_be16(packet, 0);
        packet[1] = header.traffic_class;
        checksum::update_checksum(packet, 10, old, read_be16(packet, 0));
    } else {
        packet[1] = packet[1] & !(ECN_MASK << 4) | mark << 4;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::PacketTemplate;

    #[test]
    fn decapsulation_matches_rfc_6040_figure_4() {
        let order = [NOT_ECT, ECT_0, ECT_1, CE];
        let expected = [
            [Some(NOT_ECT), Some(NOT_ECT), Some(NOT_ECT), None],
            [Some(ECT_0), Some(ECT_0), Some(ECT_1), Some(CE)],
            [Some(ECT_1), Some(ECT_1), Some(ECT_1), Some(CE)],
            [Some(CE); 4],
        ];
        for sample in PacketTemplate::both_families() {
            let build_packet = |mark: u8| PacketTemplate { traffic_class: 0xb8 | mark, ..sample }.build_udp(b"payload");
            for (inner, row) in order.into_iter().zip(expected) {
                for (outer, result) in order.into_iter().zip(row) {
                    let mut packet = build_packet(inner);
                    let mut header = IpHeader::parse(&packet).unwrap();
                    let is_forwarded = decapsulate(&mut packet, &mut header, 0x20 | outer).is_ok();
                    assert_eq!(IpHeader::parse(&packet), Some(header));
                    assert_eq!(
                        is_forwarded.then_some(packet),
                        result.map(build_packet),
                        "inner {inner}, outer {outer}"
                    );
                }
            }
        }
    }
}
