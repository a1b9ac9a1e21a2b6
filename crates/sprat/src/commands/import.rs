//! `sprat import`.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sprat_import::{self as import, Imported};

#[derive(clap::Args)]
pub struct Options {
    /// strongSwan's swanctl.conf, or a file that it includes
    file: PathBuf,
    /// Write this new file, with mode 0600, instead of printing the config
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The directory that contains x509/, x509ca/, private/ and so on [default: the file's, or the parent of conf.d]
    #[arg(long, value_name = "DIR")]
    swanctl_dir: Option<PathBuf>,
    /// Fail and write nothing if any setting is omitted or changed
    #[arg(long)]
    strict: bool,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let file = std::path::absolute(&options.file).context("name a file to import")?;
    let default_directory =
        file.ancestors().skip(1).find(|directory| !directory.ends_with("conf.d")).unwrap_or(Path::new("/"));
    let Imported { config, notes, connections, tunnels } =
        import::convert_file(&options.file, options.swanctl_dir.as_deref().unwrap_or(default_directory))?;
    let mut stderr = io::stderr();
    for note in &notes {
        writeln!(stderr, "{note}")?;
    }
    ensure!(connections > 0, "{} has no connections; name swanctl.conf", options.file.display());
    ensure!(tunnels > 0, "no connection can be imported, for the reasons above");
    ensure!(!options.strict || notes.is_empty(), "nothing was written, because of --strict");
    match &options.output {
        Some(path) => super::private_file::create(path, &config, "move it, or name another")?,
        None => {
            restrict_stdout_permissions().context("cannot give the output mode 0600; use --output")?;
            out.write_all(config.as_bytes())?;
        }
    }
    Ok(writeln!(stderr, "imported {tunnels} of {connections} connections")?)
}

/// Sets mode 0600 on a redirected standard output, because the shell's `>` usually creates a world-readable file.
fn restrict_stdout_permissions() -> io::Result<()> {
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    if output.metadata()?.is_file() { output.set_permissions(Permissions::from_mode(0o600)) } else { Ok(()) }
}
