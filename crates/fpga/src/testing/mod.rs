//! A software board for tests and benchmarks. It runs on its own thread, behind the same files as the simulated board.

mod board;
mod compute;

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

pub use board::Board;
use sprat_crypto::device::{Attachment, Fault};
use tempfile::TempDir;

use crate::{DeviceSpec, Fpga, Settings};

/// A running software board.
pub struct FakeBoard {
    directory: TempDir,
    board: Arc<Mutex<Board>>,
}

impl FakeBoard {
    /// `seed` determines the order in which the board reads its rings and completes its jobs.
    pub fn new(memory_len: usize, seed: u64) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let board = Arc::new(Mutex::new(Board::new(directory.path(), memory_len, seed)));
        let running = Arc::downgrade(&board);
        thread::spawn(move || {
            while let Some(board) = running.upgrade() {
                let busy = board.lock().unwrap().run_steps();
                thread::sleep(Duration::from_micros(if busy { 1 } else { 300 }));
            }
        });
        Self { directory, board }
    }

    /// The settings that open this board.
    pub fn settings(&self) -> Settings {
        Settings { device: DeviceSpec::Sim(self.directory.path().into()), memory_file: None }
    }

    /// Returns a driver for this board.
    pub fn fpga(&self, interrupts: bool) -> Fpga {
        let settings = self.settings();
        Fpga::new(move || crate::open(&settings), interrupts)
    }

    /// Locks the board, which is paused while the guard exists.
    pub fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap()
    }
}

impl Fpga {
    /// Attaches without the known-answer tests, for a board that computes nothing.
    pub fn attach_untested(&self) -> Result<Arc<dyn Attachment>, Fault> {
        self.with_attachment(|attached| Ok(attached.clone() as _))
    }
}
