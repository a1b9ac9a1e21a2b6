//! `sprat install-units`: writes the package's systemd units, for a binary that was not installed from the package.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sprat_config::DEFAULT_PATH;

const UNITS: [(&str, &str); 2] = [
    ("sprat.service", include_str!("../../../../packaging/systemd/sprat.service")),
    ("sprat-guard.service", include_str!("../../../../packaging/systemd/sprat-guard.service")),
];
/// The program's path in the packaged units.
const PACKAGED_PROGRAM: &str = "/usr/bin/sprat";
/// Identifies the files that this command may replace.
const HEADER: &str = "# Written by `sprat install-units`, which replaces it. Make changes with `systemctl edit`.\n";
/// `ProtectHome` and `PrivateTmp` hide these from the daemon.
const HIDDEN_DIRECTORIES: [&str; 5] = ["/home", "/root", "/run/user", "/tmp", "/var/tmp"];

#[derive(clap::Args)]
pub struct Options {
    /// Output directory for the units
    #[arg(long, value_name = "DIR", default_value = "/etc/systemd/system")]
    dir: PathBuf,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let program = std::env::current_exe().context("cannot find the path of this program")?;
    let program = check_program_path(&program)?;
    for (name, _) in UNITS {
        let path = options.dir.join(name);
        ensure!(
            !path.is_symlink()
                && (!path.exists() || fs::read(&path).is_ok_and(|old| old.starts_with(HEADER.as_bytes()))),
            "{} exists and was not written by this command; move it, and run this again",
            path.display()
        );
    }
    for (name, text) in UNITS {
        let path = options.dir.join(name);
        let written = fs::write(&path, format!("{HEADER}{}", text.replace(PACKAGED_PROGRAM, program)));
        written
            .with_context(|| format!("cannot write {}; run as root, or name a directory with --dir", path.display()))?;
        writeln!(out, "wrote {}", path.display())?;
    }
    writeln!(
        out,
        "install the config as {DEFAULT_PATH}, then run `systemctl enable --now sprat`; after an upgrade, run `systemctl daemon-reload`"
    )?;
    Ok(())
}

/// Returns `path` as a string, if `ExecStart` can run it without escaping.
fn check_program_path(path: &Path) -> Result<&str> {
    let fix = "install the program in /usr/local/bin, and run that copy";
    if let Some(hidden) = HIDDEN_DIRECTORIES.iter().find(|hidden| path.starts_with(hidden)) {
        anyhow::bail!("the units hide {hidden} from the daemon, so they cannot run {}; {fix}", path.display());
    }
    let is_plain = |text: &&str| text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+".contains(c));
    path.to_str()
        .filter(is_plain)
        .with_context(|| format!("{path:?} has characters that systemd would interpret; {fix}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn program_path_that_a_unit_cannot_run_is_rejected() {
        assert_eq!(check_program_path(Path::new("/usr/local/bin/sprat")).unwrap(), "/usr/local/bin/sprat");
        for (path, cause) in [("/root/.cargo/bin/sprat", "hide /root"), ("/opt/100%/sprat", "would interpret")] {
            let error = check_program_path(Path::new(path)).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
