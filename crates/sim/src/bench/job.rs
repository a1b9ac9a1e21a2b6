//! A job and its result, apart from how they reach the RTL.

use std::fmt;
use std::rc::Rc;

use sprat_crypto::Direction;
use sprat_fpga::layout::{Cipher, Hash, Mode};

use crate::description::Configuration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub cipher: Cipher,
    pub cipher_key: Vec<u8>,
    pub hash: Hash,
    pub mac_key: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub key: Rc<Key>,
    pub direction: Direction,
    pub mode: Mode,
    pub iv: Vec<u8>,
    pub associated: Vec<u8>,
    pub body: Vec<u8>,
    pub sequence_high: Option<u32>,
    /// The tag to check when opening. When sealing, only its length counts.
    pub tag: Vec<u8>,
    /// For a stream cipher, the keystream bytes that earlier jobs consumed from the slot. [`super::Bench::run`]
    /// maintains it.
    pub keystream_used: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// Empty without a cipher.
    pub body: Vec<u8>,
    /// Empty when opening.
    pub tag: Vec<u8>,
    pub has_tag_mismatch: bool,
}

impl Key {
    pub const NONE: Self = Self { cipher: Cipher::None, cipher_key: Vec::new(), hash: Hash::None, mac_key: Vec::new() };
}

impl Job {
    /// With no IV, associated data or tag so far.
    pub fn seal(key: &Rc<Key>, mode: Mode, body: Vec<u8>) -> Self {
        let [iv, associated, tag] = Default::default();
        let (key, direction) = (key.clone(), Direction::Seal);
        Self { key, direction, mode, iv, associated, body, sequence_high: None, tag, keystream_used: 0 }
    }

    /// The job that opens what this one sealed.
    pub fn make_open_job(&self, sealed: Output) -> Self {
        let body = if self.mode == Mode::None { self.body.clone() } else { sealed.body };
        Self { direction: Direction::Open, body, tag: sealed.tag, ..self.clone() }
    }

    /// Whether this configuration has the cores and the mode.
    pub fn runs_on(&self, configuration: &Configuration) -> bool {
        let core = configuration.cipher(self.key.cipher);
        let has_cipher = core.is_some_and(|core| configuration.get_supported_modes(core).contains(&self.mode));
        let has_hash = self.key.hash == Hash::None || configuration.hash(self.key.hash).is_some();
        has_hash && (has_cipher || self.mode == Mode::None)
    }

    /// Builds the output from `body` and the untruncated computed `tag`.
    pub(super) fn output(&self, body: Vec<u8>, tag: &[u8]) -> Output {
        let tag = &tag[..self.tag.len()];
        match self.direction {
            Direction::Seal => Output { body, tag: tag.into(), has_tag_mismatch: false },
            Direction::Open => Output { body, tag: Vec::new(), has_tag_mismatch: tag != self.tag },
        }
    }

    pub(super) fn mac_input(&self, ciphertext: &[u8]) -> Vec<u8> {
        let high = self.sequence_high.into_iter().flat_map(u32::to_be_bytes);
        self.associated.iter().chain(ciphertext).copied().chain(high).collect()
    }

    pub fn consumes_keystream(&self) -> bool {
        self.key.cipher.is_stream() && self.mode != Mode::None
    }

    pub(super) fn decrypts(&self) -> bool {
        self.direction == Direction::Open
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, direction, mode, iv, associated, body, sequence_high, tag, .. } = self;
        write!(f, "{direction:?} of {} bytes from {}", body.len(), hex::encode(&body[..body.len().min(16)]))?;
        write!(f, ", {:?} key [{}], {mode:?} IV [{}]", key.cipher, hex::encode(&key.cipher_key), hex::encode(iv))?;
        write!(f, ", {:?} key [{}], tag of {}", key.hash, hex::encode(&key.mac_key), tag.len())?;
        write!(f, ", associated [{}], high half {sequence_high:x?}", hex::encode(associated))
    }
}
