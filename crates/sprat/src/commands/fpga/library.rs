//! The commands that create, verify and load a library of FPGA images.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use sprat_config::Config;
use sprat_fpga::CoreSet;
use sprat_fpga_image::{self as images, Image, Library, MAX_IMAGE_BYTES, manifest, pack};
use sprat_privsep::image_loader;
use sprat_privsep::runtime::block_on;
use sprat_text::Printable;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy a bitstream into a library directory, and add it to the manifest with its hash
    Add {
        /// The library directory; created if missing
        library: PathBuf,
        /// The bitstream, in the format that the board's loader accepts
        bitstream: PathBuf,
        /// The image's cores, such as des,idea,md5,sha1; optional when replacing an image
        #[arg(long, value_name = "LIST", value_parser = manifest::parse_cores)]
        cores: Option<CoreSet>,
        /// The image's name, by default the file name up to its first dot; an image of that name is replaced
        #[arg(long, value_parser = manifest::parse_name)]
        name: Option<String>,
    },
    /// Print a library's images, and check each against its hash
    List {
        /// A library directory or a pack
        library: PathBuf,
    },
    /// Compress a library into one file, which the daemon accepts instead of the directory
    Pack {
        /// The library directory
        library: PathBuf,
        /// The output file; an existing pack is replaced
        pack: PathBuf,
    },
    /// Extract a pack into a library directory
    Unpack {
        /// A file from `sprat fpga pack`
        pack: PathBuf,
        /// The output directory; it must be empty or not exist
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Load an image into a device that is not in use, as the daemon would
    Load {
        /// The image's name in the library
        image: String,
        /// Path of the config file, whose [fpga] table sets the device, the library and the loader
        #[arg(long, value_name = "FILE", default_value = sprat_config::DEFAULT_PATH)]
        config: PathBuf,
    },
}

pub fn run(command: Command, out: &mut impl Write) -> Result<()> {
    match command {
        Command::Add { library, bitstream, cores, name } => add_image(&library, &bitstream, cores, name, out),
        Command::List { library } => list_images(&Library::open(&library)?, out),
        Command::Pack { library, pack } => pack_library(&Library::open(&library)?, &pack, out),
        Command::Unpack { pack, directory } => unpack_library(&Library::open(&pack)?, &directory, out),
        Command::Load { image, config } => load_image(&image, &config, out),
    }
}

/// For `sprat check`. A corrupt image is only a warning, because the daemon starts without it.
pub fn warn_of_corrupt_images(config: &Config, out: &mut impl Write) -> Result<()> {
    for loading in config.fpga.iter().flat_map(|fpga| &fpga.loading) {
        for message in loading.library.list_corrupt_images() {
            writeln!(out, "# warning: {}", Printable(message))?;
        }
    }
    Ok(())
}

fn add_image(
    directory: &Path,
    bitstream: &Path,
    cores: Option<CoreSet>,
    name: Option<String>,
    out: &mut impl Write,
) -> Result<()> {
    ensure!(
        !directory.is_file(),
        "{} is a file; expected a directory, which `sprat fpga unpack` creates from a pack",
        directory.display()
    );
    let bytes = images::read_file(bitstream, 0, MAX_IMAGE_BYTES)?;
    let file = bitstream.file_name().unwrap_or_default().to_string_lossy();
    let file = manifest::parse_file_name(file.trim()).map_err(anyhow::Error::msg)?;
    let name = name.map_or_else(|| manifest::parse_name(file.split('.').next().unwrap_or_default()), Ok);
    let name = name.map_err(|error| anyhow!("{error}, with --name"))?;

    let path = directory.join(manifest::FILE);
    let mut library =
        if path.exists() { Library::open(directory)? } else { Library { path: directory.into(), images: vec![] } };
    let index = library.find(&name).ok();
    let cores = cores.or(index.map(|index| library.images[index].cores));
    let cores = cores.context("a new image needs its cores; add them as in --cores des,idea,md5,sha1")?;
    let image = Image { name, file, cores, sha256: images::sha256(&bytes) };
    match index {
        Some(index) => library.images[index] = image.clone(),
        None => library.images.push(image.clone()),
    }
    let text = manifest::emit(&library.images);
    manifest::parse(text.as_bytes(), &path).context("cannot add this image to the library")?;

    fs::create_dir_all(directory).with_context(|| format!("cannot create {}", directory.display()))?;
    replace_file(&directory.join(&image.file), &bytes)?;
    replace_file(&path, text.as_bytes())?;
    Ok(writeln!(out, "{} {}: {cores}", if index.is_some() { "replaced" } else { "added" }, image.name)?)
}

