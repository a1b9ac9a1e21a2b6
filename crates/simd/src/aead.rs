//! AES-GCM and ChaCha20-Poly1305 through aws-lc-rs.

use aws_lc_rs::aead::{self, Aad, LessSafeKey, Nonce, UnboundKey};
use sprat_crypto::{Algorithm, Framing, InstallError, JobStatus, Keys, Mode, PacketKey, Salt, Suite};

pub struct AeadKey {
    suite: Suite,
    key: LessSafeKey,
    salt: Salt,
}

pub fn select_algorithm(suite: Suite) -> Option<&'static aead::Algorithm> {
    let cipher = suite.cipher();
    match (cipher.mode, cipher.algorithm, cipher.key_len) {
        (Mode::Aead, Algorithm::Aes, 16) => Some(&aead::AES_128_GCM),
        (Mode::Aead, Algorithm::Aes, 24) => Some(&aead::AES_192_GCM),
        (Mode::Aead, Algorithm::Aes, 32) => Some(&aead::AES_256_GCM),
        (Mode::Aead, Algorithm::ChaCha20, 32) => Some(&aead::CHACHA20_POLY1305),
        _ => None,
    }
}

impl AeadKey {
    pub fn new(algorithm: &'static aead::Algorithm, suite: Suite, keys: &Keys) -> Result<Self, InstallError> {
        suite.check(keys)?;
        let (key, salt) = Salt::split(&keys.encryption);
        let key = UnboundKey::new(algorithm, key).map_err(|_| InstallError::KeyLength(suite))?;
        Ok(Self { suite, key: LessSafeKey::new(key), salt })
    }

    fn nonce(&self, iv: &[u8]) -> Nonce {
        Nonce::assume_unique_for_key(self.salt.nonce(iv))
    }
}

impl PacketKey for AeadKey {
    fn seal(&self, packet: &mut [u8], framing: Framing) -> JobStatus {
        let Some(parts) = framing.split(self.suite, packet) else { return JobStatus::Failed };
        let associated = framing.associated_data(parts.header);
        let nonce = self.nonce(parts.iv);
        let sealed = self.key.seal_in_place_scatter(nonce, Aad::from(&*associated), parts.body, &[], parts.tag);
        sealed.map_or(JobStatus::Failed, |()| JobStatus::Done)
    }

    fn open(&self, packet: &mut [u8], framing: Framing) -> JobStatus {
        let Some(parts) = framing.split(self.suite, packet) else { return JobStatus::Failed };
        let associated = framing.associated_data(parts.header);
        let nonce = self.nonce(parts.iv);
        let opened = self.key.open_in_place_separate_tag(nonce, Aad::from(&*associated), parts.tag, parts.body);
        opened.map_or(JobStatus::AuthenticationFailed, |_| JobStatus::Done)
    }
}
