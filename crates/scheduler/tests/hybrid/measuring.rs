//! The measurement of each suite's crossover, and the threshold that each policy derives from it.

use std::time::Duration;

use sprat_crypto::Direction::Seal;
use sprat_crypto::Suite;
use sprat_scheduler::Threshold::{Fixed, Measured};
use sprat_scheduler::{Clock, Policy, SuiteThreshold, Threshold};

use crate::board::Corruption;
use crate::fixture::{CPU_TIME_PER_BYTE, GCM, SECOND, SchedulerFixture, suite};

/// A board that takes as long for any packet as the CPU does for one of `even_at` bytes.
fn fixture(threshold: Threshold, only_where_faster: bool, even_at: u32) -> SchedulerFixture {
    let fixture = SchedulerFixture::new(Policy { threshold, only_where_faster }, 0);
    let mut board = fixture.board.state();
    (board.per_job, board.latency) = (CPU_TIME_PER_BYTE * even_at, Duration::ZERO);
    board.tick = board.per_job / 10;
    drop(board);
    fixture
}

fn threshold(fixture: &SchedulerFixture, name: &str) -> SuiteThreshold {
    fixture.hybrid.report().thresholds.into_iter().find(|threshold| threshold.suite == suite(name)).unwrap()
}

#[test]
fn each_policy_derives_threshold_from_crossover() {
    let cases = [
        (Measured, true, 600, Some(576)),
        (Measured, false, 1200, Some(1216)),
        (Measured, true, 10, Some(128)),
        (Measured, true, 2000, None),
        (Measured, false, 2000, Some(256)),
        (Fixed(90), true, 600, Some(90)),
        (Fixed(90), true, 2000, None),
        (Fixed(90), false, 2000, Some(90)),
    ];
    for (asked, only_where_faster, even_at, expected) in cases {
        let mut fixture = fixture(asked, only_where_faster, even_at);
        fixture.hybrid.attach().unwrap();
        assert_eq!(threshold(&fixture, GCM).bytes, expected, "{asked:?} {only_where_faster} {even_at}");
        assert_eq!(fixture.board.state().pushes > 0, asked == Measured || only_where_faster);
        let sa = fixture.sa(GCM);
        fixture.seal(&sa, &[1400]);
        let outcome = if expected.is_some() { ((0, 1), "fpga") } else { ((1, 0), "cpu") };
        assert_eq!(((fixture.get_packet_counts(), sa.key.backend()), fixture.spills()), (outcome, vec![]));
    }
}

#[test]
fn only_another_device_is_measured_again() {
    for (description, expected) in [("a test board", 576), ("a faster board", 128)] {
        let mut fixture = fixture(Measured, true, 600);
        fixture.hybrid.attach().unwrap();
        let sa = fixture.sa(GCM);
        fixture.seal(&sa, &[1400]);
        fixture.board.state().fault = Some("it is gone");
        fixture.seal(&sa, &[1400]);
        fixture.board.state().description = description;
        fixture.board.state().per_job = Duration::ZERO;
        fixture.supervise(10 * SECOND);
        assert_eq!((fixture.is_healthy(), threshold(&fixture, GCM).bytes), (true, Some(expected)));
    }
}

#[test]
fn slow_board_defers_measurements_to_first_use() {
    const EARLY: &str = "des-md5";
    const LATE: &str = "idea-md5";
    for per_job in [SECOND / 20, 100 * SECOND] {
        let mut fixture = SchedulerFixture::new(Policy { threshold: Measured, only_where_faster: false }, 0);
        fixture.board.state().suites = Suite::all().collect();
        fixture.board.state().per_job = per_job;
        fixture.sa(EARLY);
        fixture.hybrid.attach().unwrap();
        assert!(fixture.clock.now() < SECOND * 3 / 2);
        assert!(threshold(&fixture, EARLY).is_measured && !threshold(&fixture, LATE).is_measured);
        assert_eq!(fixture.sa(LATE).key.backend(), "fpga");
        assert_eq!(fixture.hybrid.run_maintenance(), None);
        assert!(threshold(&fixture, LATE).is_measured);
    }
}

#[test]
fn a_wrong_result_in_a_measurement_refuses_the_device() {
    let fixture = fixture(Measured, true, 600);
    fixture.board.state().corrupts = Some((suite(GCM), Seal, Corruption::Byte(1)));
    assert!(fixture.hybrid.attach().unwrap_err().0.contains(GCM));
    assert_eq!((fixture.is_healthy(), fixture.board.state().detaches), (false, 1));
}
