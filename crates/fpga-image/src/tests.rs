//! Tests of valid and invalid image libraries.

use std::fs;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use super::codec::EncodingParameters;
use super::*;

const FRAME_LEN: usize = 145;

/// Generates frames that differ slightly from their predecessor and end in a marker byte.
fn generate_bitstream(frames: usize, rng: &mut StdRng) -> Vec<u8> {
    let mut bytes = b"a header of no round length".to_vec();
    let mut frame = [0; FRAME_LEN];
    for _ in 0..frames {
        for byte in &mut frame {
            *byte ^= u8::from(rng.random_ratio(1, 8)) << rng.random_range(0..8);
        }
        frame[FRAME_LEN - 1] = 0xff;
        bytes.extend(frame);
    }
    bytes
}

fn generate_random_bytes(len: usize, rng: &mut StdRng) -> Vec<u8> {
    (0..len).map(|_| rng.random()).collect()
}

fn create_library(images: &[Vec<u8>]) -> (TempDir, Library) {
    let directory = TempDir::new().unwrap();
    let add = |(index, bytes): (usize, &Vec<u8>)| {
        let (name, file) = (format!("i{index}"), format!("\"{index}\" é.bit"));
        fs::write(directory.path().join(&file), bytes).unwrap();
        Image { name, file, cores: manifest::parse_cores("des sha1").unwrap(), sha256: sha256(bytes) }
    };
    let images: Vec<_> = images.iter().enumerate().map(add).collect();
    fs::write(directory.path().join(manifest::FILE), manifest::emit(&images)).unwrap();
    let library = Library::open(directory.path()).unwrap();
    assert_eq!(library.images, images);
    (directory, library)
}

fn create_pack(library: &Library) -> (Library, Vec<EncodingParameters>) {
    let (path, mut encodings) = (library.path.join("pack"), Vec::new());
    let record = |_, parameters, _| {
        encodings.push(parameters);
        Ok(())
    };
    fs::write(&path, pack::pack_library(library, record).unwrap()).unwrap();
    (Library::open(&path).unwrap(), encodings)
}

fn format_entry(name: &str, file: &str) -> String {
    format!("[[image]]\nname = '{name}'\nfile = '{file}'\ncores = ['aes', 'gcm']\nsha256 = '{}'\n", "ab".repeat(32))
}

fn parse(text: &str) -> Result<Library> {
    Library::parse(Path::new("lib"), text.as_bytes())
}

#[track_caller]
fn assert_error_contains<T>(result: Result<T>, expected: &str) {
    let error = format!("{:#}", result.err().expect(expected));
    assert!(error.contains(expected), "{error}");
}

#[test]
fn manifest_parsing_ignores_case_whitespace_and_line_endings() {
    let hash = "AB".repeat(32);
    let unnormalized =
        format!("\u{feff}[[ Image ]]\r\nNAME = ' a '\r\nFile='./a.bit '\r\ncores = 'GCM, Aes'\r\nSHA256 = ' {hash}'");
    assert_eq!(parse(&unnormalized).unwrap(), parse(&format_entry("a", "a.bit")).unwrap());
}

#[test]
fn invalid_manifest_is_rejected_with_line_number() {
    let good = format_entry("a", "a.bit");
    for file in ["../a.bit", "/etc/a.bit", "b/a.bit", "b\\a.bit", "..", "./", "", manifest::FILE] {
        assert_error_contains(parse(&format_entry("a", file)), "lib/manifest.toml:3: file:");
    }
    for name in ["", "-a", "a b", "a;b", "../a"] {
        assert_error_contains(parse(&format_entry(name, "a.bit")), ":2: name:");
    }
    assert_error_contains(parse(&good.replace("gcm", "3des")), ":4: cores: there is no core \"3des\"; use one of des,");
    assert_error_contains(parse(&good.replace("gcm", " ")), ":4: cores: there is no core");
    assert_error_contains(parse(&good.replacen("ab", "", 1)), ":5: sha256:");
    assert_error_contains(parse(&(good.clone() + &format_entry("A", "b.bit"))), ":6: image a has this name");
    assert_error_contains(parse(&(good + &format_entry("b", "a.bit"))), ":6: image a has this name or file");
    assert_error_contains(parse("image = []"), "lists no image");
    assert_error_contains(
        parse(&(0..33).map(|n| format_entry(&n.to_string(), &n.to_string())).collect::<String>()),
        "at most 32",
    );
    assert_error_contains(parse(&"#".repeat(manifest::MAX_BYTES + 1)), "over the limit");
}

