//! `sprat-cipher` on each image. Opening a device already gives known answers for every length of key.

use cipher::consts::U24;
use cipher::{
    Array, BlockCipherDecrypt, BlockCipherEncrypt, BlockModeDecrypt, BlockModeEncrypt, KeyInit, KeyIvInit, StreamCipher,
};
use sprat_cipher::{Accelerated, Accelerator, Decryptor, Encryptor, Mars, Rc4, Rc6};
use sprat_crypto::testing::random_bytes;
use sprat_fpga::layout::{MAX_LENGTH, register};

use super::Board;

struct LibraryFixture {
    accelerator: Accelerator,
    board: Board,
    /// A key that was dropped would be erased by a job, at any moment.
    keys: Vec<Box<dyn std::any::Any>>,
    /// The expected value of the device's job counter.
    jobs: u64,
}

impl LibraryFixture {
    fn new(image: &str) -> Self {
        let board = Board::start(image);
        let accelerator = Accelerator::open_with(board.settings()).unwrap();
        Self { jobs: board.read_synchronized_job_count(), accelerator, board, keys: Vec::new() }
    }

    fn round_trip<C: Accelerated + BlockCipherEncrypt + BlockCipherDecrypt + 'static>(&mut self, len: usize) {
        let [key, iv, plain] = [C::key_size(), C::block_size(), len].map(|len| random_bytes(len, &mut rand::rng()));
        let (mut data, mut expected) = (plain.clone(), plain.clone());
        let mut encryptor = Encryptor::<C>::new_from_slices(&self.accelerator, &key, &iv).unwrap();
        let mut decryptor = Decryptor::<C>::new_from_slices(&self.accelerator, &key, &iv).unwrap();
        let mut on_cpu = cbc::Encryptor::<C>::new_from_slices(&key, &iv).unwrap();
        on_cpu.encrypt_blocks(Array::slice_as_chunks_mut(&mut expected).0);
        encryptor.encrypt_blocks(Array::slice_as_chunks_mut(&mut data).0);
        assert!(data == expected);
        decryptor.decrypt_blocks(Array::slice_as_chunks_mut(&mut data).0);
        assert!(data == plain);
        self.keys.push(Box::new((encryptor, decryptor)));
        self.expect(2 + 2 * len.div_ceil(MAX_LENGTH));
    }

    /// Installs count as jobs.
    #[track_caller]
    fn expect(&mut self, more_jobs: usize) {
        self.jobs += more_jobs as u64;
        assert_eq!((self.accelerator.fault(), self.board.read_synchronized_job_count()), (None, self.jobs));
    }
}

#[test]
fn compact_image_matches_cpu_ciphers() {
    let mut fixture = LibraryFixture::new("compact");
    fixture.round_trip::<des::TdesEde3>(512);
    fixture.round_trip::<idea::Idea>(256);
    fixture.round_trip::<aes::Aes128>(MAX_LENGTH + 16);

    // The CPU takes over from a board that flips bits.
    fixture.board.send_command("corrupt");
    let mut encryptor = Encryptor::<des::TdesEde3>::new(&fixture.accelerator, &[1; 24].into(), &[2; 8].into());
    let mut blocks = [Array::from([3; 8]); 32];
    encryptor.encrypt_blocks(&mut blocks);
    cbc::Decryptor::<des::TdesEde3>::new(&[1; 24].into(), &[2; 8].into()).decrypt_blocks(&mut blocks);
    assert_eq!((blocks, fixture.accelerator.usage().no_device_bytes), ([[3; 8].into(); 32], 256));
}

#[test]
fn alternative_image_matches_cpu_ciphers() {
    let mut fixture = LibraryFixture::new("alternative");
    fixture.round_trip::<cast5::Cast5>(256);
    fixture.round_trip::<serpent::Serpent>(256);
    fixture.round_trip::<twofish::Twofish>(256);
}

#[test]
fn research_image_matches_cpu_ciphers() {
    let mut fixture = LibraryFixture::new("research");
    fixture.round_trip::<Rc6<U24>>(256);
    fixture.round_trip::<Mars>(256);
    fixture.round_trip::<idea::Idea>(256);

    // Two streams start on the CPU, move to the device, and then take two unaligned buffers concurrently.
    let keys = [8, 24].map(|len| random_bytes(len, &mut rand::rng()));
    let mut streams = keys.each_ref().map(|key| Rc4::new_from_slice(&fixture.accelerator, key).unwrap());
    let mut on_cpu = keys.map(|key| rc4::Rc4::new_from_slice(&key).unwrap());
    for (len, jobs) in [(13, 0), (1001, 2 + 2), (301, 2)] {
        let mut data = [vec![0; len], vec![0; len]];
        Rc4::apply_many(streams.iter_mut().zip(data.iter_mut().map(Vec::as_mut_slice)));
        on_cpu.iter_mut().zip(&mut data).for_each(|(stream, data)| stream.apply_keystream(data));
        assert!(data.concat().iter().all(|&byte| byte == 0));
        fixture.expect(jobs);
    }
}

impl Board {
    /// The register file lags behind the RTL until the board has handled a command.
    fn read_synchronized_job_count(&self) -> u64 {
        self.send_command("status");
        self.register(register::JOBS)
    }

    fn send_command(&self, action: &str) {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_sprat-sim"));
        assert!(command.arg(&self.path).args(["--tell", action]).output().unwrap().status.success());
    }
}
