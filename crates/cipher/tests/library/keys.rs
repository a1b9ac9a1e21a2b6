use cipher::InnerIvInit;
use sprat_cipher::Keyed;

use super::*;

#[test]
fn excess_keys_run_on_cpu_and_evict_idle_keys() {
    let (fixture, rng) = (CipherFixture::new(), &mut create_rng());
    let mut all: Vec<_> = (0..SLOTS + 6).map(|_| fixture.create_cbc_pair(rng)).collect();
    for modes in &mut all {
        modes.encrypt(256, rng);
    }
    let usage = fixture.accelerator.usage();
    assert_eq!((usage.jobs, usage.no_key_slot_bytes), (SLOTS as u64, 6 * 256));

    for _ in 0..300 {
        all[SLOTS].encrypt(256, rng);
    }
    assert_eq!(fixture.count_jobs(|| all[SLOTS].encrypt(256, rng)), 1);
    for modes in &mut all {
        modes.encrypt(256, rng);
    }
    assert_eq!(fixture.accelerator.fault(), None);
}

#[test]
fn messages_that_share_a_key_share_its_slot() {
    let fixture = CipherFixture::new();
    let keyed = Keyed::<Aes128>::new(&fixture.accelerator, &[1; 16].into());
    for iv in (0..5).map(|byte| [byte; 16].into()) {
        let mut data = [3; 256];
        Encryptor::inner_iv_init(keyed.clone(), &iv).encrypt_blocks(as_blocks_mut(&mut data));
        Decryptor::inner_iv_init(keyed.clone(), &iv).decrypt_blocks(as_blocks_mut(&mut data));
        assert_eq!(data, [3; 256]);
    }
    assert_eq!((keyed.is_supported(), fixture.accelerator.usage().jobs, fixture.fake.board().installs), (true, 10, 1));
}

#[test]
fn unsupported_key_length_runs_on_cpu() {
    let (fixture, rng) = (CipherFixture::with_ciphers(1 << 20, &[Cipher::Cast5, Cipher::Rc4]), &mut create_rng());
    assert!(!Keyed::<cast5::Cast5>::new_from_slice(&fixture.accelerator, &[1; 10]).unwrap().is_supported());
    for key_len in [5, 256] {
        fixture.create_rc4_pair(key_len, rng).apply(512, rng);
    }
    assert_eq!(fixture.accelerator.usage().unsupported_bytes, 1024);
}

fn are_buffers_zeroed(fixture: &CipherFixture) -> bool {
    // `docs/fpga/registers.md` gives the size of the rings.
    let rings_len = 288 << fixture.fake.board().register(register::RING_ORDER);
    fixture.read_memory()[rings_len..].iter().all(|&byte| byte == 0)
}

#[test]
fn packet_memory_and_slots_are_wiped() {
    let (fixture, rng) = (CipherFixture::new(), &mut create_rng());
    let (mut modes, mut streams) = (fixture.create_cbc_pair(rng), fixture.create_rc4_pair(32, rng));
    modes.encrypt(512, rng);
    modes.decrypt(3 * MAX_LENGTH, rng);
    streams.apply(999, rng);
    assert!(are_buffers_zeroed(&fixture));
    assert_eq!(fixture.fake.board().count_installed_keys(), 3);
    drop((modes, streams));
    wait_until(|| fixture.fake.board().count_installed_keys() == 0);
}

#[test]
fn packet_memory_is_wiped_after_board_disconnects() {
    let (fixture, rng) = (CipherFixture::new(), &mut create_rng());
    let mut modes = fixture.create_cbc_pair(rng);
    let key = modes.key.clone();
    fixture.fake.board().stalled = true;
    std::thread::scope(|scope| {
        scope.spawn(|| modes.encrypt(512, rng));
        wait_until(|| fixture.read_memory().chunks(16).any(|chunk| chunk == key));
        fixture.fake.board().disconnect();
    });
    assert!(are_buffers_zeroed(&fixture));
}
