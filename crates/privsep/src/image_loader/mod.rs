//! Loads an image from the library into the FPGA.
//!
//! The image is hashed in memory, and the loader gets a private copy of the hashed bytes, so a concurrent change to the
//! library cannot reach the device.

mod command;
mod manager;

use anyhow::{Context, Result};
use sprat_config::{Loader, Loading};
use sprat_fpga::{DeviceSpec, Reservation};
use sprat_fpga_image::Image;
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::spawn_blocking;

/// Limits memory use to one image, however many requests are pending.
static IMAGE_LOCK: Mutex<()> = Mutex::const_new(());

/// An image whose hash has been checked, with the locks that loading it requires.
struct VerifiedImage {
    image: Image,
    bytes: Vec<u8>,
    /// Held until the loader has exited, which may be after its timeout.
    _reservation: Reservation,
    _image_lock: MutexGuard<'static, ()>,
}

/// Checks the hash of the image at `index` in the library.
pub async fn check_image(loading: &Loading, index: usize) -> Result<()> {
    run_with_timeout(loading, async { read_image(loading, index).await.map(drop) }).await
}

/// Checks the image at `index` in the library and loads it into `device`, within `load_timeout`.
pub async fn load_image(device: &DeviceSpec, loading: &Loading, index: usize) -> Result<()> {
    run_with_timeout(loading, async {
        let ((image, bytes, image_lock), device) = (read_image(loading, index).await?, device.clone());
        let reservation = spawn_blocking(move || Reservation::take(&device)).await??;
        let verified = VerifiedImage { image, bytes, _reservation: reservation, _image_lock: image_lock };
        match loading.loader.clone() {
            Loader::Command(arguments) => command::run_load_command(&arguments, verified).await,
            Loader::Manager { directory, firmware_dir } => {
                spawn_blocking(move || manager::load_image(&directory, &firmware_dir, &verified)).await?
            }
        }
    })
    .await
}

/// Checks that the loader's program or FPGA manager exists, without loading an image.
pub fn check_loader(loader: &Loader) -> Result<()> {
    match loader {
        Loader::Command(arguments) => command::check_program(&arguments[0]),
        Loader::Manager { directory, .. } => manager::check_manager(directory),
    }
}

async fn read_image(loading: &Loading, index: usize) -> Result<(Image, Vec<u8>, MutexGuard<'static, ()>)> {
    let image = loading.library.images.get(index).context("the library has no such image")?.clone();
    let (library, image_lock) = (loading.library.clone(), IMAGE_LOCK.lock().await);
    spawn_blocking(move || library.read(&image).map(|bytes| (image, bytes, image_lock))).await?
}

async fn run_with_timeout(loading: &Loading, work: impl Future<Output = Result<()>>) -> Result<()> {
    let limit = humantime::format_duration(loading.timeout);
    let done = tokio::time::timeout(loading.timeout, work).await.ok();
    done.with_context(|| format!("the load had not ended after {limit}; check the board, or raise load_timeout"))?
}

impl VerifiedImage {
    /// Keeps the extension, by which loaders select the format, and replaces special characters, since some loaders
    /// insert the name into a script.
    fn file_name(&self) -> String {
        self.image.file.replace(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c), "_")
    }
}
