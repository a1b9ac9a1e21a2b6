//! The link to a host that maps the board's files. A store raises no event, so the board samples the registers.

use std::io::{ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use anyhow::Result;
use sprat_fpga::layout::{RING_REGISTER_STRIDE, RING_REGISTERS, RINGS, register, ring_register};
use sprat_sim::Accelerator;

use crate::board::{Board, MEMORY_BYTES, REGISTER_BYTES};
use crate::control::accept_all;
use crate::directory::{Directory, INTERRUPT, MEMORY, REGISTERS};
use crate::serve::Link;
use crate::shared::{SharedMemory, SharedRegisters};

/// With the cycles that mirroring takes, about half a millisecond of the `compact` image.
const CYCLES_PER_POLL: usize = 128;
/// An idle board sleeps for the time since it was last busy divided by this, within the two limits.
const POLL_INTERVAL_DIVISOR: u32 = 500;
const MIN_POLL_INTERVAL: Duration = Duration::from_micros(500);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(10);

const WORD: usize = size_of::<u32>();
const SETUP: [usize; 4] =
    [register::MEMORY_BASE_LOW, register::MEMORY_BASE_HIGH, register::MEMORY_SIZE, register::RING_ORDER];
const RING_SETTINGS: [usize; 3] =
    [ring_register::SUBMITTED, ring_register::ACKNOWLEDGED, ring_register::INTERRUPT_ENABLE];
const COUNTERS: [usize; 8] = [
    register::JOBS,
    register::BYTES,
    register::STALE_DESCRIPTORS,
    register::REFUSALS,
    register::BUS_ERRORS,
    register::LOST_COMPLETIONS,
    register::BUSY_CYCLES,
    register::STEPS,
];

pub struct FileLink {
    registers: SharedRegisters,
    /// The value last written to the RTL, for each word that a host may write.
    applied: [u32; REGISTER_BYTES / WORD],
    shows_all_ones: bool,
    listener: UnixListener,
    clients: Vec<UnixStream>,
    was_interrupting: bool,
    last_busy_at: Instant,
}

type SharedBoard = Board<SharedMemory>;

impl FileLink {
    pub fn create(directory: &Directory, accelerator: Accelerator) -> Result<(Self, SharedBoard)> {
        let memory = SharedMemory::map(&directory.create(MEMORY, MEMORY_BYTES)?, 0, MEMORY_BYTES)?;
        let mut board = Board::new(accelerator, memory)?;
        let mut files = Self {
            registers: SharedRegisters::map(&directory.create(REGISTERS, REGISTER_BYTES)?)?,
            applied: [0; _],
            shows_all_ones: false,
            listener: directory.listen(INTERRUPT)?,
            clients: Vec::new(),
            was_interrupting: false,
            last_busy_at: Instant::now(),
        };
        files.publish_all_registers(&mut board)?;
        Ok((files, board))
    }

    /// `identity` is written last, so a host that detects the board by it finds the other registers valid.
    fn publish_all_registers(&mut self, board: &mut SharedBoard) -> Result<()> {
        for offset in (0..REGISTER_BYTES).step_by(WORD).rev() {
            self.applied[offset / WORD] = board.read(offset)?;
            self.registers.set(offset, self.applied[offset / WORD]);
        }
        self.shows_all_ones = !board.has_clock();
        Ok(())
    }

    /// Returns whether any store was applied. `enable` is sampled first, so what the host stored before it is not
    /// missed.
    fn apply_stores(&mut self, board: &mut SharedBoard) -> Result<bool> {
        let enable = self.registers.get(register::ENABLE);
        let mut any = enable & 1 == 0 && self.apply(board, register::ENABLE, enable)?;
        for offset in SETUP.into_iter().chain(RING_SETTINGS.into_iter().flat_map(get_offsets_in_rings)) {
            any |= self.apply(board, offset, self.registers.get(offset))?;
        }
        Ok(any | self.apply(board, register::ENABLE, enable)?)
    }

    fn apply(&mut self, board: &mut SharedBoard, offset: usize, value: u32) -> Result<bool> {
        let is_new = std::mem::replace(&mut self.applied[offset / WORD], value) != value;
        if is_new {
            board.write(offset, value)?;
        }
        Ok(is_new)
    }

    /// Returns whether `completed` moved. The counts are never older than the `state` beside them.
    fn mirror_status(&self, board: &mut SharedBoard) -> Result<bool> {
        let state = board.read(register::STATE)?;
        let completed: Vec<_> = get_offsets_in_rings(ring_register::COMPLETED)
            .map(|ring_offset| Ok((ring_offset, board.read(ring_offset)?)))
            .collect::<Result<_>>()?;
        for offset in COUNTERS {
            self.registers.set(offset, board.read(offset)?);
        }
        let has_advanced = completed.iter().any(|&(offset, count)| self.registers.get(offset) != count);
        completed.into_iter().for_each(|(offset, count)| self.registers.set(offset, count));
        self.registers.set(register::STATE, state);
        Ok(has_advanced)
    }

    /// A line that stays high is signalled again after any update, since sampling can miss its fall and rise.
    fn signal_interrupt(&mut self, is_high: bool, has_update: bool) {
        let was_high = std::mem::replace(&mut self.was_interrupting, is_high);
        if is_high && (has_update || !was_high) {
            self.clients
                .retain_mut(|client| client.write(&[1]).err().is_none_or(|e| e.kind() == ErrorKind::WouldBlock));
        }
    }
}

impl Link for FileLink {
    type Memory = SharedMemory;

    fn poll(&mut self, board: &mut SharedBoard, has_new_client: bool) -> Result<()> {
        if has_new_client {
            // Writing nothing fails once the other end has closed.
            self.clients.retain_mut(|client| client.write(&[]).is_ok());
            let known = self.clients.len();
            self.clients.extend(accept_all(&self.listener));
            board.blank_visits += if board.faults.blank { self.clients.len() - known } else { 0 };
        }
        if !board.is_responsive() || self.shows_all_ones {
            self.publish_all_registers(board)?;
        }
        if board.has_clock() {
            let mut has_update = self.apply_stores(board)? | has_new_client;
            if board.is_busy() {
                board.run(CYCLES_PER_POLL)?;
                has_update |= self.mirror_status(board)?;
                self.last_busy_at = Instant::now();
            }
            self.signal_interrupt(board.interrupt(), has_update);
        }
        Ok(())
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    fn get_poll_timeout(&self) -> Option<Duration> {
        Some((self.last_busy_at.elapsed() / POLL_INTERVAL_DIVISOR).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL))
    }
}

fn get_offsets_in_rings(register: usize) -> impl Iterator<Item = usize> {
    (0..RINGS).map(move |ring| RING_REGISTERS + ring * RING_REGISTER_STRIDE + register)
}
