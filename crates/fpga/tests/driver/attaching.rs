use sprat_fpga::layout::{Cipher, Hash, Opcode, State, register};

use super::*;

fn fake() -> FakeBoard {
    FakeBoard::new(1 << 20, 1)
}

#[test]
fn unknown_device_is_rejected_before_any_write() {
    for (register, value, expected) in [
        (register::IDENTITY, 0x1234, "no sprat accelerator"),
        (register::IDENTITY, u32::MAX, "all ones"),
        (register::VERSION, 1, "version 1, and this sprat knows version 2; rebuild the bitstream"),
        (register::VERSION, 3, "version 3"),
        (register::SLOTS, 300, "300 key slots"),
        (register::RINGS, 0, "0 ring pairs"),
        (register::CIPHERS, 0, "no ESP suite"),
    ] {
        let fake = fake();
        fake.board().set_register(register, value);
        fake.board().set_register(register::ENABLE, 2);
        assert_error_contains(fake.fpga(false).attach(), expected);
        assert_eq!(fake.board().register(register::ENABLE), 2);
    }
}

#[test]
fn insufficient_memory_is_rejected() {
    assert_error_contains(FakeBoard::new(28 << 10, 1).fpga(false).attach(), "at least 32768");
}

#[test]
fn board_with_wrong_results_is_rejected_and_stopped() {
    let fake = fake();
    fake.board().corrupt = true;
    assert_error_contains(fake.fpga(false).attach(), "gave a wrong answer");
    assert_eq!(fake.board().register(register::STATE), State::Stopped as u32);
    fake.board().corrupt = false;
    fake.board().output_filter = Some(Box::new(|descriptor, offset, word| {
        word[0] ^= u8::from(descriptor.opcode == Opcode::Open as u8 && offset >= descriptor.length.into());
        true
    }));
    assert_error_contains(fake.fpga(false).attach(), "rejected a good packet");
}

#[test]
fn memory_is_not_written_before_reset_is_confirmed() {
    let (fake, pattern) = (fake(), vec![0xa5; 1 << 20]);
    let sprat_fpga::DeviceSpec::Sim(directory) = fake.settings().device else { unreachable!() };
    std::fs::write(directory.join("memory"), &pattern).unwrap();
    fake.board().set_register(register::STATE, State::Stopping as u32);
    assert_error_contains(fake.fpga(false).attach(), "still stopping");
    assert!(std::fs::read(directory.join("memory")).unwrap() == pattern);
    fake.board().set_register(register::STATE, State::Stopped as u32);
    fake.fpga(false).attach().unwrap();
}

#[test]
fn only_the_cores_that_are_present_are_used() {
    let fake = fake();
    fake.board().set_register(register::CIPHERS, 1 << Cipher::Des as u32);
    fake.board().set_register(register::HASHES, 1 << Hash::Md5 as u32);
    let suites = fake.fpga(false).self_test().unwrap().suites;
    assert_eq!(suites.iter().map(|(suite, _)| suite.to_string()).collect::<Vec<_>>(), ["3des-md5", "des-md5"]);

    let fpga = fake.fpga(false);
    let (fixture, rng) = (DriverFixture { attachment: fpga.attach().unwrap(), fpga, fake }, &mut rng());
    for suite in ["aes128gcm16", "des-sha1", "des-sha512", "chacha20poly1305"] {
        assert!(!fixture.attachment.supports(suite.parse().unwrap()));
        assert_eq!(fixture.sa(suite, rng).round_trip(&mut *fixture.ring(), rng), Err(SubmitError::Unsupported));
    }
}

#[test]
fn self_test_passes_with_minimum_memory() {
    assert_eq!(FakeBoard::new(32 << 10, 1).fpga(true).self_test().unwrap().suites.len(), 39);
}

#[test]
fn every_core_is_tried_at_attach_and_in_the_self_test() {
    let fake = fake();
    for &core in &Cipher::ALL[1..] {
        fake.board().set_ciphers(&[Cipher::Des, core]);
        fake.board().broken_core = Some(core);
        assert_error_contains(fake.fpga(false).attach(), "gave a wrong answer");
        assert_error_contains(fake.fpga(false).attach_raw(), "gave a wrong answer");
        assert_error_contains(fake.fpga(false).self_test(), "gave a wrong answer");
    }
}

#[test]
fn image_without_esp_suite_attaches_only_for_raw_ciphers() {
    let fake = fake();
    fake.board().set_ciphers(&[Cipher::Rc4, Cipher::Rc6, Cipher::Mars]);
    assert_error_contains(fake.fpga(false).attach(), "no ESP suite");
    assert_eq!(fake.fpga(false).attach_raw().unwrap().ciphers().count(), 10);
    let report = fake.fpga(false).self_test().unwrap();
    assert!(report.suites.is_empty() && report.ciphers.len() == 10 && report.to_string().contains("rc4_64 alone"));
}

#[test]
fn board_has_one_owner_and_many_readers() {
    let (fixture, rng) = (DriverFixture::new(), &mut rng());
    assert_error_contains(fixture.fake.fpga(false).attach(), "in use by another process");
    let info = sprat_fpga::info(sprat_fpga::open(&fixture.fake.settings()).unwrap()).unwrap().to_string();
    assert!(["running", "des idea aes", "in use"].iter().all(|expected| info.contains(expected)), "{info}");
    fixture.sa("des-md5", rng).round_trip(&mut *fixture.ring(), rng).unwrap();
}

#[test]
fn detached_rings_fail_and_do_not_block_next_attach() {
    let (fixture, rng) = (DriverFixture::new(), &mut rng());
    let (sa, mut old) = (fixture.sa("aes128gcm16", rng), fixture.ring());
    let mut packet = sa.make_plaintext_packet(100, rng);
    sa.push(&mut *old, 7, &packet).unwrap();
    old.ring_doorbell();
    assert_eq!(wait_for_ticket(&mut *old), Ok(7));
    assert_eq!((fixture.attachment.detach(), fixture.fake.board().count_installed_keys()), (Ok(()), 0));

    let mut new = fixture.fpga.attach().unwrap().open_ring();
    let before = packet.bytes.clone();
    assert_eq!((old.take(&mut packet.bytes), &packet.bytes), (JobStatus::Failed, &before));
    assert_eq!(sa.push(&mut *old, 0, &packet), Err(SubmitError::Full));
    assert_error_contains(old.poll(), "detached");
    drop(old);
    sa.round_trip(&mut *new, rng).unwrap();
    drop(sa);
    wait_until(|| fixture.fake.board().count_installed_keys() == 0);
}
