use sprat_fpga::layout::{Completion, State, Status, register};

use super::*;

/// Returns the first error after the board has modified the completions of four packets.
fn fault_after(
    key_is_loaded: bool,
    completion_filter: impl FnMut(&mut Completion) + Send + 'static,
) -> Result<(), Fault> {
    let (fixture, rng) = (DriverFixture::new(), &mut rng());
    let (sa, mut ring) = (fixture.sa("aes128gcm16", rng), fixture.ring());
    if key_is_loaded {
        sa.round_trip(&mut *ring, rng).unwrap();
    }
    fixture.fake.board().completion_filter = Some(Box::new(completion_filter));
    let packet = sa.make_plaintext_packet(64, rng);
    (0..4).for_each(|ticket| sa.push(&mut *ring, ticket, &packet).unwrap());
    ring.ring_doorbell();
    let fault = wait_for_value(|| {
        if let Ok(Some(_)) = ring.poll() {
            packet.clone().take_and_check(&mut *ring);
        }
        fixture.attachment.progress().err()
    });
    assert_eq!((ring.poll(), sa.push(&mut *ring, 0, &packet)), (Err(fault.clone()), Err(SubmitError::Full)));
    assert_eq!(fixture.attachment.detach(), Ok(()));
    Err(fault)
}

#[test]
fn an_index_that_was_never_submitted_is_a_fault() {
    // An index one ring length ahead refers to an entry that is in use.
    for distance in [4, 256, 0x8000, 0xff00] {
        let completion_filter =
            move |completion: &mut Completion| completion.index = completion.index.wrapping_add(distance);
        assert_error_contains(fault_after(true, completion_filter), "does not have");
    }
}

#[test]
fn a_repeated_index_is_a_fault() {
    let mut first = None;
    let repeat = move |completion: &mut Completion| completion.index = *first.get_or_insert(completion.index);
    assert_error_contains(fault_after(true, repeat), "the device completed a job");
}

#[test]
fn a_status_that_a_good_job_cannot_have_is_a_fault() {
    for status in 1..Status::ALL.len() as u8 {
        assert_error_contains(fault_after(true, move |completion| completion.status = status), "a good packet");
        assert_error_contains(fault_after(false, move |completion| completion.status = status), "a good key job");
    }
}

#[test]
fn an_unknown_status_or_a_reserved_bit_is_a_fault() {
    assert_error_contains(fault_after(true, |completion| completion.status = 10), "malformed");
    assert_error_contains(fault_after(true, |completion| completion.reserved = 1 << 38), "malformed");
}

#[test]
fn a_wrong_phase_is_a_fault() {
    assert_error_contains(fault_after(true, |completion| completion.phase ^= 1), "not in packet memory");
}

#[test]
fn progress_changes_only_with_work() {
    let (fixture, rng) = (DriverFixture::new(), &mut rng());
    let progress = || (fixture.fake.board(), fixture.attachment.progress().unwrap()).1;
    let (sa, before) = (fixture.sa("des-md5", rng), progress());
    assert_eq!(progress(), before);
    sa.round_trip(&mut *fixture.ring(), rng).unwrap();
    let after = progress();
    fixture.fake.board().set_register(register::STEPS, 1);
    assert!(after != before && progress() != after);
}

#[test]
fn error_registers_make_progress_fail() {
    for (register, value, expected) in [
        (register::STATE, State::Stopping as u32, "is stopping"),
        (register::STATE, 9, "unknown state"),
        (register::STEPS, u32::MAX, "all ones"),
        (register::LOST_COMPLETIONS, 1, "cannot write to packet memory"),
    ] {
        let fixture = DriverFixture::new();
        fixture.fake.board().set_register(register, value);
        assert_error_contains(fixture.attachment.progress(), expected);
    }
}

#[test]
fn disconnect_is_detected_with_and_without_interrupts() {
    for interrupts in [false, true] {
        let fixture = DriverFixture::with(1 << 20, interrupts, 1);
        fixture.fake.board().disconnect();
        assert_error_contains(wait_for_ticket(&mut *fixture.ring()), "has gone");
        assert_error_contains(fixture.attachment.progress(), "has gone");
        assert_error_contains(fixture.attachment.detach(), "has gone");
    }
}
