//! The client of the control socket.

use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;

use crate::protocol::{EXPORT_KEYS, Outcome, RELOAD, REQUEST_TIMEOUT, STATUS, TunnelCommand};
use crate::status::Status;
use crate::wireshark::Tables;

/// A reload may have to attach and self-test a device.
const RELOAD_TIMEOUT: Duration = Duration::from_secs(300);

/// Requests the status from the daemon whose control socket is at `path`.
pub fn request_status(path: &Path) -> Result<Status> {
    send_request(path, STATUS, REQUEST_TIMEOUT)
}

/// Sends `command` to the daemon, and returns its one-line result.
pub fn send_command(path: &Path, command: &TunnelCommand) -> Result<String> {
    let timeout = REQUEST_TIMEOUT + Duration::from_secs(command.seconds.into());
    send_request::<Outcome>(path, &serde_json::to_string(command)?, timeout)?.map_err(anyhow::Error::msg)
}

/// Makes the daemon reload its config, and returns a one-line summary of the changes.
pub fn request_reload(path: &Path) -> Result<String> {
    send_request::<Outcome>(path, RELOAD, RELOAD_TIMEOUT)?.map_err(anyhow::Error::msg)
}

/// Requests the session keys, for Wireshark.
pub fn request_keys(path: &Path) -> Result<Tables> {
    send_request::<Result<Tables, String>>(path, EXPORT_KEYS, REQUEST_TIMEOUT)?.map_err(anyhow::Error::msg)
}

fn send_request<T: DeserializeOwned>(path: &Path, line: &str, timeout: Duration) -> Result<T> {
    let mut daemon = UnixStream::connect(path).map_err(|error| {
        let fix = match error.kind() {
            io::ErrorKind::PermissionDenied => "run this as root, or as the user who started the daemon",
            _ => "start it with `systemctl start sprat` or `sprat run`, or name its socket with --socket",
        };
        anyhow!("cannot reach the daemon at {}: {error}; {fix}", path.display())
    })?;
    daemon.set_read_timeout(Some(timeout))?;
    const NO_ANSWER: &str =
        "the daemon gave no answer; it admits only root and the user who started it, and must be of this version";
    daemon.write_all(format!("{line}\n").as_bytes()).context(NO_ANSWER)?;
    serde_json::from_reader(BufReader::new(daemon)).context(NO_ANSWER)
}
