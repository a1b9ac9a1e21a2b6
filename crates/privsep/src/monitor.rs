//! Forks the privileged monitor. The parent continues as the gateway, so that signals, systemd and profilers address
//! the process that carries the traffic.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{ForkResult, Pid, fork};
use tokio::signal::unix::{SignalKind, signal};

use super::server::ConfigSource;
use super::{MonitorClient, event_loop};

/// The gateway's handle to the monitor process. Dropping it disconnects the monitor and waits for it to exit.
pub struct PrivilegedMonitor {
    pid: Pid,
    stream: UnixStream,
}

impl PrivilegedMonitor {
    /// Forks the monitor, which reads its config from the path `config`. The process must have one thread. Only the
    /// parent returns.
    pub fn fork(config: PathBuf) -> Result<Self> {
        // Each interface needs two descriptors for each worker. If the limit cannot be raised, opening one reports
        // that.
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, hard_limit)| setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit));
        let (gateway, monitor) = UnixStream::pair()?;
        #[expect(unsafe_code)]
        // SAFETY: there is no other thread, so the child inherits no lock that is held.
        match unsafe { fork() }.context("cannot start the privileged process")? {
            ForkResult::Parent { child } => Ok(Self { pid: child, stream: gateway }),
            ForkResult::Child => {
                drop(gateway);
                let result = crate::runtime::block_on(run_monitor(monitor, config));
                std::process::exit(result.inspect_err(|error| tracing::error!("{error:#}")).is_err().into())
            }
        }
    }

    /// Returns a client for the monitor. Needs a tokio runtime.
    pub fn connect(&self) -> Result<MonitorClient> {
        MonitorClient::from_stream(self.stream.try_clone()?)
    }
}

impl Drop for PrivilegedMonitor {
    fn drop(&mut self) {
        let _ = (self.stream.shutdown(Shutdown::Both), nix::sys::wait::waitpid(self.pid, None));
    }
}

async fn run_monitor(stream: UnixStream, config: PathBuf) -> Result<()> {
    nix::sys::prctl::set_name(c"sprat-monitor")?;
    nix::sys::prctl::set_no_new_privs()?;
    // A SIGHUP that is sent to the process group, as by a terminal, is handled by the gateway alone.
    let _ignored = signal(SignalKind::hangup())?;
    event_loop::serve(stream, ConfigSource::File(config), crate::runtime::install_stop_handlers()?).await
}
