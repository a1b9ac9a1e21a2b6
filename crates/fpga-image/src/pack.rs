//! The pack format: a library in one file, from which any image can be extracted without unpacking all the others.
//!
//! [`MAGIC`] is followed by the manifest's length and text, then by four integers and an LZMA2 stream for each image.
//! The integers are the stream's length and the image's [`EncodingParameters`], with 0 for none and indexes counted
//! from 1. All integers are 32-bit little-endian. The manifest's hashes are the only checksums.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::codec::{self, EncodingParameters};
use super::{Library, MAX_IMAGE_BYTES, frames, manifest, open_regular_file};

const MAGIC: &[u8; 16] = b"sprat images v1\n";

/// An open pack file.
pub struct Pack<'a> {
    /// The unparsed manifest.
    pub manifest: Vec<u8>,
    path: &'a Path,
    file: File,
}

struct PackEntry {
    parameters: EncodingParameters,
    offset: u64,
    packed_len: u64,
}

/// Packs `library`. Calls `progress` with each image's index, encoding parameters and compressed length.
pub fn pack_library(
    library: &Library,
    mut progress: impl FnMut(usize, EncodingParameters, usize) -> Result<()>,
) -> Result<Vec<u8>> {
    let images = library.images.iter().map(|image| library.read(image)).collect::<Result<Vec<_>>>()?;
    let manifest = manifest::emit(&library.images);
    let (mut pack, mut bases) = ([MAGIC, &encode_word(manifest.len())[..], manifest.as_bytes()].concat(), Vec::new());
    for (index, image) in images.iter().enumerate() {
        let (parameters, packed) = codec::encode(image, bases.iter().copied())?;
        let unpacked = parameters.decode(&packed[..], parameters.base.map(|base| &images[base][..]));
        ensure!(unpacked.is_ok_and(|unpacked| unpacked == *image), "the compressor corrupted an image; this is a bug");
        let numbers = [
            packed.len(),
            parameters.len,
            parameters.frame_len.unwrap_or(0),
            parameters.base.map_or(0, |base| base + 1),
        ];
        pack.extend(numbers.map(encode_word).as_flattened().iter().chain(&packed));
        if parameters.base.is_none() {
            bases.push((index, &image[..]));
        }
        progress(index, parameters, packed.len())?;
    }
    Ok(pack)
}

/// Returns whether the file at `path` starts with the magic string of a pack, even if the rest is corrupt.
pub fn is_pack(path: &Path) -> bool {
    open_regular_file(path, 0).is_ok_and(|(file, _)| has_magic(&file))
}

impl<'a> Pack<'a> {
    /// Opens the pack file at `path` and reads its manifest.
    pub fn open(path: &'a Path) -> Result<Self> {
        let name = path.display();
        let (mut file, _) = open_regular_file(path, 0).with_context(|| format!("cannot read the library {name}"))?;
        ensure!(
            has_magic(&file),
            "{name} is no library; name a directory with a {}, or a file from `sprat fpga pack`",
            manifest::FILE
        );
        let mut read_manifest = || {
            let len = read_word(&mut file)?;
            ensure!(len <= manifest::MAX_BYTES, "its manifest is too long");
            let mut manifest = vec![0; len];
            file.read_exact(&mut manifest)?;
            Ok(manifest)
        };
        Ok(Self { manifest: read_manifest().map_err(|error| make_corruption_error(path, error))?, path, file })
    }

    /// Decompresses the image called `name`. The caller must verify its hash.
    pub(super) fn unpack(self, name: &str) -> Result<Vec<u8>> {
        let index = Library::parse(self.path, &self.manifest)?.find(name)?;
        let unpack = || {
            let mut entries = Vec::new();
            for _ in 0..=index {
                entries.push(self.next_entry(&entries)?);
            }
            let base = entries[index].parameters.base.map(|base| self.decode(&entries[base], None)).transpose()?;
            Ok(self.decode(&entries[index], base.as_deref())?)
        };
        unpack().map_err(|error| make_corruption_error(self.path, error))
    }

    fn next_entry(&self, earlier: &[PackEntry]) -> Result<PackEntry> {
        let word = || read_word(&self.file);
        let (packed_len, len, frame_len, base) = (word()? as u64, word()?, word()?, word()?);
        let parameters =
            EncodingParameters { len, frame_len: (frame_len > 0).then_some(frame_len), base: base.checked_sub(1) };
        ensure!((1..=MAX_IMAGE_BYTES).contains(&len), "an image is empty, or over {} MiB", MAX_IMAGE_BYTES >> 20);
        let is_base = |base: usize| earlier.get(base).is_some_and(|entry| entry.parameters.base.is_none());
        ensure!(
            parameters.frame_len.is_none_or(|len| frames::LENGTHS.contains(&len))
                && parameters.base.is_none_or(is_base),
            "an image's header makes no sense"
        );
        let end = (&self.file).seek(SeekFrom::Current(packed_len as i64))?;
        Ok(PackEntry { parameters, offset: end - packed_len, packed_len })
    }

    fn decode(&self, entry: &PackEntry, base: Option<&[u8]>) -> io::Result<Vec<u8>> {
        (&self.file).seek(SeekFrom::Start(entry.offset))?;
        entry.parameters.decode(BufReader::new((&self.file).take(entry.packed_len)), base)
    }
}

fn has_magic(file: &File) -> bool {
    read_array(file).is_ok_and(|magic| magic == *MAGIC)
}

fn make_corruption_error(path: &Path, error: anyhow::Error) -> anyhow::Error {
    anyhow::anyhow!("{} is corrupt or cut short ({error}); copy it or pack it again", path.display())
}

fn encode_word(number: usize) -> [u8; 4] {
    (number as u32).to_le_bytes()
}

fn read_word(reader: impl Read) -> io::Result<usize> {
    Ok(u32::from_le_bytes(read_array(reader)?) as usize)
}

fn read_array<const N: usize>(mut reader: impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map(|()| bytes)
}
