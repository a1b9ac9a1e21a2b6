//! ESP's wire format (RFC 4303 section 2), and the kinds of datagram that share its UDP port (RFC 3948).
//!
//! ```text
//! SPI | sequence | IV | inner packet | padding | pad length | next header | tag
//! ```

use sprat_crypto::{Framing, Suite};
use sprat_ip::{IpHeader, read_be32};

use crate::RejectReason;

/// SPIs below this are reserved.
pub const MIN_SPI: u32 = 256;

const TRAILER_LEN: usize = 2;
const NEXT_IPV4: u8 = 4;
const NEXT_IPV6: u8 = 41;
const NEXT_NONE: u8 = 59;

/// The type of a datagram received on an ESP socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatagramKind {
    /// An ESP packet.
    Esp {
        /// The SPI in its header.
        spi: u32,
    },
    /// An IKE message, which starts with the non-ESP marker.
    Ike,
    /// A NAT-T keepalive.
    Keepalive,
    /// A datagram shorter than an ESP header.
    Truncated,
}

/// The offsets and alignment of the ESP packets of one suite.
#[derive(Clone, Copy, Debug)]
pub struct EspLayout {
    inner_start: usize,
    alignment: usize,
    tag_len: usize,
}

impl DatagramKind {
    /// Classifies `bytes`. `in_udp` is false for a raw ESP socket.
    #[inline]
    pub fn classify(bytes: &[u8], in_udp: bool) -> Self {
        match bytes {
            [0xff] if in_udp => Self::Keepalive,
            [0, 0, 0, 0, ..] if in_udp => Self::Ike,
            _ if bytes.len() < Framing::ESP_HEADER_LEN => Self::Truncated,
            _ => Self::Esp { spi: read_be32(bytes, 0) },
        }
    }
}

impl EspLayout {
    /// An upper bound on the bytes that any suite adds to an inner packet.
    pub const MAX_OVERHEAD: usize = Framing::ESP_HEADER_LEN + 2 * Suite::MAX_IV_LEN + TRAILER_LEN + Suite::MAX_TAG_LEN;

    /// Returns the layout of `suite`.
    pub fn new(suite: Suite) -> Self {
        Self {
            inner_start: Framing::ESP_HEADER_LEN + suite.iv_len(),
            alignment: suite.block_len().max(4),
            tag_len: suite.tag_len(),
        }
    }

    /// The offset of the inner packet.
    pub fn inner_start(self) -> usize {
        self.inner_start
    }

    /// Returns the length of the ESP packet for an inner packet of `inner_len` bytes.
    #[inline]
    pub fn packet_len(self, inner_len: usize) -> usize {
        self.inner_start + self.align_down(inner_len + TRAILER_LEN + self.alignment - 1) + self.tag_len
    }

    /// Returns the length of the largest inner packet whose ESP packet fits in `capacity` bytes.
    pub fn mtu(self, capacity: usize) -> usize {
        self.align_down(capacity.saturating_sub(self.inner_start + self.tag_len)).saturating_sub(TRAILER_LEN)
    }

    /// Writes the padding, the pad length and Next Header. The length of `packet` must be
    /// [`packet_len`](Self::packet_len).
    #[inline]
    pub fn write_trailer(self, packet: &mut [u8], inner_len: usize, is_ipv4: bool) {
        let trailer = packet.len() - self.tag_len - TRAILER_LEN;
        let padding = self.inner_start + inner_len..trailer;
        packet[trailer] = padding.len() as u8;
        packet[trailer + 1] = if is_ipv4 { NEXT_IPV4 } else { NEXT_IPV6 };
        for (byte, count) in packet[padding].iter_mut().zip(1..) {
            *byte = count;
        }
    }

