//! Tests the library against a software model of the board. `crates/sim` tests it against the RTL.

mod buffers;
#[path = "../../examples/cbc.rs"]
#[expect(dead_code, reason = "its main function")]
mod example;
mod faults;
mod keys;
mod streams;

use std::time::{Duration, Instant};

use aes::Aes128;
use cipher::{Array, BlockModeDecrypt, BlockModeEncrypt, IvState, KeyInit, KeyIvInit, StreamCipher};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sprat_cipher::{Accelerator, Decryptor, Encryptor, Rc4};
use sprat_crypto::testing::random_bytes;
use sprat_fpga::layout::{Cipher, MAX_LENGTH, SLOTS, register};
use sprat_fpga::testing::FakeBoard;

struct CipherFixture {
    accelerator: Accelerator,
    fake: FakeBoard,
}

/// This crate's modes and RustCrypto's, with the same key and IV.
struct CbcPair {
    key: Vec<u8>,
    encryptors: (Encryptor<Aes128>, cbc::Encryptor<Aes128>),
    decryptors: (Decryptor<Aes128>, cbc::Decryptor<Aes128>),
}

struct Rc4Pair(Rc4, rc4::Rc4);

impl CipherFixture {
    fn new() -> Self {
        Self::with_ciphers(1 << 20, &[Cipher::Des, Cipher::Aes, Cipher::Rc4])
    }

    fn with_ciphers(memory_len: usize, ciphers: &[Cipher]) -> Self {
        let fake = FakeBoard::new(memory_len, 1);
        fake.board().set_ciphers(ciphers);
        let accelerator = Accelerator::open_with(fake.settings()).unwrap();
        fake.board().installs = 0;
        Self { accelerator, fake }
    }

    /// Counts the jobs of `work` with the device's counter, excluding key installations. `work` must not drop a key.
    fn count_jobs(&self, work: impl FnOnce()) -> usize {
        let count = || {
            let board = self.fake.board();
            board.register(register::JOBS) as usize - board.installs
        };
        let before = count();
        work();
        count() - before
    }

    /// As `count_jobs`, for `work` that drops its only key.
    fn count_jobs_dropping_key(&self, work: impl FnOnce()) -> usize {
        let with_release = self.count_jobs(|| {
            work();
            wait_until(|| self.fake.board().count_installed_keys() == 0);
        });
        with_release - 1
    }

    fn read_memory(&self) -> Vec<u8> {
        let sprat_cipher::DeviceSpec::Sim(directory) = self.fake.settings().device else { unreachable!() };
        std::fs::read(directory.join("memory")).unwrap()
    }

    fn create_cbc_pair(&self, rng: &mut StdRng) -> CbcPair {
        let (key, iv) = (rng.random::<[u8; 16]>().into(), rng.random::<[u8; 16]>().into());
        CbcPair {
            encryptors: (Encryptor::new(&self.accelerator, &key, &iv), cbc::Encryptor::new(&key, &iv)),
            decryptors: (Decryptor::new(&self.accelerator, &key, &iv), cbc::Decryptor::new(&key, &iv)),
            key: key.to_vec(),
        }
    }

    fn create_rc4_pair(&self, key_len: usize, rng: &mut StdRng) -> Rc4Pair {
        let key = random_bytes(key_len, rng);
        Rc4Pair(Rc4::new_from_slice(&self.accelerator, &key).unwrap(), rc4::Rc4::new_from_slice(&key).unwrap())
    }
}

impl CbcPair {
    fn encrypt(&mut self, len: usize, rng: &mut StdRng) {
        let (accelerated, reference) = &mut self.encryptors;
        assert_same_output(
            len,
            rng,
            |data| accelerated.encrypt_blocks(as_blocks_mut(data)),
            |data| reference.encrypt_blocks(as_blocks_mut(data)),
        );
        assert_eq!(accelerated.iv_state(), reference.iv_state());
    }

    fn decrypt(&mut self, len: usize, rng: &mut StdRng) {
        let (accelerated, reference) = &mut self.decryptors;
        assert_same_output(
            len,
            rng,
            |data| accelerated.decrypt_blocks(as_blocks_mut(data)),
            |data| reference.decrypt_blocks(as_blocks_mut(data)),
        );
        assert_eq!(accelerated.iv_state(), reference.iv_state());
    }
}

impl Rc4Pair {
    fn apply(&mut self, len: usize, rng: &mut StdRng) {
        assert_same_output(len, rng, |data| self.0.apply_keystream(data), |data| self.1.apply_keystream(data));
    }

    fn apply_each(&mut self, lens: impl IntoIterator<Item = usize>, rng: &mut StdRng) {
        for len in lens {
            self.apply(len, rng);
        }
    }
}

#[track_caller]
fn assert_same_output(
    len: usize,
    rng: &mut StdRng,
    accelerated: impl FnOnce(&mut [u8]),
    reference: impl FnOnce(&mut [u8]),
) {
    let mut actual = random_bytes(len, rng);
    let mut expected = actual.clone();
    accelerated(&mut actual);
    reference(&mut expected);
    assert!(actual == expected, "a wrong result in {len} bytes");
}

fn as_blocks_mut<N: cipher::array::ArraySize>(data: &mut [u8]) -> &mut [Array<u8, N>] {
    Array::slice_as_chunks_mut(data).0
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting for the condition");
        std::thread::sleep(Duration::from_micros(200));
    }
}

fn create_rng() -> StdRng {
    StdRng::seed_from_u64(2451)
}

#[test]
fn the_example_runs() {
    let fake = FakeBoard::new(1 << 20, 1);
    assert_eq!(example::run(&fake.settings().device.to_string()).unwrap().jobs, 18);
}
