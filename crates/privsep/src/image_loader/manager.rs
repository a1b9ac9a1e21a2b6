//! Loads an image through the FPGA manager's sysfs interface, which Xilinx's kernel has and mainline Linux lacks.
//!
//! The kernel looks up a name that is written to `firmware` in its firmware search path, and the write returns when the
//! load has finished.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::VerifiedImage;

/// Selects full reconfiguration from an unencrypted bitstream. The manager retains the flags of its previous user.
const FLAGS: &[u8] = b"0";

pub fn load_image(manager: &Path, firmware_dir: &Path, verified: &VerifiedImage) -> Result<()> {
    check_manager(manager)?;
    let copy = tempfile::Builder::new()
        .prefix("sprat-")
        .suffix(&format!("-{}", verified.file_name()))
        .tempfile_in(firmware_dir);
    // Only the error's kind is reported: its text names a random file, so repeated errors would never compare equal.
    let copy = copy.and_then(|mut copy| copy.write_all(&verified.bytes).map(|()| copy)).map_err(|error| {
        anyhow::anyhow!("cannot copy the image to {}: {}; check firmware_dir", firmware_dir.display(), error.kind())
    })?;
    if manager.join("flags").exists() {
        write_attribute(manager, "flags", FLAGS)?;
    }
    let written = write_attribute(manager, "firmware", copy.path().file_name().unwrap_or_default().as_bytes());
    let state = fs::read_to_string(manager.join("state"))
        .with_context(|| format!("cannot read the state of {}", manager.display()))?;
    let advice = match state.trim() {
        "operating" => return written,
        "firmware request error" => "set firmware_dir to a directory where the kernel looks for firmware",
        _ => "see dmesg, and check that the bitstream is in the form that its driver takes",
    };
    anyhow::bail!("the state of {} is {:.64?}; {advice}", manager.display(), state.trim())
}

pub fn check_manager(manager: &Path) -> Result<()> {
    let name = manager.display();
    ensure!(manager.is_dir(), "there is no FPGA manager {name}; look in /sys/class/fpga_manager, or use load_command");
    ensure!(
        manager.join("firmware").exists(),
        "{name} has no file `firmware`, which mainline Linux lacks; use the board vendor's kernel, or load_command"
    );
    Ok(())
}

fn write_attribute(manager: &Path, attribute: &str, value: &[u8]) -> Result<()> {
    let path = manager.join(attribute);
    let written = File::options().write(true).open(&path).and_then(|mut file| file.write_all(value));
    written.with_context(|| format!("cannot write {}", path.display()))
}
