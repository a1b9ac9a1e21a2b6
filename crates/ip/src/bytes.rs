//! Access to big-endian fields. Each function panics if the field is out of bounds.

/// Reads the 16-bit field at `offset`.
#[inline]
pub fn read_be16(packet: &[u8], offset: usize) -> u16 {
    u16::from_be_bytes(read_array(packet, offset))
}

/// Reads the 32-bit field at `offset`.
#[inline]
pub fn read_be32(packet: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes(read_array(packet, offset))
}

/// Writes `value` to the 16-bit field at `offset`.
#[inline]
pub fn write_be16(packet: &mut [u8], offset: usize, value: u16) {
    packet[offset..offset + 2].copy_from_slice(&value.to_be_bytes());
}

/// Copies the `N` bytes at `offset`.
#[inline]
pub(crate) fn read_array<const N: usize>(packet: &[u8], offset: usize) -> [u8; N] {
    packet[offset..offset + N].try_into().expect("the range has length N")
}
