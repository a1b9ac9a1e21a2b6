//! The checksum by which the device distinguishes a descriptor from a stale or partly written ring entry.

use crate::layout::Descriptor;

const CHECKSUM_OFFSET: usize = Descriptor::LEN - size_of::<u32>();

impl Descriptor {
    /// The ring entry for job number `index` of its ring, with the `checksum` field computed.
    #[inline]
    pub fn to_ring_entry(&self, index: u16) -> [u8; Self::LEN] {
        let mut entry = self.to_bytes();
        let mut crc = crc32fast::Hasher::new_with_initial(index.into());
        crc.update(&entry[..CHECKSUM_OFFSET]);
        entry[CHECKSUM_OFFSET..].copy_from_slice(&crc.finalize().to_le_bytes());
        entry
    }
}