#[test]
fn only_regular_file_with_matching_hash_is_read() {
    let (directory, library) = create_library(&[b"right".into()]);
    let (image, moved_path) = (&library.images[0], directory.path().join("elsewhere"));
    let path = directory.path().join(&image.file);
    assert_eq!(library.read(image).unwrap(), b"right");
    fs::rename(&path, &moved_path).unwrap();
    let assert_rejected = |expected, make: &dyn Fn()| {
        make();
        assert_error_contains(library.read(image), expected);
        fs::remove_file(&path).unwrap();
    };
    assert_rejected("does not match", &|| fs::write(&path, "wrong").unwrap());
    assert_rejected("symbolic link", &|| std::os::unix::fs::symlink(&moved_path, &path).unwrap());
    assert_rejected("not a plain file", &|| nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap());
    assert_rejected("over the limit", &|| File::create(&path).unwrap().set_len(MAX_IMAGE_BYTES as u64 + 1).unwrap());
}

#[test]
fn frame_length_is_detected_when_a_multiple_scores_higher() {
    let mut three_frames = generate_random_bytes(FRAME_LEN, &mut StdRng::seed_from_u64(4)).repeat(3);
    three_frames[..20].fill(1);
    assert_eq!(frames::guess_length(&three_frames.repeat(10)), FRAME_LEN);
}

#[test]
fn columns_hold_one_bit_of_each_frame() {
    let mut rng = StdRng::seed_from_u64(1);
    let bit = |bytes: &[u8], index: usize| (bytes[index / 8] >> (7 - index % 8)) & 1;
    let (bytes, bits_per_frame) = (generate_random_bytes(17 * 24 + 5, &mut rng), 17 * 8);
    let columns = frames::to_columns(&bytes, 17);
    assert!(
        (0..24 * bits_per_frame)
            .all(|index| bit(&bytes, index) == bit(&columns, index % bits_per_frame * 24 + index / bits_per_frame))
    );
    assert_eq!(frames::from_columns(&columns, 17), bytes);
}

#[test]
fn pack_selects_smallest_encoding_and_round_trips() {
    let mut rng = StdRng::seed_from_u64(2);
    let (frames, text) = (generate_bitstream(800, &mut rng), include_bytes!("tests.rs").to_vec());
    let mut similar = frames.clone();
    similar[5000] ^= 1;
    let images = [text, frames, similar.clone(), similar, vec![7], generate_random_bytes(3000, &mut rng)];
    let (_directory, library) = create_library(&images);
    let (pack, encodings) = create_pack(&library);
    let choices: Vec<_> = encodings.iter().map(|parameters| (parameters.frame_len, parameters.base)).collect();
    let similar = (Some(FRAME_LEN), Some(1));
    assert_eq!(choices, [(None, None), (Some(FRAME_LEN), None), similar, similar, (None, None), (None, None)]);
    assert_eq!(pack.images, library.images);
    assert!(pack.images.iter().zip(images).all(|(image, bytes)| pack.read(image).unwrap() == bytes));
}

#[test]
fn corrupt_pack_yields_correct_image_or_error() {
    let mut rng = StdRng::seed_from_u64(3);
    let image = generate_bitstream(40, &mut rng);
    let (_directory, library) = create_library(&[image.clone(), image.clone()]);
    let (pack, _) = create_pack(&library);
    let (original, mut error_count) = (fs::read(&pack.path).unwrap(), 0);
    let indexes: Vec<_> = (0..original.len()).filter(|index| index % 5 == 0 || original.len() - index < 100).collect();
    for &index in &indexes {
        let mut corrupt = original.clone();
        corrupt[index] ^= 1 << rng.random_range(0..8);
        fs::write(&pack.path, if rng.random_ratio(1, 8) { &original[..index] } else { &corrupt }).unwrap();
        match pack.read(&pack.images[1]) {
            Ok(bytes) => assert_eq!(bytes, image),
            Err(_) => error_count += 1,
        }
    }
    assert!(error_count > indexes.len() / 2);
}

#[test]
fn unpacked_length_is_bounded_by_header_and_size_limit() {
    let (_directory, library) = create_library(&[vec![0; 1 << 20]]);
    let (pack, _) = create_pack(&library);
    let mut bytes = fs::read(&pack.path).unwrap();
    let len_offset = 16 + 4 + manifest::emit(&pack.images).len() + 4;
    let mut unpack_with_len = |len: u32| {
        bytes[len_offset..][..4].copy_from_slice(&len.to_le_bytes());
        fs::write(&pack.path, &bytes).unwrap();
        Pack::open(&pack.path)?.unpack("i0")
    };
    assert_eq!(unpack_with_len(10).unwrap(), [0; 10]);
    assert_error_contains(unpack_with_len(MAX_IMAGE_BYTES as u32 + 1), "over 128 MiB");
}
