//! The board's event loop: serves the host, runs the clock, handles control requests, and sleeps while idle.

use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use sprat_sim::axi::Memory;

use crate::board::{Board, Faults};
use crate::control::Control;
use crate::directory::Directory;

/// How a host reaches the board.
pub trait Link {
    type Memory: Memory;

    /// Applies the host's accesses, runs the clock briefly, and publishes the results. `is_readable` refers to
    /// [`descriptor`](Self::descriptor).
    fn poll(&mut self, board: &mut Board<Self::Memory>, is_readable: bool) -> Result<()>;

    fn descriptor(&self) -> BorrowedFd<'_>;

    /// The poll timeout of an idle board, or `None` to wait indefinitely.
    fn get_poll_timeout(&self) -> Option<Duration>;
}

pub struct Signals(SignalFd);

impl Signals {
    pub fn catch() -> Result<Self> {
        let termination_signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
        termination_signals.thread_block()?;
        Ok(Self(SignalFd::new(&termination_signals)?))
    }
}

pub fn serve<L: Link>(
    linked: (L, Board<L::Memory>),
    (image, faults): (String, Faults),
    mut directory: Directory,
    signals: &Signals,
) -> Result<()> {
    let (mut link, mut board) = linked;
    (board.image, board.faults) = (image, faults);
    let mut control = Control::new(&directory)?;
    eprintln!("sprat-sim: ready at {}", directory.publish()?.display());
    let outcome = run(&mut board, &mut link, &mut control, signals);
    drop(directory);
    // After a hangup there is no terminal to write to.
    writeln!(std::io::stderr(), "sprat-sim: ended after {} cycles", board.cycles()).ok();
    outcome
}

fn run<L: Link>(board: &mut Board<L::Memory>, link: &mut L, control: &mut Control, signals: &Signals) -> Result<()> {
    loop {
        let timeout = if board.is_busy() { Some(Duration::ZERO) } else { link.get_poll_timeout() };
        let watched = [signals.0.as_fd(), link.descriptor()].into_iter().chain(control.descriptors());
        let mut watched: Vec<_> = watched.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN)).collect();
        match ppoll(&mut watched, timeout.map(Into::into), None) {
            Err(Errno::EINTR) => continue,
            polled => polled?,
        };
        let [is_signalled, is_readable, has_control_request] =
            [&watched[..1], &watched[1..2], &watched[2..]].map(|some| some.iter().any(|one| one.any() != Some(false)));
        if is_signalled {
            return Ok(());
        }

        let control_request = has_control_request.then(|| control.next()).flatten();
        // A host that connected before the request must meet the board as it was then.
        link.poll(board, is_readable)?;
        if let Some((request, _)) = &control_request {
            request.apply(board)?;
            link.poll(board, false)?;
        }
        if let Some((_, mut client)) = control_request {
            client.write_all(&serde_json::to_vec(&board.get_status())?).ok();
        }
    }
}
