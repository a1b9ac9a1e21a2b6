//! A device that begins to compute wrongly.

use sprat_crypto::Direction::{Open, Seal};
use sprat_crypto::JobStatus;
use sprat_scheduler::Clock;

use crate::board::Corruption;
use crate::fixture::{CBC, GCM, SECOND, SchedulerFixture, suite};
use crate::log;

#[test]
fn wrong_result_in_low_rate_suite_is_detected_and_replaced() {
    let kinds = [
        (Seal, Corruption::Byte(1)),
        (Seal, Corruption::Byte(100)),
        (Seal, Corruption::Verdict(JobStatus::Failed)),
        (Open, Corruption::Byte(100)),
        (Open, Corruption::Verdict(JobStatus::AuthenticationFailed)),
        (Open, Corruption::Verdict(JobStatus::Done)),
    ];
    for (direction, corruption) in kinds {
        let mut fixture = SchedulerFixture::attached();
        let (busy, quiet) = (fixture.sa(GCM), fixture.sa(CBC));
        let mut packets = fixture.packets(&quiet, direction, &[200]);
        if let Corruption::Verdict(JobStatus::Done) = corruption {
            packets[0].forge();
        }
        assert!(fixture.run(direction, &packets));
        fixture.board.state().corrupts = Some((suite(CBC), direction, corruption));
        let (started, mut was_right) = (fixture.clock.now(), false);
        while fixture.is_healthy() {
            assert!(fixture.clock.now() - started < SECOND / 2, "{direction:?} {corruption:?}");
            fixture.clock.advance(SECOND / 50);
            fixture.seal(&busy, &[200; 20]);
            was_right = fixture.run(direction, &packets);
        }
        assert!(was_right && fixture.hybrid.report().failed_spot_checks == 1);
        log::expect(&["failed a spot check"]);
    }
}

#[test]
fn at_speed_about_one_packet_in_a_hundred_is_checked() {
    let mut fixture = SchedulerFixture::attached();
    let sa = fixture.sa(GCM);
    let packets = fixture.packets(&sa, Seal, &[200; 100]);
    assert!((0..100).all(|_| fixture.run(Seal, &packets)));
    assert!((50..=100).contains(&fixture.hybrid.report().spot_checks));
    assert_eq!(fixture.get_packet_counts(), (0, 10_000));
}

#[test]
fn repeated_spot_check_failures_increase_backoff() {
    let mut fixture = SchedulerFixture::attached();
    let sa = fixture.sa(GCM);
    fixture.board.state().corrupts = Some((suite(GCM), Seal, Corruption::Byte(1)));
    let mut wait_after = |seconds_in_use| {
        fixture.clock.advance(seconds_in_use * SECOND);
        fixture.seal(&sa, &[1400]);
        fixture.supervise(3600 * SECOND).as_secs()
    };
    assert_eq!([1; 11].map(&mut wait_after), [1, 2, 4, 8, 16, 32, 64, 128, 256, 256, 256]);
    assert_eq!([100, 1].map(wait_after), [1, 2]);
}
