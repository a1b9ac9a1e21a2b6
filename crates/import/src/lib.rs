//! Converts strongSwan's swanctl.conf into a sprat config, and reports the settings that it cannot convert.
//!
//! If sprat has no equivalent of a check on the peer's credentials, the whole connection is omitted.

#![warn(missing_docs)]

mod authentication;
mod certificates;
mod children;
mod connection;
mod diagnostics;
mod file_access;
mod proposals;
mod references;
mod secrets;
mod syntax;
mod unsupported;
mod values;

use std::path::Path;

use anyhow::{Result, anyhow};
use sprat_config::{Config, FileCopy};
use sprat_text::Printable;
use zeroize::Zeroizing;

use self::authentication::Credentials;
use self::certificates::CertificateStore;
use self::connection::Converter;
use self::diagnostics::Diagnostics;
use self::file_access::FileAccess;
use self::secrets::Secrets;

/// The result of a conversion.
pub struct Imported {
    /// The config's TOML. It passes `sprat check`, unless it has no tunnel.
    pub config: Zeroizing<String>,
    /// One line for each setting that was omitted or changed. No line contains a secret.
    pub notes: Vec<String>,
    /// The number of connections in the input.
    pub connections: usize,
    /// The number of connections that were converted.
    pub tunnels: usize,
}

/// Converts the file at `path`. Keys and certificates are read from the subdirectories of `swanctl_dir`, such as
/// `x509/`.
pub fn convert_file(path: &Path, swanctl_dir: &Path) -> Result<Imported> {
    let file = FileCopy::read(path, syntax::MAX_BYTES as u64)?;
    convert(file.text(path)?, path, FileAccess::Enabled, &std::path::absolute(swanctl_dir)?)
}

/// Converts `text` without opening any file: `include` patterns match nothing, and no certificates are found.
pub fn convert_text(text: &str) -> Result<Imported> {
    convert(text, Path::new("swanctl.conf"), FileAccess::Disabled, Path::new(""))
}

fn convert(text: &str, path: &Path, file_access: FileAccess, swanctl_dir: &Path) -> Result<Imported> {
    let mut diagnostics = Diagnostics::default();
    let root = syntax::parse(text, path, file_access, &mut diagnostics)
        .and_then(|raw_sections| references::resolve(&raw_sections, &mut diagnostics))
        .map_err(|error| anyhow!("{}", Printable(format_args!("{error:#}"))))?;
    unsupported::check_top_level(&root, &mut diagnostics);
    let secrets = Secrets::read(&root, &mut diagnostics);
    let mut converter =
        Converter::new(Credentials { secrets, store: CertificateStore::new(file_access, swanctl_dir, &root) });

    let mut config = Zeroizing::new(String::from("# Imported from strongSwan. It holds keys: keep it at mode 0600.\n"));
    let (mut connections, mut tunnels) = (0, 0);
    for connection in root.subsections_of("connections") {
        connections += 1;
        if let Some(writer) = converter.convert(connection, &mut diagnostics) {
            config.extend(["\n", writer.as_str()]);
            tunnels += 1;
        }
    }
    if tunnels > 0 {
        Config::parse(&config, Path::new("the converted config"))?;
    }
    Ok(Imported { config, notes: diagnostics.into_lines(), connections, tunnels })
}

#[cfg(test)]
mod tests;
