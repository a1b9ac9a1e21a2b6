//! Failover from a device that fails, stalls or is slow, and its recovery.

use std::time::{Duration, Instant};

use sprat_crypto::Backend;
use sprat_crypto::Direction::Seal;
use sprat_scheduler::{Clock, Health, Spill};

use crate::board::InjectedFault;
use crate::fixture::{self, FIXED, GCM, SECOND, SchedulerFixture};
use crate::log;

#[test]
fn a_fault_drops_the_device_for_every_queue_with_one_log_line() {
    let mut fixture = SchedulerFixture::attached();
    let sa = fixture.sa(GCM);
    let (mut other, others) = (fixture.hybrid.open_queue(), fixture.packets(&sa, Seal, &[1400; 3]));
    assert!(other.submit(fixture::batch(Seal, &others)).is_ok());
    let packets = fixture.submit(&sa, &[1400, 52, 1400]);
    fixture.board.state().next_injected_fault = Some(InjectedFault::Fault);
    fixture.wait(&packets);
    fixture::check(&other.poll().unwrap(), &others);
    fixture.seal(&sa, &[1400, 52]);
    assert_eq!(
        (fixture.get_packet_counts(), fixture.spills()),
        ((8, 0), vec![(Spill::NoDevice, 1), (Spill::Redone, 5)])
    );
    assert_eq!((fixture.hybrid.report().health, fixture.hybrid.report().failovers), (Health::Failed, 1));
    log::expect(&["a bad completion"]);

    assert_eq!(fixture.supervise(10 * SECOND), SECOND);
    fixture.seal(&sa, &[1400]);
    assert_eq!(fixture.get_packet_counts(), (8, 1));
    assert_eq!(fixture.hybrid.report().last_fault.unwrap().0, "a bad completion");
    log::expect(&["back in use: a test board"]);
}

#[test]
fn a_fault_is_noticed_with_no_job_in_flight() {
    let mut fixture = SchedulerFixture::attached();
    let sa = fixture.sa(GCM);
    fixture.seal(&sa, &[1400]);
    fixture.board.state().fault = Some("it is gone");
    fixture.seal(&sa, &[1400]);
    log::expect(&["it is gone"]);
}

#[test]
fn unknown_ticket_causes_failover_and_failed_job_is_rerun() {
    use InjectedFault::*;
    for (injected_fault, survives) in
        [(UnknownBatch, false), (UnknownJob, false), (Twice, false), (Error, true), (NoOutcome, true)]
    {
        let mut fixture = SchedulerFixture::attached();
        let sa = fixture.sa(GCM);
        fixture.seal(&sa, &[1400]);
        fixture.board.state().next_injected_fault = Some(injected_fault);
        fixture.seal(&sa, &[1400; 3]);
        assert_eq!(fixture.is_healthy(), survives, "{injected_fault:?}");
        assert_eq!(fixture.spills(), [(Spill::Redone, fixture.get_packet_counts().0)]);
    }
}

#[test]
fn stalled_device_times_out_after_500_ms_with_few_register_reads() {
    let mut fixture = SchedulerFixture::attached();
    let sa = fixture.sa(GCM);
    fixture.board.state().latency = SECOND / 50;
    fixture.seal(&sa, &[1400; 3]);
    assert_eq!(fixture.board.state().progress_reads, 0);

    fixture.board.state().is_stalled = true;
    let started = fixture.clock.now();
    fixture.seal(&sa, &[1400; 3]);
    assert!((500..560).contains(&(fixture.clock.now() - started).as_millis()));
    assert!(fixture.board.state().progress_reads < 25);
    fixture.supervise(30 * SECOND);
    log::expect(&["no progress for 500 ms"]);
    let report = fixture.hybrid.report();
    assert_eq!(
        (report.quarantine.unwrap().0, report.attach_error.unwrap().0),
        ("it did not stop".into(), "no answer".into())
    );
    assert_eq!(fixture.board.state().attempts, 31);

    fixture.board.state().is_stalled = false;
    assert!(fixture.supervise(10 * SECOND) <= SECOND && fixture.is_healthy());
    assert_eq!((fixture.hybrid.report().quarantine, fixture.hybrid.report().attach_error), (None, None));
    log::expect(&["back in use"]);
}

#[test]
fn a_slow_job_is_waited_for_but_not_a_lost_one() {
    let mut fixture = SchedulerFixture::attached();
    let sa = fixture.sa(GCM);
    fixture.board.state().latency = 40 * SECOND;
    fixture.seal(&sa, &[1400]);
    fixture.seal(&sa, &[1400]);
    assert_eq!(fixture.get_packet_counts(), (0, 2));
    fixture.board.state().next_injected_fault = Some(InjectedFault::Lost);
    fixture.seal(&sa, &[1400]);
    log::expect(&["left a job unfinished"]);
}

#[test]
fn time_without_polls_does_not_count_towards_stall() {
    let mut fixture = SchedulerFixture::attached();
    let sa = fixture.sa(GCM);
    fixture.board.state().is_stalled = true;
    let packets = fixture.submit(&sa, &[1400]);
    for pause in [SECOND / 20, SECOND / 20, 60 * SECOND, SECOND / 20] {
        fixture.clock.advance(pause);
        assert!(fixture.queue.poll().is_none());
    }
    fixture.board.state().is_stalled = false;
    fixture.wait(&packets);
    assert_eq!(fixture.get_packet_counts(), (0, 1));
}

#[test]
fn each_distinct_attach_error_is_logged_once() {
    let fixture = SchedulerFixture::new(FIXED, 0);
    fixture.board.state().attach_error = Some("no such file");
    assert_eq!(fixture.hybrid.attach().unwrap_err().0, "no such file");
    for cause in ["no such file", "wrong answers", "no such file", "wrong answers"] {
        fixture.board.state().attach_error = Some(cause);
        fixture.supervise(5 * SECOND);
    }
    log::expect(&["wrong answers"]);
    fixture.board.state().attach_error = None;
    fixture.supervise(5 * SECOND);
    log::expect(&["now in use"]);
    assert_eq!(fixture.hybrid.run_maintenance(), None);
}

#[test]
fn stop_detaches_permanently_without_packet_loss() {
    let mut fixture = SchedulerFixture::attached();
    let sa = fixture.sa(GCM);
    let packets = fixture.submit(&sa, &[1400; 3]);
    fixture.hybrid.stop();
    fixture.wait(&packets);
    assert!(fixture.hybrid.run_maintenance().is_none() && fixture.hybrid.attach().is_err());
    assert_eq!((fixture.hybrid.report().health, fixture.hybrid.report().failovers), (Health::Detached, 0));
    assert_eq!(fixture.board.state().detaches, 1);
    log::expect(&[]);
}

#[test]
fn the_supervising_thread_wakes_for_a_failure_and_ends_at_stop() {
    let mut fixture = SchedulerFixture::attached();
    let sa = fixture.sa(GCM);
    let packets = fixture.packets(&sa, Seal, &[1400]);
    let SchedulerFixture { hybrid, board, clock, queue, .. } = &mut fixture;
    std::thread::scope(|scope| {
        scope.spawn(|| hybrid.supervise());
        board.state().next_injected_fault = Some(InjectedFault::Fault);
        queue.finish(fixture::batch(Seal, &packets));
        let deadline = Instant::now() + 60 * SECOND;
        while board.state().attempts < 2 && Instant::now() < deadline {
            clock.advance(SECOND);
            std::thread::sleep(Duration::from_millis(10));
        }
        hybrid.stop();
    });
    let state = fixture.board.state();
    assert_eq!((state.attempts, state.detaches), (2, 2));
}
