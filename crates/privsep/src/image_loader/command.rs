//! Loads an image by running `load_command`.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use sprat_text::Printable;
use tempfile::TempDir;
use tokio::net::unix::pipe::Receiver;
use tokio::task::spawn_blocking;

use super::VerifiedImage;

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How much of the end of the command's output an error message quotes.
const MAX_QUOTED_BYTES: usize = 300;
/// The default capacity of a pipe.
const READ_BYTES: usize = 64 << 10;

/// Dropping this kills the process group of a command that is still running.
struct ChildGuard(Option<(Child, VerifiedImage)>);

pub async fn run_load_command(arguments: &[String], verified: VerifiedImage) -> Result<()> {
    let (directory, verified) = spawn_blocking(move || (write_copy(&verified), verified)).await?;
    let directory =
        directory.with_context(|| format!("cannot copy the image to {}", std::env::temp_dir().display()))?;
    let (program, copy) = (&arguments[0], directory.path().join(verified.file_name()));
    let expand_placeholders =
        |word: &String| word.replace("{name}", &verified.image.name).replace("{file}", &copy.to_string_lossy());
    let (reader, writer) = std::io::pipe()?;
    let output = Receiver::from_owned_fd(reader.into())?;
    let child = Command::new(program)
        .args(arguments[1..].iter().map(expand_placeholders))
        .env_remove("NOTIFY_SOCKET")
        .stdin(File::open(&copy)?)
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .spawn();
    let child = child.map_err(|error| anyhow::anyhow!("cannot run {program}: {error}; check load_command"))?;
    let (mut child_guard, mut output_tail, mut buffer) =
        (ChildGuard(Some((child, verified))), Vec::new(), vec![0; READ_BYTES]);

    // This does not wait for EOF, since a server that the command started may keep the pipe open.
    let status = loop {
        let status = child_guard.0.as_mut().expect("until it is dropped").0.try_wait()?;
        tokio::time::sleep(POLL_INTERVAL).await;
        let len = output.try_read(&mut buffer).unwrap_or(0);
        output_tail.extend(&buffer[..len]);
        output_tail.drain(..output_tail.len().saturating_sub(MAX_QUOTED_BYTES));
        if let Some(status) = status {
            break status;
        }
    };
    let output_tail = String::from_utf8_lossy(&output_tail).replace(&*copy.to_string_lossy(), "{file}");
    let output_tail = output_tail.split_whitespace().collect::<Vec<_>>().join(" ");
    ensure!(
        status.success(),
        "{program} ended with {status}{}{}",
        if output_tail.is_empty() { "" } else { ": " },
        Printable(output_tail)
    );
    Ok(())
}

pub fn check_program(program: &str) -> Result<()> {
    let is_executable =
        |path: &Path| path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0);
    let is_found = match program.contains('/') {
        true => is_executable(program.as_ref()),
        false => std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .any(|directory| is_executable(&directory.join(program))),
    };
    ensure!(is_found, "there is no program {program}; install it, or give its whole path in load_command");
    Ok(())
}

fn write_copy(verified: &VerifiedImage) -> std::io::Result<TempDir> {
    let directory =
        tempfile::Builder::new().prefix("sprat-image").permissions(Permissions::from_mode(0o700)).tempdir()?;
    fs::write(directory.path().join(verified.file_name()), &verified.bytes).map(|()| directory)
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        if let Some((mut child, verified)) = self.0.take()
            && let Ok(None) = child.try_wait()
        {
            // The child has not been reaped, so its PID cannot have been reused.
            _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
            // A process that is blocked in a driver does not exit immediately, so another thread reaps it.
            _ = std::thread::Builder::new().spawn(move || drop((child.wait(), verified)));
        }
    }
}
