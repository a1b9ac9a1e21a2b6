//! A library of FPGA images: a directory with a manifest, or the same content packed into one file.

#![warn(missing_docs)]

mod codec;
mod frames;
pub mod manifest;
pub mod pack;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use nix::libc;
use sprat_fpga::CoreSet;

use self::pack::Pack;

/// The size limit of one uncompressed image.
pub const MAX_IMAGE_BYTES: usize = 128 << 20;

/// A parsed manifest. Only images that match its hashes can be read, even if the files change later.
#[derive(Clone, Debug, PartialEq)]
pub struct Library {
    /// The library's directory or pack file.
    pub path: PathBuf,
    /// The images, in manifest order.
    pub images: Vec<Image>,
}

/// The manifest entry of one image.
#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    /// The image's name, which is unique in the library regardless of case.
    pub name: String,
    /// The name of the bitstream file in the library's directory.
    pub file: String,
    /// The cores that the image provides.
    pub cores: CoreSet,
    /// The SHA-256 hash of the bitstream.
    pub sha256: [u8; 32],
}

impl Library {
    /// Reads and parses the manifest of the library at `path`.
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(path, &Self::read_manifest(path)?)
    }

    /// Reads the unparsed manifest of the directory or pack file at `path`.
    pub fn read_manifest(path: &Path) -> Result<Vec<u8>> {
        if !path.is_dir() {
            return Ok(Pack::open(path)?.manifest);
        }
        let file = path.join(manifest::FILE);
        ensure!(
            !matches!(file.try_exists(), Ok(false)),
            "{} has no {}; make one with `sprat fpga add`",
            path.display(),
            manifest::FILE
        );
        read_file(&file, 0, manifest::MAX_BYTES)
    }

    /// Parses `manifest` as that of the library at `path`, without reading any file.
    pub fn parse(path: &Path, manifest: &[u8]) -> Result<Self> {
        Ok(Self { path: path.into(), images: manifest::parse(manifest, &path.join(manifest::FILE))? })
    }

    /// Reads the bitstream of `image` and verifies its hash. There is no unverified way to read an image.
    pub fn read(&self, image: &Image) -> Result<Vec<u8>> {
        let (path, bytes) = if self.path.is_dir() {
            let path = self.path.join(&image.file);
            (path.clone(), read_file(&path, libc::O_NOFOLLOW, MAX_IMAGE_BYTES)?)
        } else {
            (self.path.clone(), Pack::open(&self.path)?.unpack(&image.name)?)
        };
        ensure!(
            sha256(&bytes) == image.sha256,
            "{} does not match the manifest's sha256; restore it, or if it was meant to change, \
             run `sprat fpga add` and `sprat reload`",
            path.display()
        );
        Ok(bytes)
    }

    /// Returns an error message for each image that cannot be read.
    pub fn list_corrupt_images(&self) -> impl Iterator<Item = String> {
        self.images
            .iter()
            .filter_map(|image| self.read(image).err().map(|error| format!("image {}: {error:#}", image.name)))
    }

    /// Returns the index of the image called `name`, ignoring case.
    pub fn find(&self, name: &str) -> Result<usize> {
        self.images.iter().position(|image| image.name.eq_ignore_ascii_case(name.trim())).with_context(|| {
            let names: Vec<_> = self.images.iter().map(|image| image.name.as_str()).collect();
            format!("{} has no image {name:.64?}; use one of {}", self.path.display(), names.join(", "))
        })
    }
}

impl Image {
    /// Checks that `found`, the cores of a device after loading this image, include those in the manifest.
    pub fn check_cores(&self, found: CoreSet) -> Result<()> {
        let missing = self.cores.without(found);
        ensure!(
            missing.is_empty(),
            "once loaded, the device lacks {missing}, and has {found}; \
             correct the manifest's cores, or check that the load reaches this device"
        );
        Ok(())
    }
}

/// Computes the SHA-256 hash of `bytes`.
pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    digest(&SHA256, bytes).as_ref().try_into().expect("the length of SHA-256")
}

/// Reads a regular file of 1 to `max_bytes` bytes. `flags` are passed to open(2).
pub fn read_file(path: &Path, flags: i32, max_bytes: usize) -> Result<Vec<u8>> {
    let read = || {
        let (file, len) = open_regular_file(path, flags)?;
        match len {
            0 => bail!("it is empty"),
            len if len > max_bytes as u64 => bail!("it is over the limit of {} KiB", max_bytes >> 10),
            _ => {}
        }
        let mut bytes = Vec::with_capacity(len as usize);
        file.take(len).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Returns the file and its length. `O_NONBLOCK` is set because opening a FIFO would otherwise block indefinitely.
fn open_regular_file(path: &Path, flags: i32) -> Result<(File, u64)> {
    let opened = File::options().read(true).custom_flags(flags | libc::O_NONBLOCK).open(path);
    let file = opened.map_err(|error| match error.raw_os_error() {
        Some(libc::ELOOP) => anyhow!("it is a symbolic link; put the file itself there"),
        _ => error.into(),
    })?;
    let found = file.metadata()?;
    ensure!(found.is_file(), "it is not a plain file");
    Ok((file, found.len()))
}
