//! The scheduler's interface to a library of FPGA images, and its report on one.

use std::sync::Arc;
use std::time::Duration;

use sprat_crypto::Suite;
use sprat_crypto::device::Fault;

/// The images among which the scheduler selects.
pub struct Library {
    /// Of two images that cover the same traffic, the earlier is preferred.
    pub images: Vec<Image>,
    /// Loads the images into the device.
    pub loader: Arc<dyn Loader>,
    /// How long another image must be better than the current one before it is loaded.
    pub switch_after: Duration,
}

/// One image of a library.
pub struct Image {
    /// The name in the library's manifest.
    pub name: String,
    /// The ESP suites that the image can compute.
    pub suites: Vec<Suite>,
}

/// Loads an image by its index in the library. Both methods block for a bounded time.
pub trait Loader: Send + Sync {
    /// Verifies the image's file, without accessing the device.
    fn check(&self, image: usize) -> Result<(), Fault>;

    /// Loads the image into the detached device. After an error the device may be blank, and is not attached until a
    /// load succeeds.
    fn load(&self, image: usize) -> Result<(), Fault>;
}

/// The state of image selection.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LibraryReport {
    /// The index of the current image.
    pub current: Option<usize>,
    /// The state of each image, in the library's order.
    pub images: Vec<ImageReport>,
    /// How long the device was unavailable during the last successful load, including its self-test.
    pub last_load: Option<Duration>,
}

/// The state of one image.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ImageReport {
    /// The name in the library's manifest.
    pub name: String,
    /// The recent traffic that this image could process.
    pub bytes_per_second: u64,
    /// The number of successful loads.
    pub loads: u64,
    /// The number of times that the image failed verification, loading or attaching.
    pub failures: u64,
    /// The cause of the last failure, unless a load has succeeded since.
    pub error: Option<Fault>,
}
