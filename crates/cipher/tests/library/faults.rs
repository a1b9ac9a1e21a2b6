use sprat_fpga::layout::{State, Status};
use sprat_fpga::testing::Board;

use super::*;

type Call = fn(&mut CbcPair, &mut Rc4Pair, &mut StdRng);

/// Stalls the board two jobs into a long buffer, applies `after_two_jobs`, and checks that the CPU completes the work.
fn assert_cpu_fallback(expected_fault: &str, after_two_jobs: impl Fn(&mut Board) + Sync) {
    let calls: [Call; 3] = [
        |modes, _, rng| modes.encrypt(60 * MAX_LENGTH, rng),
        |modes, _, rng| modes.decrypt(60 * MAX_LENGTH, rng),
        |_, streams, rng| streams.apply(60 * MAX_LENGTH + 3, rng),
    ];
    let run_call = |call: Call| {
        let (fixture, rng) = (CipherFixture::with_ciphers(64 << 10, &[Cipher::Aes, Cipher::Rc4]), &mut create_rng());
        let (mut modes, mut streams) = (fixture.create_cbc_pair(rng), fixture.create_rc4_pair(16, rng));
        modes.encrypt(512, rng);
        modes.decrypt(512, rng);
        streams.apply(300, rng);
        let mut board = fixture.fake.board();
        let last_good = board.register(register::JOBS) + 2;
        board.stall_at_job = Some(last_good);
        drop(board);
        std::thread::scope(|scope| {
            scope.spawn(|| call(&mut modes, &mut streams, rng));
            wait_until(|| fixture.fake.board().stalled);
            after_two_jobs(&mut fixture.fake.board());
        });
        modes.encrypt(512, rng);
        modes.decrypt(512, rng);
        streams.apply(2000, rng);
        let (fault, usage) = (fixture.accelerator.fault().expect("no fault").0, fixture.accelerator.usage());
        assert!(fault.starts_with("sim:") && fault.contains(expected_fault), "{fault}");
        assert!(usage.no_device_bytes > 57 * MAX_LENGTH as u64 && usage.no_key_slot_bytes == 0, "{usage:?}");
    };
    std::thread::scope(|scope| {
        for call in calls {
            scope.spawn(move || run_call(call));
        }
    });
}

#[test]
fn cpu_completes_work_after_board_disconnects() {
    assert_cpu_fallback("has gone", Board::disconnect);
}

#[test]
fn cpu_completes_work_after_board_stalls() {
    assert_cpu_fallback("does not finish", |_| ());
}

#[test]
fn cpu_completes_work_after_bus_error() {
    assert_cpu_fallback("bus_error", |board| {
        board.completion_filter = Some(Box::new(|completion| completion.status = Status::BusError as u8));
        board.stalled = false;
    });
}

#[test]
fn card_that_reads_all_ones_is_disabled() {
    let (fixture, rng) = (CipherFixture::new(), &mut create_rng());
    fixture.fake.board().corrupt = true;
    fixture.fake.board().set_register(register::IDENTITY, u32::MAX);
    fixture.create_rc4_pair(16, rng).apply(512, rng);
    assert!(fixture.accelerator.fault().unwrap().0.contains("all ones"));
}

#[test]
fn miscomputing_board_is_stopped_and_can_be_reopened() {
    for call in [CbcPair::encrypt, CbcPair::decrypt] {
        let (fixture, rng) = (CipherFixture::new(), &mut create_rng());
        fixture.fake.board().corrupt = true;
        call(&mut fixture.create_cbc_pair(rng), 3 * MAX_LENGTH, rng);
        assert!(fixture.accelerator.fault().unwrap().0.contains("computes wrongly"));
        assert_eq!(fixture.fake.board().register(register::STATE), State::Stopped as u32);
        assert!(Accelerator::open_with(fixture.fake.settings()).unwrap_err().0.contains("known answers"));
        fixture.fake.board().corrupt = false;
        Accelerator::open_with(fixture.fake.settings()).unwrap();
    }
}

