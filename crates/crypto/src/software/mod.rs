//! The `software` backend: plain RustCrypto.

pub(crate) mod cipher;
mod mac;

use self::cipher::KeyedCipher;
use self::mac::KeyedMac;
use crate::backend::{Backend, Queue};
use crate::batch::{Direction, JobStatus};
use crate::cpu::{CpuQueue, PacketKey};
use crate::key::Key;
use crate::layout::{Framing, Parts};
use crate::secret::Keys;
use crate::suite::{InstallError, Suite};

/// The portable backend, which is the reference for the others.
pub struct Software;

/// The keys of one direction of an SA. IKE uses these directly, through [`PacketKey`].
pub struct SoftwareKey {
    suite: Suite,
    cipher: Box<dyn KeyedCipher>,
    mac: Option<Box<dyn KeyedMac>>,
}

impl Backend for Software {
    fn name(&self) -> &'static str {
        "software"
    }

    fn install(&self, suite: Suite, keys: &Keys) -> Result<Key, InstallError> {
        Ok(CpuQueue::key(self.name(), SoftwareKey::new(suite, keys)?))
    }

    fn open_queue(&self) -> Box<dyn Queue> {
        Box::new(CpuQueue::default())
    }
}

impl SoftwareKey {
    /// Verifies and expands `keys`.
    pub fn new(suite: Suite, keys: &Keys) -> Result<Self, InstallError> {
        suite.check(keys)?;
        let cipher = cipher::build_cipher(suite.cipher().algorithm, suite.cipher().mode, &keys.encryption)
            .map_err(|_| InstallError::KeyLength(suite))?;
        let mac = suite.integrity().map(|integrity| mac::keyed(integrity.hash, &keys.integrity));
        Ok(Self { suite, cipher, mac })
    }

    /// Encrypts or decrypts the body only, for a backend that computes the MAC itself.
    #[must_use]
    pub fn cipher_only(&self, direction: Direction, packet: &mut [u8], framing: Framing) -> JobStatus {
        let Some(mut parts) = framing.split(self.suite, packet) else { return JobStatus::Failed };
        match direction {
            Direction::Seal => self.cipher.encrypt(&mut parts, framing),
            Direction::Open => self.cipher.decrypt(&mut parts, framing),
        }
    }
}

impl PacketKey for SoftwareKey {
    fn seal(&self, packet: &mut [u8], framing: Framing) -> JobStatus {
        let Some(mut parts) = framing.split(self.suite, packet) else { return JobStatus::Failed };
        let outcome = self.cipher.encrypt(&mut parts, framing);
        if let Some(mac) = &self.mac {
            with_mac_input(parts, framing, |input, tag| mac.sign(input, tag));
        }
        outcome
    }

    fn open(&self, packet: &mut [u8], framing: Framing) -> JobStatus {
        let Some(mut parts) = framing.split(self.suite, packet) else { return JobStatus::Failed };
        if let Some(mac) = &self.mac {
            let reborrowed = Parts { body: &mut *parts.body, tag: &mut *parts.tag, ..parts };
            if !with_mac_input(reborrowed, framing, |input, tag| mac.verify(input, tag)) {
                return JobStatus::AuthenticationFailed;
            }
        }
        self.cipher.decrypt(&mut parts, framing)
    }
}

/// RFC 4303 section 3.3.2.1: the high half of an extended sequence number follows the body.
fn with_mac_input<T>(parts: Parts<'_>, framing: Framing, callback: impl FnOnce(&[&[u8]], &mut [u8]) -> T) -> T {
    let high = framing.sequence_high.map(u32::to_be_bytes);
    callback(&[parts.header, parts.iv, parts.body, high.as_ref().map_or(&[], |high| high)], parts.tag)
}
