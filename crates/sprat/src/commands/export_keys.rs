//! `sprat export-keys`: writes a Wireshark configuration directory.

use std::collections::HashSet;
use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};
use sprat_config::FileCopy;
use sprat_control::wireshark::{CHACHA20, Row};
use tempfile::NamedTempFile;

const PREFERENCE: &str = "esp.enable_encryption_decode: TRUE\n";
const MAX_TABLE_BYTES: u64 = 64 << 20;

pub fn run(directory: &Path, socket: &Path, out: &mut impl Write) -> Result<()> {
    let tables = sprat_control::client::request_keys(socket)?;
    let write_files = || {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        add_rows(&directory.join("esp_sa"), &tables.esp)?;
        add_rows(&directory.join("ikev2_decryption_table"), &tables.ike)?;
        match write_temporary_file(directory, [PREFERENCE])?.persist_noclobber(directory.join("preferences")) {
            // The directory is an existing Wireshark profile or an earlier export, so its preferences are kept.
            Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            saved => anyhow::Ok(saved.map(drop)?),
        }
    };
    let directory_name = directory.display();
    write_files().with_context(|| format!("cannot write the keys to {directory_name}"))?;
    writeln!(
        out,
        "wrote the keys of {} ESP SAs and {} IKE SAs to {directory_name}",
        tables.esp.len(),
        tables.ike.len()
    )?;
    for suite in &tables.unsupported {
        writeln!(out, "left out: Wireshark cannot decrypt {suite}")?;
    }
    if tables.esp.iter().any(|row| row.0.contains(CHACHA20)) {
        writeln!(out, "Wireshark 4.0 lacks ChaCha20, and will report those rows")?;
    }
    Ok(writeln!(out, "to use them: WIRESHARK_CONFIG_DIR={directory_name} wireshark FILE")?)
}

/// Keeps the existing rows, so that successive exports can decrypt a capture that spans rekeys.
fn add_rows(path: &Path, new_rows: &[Row]) -> Result<()> {
    let file = path.exists().then(|| FileCopy::read(path, MAX_TABLE_BYTES)).transpose()?;
    let existing_text = file.as_ref().map_or(Ok(""), |file| file.text(path))?;
    let mut seen = HashSet::new();
    let mut rows: Vec<_> = existing_text
        .lines()
        .chain(new_rows.iter().map(|row| row.0.as_str()))
        .filter(|row| seen.insert(*row))
        .collect();
    rows.sort_by_key(|row| row.contains(CHACHA20));
    write_temporary_file(&path.with_file_name("."), rows.into_iter().flat_map(|row| [row, "\n"]))?.persist(path)?;
    Ok(())
}

/// The file has mode 0600, regardless of the mode of the file that it will replace.
fn write_temporary_file<'a>(directory: &Path, parts: impl IntoIterator<Item = &'a str>) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(directory)?;
    file.write_all(Row(String::from_iter(parts)).0.as_bytes())?;
    Ok(file)
}
