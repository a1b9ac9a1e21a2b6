//! Control messages in the layout of the kernel's `struct cmsghdr`: length, level, type and data, aligned to a word.

const WORD: usize = size_of::<usize>();
const HEADER_LEN: usize = WORD + 8;

/// A buffer with capacity for an IPv6 address, a traffic class and a segment size.
#[derive(Clone)]
pub struct ControlBuffer {
    pub bytes: [u8; 96],
    pub len: usize,
}

impl ControlBuffer {
    pub const EMPTY: Self = Self { bytes: [0; 96], len: 0 };

    /// Appends a control message.
    #[inline]
    pub fn push(&mut self, level: i32, kind: i32, data: &[u8]) {
        let len = HEADER_LEN + data.len();
        let message = &mut self.bytes[self.len..][..len];
        message[..WORD].copy_from_slice(&len.to_ne_bytes());
        message[WORD..HEADER_LEN].copy_from_slice([level, kind].map(i32::to_ne_bytes).as_flattened());
        message[HEADER_LEN..].copy_from_slice(data);
        self.len += len.next_multiple_of(WORD);
    }

    /// Iterates over the level, type and data of each message.
    #[inline]
    pub fn messages(&self) -> impl Iterator<Item = (i32, i32, &[u8])> {
        let mut rest = &self.bytes[..self.len];
        std::iter::from_fn(move || {
            let (len, fields) = rest.split_first_chunk()?;
            let (level, fields) = fields.split_first_chunk()?;
            let (kind, len) = (fields.first_chunk()?, usize::from_ne_bytes(*len));
            let data = rest.get(HEADER_LEN..len)?;
            rest = rest.get(len.next_multiple_of(WORD)..).unwrap_or_default();
            Some((i32::from_ne_bytes(*level), i32::from_ne_bytes(*kind), data))
        })
    }
}
