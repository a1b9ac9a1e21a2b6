//! TUN offloads (GSO and GRO): one read or write transfers up to 64 KB of one flow.

mod coalesce;
mod segment;

pub use coalesce::Coalescer;
pub use segment::GsoPacket;
use serde::{Deserialize, Serialize};

/// The segmentation offloads of a TUN device. Each variant includes the previous one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Offloads {
    /// Every packet is transferred individually, without a virtio header.
    None,
    /// Checksum offload and TCP segmentation offload.
    Tcp,
    /// Also UDP segmentation offload, which requires Linux 6.2.
    TcpAndUdp,
}

/// Linux's `struct virtio_net_hdr`, in native byte order. The default describes a single packet with a complete
/// checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VirtioHeader {
    flags: u8,
    gso_type: u8,
    headers_len: u16,
    gso_size: u16,
    checksum_start: u16,
    checksum_offset: u16,
}

const NEEDS_CHECKSUM: u8 = 1;
const GSO_NONE: u8 = 0;
const GSO_TCP_IPV4: u8 = 1;
const GSO_TCP_IPV6: u8 = 4;
const GSO_UDP: u8 = 5;

const TCP_SEQUENCE: usize = 4;
const TCP_FLAGS: usize = 13;
const TCP_CHECKSUM: usize = 16;
const UDP_LEN: usize = 4;
const UDP_CHECKSUM: usize = 6;
const IPV4_ID: usize = 4;

const FIN: u8 = 0x01;
const PSH: u8 = 0x08;

impl VirtioHeader {
    /// The encoded length in bytes.
    pub const LEN: usize = 10;

    /// Builds the header of a GSO packet whose segments have `headers_len` bytes of headers and `segment_len` bytes of
    /// payload.
    pub fn for_gso(header: &sprat_ip::IpHeader, headers_len: usize, segment_len: usize) -> Self {
        let gso_type = match header.protocol {
            sprat_ip::TCP if header.is_ipv4() => GSO_TCP_IPV4,
            sprat_ip::TCP => GSO_TCP_IPV6,
            _ => GSO_UDP,
        };
        Self {
            flags: NEEDS_CHECKSUM,
            gso_type,
            headers_len: headers_len as u16,
            gso_size: segment_len as u16,
            checksum_start: header.transport_offset as u16,
            checksum_offset: get_checksum_offset(header) as u16,
        }
    }

    /// Decodes the header.
    pub fn parse(bytes: &[u8; Self::LEN]) -> Self {
        let [headers_len, gso_size, checksum_start, checksum_offset] =
            [2, 4, 6, 8].map(|field_offset| u16::from_ne_bytes([bytes[field_offset], bytes[field_offset + 1]]));
        Self { flags: bytes[0], gso_type: bytes[1], headers_len, gso_size, checksum_start, checksum_offset }
    }

    /// Encodes the header.
    pub fn emit(self) -> [u8; Self::LEN] {
        let words = [self.headers_len, self.gso_size, self.checksum_start, self.checksum_offset].map(u16::to_ne_bytes);
        let mut bytes = [0; Self::LEN];
        (bytes[0], bytes[1]) = (self.flags, self.gso_type);
        bytes[2..].copy_from_slice(words.as_flattened());
        bytes
    }
}

#[inline]
fn get_checksum_offset(header: &sprat_ip::IpHeader) -> usize {
    if header.protocol == sprat_ip::TCP { TCP_CHECKSUM } else { UDP_CHECKSUM }
}

/// Returns the length of the TCP or UDP header at the start of `payload`, or `None` if it is truncated or `protocol` is
/// neither.
#[inline]
fn parse_transport_header_len(protocol: u8, payload: &[u8]) -> Option<usize> {
    let len = match protocol {
        sprat_ip::TCP => Some(usize::from(payload.get(12)? >> 4) * 4).filter(|&len| len >= sprat_ip::TCP_HEADER_LEN)?,
        sprat_ip::UDP => sprat_ip::UDP_HEADER_LEN,
        _ => return None,
    };
    (len <= payload.len()).then_some(len)
}

#[cfg(test)]
mod tests;