fn list_images(library: &Library, out: &mut impl Write) -> Result<()> {
    let (width, mut corrupt_count) = (get_name_width(library), 0);
    for image in &library.images {
        match library.read(image) {
            Ok(bytes) => writeln!(out, "{:width$}  {:>9} bytes  {}", image.name, bytes.len(), image.cores)?,
            Err(error) => {
                corrupt_count += 1;
                writeln!(out, "{:width$}  {}", image.name, Printable(format!("{error:#}")))?;
            }
        }
    }
    ensure!(corrupt_count == 0, "{corrupt_count} of {} images cannot be loaded", library.images.len());
    Ok(())
}

fn pack_library(library: &Library, path: &Path, out: &mut impl Write) -> Result<()> {
    ensure!(!path.exists() || pack::is_pack(path), "{} exists and is no pack; name another file", path.display());
    let (width, mut total_len) = (get_name_width(library), 0);
    let pack = pack::pack_library(library, |index, encoding, packed_len| {
        total_len += encoding.len;
        let frames = encoding.frame_len.map_or_default(|len| format!(", as frames of {len} bytes"));
        let base = encoding.base.map_or_default(|base| format!(", sharing with {}", library.images[base].name));
        Ok(writeln!(
            out,
            "{:width$}  {:>9} to {packed_len:>9} bytes{frames}{base}",
            library.images[index].name, encoding.len
        )?)
    })?;
    replace_file(path, &pack)?;
    let percentage = 100.0 * pack.len() as f64 / total_len as f64;
    Ok(writeln!(out, "wrote {}: {} bytes, {percentage:.1}% of {total_len}", path.display(), pack.len())?)
}

fn unpack_library(library: &Library, directory: &Path, out: &mut impl Write) -> Result<()> {
    let is_empty = !directory.exists() || directory.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_empty, "{} exists and is not an empty directory; name another", directory.display());
    let images = library.images.iter().map(|image| library.read(image)).collect::<Result<Vec<_>>>()?;
    fs::create_dir_all(directory).with_context(|| format!("cannot create {}", directory.display()))?;
    for (image, bytes) in library.images.iter().zip(images) {
        replace_file(&directory.join(&image.file), &bytes)?;
    }
    replace_file(&directory.join(manifest::FILE), manifest::emit(&library.images).as_bytes())?;
    Ok(writeln!(out, "wrote {}", directory.display())?)
}

fn load_image(name: &str, path: &Path, out: &mut impl Write) -> Result<()> {
    let fpga = Config::load(path)?.fpga;
    let (settings, loading) = fpga
        .and_then(|fpga| Some((fpga.settings, fpga.loading?)))
        .with_context(|| format!("{} names no images; add library to its [fpga]", path.display()))?;
    let index = loading.library.find(name)?;
    block_on(async {
        // The load command does not receive the terminal's signals. It is terminated when the future is dropped.
        tokio::select! {
            loaded = image_loader::load_image(&settings.device, &loading, index) => loaded,
            () = sprat_privsep::runtime::install_stop_handlers()? => Err(anyhow!("interrupted; the device may be blank, so load again")),
        }
    })?;
    let image = &loading.library.images[index];
    image.check_cores(sprat_fpga::open(&settings)?.cores()?)?;
    Ok(writeln!(out, "loaded {} into {}", image.name, settings.device)?)
}

fn get_name_width(library: &Library) -> usize {
    library.images.iter().map(|image| image.name.len()).max().unwrap_or(0)
}

/// Replaces the file atomically, because a daemon may be reading it.
fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let directory = path.parent().unwrap_or(path);
        let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o644)).tempfile_in(directory)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