    /// Validates the trailer of the decrypted `packet`, and parses the inner header at
    /// [`inner_start`](Self::inner_start). The header's length excludes any padding for traffic flow confidentiality.
    #[inline]
    pub fn read_inner(self, packet: &[u8]) -> Result<IpHeader, RejectReason> {
        let body = &packet[self.inner_start..packet.len() - self.tag_len];
        let (padded, &[pad_len, next_header]) = body.split_last_chunk().ok_or(RejectReason::BadPadding)?;
        let inner_len = padded.len().checked_sub(pad_len.into()).ok_or(RejectReason::BadPadding)?;
        let (inner, padding) = padded.split_at(inner_len);
        if !padding.iter().zip(1..=u8::MAX).all(|(&byte, count)| byte == count) {
            return Err(RejectReason::BadPadding);
        }
        if next_header == NEXT_NONE {
            return Err(RejectReason::Dummy);
        }
        let matches_next_header =
            |header: &IpHeader| next_header == if header.is_ipv4() { NEXT_IPV4 } else { NEXT_IPV6 };
        IpHeader::parse(inner).filter(matches_next_header).ok_or(RejectReason::BadInner)
    }

    #[inline]
    fn align_down(self, len: usize) -> usize {
        len & !(self.alignment - 1)
    }
}

#[cfg(test)]
mod tests {
    use sprat_ip::testing::PacketTemplate;

    use super::*;

    fn make_gcm_layout() -> EspLayout {
        EspLayout::new("aes128gcm16".parse().unwrap())
    }

    #[test]
    fn datagrams_are_classified_by_marker_and_length() {
        assert_eq!(DatagramKind::classify(&[0xff], true), DatagramKind::Keepalive);
        assert_eq!(DatagramKind::classify(&[0xff], false), DatagramKind::Truncated);
        assert_eq!(DatagramKind::classify(&[0; 32], true), DatagramKind::Ike);
        assert_eq!(DatagramKind::classify(&[0; 32], false), DatagramKind::Esp { spi: 0 });
        assert_eq!(DatagramKind::classify(&[0, 0, 1, 2, 0, 0, 0], true), DatagramKind::Truncated);
        assert_eq!(DatagramKind::classify(&[0, 0, 1, 2, 0, 0, 0, 1], true), DatagramKind::Esp { spi: 258 });
    }

    #[test]
    fn mtu_is_largest_inner_packet_for_every_suite() {
        assert_eq!(make_gcm_layout().mtu(1500 - 20 - 8), 1438);
        for layout in Suite::all().map(EspLayout::new) {
            for capacity in 500..600 {
                let mtu = layout.mtu(capacity);
                assert!(layout.packet_len(mtu) <= capacity && layout.packet_len(mtu + 1) > capacity);
                assert!(layout.packet_len(capacity) <= capacity + EspLayout::MAX_OVERHEAD);
            }
        }
    }

    #[test]
    fn padding_is_monotonic_and_aligns_to_four_bytes() {
        let mut packet = vec![0xaa; make_gcm_layout().packet_len(3)];
        make_gcm_layout().write_trailer(&mut packet, 3, false);
        assert_eq!(packet[16..], [&[0xaa, 0xaa, 0xaa, 1, 2, 3, 3, 41][..], &[0xaa; 16]].concat());
    }

    #[test]
    fn malformed_plaintext_is_rejected_with_specific_reason() {
        let inner = PacketTemplate::IPV4.build_udp(b"data");
        let read = |body: &[&[u8]]| {
            make_gcm_layout().read_inner(&[&[0; 16], &body.concat()[..], &[0; 16]].concat()).map(|h| h.len)
        };
        assert_eq!(read(&[&inner, &[1, 2, 2, 4]]), Ok(32));
        assert_eq!(read(&[&inner, b"flow padding", &[1, 2, 2, 4]]), Ok(32));
        assert_eq!(read(&[&inner, &[1, 3, 2, 4]]), Err(RejectReason::BadPadding));
        assert_eq!(read(&[&inner, &[200, 4]]), Err(RejectReason::BadPadding));
        assert_eq!(read(&[]), Err(RejectReason::BadPadding));
        assert_eq!(read(&[&inner, &[0, 59]]), Err(RejectReason::Dummy));
        assert_eq!(read(&[&inner, &[0, 41]]), Err(RejectReason::BadInner));
        assert_eq!(read(&[&inner[..30], &[0, 4]]), Err(RejectReason::BadInner));
    }
}
