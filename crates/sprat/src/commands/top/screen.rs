//! Terminal input and output for `top`. The terminal's settings are restored however `top` exits.

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Result, ensure};
use console::{Term, truncate_str};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcsetattr};

pub struct Screen {
    saved_termios: Termios,
    signals: SignalFd,
}

pub enum Input {
    Quit,
    Sort,
    ScrollLines(isize),
    ScrollPages(isize),
    Ignored,
}

/// Switches to the alternate screen, and hides the cursor.
const ENTER_ALTERNATE_SCREEN: &str = "\x1b[?1049h\x1b[?25l";
const LEAVE_ALTERNATE_SCREEN: &str = "\x1b[?25h\x1b[?1049l";
const CURSOR_HOME: &str = "\x1b[H";
const CLEAR_LINE_END: &str = "\x1b[K";
const CLEAR_BELOW: &str = "\x1b[J";

impl Screen {
    pub fn open() -> Result<Self> {
        ensure!(
            io::stdin().is_terminal() && io::stdout().is_terminal(),
            "top needs a terminal; for a script, use `sprat status --json`"
        );
        let handled_signals = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGWINCH];
        let handled_signals = SigSet::from_iter(handled_signals);
        handled_signals.thread_block()?;
        let screen = Self {
            saved_termios: tcgetattr(io::stdin())?,
            signals: SignalFd::with_flags(&handled_signals, SfdFlags::SFD_NONBLOCK)?,
        };
        let mut raw_termios = screen.saved_termios.clone();
        raw_termios.local_modes.remove(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG);
        tcsetattr(io::stdin(), OptionalActions::Now, &raw_termios)?;
        write_to_terminal(ENTER_ALTERNATE_SCREEN)?;
        Ok(screen)
    }

    pub fn get_row_count(&self) -> usize {
        Term::stdout().size().0.into()
    }

    pub fn draw(&self, lines: &[String]) -> io::Result<()> {
        // The last column is unused: the cursor would remain on its character, and `CLEAR_LINE_END` would erase it.
        let width = usize::from(Term::stdout().size().1).saturating_sub(1);
        let lines: Vec<_> = lines.iter().take(self.get_row_count()).map(|line| truncate_str(line, width, "")).collect();
        write_to_terminal(&format!("{CURSOR_HOME}{}{CLEAR_BELOW}", lines.join(&format!("{CLEAR_LINE_END}\r\n"))))
    }

    pub fn wait_for_input(&mut self, timeout: Duration) -> Result<Input> {
        let keyboard = io::stdin();
        let mut sources = [keyboard.as_fd(), self.signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        // The timeout is rounded down to milliseconds.
        match poll(&mut sources, PollTimeout::try_from(timeout + Duration::from_millis(1))?) {
            Err(Errno::EINTR) => return Ok(Input::Ignored),
            polled => polled?,
        };
        let has_key = sources[0].any() == Some(true);
        if self.signals.read_signal()?.is_some_and(|signal| signal.ssi_signo != Signal::SIGWINCH as u32) {
            return Ok(Input::Quit);
        }
        if !has_key {
            return Ok(Input::Ignored);
        }
        let mut keys = [0; 64];
        let len = nix::unistd::read(&keyboard, &mut keys).unwrap_or(0);
        Ok(match &keys[..len] {
            [] => Input::Quit,
            keys if keys.iter().any(|key| b"qQ\x03\x04".contains(key)) => Input::Quit,
            [b's', ..] => Input::Sort,
            [b'k', ..] | [0x1b, _, b'A', ..] => Input::ScrollLines(-1),
            [b'j', ..] | [0x1b, _, b'B', ..] => Input::ScrollLines(1),
            [0x1b, b'[', b'5', ..] => Input::ScrollPages(-1),
            [b' ', ..] | [0x1b, b'[', b'6', ..] => Input::ScrollPages(1),
            _ => Input::Ignored,
        })
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // Each call fails only if the terminal has been closed.
        let _ = (
            write_to_terminal(LEAVE_ALTERNATE_SCREEN),
            tcsetattr(io::stdin(), OptionalActions::Now, &self.saved_termios),
        );
    }
}

fn write_to_terminal(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
}
