//! The host's copy of the keys that are installed in the device.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use sprat_crypto::{Algorithm, Key, Keys, Salt, Suite};
use zeroize::{Zeroize, Zeroizing};

use crate::layout::{Cipher, Descriptor, Hash, KeyRecord, Mode, Opcode};
use crate::slot_table::KeySlotTable;

pub const BACKEND: &str = "fpga";

/// The cores of the device that compute a suite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cores {
    pub cipher: Cipher,
    pub mode: Mode,
    pub hash: Hash,
}

/// The keys of one direction of an SA.
pub struct HostKey {
    pub suite: Suite,
    pub salt: Option<Salt>,
    pub slot_key: SlotKey,
}

/// The contents of a key slot.
pub struct SlotKey {
    /// Unique for the life of the process, so that a slot cannot be mistaken for that of an earlier key.
    pub id: u64,
    pub cores: Cores,
    pub record: Zeroizing<[u8; KeyRecord::LEN]>,
    cipher_key_len: usize,
    /// The slot that last held this key. The queue pair's lease says whether it still does.
    last_slot: AtomicUsize,
    owner: Mutex<Weak<KeySlotTable>>,
}

/// Returns the core and mode that compute `cipher`, or `None` if there is no such core.
pub fn core_for(cipher: &sprat_crypto::Cipher) -> Option<(Cipher, Mode)> {
    let mode = match cipher.mode {
        sprat_crypto::Mode::Cbc => Mode::Cbc,
        sprat_crypto::Mode::Ctr => Mode::Ctr,
        sprat_crypto::Mode::Aead => Mode::Gcm,
    };
    Some((find_core(cipher.algorithm)?, mode))
}

pub fn find_core(algorithm: Algorithm) -> Option<Cipher> {
    Some(match algorithm {
        Algorithm::Des | Algorithm::TripleDes => Cipher::Des,
        Algorithm::Idea => Cipher::Idea,
        Algorithm::Aes => Cipher::Aes,
        Algorithm::Cast5 => Cipher::Cast5,
        Algorithm::Serpent => Cipher::Serpent,
        Algorithm::Twofish => Cipher::Twofish,
        Algorithm::Rc4 => Cipher::Rc4,
        Algorithm::Rc6 => Cipher::Rc6,
        Algorithm::Mars => Cipher::Mars,
        Algorithm::ChaCha20 | Algorithm::Blowfish => return None,
    })
}

impl Cores {
    /// Returns `None` if no image could compute `suite`.
    pub fn of(suite: Suite) -> Option<Self> {
        let (cipher, mode) = core_for(suite.cipher())?;
        let hash = match suite.integrity().map(|integrity| integrity.hash) {
            None => Hash::None,
            Some(sprat_crypto::Hash::Md5) => Hash::Md5,
            Some(sprat_crypto::Hash::Sha1) => Hash::Sha1,
            Some(sprat_crypto::Hash::Sha256) => Hash::Sha256,
            Some(_) => return None,
        };
        Some(Self { cipher, mode, hash })
    }
}

impl HostKey {
    pub fn prepare(suite: Suite, keys: &Keys) -> Key {
        let Some(cores) = Cores::of(suite) else { return Key::new(BACKEND, ()) };
        let key = Self {
            suite,
            salt: (cores.mode != Mode::Cbc).then(|| Salt::split(&keys.encryption).1),
            slot_key: SlotKey::new(cores, &keys.encryption[..suite.cipher().key_len], &keys.integrity),
        };
        Key::new(BACKEND, key)
    }
}

impl SlotKey {
    pub fn new(cores: Cores, cipher_key: &[u8], mac_key: &[u8]) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(KeySlotTable::FIRST_ID);
        let mut record = KeyRecord::default();
        record.cipher_key[..cipher_key.len()].copy_from_slice(cipher_key);
        record.mac_key[..mac_key.len()].copy_from_slice(mac_key);
        let key = Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            cores,
            record: Zeroizing::new(record.to_bytes()),
            cipher_key_len: cipher_key.len(),
            last_slot: AtomicUsize::new(0),
            owner: Mutex::default(),
        };
        record.cipher_key.zeroize();
        record.mac_key.zeroize();
        key
    }

    #[inline]
    pub fn last_slot(&self) -> usize {
        self.last_slot.load(Relaxed)
    }

    pub fn move_to(&self, slot_table: &Arc<KeySlotTable>, slot: usize) {
        self.last_slot.store(slot, Relaxed);
        *self.owner.lock().unwrap_or_else(PoisonError::into_inner) = Arc::downgrade(slot_table);
    }

    pub fn install_descriptor(&self, source: usize) -> Descriptor {
        Descriptor {
            opcode: Opcode::InstallKey as u8,
            cipher: self.cores.cipher as u8,
            hash: self.cores.hash as u8,
            key_length: self.cipher_key_len as u8,
            source: source as u32,
            ..Descriptor::default()
        }
    }
}

impl Drop for SlotKey {
    fn drop(&mut self) {
        if let Some(slot_table) = self.owner.get_mut().unwrap_or_else(PoisonError::into_inner).upgrade() {
            slot_table.schedule_erase(self.last_slot(), self.id);
        }
    }
}
