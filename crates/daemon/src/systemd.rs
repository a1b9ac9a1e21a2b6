//! Reports the daemon's state to systemd, as sd_notify(3) describes.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::{ClockId, clock_gettime};

static MANAGER: OnceLock<UnixDatagram> = OnceLock::new();
static RELOADS: AtomicUsize = AtomicUsize::new(0);

const SEND_TIMEOUT: Duration = Duration::from_secs(5);
/// The watchdog is notified this many times per timeout, so that one late notification does not end the daemon.
const NOTIFICATIONS_PER_TIMEOUT: u32 = 3;

/// Marks a reload in progress. The daemon reports READY when the last of these is dropped.
pub struct Reloading(());

/// Connects to `NOTIFY_SOCKET`. Call this once, before entering the sandbox, which forbids new Unix sockets.
pub fn connect() -> Result<()> {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty()) else { return Ok(()) };
    let connect = || {
        let address = match name.as_encoded_bytes() {
            [b'@', rest @ ..] => SocketAddr::from_abstract_name(rest),
            _ => SocketAddr::from_pathname(&name),
        };
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(SEND_TIMEOUT))?;
        socket.connect_addr(&address?).map(|()| socket)
    };
    let socket = connect().with_context(|| format!("cannot reach NOTIFY_SOCKET, {name:?}; unset it, or correct it"))?;
    MANAGER.get_or_init(|| socket);
    Ok(())
}

/// Reports that the daemon has started.
pub fn notify_ready() {
    notify("READY=1");
}

/// Reports that a reload has begun.
pub fn notify_reloading() -> Reloading {
    RELOADS.fetch_add(1, Ordering::Relaxed);
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Duration::ZERO, Duration::from);
    notify(&format!("RELOADING=1\nMONOTONIC_USEC={}", now.as_micros()));
    Reloading(())
}

impl Drop for Reloading {
    fn drop(&mut self) {
        if RELOADS.fetch_sub(1, Ordering::Relaxed) == 1 {
            notify_ready();
        }
    }
}

/// Reports that the daemon is shutting down.
pub fn notify_stopping() {
    // Never decremented, so that an interrupted reload does not report READY.
    RELOADS.fetch_add(1, Ordering::Relaxed);
    notify("STOPPING=1");
}

/// Notifies the watchdog each time that `check_alive` succeeds. Returns only with its error.
pub async fn feed_watchdog(check_alive: impl AsyncFn() -> Result<()>) -> Result<()> {
    let Some(timeout) = read_watchdog_timeout() else { return std::future::pending().await };
    loop {
        check_alive().await?;
        notify("WATCHDOG=1");
        tokio::time::sleep(timeout / NOTIFICATIONS_PER_TIMEOUT).await;
    }
}

fn read_watchdog_timeout() -> Option<Duration> {
    let number = |name| std::env::var(name).ok()?.parse::<u64>().ok();
    let is_ours = number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(std::process::id()));
    number("WATCHDOG_USEC").filter(|&micros| is_ours && micros > 0).map(Duration::from_micros)
}

fn notify(state: &str) {
    if let Some(Err(error)) = MANAGER.get().map(|manager| manager.send(state.as_bytes())) {
        tracing::warn!("cannot tell systemd {state}: {error}");
    }
}
