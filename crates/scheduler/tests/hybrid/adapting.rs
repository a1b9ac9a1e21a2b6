//! A device with a library of images.

use std::sync::{Arc, Mutex, MutexGuard};

use sprat_crypto::Direction;
use sprat_crypto::device::Fault;
use sprat_scheduler::{Health, Image, Library, LibraryReport, Loader, Policy, Spill, Threshold};

use crate::board::Board;
use crate::fixture::{CBC, CHACHA, FIXED, GCM, SECOND, Sa, SchedulerFixture, suite};
use crate::log;

/// Each is named after its one suite.
const IMAGES: [&str; 2] = [GCM, CBC];
const BURST: [usize; 20] = [1400; 20];

struct FakeLoader {
    board: Board,
    state: Mutex<FakeLoaderState>,
}

#[derive(Default)]
struct FakeLoaderState {
    loads: Vec<usize>,
    is_damaged: [bool; 2],
    fails_to_load: [bool; 2],
    fails_to_attach: [bool; 2],
    is_slow: [bool; 2],
}

impl FakeLoader {
    fn state(&self) -> MutexGuard<'_, FakeLoaderState> {
        self.state.lock().unwrap()
    }
}

impl Loader for FakeLoader {
    fn check(&self, image: usize) -> Result<(), Fault> {
        if self.state().is_damaged[image] { Err(Fault("damaged".into())) } else { Ok(()) }
    }

    fn load(&self, image: usize) -> Result<(), Fault> {
        self.check(image)?;
        let (mut loader, mut board) = (self.state(), self.board.state());
        assert!(!board.is_attached, "loaded while attached");
        loader.loads.push(image);
        board.suites = vec![suite(IMAGES[image])];
        board.latency = if loader.is_slow[image] { SECOND / 10 } else { SECOND / 100_000 };
        board.tick = board.latency;
        board.attach_error = loader.fails_to_attach[image].then_some("a wrong answer");
        if loader.fails_to_load[image] { Err(Fault("no cable".into())) } else { Ok(()) }
    }
}

fn with_library(policy: Policy) -> (SchedulerFixture, Arc<FakeLoader>) {
    let fixture = SchedulerFixture::new(policy, 0);
    let loader = Arc::new(FakeLoader { board: fixture.board.clone(), state: Mutex::default() });
    let images = IMAGES.map(|name| Image { name: name.into(), suites: vec![suite(name)] }).into();
    fixture.hybrid.use_library(Library { images, loader: loader.clone(), switch_after: 10 * SECOND });
    (fixture, loader)
}

fn started(policy: Policy) -> (SchedulerFixture, Arc<FakeLoader>) {
    let (fixture, loader) = with_library(policy);
    fixture.hybrid.attach().unwrap();
    log::expect(&["loaded image aes128gcm16"]);
    (fixture, loader)
}

impl SchedulerFixture {
    /// Sends one burst per second, which is in flight while the supervisor runs.
    fn carry(&mut self, sa: &Sa, inner_lens: &[usize], seconds: u32) {
        for _ in 0..seconds {
            let packets = self.submit(sa, inner_lens);
            self.hybrid.run_maintenance();
            self.wait(&packets);
            self.clock.advance(SECOND);
        }
    }

    fn library(&self) -> LibraryReport {
        self.hybrid.report().library.unwrap()
    }
}

#[test]
fn image_change_under_traffic_reruns_outstanding_jobs_on_cpu() {
    let (mut fixture, loader) = started(FIXED);
    let (gcm, cbc) = (fixture.sa(GCM), fixture.sa(CBC));
    for _ in 0..15 {
        fixture.seal(&cbc, &BURST);
        fixture.carry(&gcm, &BURST[..5], 1);
    }
    assert_eq!(loader.state().loads, [0, 1]);
    log::expect(&["loaded image aes128-sha256"]);
    assert!(fixture.spills().contains(&(Spill::Redone, 5)));
    let (on_cpu, on_device) = fixture.get_packet_counts();
    fixture.seal(&cbc, &BURST);
    assert_eq!(fixture.get_packet_counts(), (on_cpu, on_device + 20));
    let (report, library) = (fixture.hybrid.report(), fixture.library());
    assert_eq!((report.health, report.failovers, library.current), (Health::Healthy, 0, Some(1)));
    assert!(library.images[1].bytes_per_second > 3 * library.images[0].bytes_per_second);
}

