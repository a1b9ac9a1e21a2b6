//! The RTL files that a design may read.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, DirEntry, include_dir};

use super::{Design, Patch};

/// Embedded in the program, so that an installed binary needs no checkout.
static RTL: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../hw/rtl");

/// File contents by file name.
pub(super) type Files = BTreeMap<String, String>;

pub(super) fn collect_rtl(design: &Design) -> Result<Files> {
    let is_absent = |stem: &str| {
        let name = stem.trim_prefix("sprat_");
        design.absent_cores.iter().any(|core| name.split('_').next() == Some(core))
    };
    let mut files = collect_embedded(&RTL, &|stem| !is_absent(stem));
    if let Some(Patch { file, text, replacement }) = design.patch {
        let source = files.get_mut(file).with_context(|| format!("there is no {file} to patch"))?;
        let found = source.matches(text).count();
        ensure!(found == 1, "a patch expects {text:?} once in {file}, and it is there {found} times");
        *source = source.replace(text, replacement);
    }
    Ok(files)
}

/// Packages must come before their users, so these are named; modules are then found by name.
pub(super) fn list_packages(files: &Files) -> impl Iterator<Item = &str> {
    const SHARED: [&str; 2] = ["sprat_layout_pkg.sv", "sprat_pkg.sv"];
    let others = files.keys().map(String::as_str).filter(|name| name.ends_with("_pkg.sv") && !SHARED.contains(name));
    SHARED.into_iter().chain(others)
}

/// The C++ that Verilator wrote.
pub(super) fn read_generated(directory: &Path) -> Result<Files> {
    let mut files = Files::new();
    for entry in directory.read_dir().with_context(|| format!("reading {}", directory.display()))? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name().to_string_lossy().into_owned()))?;
        if name.ends_with(".cpp") || name.ends_with(".h") {
            files.insert(name.clone(), fs::read_to_string(&path).with_context(|| format!("reading {name}"))?);
        }
    }
    Ok(files)
}

fn collect_embedded(directory: &Dir, filter: &dyn Fn(&str) -> bool) -> Files {
    let mut files = Files::new();
    for entry in directory.entries() {
        let name = entry.path().file_name().unwrap_or_default().to_string_lossy();
        let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
        match entry {
            DirEntry::Dir(inner) if filter(stem) => files.append(&mut collect_embedded(inner, filter)),
            DirEntry::File(file) if filter(stem) && ["sv", "svh"].contains(&extension) => {
                files.insert(name.to_string(), String::from_utf8_lossy(file.contents()).into_owned());
            }
            _ => {}
        }
    }
    files
}
