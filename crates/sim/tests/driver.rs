//! The `fpga` backend on the RTL: the real driver and scheduler, against a `sprat-sim` process.

#[path = "driver/library.rs"]
mod library;

use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sprat_crypto::device::Device;
use sprat_crypto::{Backend, InstallError, Key, Keys, Queue, Software, Suite};
use sprat_fpga::layout::register;
use sprat_fpga::{DeviceSpec, Fpga, Settings};
use sprat_scheduler::{Clock, Health, Hybrid, Policy, Spill, Threshold};
use tempfile::TempDir;

struct Board {
    process: Child,
    path: PathBuf,
    _directory: TempDir,
}

/// The suite installs the same keys again for each packet, and the RTL takes thousands of cycles for every install.
struct LastKeyCache<'a> {
    backend: &'a dyn Backend,
    last: Mutex<Option<(Suite, Keys, Key)>>,
}

/// Runs slowly, so that a board starved of CPU time is not detected as stalled.
struct SlowClock(Instant);

impl Board {
    fn start(image: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("board");
        let process =
            Command::new(env!("CARGO_BIN_EXE_sprat-sim")).arg(&path).args(["--image", image]).spawn().unwrap();
        let mut board = Self { process, path, _directory: directory };
        while !board.path.exists() {
            assert_eq!(board.process.try_wait().unwrap(), None, "the board did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        board
    }

    fn settings(&self) -> Settings {
        Settings { device: DeviceSpec::Sim(self.path.clone()), memory_file: None }
    }

    fn fpga(&self) -> Fpga {
        let settings = self.settings();
        Fpga::new(move || sprat_fpga::open(&settings), true)
    }

    fn register(&self, offset: usize) -> u64 {
        let registers = std::fs::read(self.path.join("registers")).unwrap();
        u32::from_le_bytes(*registers[offset..].first_chunk().unwrap()).into()
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

impl Backend for LastKeyCache<'_> {
    fn name(&self) -> &'static str {
        self.backend.name()
    }

    fn install(&self, suite: Suite, keys: &Keys) -> Result<Key, InstallError> {
        let mut last = self.last.lock().unwrap();
        let same = |old: &Keys| *old.encryption == *keys.encryption && *old.integrity == *keys.integrity;
        match &*last {
            Some((old_suite, old_keys, key)) if *old_suite == suite && same(old_keys) => Ok(key.clone()),
            _ => self.backend.install(suite, keys).inspect(|key| *last = Some((suite, keys.clone(), key.clone()))),
        }
    }

    fn open_queue(&self) -> Box<dyn Queue> {
        self.backend.open_queue()
    }
}

impl Clock for SlowClock {
    fn now(&self) -> Duration {
        self.0.elapsed() / 20
    }
}

/// The returned backend sends every packet that it can to `board`.
fn attach_hybrid(board: &Board) -> Hybrid {
    let policy = Policy { threshold: Threshold::Fixed(0), only_where_faster: false };
    let hybrid =
        Hybrid::with_clock(Arc::new(Software), Arc::new(board.fpga()), policy, Arc::new(SlowClock(Instant::now())));
    hybrid.attach().unwrap();
    hybrid
}

#[test]
#[ignore = "requires SPRAT_VECTORS"]
fn fpga_backend_matches_external_vectors() {
    let board = Board::start("compact");
    let hybrid = attach_hybrid(&board);
    sprat_crypto::testing::check_external_answers(&LastKeyCache { backend: &hybrid, last: Mutex::default() });

    let report = hybrid.report();
    assert_eq!((report.last_fault, report.health, report.failovers), (None, Health::Healthy, 0));
    assert!(report.backends["fpga"].packets > 2500);
}

#[test]
fn fpga_backend_passes_conformance_suite() {
    let board = Board::start("compact");
    let hybrid = attach_hybrid(&board);
    sprat_crypto::testing::conformance(&LastKeyCache { backend: &hybrid, last: Mutex::default() });

    let report = hybrid.report();
    assert_eq!((report.last_fault, report.health, report.failovers), (None, Health::Healthy, 0));
    assert_eq!(report.thresholds.len(), 39, "suites on the device");
    for cause in [Spill::RingFull, Spill::NoKeySlot, Spill::NoDevice, Spill::Redone] {
        assert_eq!(report.spills[&cause], 0, "{cause}");
    }
    // The shape spills are CTR bodies that ESP would have padded, under extended sequence numbers.
    let (on_device, shape_spills) = (report.backends["fpga"].packets, report.spills[&Spill::Shape]);
    assert!(
        on_device > 2500 && shape_spills < on_device / 20,
        "{on_device} on the device, {shape_spills} shape spills"
    );
    assert!(board.register(register::JOBS) > on_device);
    assert_eq!(board.register(register::REFUSALS), 0);
}

#[test]
fn attach_is_bounded_and_verifies_interrupt() {
    let board = Board::start("compact");
    let attachment = board.fpga().attach().unwrap();
    let cycles = board.register(register::BUSY_CYCLES);
    assert!((1..150_000).contains(&cycles), "{cycles} cycles");
    assert!(attachment.description().ends_with("with interrupts"));
    attachment.detach().unwrap();
}
