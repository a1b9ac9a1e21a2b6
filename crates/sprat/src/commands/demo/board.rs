//! The demo's simulated board.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::prctl;
use nix::sys::signal::Signal;

/// A simulator process. Dropping it kills the process and removes its files.
pub struct Board {
    pub path: PathBuf,
    process: Child,
}

const PROGRAM: &str = "sprat-sim";
/// Long, because the simulator compiles the RTL on its first start.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(900);

impl Board {
    #[expect(unsafe_code)]
    pub fn start() -> Result<Self> {
        let program = find_simulator().with_context(|| {
            format!(
                "--backend fpga needs {PROGRAM}, beside sprat or on PATH; \
                 scripts/fpga-demo, in sprat's source, builds it and runs this demo"
            )
        })?;
        let path = std::env::temp_dir().join(format!("sprat-board-{}", *crate::commands::keys::generate_hex_key(4)?));
        let mut command = Command::new(&program);
        command.arg(&path).stdin(Stdio::null()).stdout(Stdio::null());
        // If this process is killed, the simulator receives SIGTERM and removes its own files.
        // SAFETY: between fork and exec the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGTERM)?)) };
        let process = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;

        let (mut board, deadline) = (Self { path, process }, Instant::now() + STARTUP_TIMEOUT);
        while !board.path.exists() {
            if let Some(status) = board.process.try_wait()? {
                bail!("{} exited during startup with {status}", program.display());
            }
            ensure!(Instant::now() < deadline, "{} did not become ready within {STARTUP_TIMEOUT:?}", program.display());
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(board)
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        // Each call fails only if the process has already exited or the files are already removed.
        let _ = (self.process.kill(), self.process.wait(), std::fs::remove_dir_all(&self.path));
    }
}

fn find_simulator() -> Option<PathBuf> {
    let executable_directory =
        std::env::current_exe().ok().and_then(|executable| Some(executable.parent()?.to_owned()));
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let directories = executable_directory
        .into_iter()
        .chain(std::env::split_paths(&search_path).filter(|directory| directory.is_absolute()));
    directories.map(|directory| directory.join(PROGRAM)).find(|program| program.is_file())
}
