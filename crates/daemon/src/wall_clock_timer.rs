//! A timer on the wall clock. Unlike tokio's timers, it follows changes to the clock and counts the time in suspend.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::SystemTime;

use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct WallClockTimer {
    timer: TimerFd,
    readiness: AsyncFd<OwnedFd>,
    armed_for: Option<SystemTime>,
}

impl WallClockTimer {
    #[expect(unsafe_code)]
    pub fn new() -> io::Result<Self> {
        let timer = TimerFd::new(ClockId::CLOCK_REALTIME, TimerFlags::TFD_CLOEXEC)?;
        let descriptor = timer.as_fd().try_clone_to_owned()?;
        // SAFETY: an `OwnedFd` stays open and unchanged for as long as its owner holds it.
        let readiness = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?;
        Ok(Self { timer, readiness, armed_for: None })
    }

    /// May return early, so the caller must read the clock afterwards. Cancelling and repeating the call costs no
    /// system call.
    pub async fn wait_until(&mut self, deadline: SystemTime) -> io::Result<()> {
        if self.armed_for.replace(deadline) != Some(deadline) {
            let since_epoch = deadline.duration_since(SystemTime::UNIX_EPOCH).map_err(io::Error::other)?;
            let expiration = Expiration::OneShot(TimeSpec::from_duration(since_epoch));
            self.timer.set(expiration, TimerSetTimeFlags::TFD_TIMER_ABSTIME)?;
        }
        self.readiness.readable().await?.clear_ready();
        self.armed_for = None;
        Ok(())
    }
}
