//! Parses and writes `manifest.toml`, with the same TOML reader as the config.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use sprat_fpga::CoreSet;
use sprat_text::toml_reader::{ConfigError, Section, with_document};

use super::Image;

/// The manifest's file name.
pub const FILE: &str = "manifest.toml";
/// The size limit of a manifest.
pub const MAX_BYTES: usize = 64 << 10;
const MAX_IMAGES: usize = 32;
const MAX_CORES: usize = 64;

/// Parses a manifest. `path` is used only in error messages.
pub fn parse(bytes: &[u8], path: &Path) -> Result<Vec<Image>> {
    ensure!(bytes.len() <= MAX_BYTES, "{} is over the limit of {} KiB", path.display(), MAX_BYTES >> 10);
    let text = str::from_utf8(bytes).with_context(|| format!("cannot read {}; save it as UTF-8", path.display()))?;
    with_document(text, path, |document| {
        let manifest = Section::new(document, 0, "the manifest", &["image"])?;
        let mut images = Vec::new();
        for section in
            manifest.get_required("image")?.get_sections("[[image]]", &["name", "file", "cores", "sha256"])?
        {
            images.push(read_image(&section, &images)?);
        }
        if images.is_empty() {
            Err(manifest.make_error("it lists no image; add one with `sprat fpga add`"))
        } else {
            Ok(images)
        }
    })
}

/// Formats `images` as a manifest.
pub fn emit(images: &[Image]) -> String {
    let entry = |Image { name, file, cores, sha256 }: &Image| {
        let (file, cores) = (toml::Value::from(file.as_str()), toml::Value::from(cores.names()));
        format!("[[image]]\nname = \"{name}\"\nfile = {file}\ncores = {cores}\nsha256 = \"{}\"\n", hex::encode(sha256))
    };
    images.iter().map(entry).collect::<Vec<_>>().join("\n")
}

/// Validates an image name. It becomes a command argument, so characters that a program might interpret are rejected.
pub fn parse_name(text: &str) -> Result<String, String> {
    let is_valid = text.len() <= 64
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    is_valid
        .then(|| text.into())
        .ok_or(format!("{text:.64?} cannot name an image; use 1 to 64 ASCII letters, digits, '-' or '_'"))
}

/// Validates the name of a bitstream file, which must be directly in the library's directory.
pub fn parse_file_name(text: &str) -> Result<String, String> {
    let name = text.trim_prefix("./");
    let is_valid = (1..=128).contains(&name.len())
        && ![".", "..", FILE].contains(&name)
        && !name.contains(|c: char| c.is_control() || "/\\".contains(c));
    is_valid.then(|| name.into()).ok_or(format!(
        "{text:.64?} names no bitstream beside the manifest; put it there, and write its name, of up to 128 bytes"
    ))
}

/// Parses a non-empty list of core names, separated by commas or whitespace.
pub fn parse_cores(text: &str) -> Result<CoreSet, String> {
    let names = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty());
    let cores: CoreSet = names.map(CoreSet::named).collect::<Result<_, _>>()?;
    if cores.is_empty() { CoreSet::named(text) } else { Ok(cores) }
}

fn read_image(section: &Section<'_>, earlier: &[Image]) -> Result<Image, ConfigError> {
    if earlier.len() == MAX_IMAGES {
        return Err(section.make_error(format!("a library holds at most {MAX_IMAGES} images; remove some")));
    }
    let image = Image {
        name: section.get_required("name")?.parse(parse_name)?,
        file: section.get_required("file")?.parse(parse_file_name)?,
        cores: section.get_required("cores")?.parse_list(MAX_CORES, parse_cores)?.into_iter().collect(),
        sha256: section.get_required("sha256")?.parse(|text| {
            hex::FromHex::from_hex(text).map_err(|_| "write the 64 hex digits that `sha256sum` prints")
        })?,
    };
    match earlier.iter().find(|other| other.name.eq_ignore_ascii_case(&image.name) || other.file == image.file) {
        Some(other) => Err(section.make_error(format!("image {} has this name or file too; change one", other.name))),
        None => Ok(image),
    }
}
