//! The backing memory of the AXI4 slave.

pub const WORD_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BusError;

/// One word of a write. Bit n of `strobes` stands for byte n.
#[derive(Clone, Copy, Debug)]
pub struct Beat {
    pub data: [u8; WORD_BYTES],
    pub strobes: u8,
}

pub trait Memory {
    fn read(&mut self, address: u64) -> Result<[u8; WORD_BYTES], BusError>;

    /// Called once the whole burst has arrived.
    fn write(&mut self, address: u64, beats: &[Beat]) -> Result<(), BusError>;

    /// Called when the master accepts the response to the oldest outstanding write.
    fn handle_write_response(&mut self) {}
}

/// Bytes at a bus address. Any other address gives an error.
pub struct Window<Bytes> {
    pub base: u64,
    pub bytes: Bytes,
}

impl Beat {
    /// The indices, within the word, of the bytes that are written.
    pub fn lanes(self) -> impl Iterator<Item = usize> {
        (0..WORD_BYTES).filter(move |lane| self.strobes >> lane & 1 == 1)
    }
}

impl<Bytes: AsMut<[u8]>> Window<Bytes> {
    fn words(&mut self, address: u64, count: usize) -> Result<&mut [[u8; WORD_BYTES]], BusError> {
        let offset = address.checked_sub(self.base).and_then(|offset| usize::try_from(offset).ok());
        let rest = offset.and_then(|offset| self.bytes.as_mut().get_mut(offset..));
        rest.and_then(|rest| rest.as_chunks_mut().0.get_mut(..count)).ok_or(BusError)
    }
}

impl<Bytes: AsMut<[u8]>> Memory for Window<Bytes> {
    fn read(&mut self, address: u64) -> Result<[u8; WORD_BYTES], BusError> {
        Ok(self.words(address, 1)?[0])
    }

    fn write(&mut self, address: u64, beats: &[Beat]) -> Result<(), BusError> {
        for (word, beat) in self.words(address, beats.len())?.iter_mut().zip(beats) {
            beat.lanes().for_each(|lane| word[lane] = beat.data[lane]);
        }
        Ok(())
    }
}
