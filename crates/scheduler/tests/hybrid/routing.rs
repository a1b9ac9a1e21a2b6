//! Which packets go where, and how they are counted.

use std::task::Waker;

use sprat_crypto::Direction::{Open, Seal};
use sprat_crypto::device::SubmitError;
use sprat_crypto::{Backend, OrderedQueue, Suite};
use sprat_scheduler::{Policy, Spill, Threshold, Volume};

use crate::fixture::{self, CBC, CHACHA, FIXED, GCM, SchedulerFixture, total_len};

/// The device has half of the suites.
fn attach_partial_device() -> SchedulerFixture {
    let fixture = SchedulerFixture::new(Policy { threshold: Threshold::Fixed(16), ..FIXED }, 0);
    fixture.board.state().suites = Suite::all().step_by(2).collect();
    fixture.hybrid.attach().unwrap();
    fixture
}

#[test]
#[ignore = "requires SPRAT_VECTORS"]
fn hybrid_backend_matches_external_vectors() {
    let fixture = attach_partial_device();
    sprat_crypto::testing::check_external_answers(&fixture.hybrid);
    assert!(fixture.is_healthy());
}

#[test]
fn passes_the_conformance_suite() {
    let fixture = attach_partial_device();
    sprat_crypto::testing::conformance(&fixture.hybrid);
    let (on_cpu, on_device) = fixture.get_packet_counts();
    assert!(on_cpu > 1000 && on_device > 1000 && fixture.is_healthy());
}

#[test]
fn large_packets_go_to_the_device_with_one_doorbell_and_are_counted_exactly() {
    let mut fixture = SchedulerFixture::attached();
    let sa = fixture.sa(GCM);
    let sealed = fixture.seal(&sa, &[52, 127, 128, 1400, 1400]);
    assert_eq!(fixture.board.state().doorbells, 1);
    let opened = fixture.packets(&sa, Open, &[52, 1400]);
    assert!(fixture.run(Open, &opened));
    let ack = fixture.seal(&sa, &[52]);
    assert_eq!(fixture.board.state().doorbells, 2);

    // A closed queue's counts stay.
    fixture.queue = fixture.hybrid.open_queue();
    fixture.queue = fixture.hybrid.open_queue();
    let report = fixture.hybrid.report();
    let bytes = total_len(&sealed[2..]) + total_len(&opened[1..]);
    assert_eq!(report.backends["fpga"], Volume { packets: 4, bytes, batches: 2, largest_batch: 3 });
    let bytes = total_len(&sealed[..2]) + total_len(&opened[..1]) + total_len(&ack);
    assert_eq!(report.backends["cpu"], Volume { packets: 4, bytes, batches: 3, largest_batch: 2 });
    assert_eq!((report.spot_checks, fixture.spills()), (2, vec![]));
}

#[test]
fn padding_counts_towards_the_threshold() {
    let mut fixture = SchedulerFixture::attached();
    let sa = fixture.sa(CBC);
    fixture.seal(&sa, &[126, 127]);
    assert_eq!(fixture.get_packet_counts(), (1, 1));
}

#[test]
fn truncated_packet_fails_on_cpu() {
    let mut fixture = SchedulerFixture::attached();
    let sa = fixture.sa(CBC);
    let mut packets = fixture.packets(&sa, Open, &[1400, 1400]);
    packets[0].truncate(1001);
    packets[1].truncate(3);
    assert!(fixture.run(Open, &packets));
    assert_eq!((fixture.get_packet_counts(), fixture.spills()), ((2, 0), vec![]));
}

#[test]
fn what_the_device_cannot_take_spills_by_cause() {
    let mut fixture = SchedulerFixture::attached();
    let (sa, lacking) = (fixture.sa(GCM), fixture.sa(CHACHA));
    fixture.board.state().ring_len = 3;
    fixture.seal(&sa, &[1400; 4]);
    fixture.seal(&lacking, &[1400; 3]);
    fixture.seal(&sa, &[70_000]);
    for (refusal, lens) in [(SubmitError::NoKeySlot, &[1400, 1400, 52][..]), (SubmitError::Unsupported, &[1400; 3])] {
        fixture.board.state().refusal = Some(refusal);
        fixture.seal(&sa, lens);
    }
    let spills = vec![(Spill::RingFull, 1), (Spill::NoKeySlot, 2), (Spill::UnsupportedSuite, 3), (Spill::Shape, 4)];
    assert_eq!((fixture.get_packet_counts(), fixture.spills()), ((11, 3), spills));
}

#[test]
fn a_key_names_the_device_only_if_that_takes_its_suite() {
    let mut fixture = SchedulerFixture::new(FIXED, 0);
    let early = fixture.sa(GCM);
    fixture.hybrid.attach().unwrap();
    assert_eq!([&early, &fixture.sa(GCM), &fixture.sa(CHACHA)].map(|sa| sa.key.backend()), ["cpu", "fpga", "cpu"]);
    fixture.seal(&early, &[1400]);
    assert_eq!(fixture.get_packet_counts(), (0, 1));
}

#[test]
fn an_ack_waits_for_the_large_packets_before_it() {
    let mut fixture = SchedulerFixture::attached();
    let sa = fixture.sa(GCM);
    fixture.board.state().latency = fixture::SECOND / 10;
    let mut lane = OrderedQueue::new(fixture.hybrid.open_queue(), Vec::new());
    assert!(!lane.wake_on_finish(Waker::noop()));
    for len in [1400, 52] {
        lane.submit(fixture::batch(Seal, &fixture.packets(&sa, Seal, &[len])), len);
    }
    assert!(lane.take_finished().is_none() && lane.wake_on_finish(Waker::noop()));
    assert_eq!(fixture.get_packet_counts(), (1, 0));
    fixture.clock.advance(fixture::SECOND);
    assert_eq!(lane.take_finished().unwrap().1, 1400);
    assert!(!lane.wake_on_finish(Waker::noop()));
    assert_eq!(lane.take_finished().unwrap().1, 52);
}
