//! The monitor's duplicates of the FPGA descriptors that the gateway has open. If the gateway dies, the monitor erases
//! the device through them. They also keep the device locked until then, so that nobody loads or claims it first.

use anyhow::{Context, Result};
use sprat_fpga::{DeviceSpec, Opened, Settings};
use sprat_ipc::Message;

#[derive(Default)]
pub struct OpenFpgas {
    /// At most one for each device.
    duplicates: Vec<(u64, Opened)>,
    last_id: u64,
}

impl OpenFpgas {
    /// Opens the device for the gateway. Returns the ID to pass to [`close`](Self::close), and the descriptors.
    pub fn open(&mut self, settings: &Settings) -> Result<(u64, Opened)> {
        self.close_device(&settings.device);
        let opened = sprat_fpga::open(settings)?;
        self.last_id += 1;
        if opened.is_owner() {
            let duplicate = Message::encode_message(&opened).and_then(Message::decode_message);
            self.duplicates.push((self.last_id, duplicate.context("cannot duplicate the FPGA's descriptors")?));
        }
        Ok((self.last_id, opened))
    }

    /// The gateway has detached the device, which erased it. An unknown `id` is ignored.
    pub fn close(&mut self, id: u64) {
        self.duplicates.retain(|(open_id, _)| *open_id != id);
    }

    /// The gateway detaches a device before it opens or loads it again, but its `CloseFpga` request may arrive later.
    pub fn close_device(&mut self, device: &DeviceSpec) {
        self.duplicates.retain(|(_, opened)| opened.device() != device);
    }

    /// Erases and closes every device that the gateway has not closed, and logs each result.
    pub async fn erase_all(&mut self) {
        for (_, opened) in self.duplicates.drain(..) {
            let device = opened.device().clone();
            match tokio::task::spawn_blocking(|| opened.erase()).await.expect("erasing does not panic") {
                Ok(()) => tracing::info!("erased the keys and the packet memory of {device}"),
                Err(error) => tracing::warn!("the FPGA may still hold keys; reset it: {error}"),
            }
        }
    }
}