/// Flips one bit in the middle of each job's output.
fn corrupt_middle_word(fixture: &CipherFixture) {
    fixture.fake.board().output_filter = Some(Box::new(|_, offset, word| {
        word[0] ^= u8::from(offset == 1000);
        true
    }));
}

#[test]
fn one_wrong_bit_in_the_middle_of_a_job_never_reaches_the_caller() {
    let calls: [Call; 3] = [
        |modes, _, rng| modes.encrypt(4096, rng),
        |modes, _, rng| modes.decrypt(4096, rng),
        |_, streams, rng| streams.apply(4099, rng),
    ];
    for call in calls {
        let (fixture, rng) = (CipherFixture::new(), &mut create_rng());
        let (mut modes, mut streams) = (fixture.create_cbc_pair(rng), fixture.create_rc4_pair(16, rng));
        call(&mut modes, &mut streams, rng);
        assert_eq!(fixture.accelerator.fault(), None);
        corrupt_middle_word(&fixture);
        call(&mut modes, &mut streams, rng);
        assert!(fixture.accelerator.fault().unwrap().0.contains("computes wrongly"));
        call(&mut modes, &mut streams, rng);
    }
}

#[test]
fn without_full_verification_only_the_ends_of_a_cbc_job_are_recomputed() {
    let (mut fixture, rng) = (CipherFixture::new(), &mut create_rng());
    fixture.accelerator = fixture.accelerator.without_full_verification();
    let (mut modes, mut streams) = (fixture.create_cbc_pair(rng), fixture.create_rc4_pair(16, rng));
    modes.encrypt(4096, rng);
    streams.apply(4096, rng);

    corrupt_middle_word(&fixture);
    let mut data = [0; 4096];
    streams.0.apply_keystream(&mut data);
    streams.1.apply_keystream(&mut data);
    modes.decryptors.0.decrypt_blocks(as_blocks_mut(&mut [0; 4096]));
    assert_eq!((data[1000], fixture.accelerator.fault()), (1, None));

    fixture.fake.board().corrupt = true;
    modes.encrypt(4096, rng);
    assert!(fixture.accelerator.fault().unwrap().0.contains("computes wrongly"));
}

#[test]
fn cipher_missing_from_image_runs_on_cpu() {
    let (fixture, rng) = (CipherFixture::with_ciphers(1 << 20, &[Cipher::Idea]), &mut create_rng());
    let (mut modes, mut streams) = (fixture.create_cbc_pair(rng), fixture.create_rc4_pair(16, rng));
    let work = || {
        modes.encrypt(512, rng);
        modes.decrypt(512, rng);
        streams.apply(512, rng);
    };
    assert_eq!(fixture.count_jobs(work), 0);
    assert_eq!((fixture.accelerator.usage().unsupported_bytes, fixture.accelerator.fault()), (3 * 512, None));
}

#[test]
fn device_is_locked_until_last_cipher_is_dropped() {
    let (fixture, rng) = (CipherFixture::new(), &mut create_rng());
    let mut modes = fixture.create_cbc_pair(rng);
    let CipherFixture { accelerator, fake } = fixture;
    drop(accelerator);
    assert!(Accelerator::open_with(fake.settings()).unwrap_err().0.contains("in use"));
    modes.encrypt(512, rng);
    assert_eq!(fake.board().count_installed_keys(), 1);
    drop(modes);
    assert_eq!(fake.board().count_installed_keys(), 0);
    Accelerator::open_with(fake.settings()).unwrap();
}

#[test]
fn bad_names_and_lengths_are_errors() {
    assert!(Accelerator::open("/dev/uio0").unwrap_err().0.contains("names no device"));
    let CipherFixture { accelerator, fake: _fake } = CipherFixture::new();
    assert!(Encryptor::<Aes128>::new_from_slices(&accelerator, &[0; 24], &[0; 16]).is_err());
    assert!(Decryptor::<Aes128>::new_from_slices(&accelerator, &[0; 16], &[0; 8]).is_err());
    assert!(Encryptor::<des::TdesEde2>::new_from_slices(&accelerator, &[0; 3], &[0; 8]).is_err());
    assert!(Rc4::new_from_slice(&accelerator, &[]).is_err());
}
