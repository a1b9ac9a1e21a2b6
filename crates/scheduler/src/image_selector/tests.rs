//! Traffic in three suites, a second at a time, on a device whose loads always succeed.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const MB: u64 = 1_000_000;
const DES: usize = 0;
const AES: usize = 1;
const TWOFISH: usize = 2;
/// The indices of the images. The last has no suite.
const CLASSIC: usize = 0;
const ALTERNATIVE: usize = 1;
const COMPACT: usize = 2;

struct Gateway {
    selector: ImageSelector,
    now: Duration,
}

impl Gateway {
    fn with_image(image: usize) -> Self {
        let mut selector =
            ImageSelector::new([vec![DES], vec![TWOFISH], vec![DES, AES], vec![]].into_iter(), 10 * SECOND);
        selector.set_current(image, Duration::ZERO);
        Self { selector, now: Duration::ZERO }
    }

    /// Returns the second of each change, and its image.
    fn carry(&mut self, seconds: u32, mut rates: impl FnMut(u32) -> [u64; 3]) -> Vec<(u32, usize)> {
        let step = |second| {
            self.now += self.selector.get_sample_interval();
            self.selector.record_sample(self.now, rates(second).into());
            let image = self.selector.find_better_image(self.now)?;
            self.selector.record_replacement(self.now);
            self.selector.set_current(image, self.now);
            Some((second, image))
        };
        (0..seconds).filter_map(step).collect()
    }
}

#[test]
fn the_image_follows_the_traffic_after_the_wait() {
    let mut gateway = Gateway::with_image(CLASSIC);
    assert_eq!(gateway.carry(100, |_| [MB, 0, 0]), []);
    assert_eq!(gateway.carry(100, |_| [0, 0, MB]), [(12, ALTERNATIVE)]);
}

#[test]
fn coverage_is_sum_over_suites() {
    assert_eq!(Gateway::with_image(CLASSIC).carry(100, |_| [3 * MB, 3 * MB, 5 * MB]), [(10, COMPACT)]);
}

#[test]
fn heavy_traffic_that_has_ended_does_not_outweigh_light_traffic_for_long() {
    let mut gateway = Gateway::with_image(CLASSIC);
    gateway.carry(100, |_| [1000 * MB, 0, 0]);
    assert_eq!(gateway.carry(100, |_| [0, 0, MB / 10]), [(14, ALTERNATIVE)]);
}

#[test]
fn idle_low_bursty_or_marginal_traffic_keeps_image() {
    let cases: [fn(u32) -> [u64; 3]; 4] = [
        |_| [0; 3],
        |_| [0, 0, MIN_GAIN - 1],
        |second| [MB, 0, if second % 60 < 5 { 1000 * MB } else { 0 }],
        |_| [100 * MB, 0, 124 * MB],
    ];
    cases.into_iter().for_each(|rates| assert_eq!(Gateway::with_image(CLASSIC).carry(1000, rates), []));
}

#[test]
fn short_pauses_do_not_restart_the_wait() {
    let rates = |second| [0, 0, if second % 4 == 0 { MB } else { 0 }];
    assert_eq!(Gateway::with_image(CLASSIC).carry(100, rates), [(10, ALTERNATIVE)]);
}

#[test]
fn an_earlier_image_is_preferred_only_when_it_covers_as_much() {
    let mut gateway = Gateway::with_image(COMPACT);
    assert_eq!(gateway.carry(100, |_| [10 * MB, MB, 0]), []);
    assert_eq!(gateway.carry(100, |_| [10 * MB, 0, 0]), [(14, CLASSIC)]);
    assert_eq!(gateway.carry(100, |_| [10 * MB, MB, 0]), []);
}

#[test]
fn alternating_traffic_increases_delay_until_stable() {
    let mut gateway = Gateway::with_image(CLASSIC);
    let changes = gateway.carry(3600, |second| if second / 30 % 2 == 0 { [0, 0, MB] } else { [MB, 0, 0] });
    assert!((2..=12).contains(&changes.len()), "of 120 swings: {changes:?}");
    gateway.carry(1000, |_| [MB, 0, 0]);
    assert_eq!(gateway.carry(100, |_| [0, 0, MB]), [(12, ALTERNATIVE)]);
}

#[test]
fn no_traffic_causes_more_than_six_changes_in_ten_minutes_and_steady_traffic_settles() {
    for seed in 0..50 {
        let (mut rng, mut gateway, mut rates) = (StdRng::seed_from_u64(seed), Gateway::with_image(CLASSIC), [0; 3]);
        let spell = rng.random_range(5..100);
        let changes = gateway.carry(2000, |_| {
            if rng.random_ratio(1, spell) {
                rates = rates.map(|_| rng.random_range(0..4u64).pow(3) * MB);
            }
            rates
        });
        assert!(changes.windows(7).all(|seven| seven[6].0 - seven[0].0 >= 600), "seed {seed}: {changes:?}");
        gateway.carry(1000, |_| rates);
        assert_eq!(gateway.carry(1000, |_| rates), [], "seed {seed}");
        let compute_coverage = |image| gateway.selector.compute_coverage(image);
        let held = compute_coverage(gateway.selector.current().unwrap());
        assert!((0..4).all(|image| compute_coverage(image) * 4 <= held * 5), "seed {seed}");
    }
}

#[test]
fn suite_slower_than_cpu_adds_no_coverage() {
    let mut gateway = Gateway::with_image(CLASSIC);
    gateway.selector.record_measurement(DES, false);
    assert_eq!(gateway.carry(100, |_| [9 * MB, 0, MB]), [(10, COMPACT)]);
    gateway.selector.record_measurement(DES, false);
    assert_eq!(gateway.carry(1000, |_| [9 * MB, 0, MB]), [(20, ALTERNATIVE)]);
}

#[test]
fn image_backoff_doubles_and_resets_after_success() {
    let Gateway { mut selector, mut now } = Gateway::with_image(CLASSIC);
    for seconds in [1, 2, 4, 8, 16, 32, 64, 128, 256, 256] {
        selector.fail(CLASSIC, now);
        now += seconds * SECOND;
        assert_eq!(selector.rank_images(now - SECOND / 2), [ALTERNATIVE, COMPACT]);
        assert_eq!(selector.rank_images(now), [CLASSIC, ALTERNATIVE, COMPACT]);
        selector.set_current(CLASSIC, now);
    }
    selector.fail(CLASSIC, now + BACKOFF_RESET_INTERVAL);
    assert_eq!(selector.rank_images(now + BACKOFF_RESET_INTERVAL + SECOND)[0], CLASSIC);
}