#[test]
fn small_unauthenticated_and_unsupported_packets_are_not_counted() {
    let (mut fixture, loader) = started(FIXED);
    let (cbc, chacha) = (fixture.sa(CBC), fixture.sa(CHACHA));
    for _ in 0..30 {
        let mut forged = fixture.packets(&cbc, Direction::Open, &BURST);
        forged.iter_mut().for_each(|packet| packet.forge());
        assert!(fixture.run(Direction::Open, &forged));
        fixture.seal(&chacha, &BURST);
        fixture.carry(&cbc, &[100; 200], 1);
    }
    assert_eq!(loader.state().loads, [0]);
}

#[test]
fn the_supervisor_sleeps_once_the_traffic_has_ended() {
    let (mut fixture, _) = started(FIXED);
    let gcm = fixture.sa(GCM);
    assert_eq!(fixture.hybrid.run_maintenance(), None);
    fixture.seal(&gcm, &BURST);
    assert_eq!(fixture.supervise(100 * SECOND), 5 * SECOND);
    assert_eq!(fixture.library().images[0].bytes_per_second, 0);
}

#[test]
fn corrupt_image_is_skipped_until_repaired() {
    let (mut fixture, loader) = started(FIXED);
    let cbc = fixture.sa(CBC);
    loader.state().is_damaged[1] = true;
    fixture.carry(&cbc, &BURST, 30);
    log::expect(&["cannot use image aes128-sha256: damaged"]);
    assert_eq!((fixture.board.state().detaches, fixture.library().images[1].failures), (0, 5));
    loader.state().is_damaged[1] = false;
    fixture.carry(&cbc, &BURST, 15);
    assert_eq!((fixture.library().current, fixture.library().images[1].error.clone()), (Some(1), None));
}

#[test]
fn failed_image_restores_previous_image_and_backs_off() {
    let (mut fixture, loader) = started(FIXED);
    let cbc = fixture.sa(CBC);
    loader.state().fails_to_attach[1] = true;
    for _ in 0..200 {
        fixture.carry(&cbc, &BURST[..10], 1);
        assert!(fixture.is_healthy());
    }
    assert_eq!(loader.state().loads, [0, 1, 0, 1, 0, 1, 0, 1, 0]);
}

#[test]
fn device_whose_loads_fail_is_not_attached_and_backs_off() {
    let (fixture, loader) = with_library(FIXED);
    loader.state().fails_to_load = [true; 2];
    assert_eq!(fixture.hybrid.attach(), Err(Fault("image aes128gcm16: no cable".into())));
    fixture.supervise(1000 * SECOND);
    log::expect(&["image aes128gcm16: no cable", "image aes128-sha256: no cable"]);
    assert_eq!((fixture.board.state().attempts, loader.state().loads.len()), (0, 2 * 12));
    assert_eq!((fixture.hybrid.report().health, fixture.library().current), (Health::Failed, None));
    loader.state().fails_to_load[1] = false;
    assert_eq!((fixture.supervise(1000 * SECOND), fixture.library().current), (256 * SECOND, Some(1)));
}

#[test]
fn a_device_that_fails_in_use_gets_its_image_again() {
    let (mut fixture, loader) = started(FIXED);
    let gcm = fixture.sa(GCM);
    fixture.board.state().fault = Some("it is gone");
    fixture.carry(&gcm, &BURST, 3);
    assert!(fixture.is_healthy());
    assert_eq!(loader.state().loads, [0, 0]);
}

#[test]
fn image_slower_than_cpu_is_not_reloaded() {
    let (mut fixture, loader) = with_library(Policy { threshold: Threshold::Measured, only_where_faster: true });
    loader.state().is_slow[1] = true;
    fixture.hybrid.attach().unwrap();
    let (gcm, cbc) = (fixture.sa(GCM), fixture.sa(CBC));
    for _ in 0..100 {
        fixture.seal(&cbc, &BURST);
        fixture.carry(&gcm, &BURST[..10], 1);
    }
    assert_eq!(loader.state().loads, [0, 1, 0]);
}
