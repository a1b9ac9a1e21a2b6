//! Build directories that record the fingerprint of their inputs.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A directory that is locked against other threads and processes while this value lives.
pub(super) struct CacheDirectory {
    pub path: PathBuf,
    _lock: File,
}

impl CacheDirectory {
    pub fn lock(name: &str) -> Result<Self> {
        let path = find_cache_root()?.join("verilator").join(name);
        fs::create_dir_all(&path).with_context(|| format!("creating {}", path.display()))?;
        let lock = File::create(path.join("lock"))?;
        lock.lock()?;
        Ok(Self { path, _lock: lock })
    }

    /// Runs `build` in an empty subdirectory, unless it last succeeded there with the same inputs.
    pub fn run_step(&self, name: &str, inputs: impl Hash, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let (directory, inputs) = (self.path.join(name), compute_fingerprint(inputs));
        if !fs::read_to_string(directory.join("inputs")).is_ok_and(|last| last == inputs) {
            if directory.exists() {
                fs::remove_dir_all(&directory)?;
            }
            fs::create_dir(&directory)?;
            build(&directory)?;
            fs::write(directory.join("inputs"), inputs)?;
        }
        Ok(directory)
    }
}

pub(super) fn compute_fingerprint(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// Cargo's target directory for a program that lies in one, and the user's cache for an installed one.
fn find_cache_root() -> Result<PathBuf> {
    let program = env::current_exe().unwrap_or_default();
    // Cargo leaves out the tag when it finds the directory already made.
    let is_target =
        |directory: &&Path| ["CACHEDIR.TAG", ".rustc_info.json"].iter().any(|marker| directory.join(marker).exists());
    if let Some(target) = program.ancestors().find(is_target) {
        return Ok(target.into());
    }
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = chosen.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache.context("there is no home directory to keep the model in; set XDG_CACHE_HOME")?.join("sprat"))
}
