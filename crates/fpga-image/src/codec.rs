//! LZMA2 compression of one image. The encoder tries transposition and a base image, and keeps the smallest result.

use std::borrow::Cow;
use std::cmp::min_by_key;
use std::io::{self, Read, Write};

use lzma_rust2::{Lzma2Options, Lzma2Reader, Lzma2Writer};

use super::frames;

/// The parameters with which an image is encoded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EncodingParameters {
    /// The length of the uncompressed image, in bytes.
    pub len: usize,
    /// The frame length in bytes, if the image is transposed.
    pub frame_len: Option<usize>,
    /// The index of an earlier image that is the compression dictionary. That image has no base itself.
    pub base: Option<usize>,
}

const PRESET: u32 = 6;
const MAX_DICTIONARY_BYTES: usize = 64 << 20;
/// A base must save more than 1/`MIN_GAIN_DIVISOR` of the size, because it doubles the time to unpack and prevents the
/// image from being the base of a more similar one.
const MIN_GAIN_DIVISOR: usize = 100;

/// Compresses `image`. `bases` are the candidate base images, with their indexes.
pub fn encode<'a>(
    image: &[u8],
    bases: impl Iterator<Item = (usize, &'a [u8])>,
) -> io::Result<(EncodingParameters, Vec<u8>)> {
    let try_encoding = |parameters: EncodingParameters, base: Option<&[u8]>| {
        parameters.compress(image, base).map(|packed| (parameters, packed))
    };
    let plain = EncodingParameters { len: image.len(), frame_len: None, base: None };
    let transposed = EncodingParameters { frame_len: Some(frames::guess_length(image)), ..plain };
    let standalone =
        min_by_key(try_encoding(plain, None)?, try_encoding(transposed, None)?, |(_, packed)| packed.len());
    let most_similar = bases.max_by_key(|(_, base)| frames::count_matching_bytes(image, base, usize::MAX));
    let shared = most_similar
        .map(|(index, base)| try_encoding(EncodingParameters { base: Some(index), ..standalone.0 }, Some(base)))
        .transpose()?;
    let size_threshold = standalone.1.len() - standalone.1.len() / MIN_GAIN_DIVISOR;
    Ok(shared.filter(|(_, packed)| packed.len() < size_threshold).unwrap_or(standalone))
}

impl EncodingParameters {
    /// Decompresses exactly `len` bytes, even if `packed` would expand to more.
    pub fn decode(&self, packed: impl Read, base: Option<&[u8]>) -> io::Result<Vec<u8>> {
        let (dictionary, mut bytes) = (base.map(|base| self.apply_transposition(base)), vec![0; self.len]);
        Lzma2Reader::new(packed, self.dictionary_len(base), dictionary.as_deref()).read_exact(&mut bytes)?;
        Ok(match self.frame_len {
            Some(frame_len) => frames::from_columns(&bytes, frame_len),
            None => bytes,
        })
    }

    fn compress(&self, image: &[u8], base: Option<&[u8]>) -> io::Result<Vec<u8>> {
        let mut options = Lzma2Options::with_preset(PRESET);
        options.lzma_options.dict_size = self.dictionary_len(base);
        options.lzma_options.preset_dict = base.map(|base| self.apply_transposition(base).into());
        // Bitstream data is not aligned to four bytes, so position bits do not help.
        options.lzma_options.pb = 0;
        let mut writer = Lzma2Writer::new(Vec::new(), options);
        writer.write_all(&self.apply_transposition(image))?;
        writer.finish()
    }

    fn apply_transposition<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.frame_len.map_or(bytes.into(), |frame_len| frames::to_columns(bytes, frame_len).into())
    }

    fn dictionary_len(&self, base: Option<&[u8]>) -> u32 {
        (self.len + base.map_or(0, <[u8]>::len)).next_multiple_of(1 << 16).min(MAX_DICTIONARY_BYTES) as u32
    }
}
