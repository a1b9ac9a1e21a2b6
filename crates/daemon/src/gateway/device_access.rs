//! The scheduler's access to the device, through the privileged monitor. Every call blocks.

use std::sync::{Arc, Mutex, PoisonError};

use sprat_config as config;
use sprat_crypto::device::Fault;
use sprat_fpga::Opened;
use sprat_privsep::MonitorClient;
use sprat_scheduler::{Image, Library, Loader};
use tokio::runtime::Handle;

pub struct DeviceAccess {
    config: config::Fpga,
    monitor: MonitorClient,
    runtime: Handle,
    /// The index of the image that was loaded last.
    loaded: Mutex<Option<usize>>,
}

impl DeviceAccess {
    pub fn new(config: config::Fpga, monitor: MonitorClient) -> Arc<Self> {
        Arc::new(Self { config, monitor, runtime: Handle::current(), loaded: None.into() })
    }

    /// Rejects a device that lacks a core which the manifest lists.
    pub fn open(&self) -> Result<Opened, Fault> {
        let opened = self.block_on(self.monitor.open_fpga(self.config.settings.clone()))?;
        let loaded = *self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((loading, index)) = self.config.loading.as_ref().zip(loaded) {
            loading.library.images[index].check_cores(opened.cores()?).map_err(convert_error)?;
        }
        Ok(opened)
    }

    pub fn build_library(self: &Arc<Self>) -> Option<Library> {
        let loading = self.config.loading.as_ref()?;
        let images = loading.library.images.iter();
        let images = images.map(|image| Image { name: image.name.clone(), suites: image.cores.suites().collect() });
        Some(Library { images: images.collect(), loader: self.clone(), switch_after: loading.switch_after })
    }

    fn block_on<T>(&self, call: impl Future<Output = anyhow::Result<T>>) -> Result<T, Fault> {
        self.runtime.block_on(call).map_err(convert_error)
    }
}

impl Loader for DeviceAccess {
    fn check(&self, image: usize) -> Result<(), Fault> {
        self.block_on(self.monitor.check_image(&self.config, image))
    }

    fn load(&self, image: usize) -> Result<(), Fault> {
        *self.loaded.lock().unwrap_or_else(PoisonError::into_inner) = Some(image);
        self.block_on(self.monitor.load_image(&self.config, image))
    }
}

fn convert_error(error: anyhow::Error) -> Fault {
    Fault(error.to_string())
}
