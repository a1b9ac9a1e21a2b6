//! The driver of the accelerator in `hw/`, which `docs/fpga/` describes.
//!
//! [`open`] finds a device's registers, packet memory and interrupt through UIO, PCI or the simulator. All code after
//! that is common to the three.
#![warn(missing_docs)]

mod arena;
mod attachment;
mod bits;
mod capabilities;
mod checksum;
mod claim;
mod config_space;
mod engine;
mod geometry;
mod hardware;
mod info;
mod interrupt;
mod interrupt_thread;
mod job;
mod key;
#[expect(missing_docs, reason = "generated from the register description, and documented in the register reference")]
pub mod layout;
mod locked_pairs;
mod mapping;
mod open;
mod opened;
mod output;
mod queue_pair;
mod raw_cipher;
mod registers;
mod ring;
mod self_test;
mod settings;
mod slot_allocation;
mod slot_table;
#[cfg(feature = "testing")]
pub mod testing;
mod vfio_abi;
mod waiting;
mod waker;

use std::sync::Arc;

pub use capabilities::CoreSet;
pub use info::{Info, info};
pub use key::core_for;
pub use open::{Reservation, open};
pub use opened::Opened;
pub use raw_cipher::{Answer, Chain, DeviceKey, RawCipherDevice};
pub use self_test::Report;
pub use settings::{DeviceSpec, Settings, SpecError};
use sprat_crypto::device::{Attachment, Device, Fault};
use sprat_crypto::{Key, Keys, Suite};

use crate::attachment::AttachedDevice;
use crate::key::HostKey;

/// An FPGA that can be attached any number of times.
pub struct Fpga {
    open: Box<dyn Fn() -> Result<Opened, Fault> + Send + Sync>,
    interrupts: bool,
}

impl Fpga {
    /// `open` is called at each attach. The device is polled if `interrupts` is false or no interrupt arrives.
    pub fn new(open: impl Fn() -> Result<Opened, Fault> + Send + Sync + 'static, interrupts: bool) -> Self {
        Self { open: Box::new(open), interrupts }
    }

    /// Attaches, compares every suite and cipher that the device has with the CPU, and detaches.
    pub fn self_test(&self) -> Result<Report, Fault> {
        self.with_attachment(|attached| {
            let report = self_test::run_self_test(attached)?;
            attached.detach().map(|()| report)
        })
    }

    /// Attaches for raw cipher jobs, after a known-answer test of each cipher.
    pub fn attach_raw(&self) -> Result<RawCipherDevice, Fault> {
        self.with_attachment(|attached| {
            self_test::run_raw_known_answer_tests(attached).map(|()| RawCipherDevice(attached.clone()))
        })
    }

    fn with_attachment<T>(&self, callback: impl FnOnce(&Arc<AttachedDevice>) -> Result<T, Fault>) -> Result<T, Fault> {
        let opened = (self.open)()?;
        let device = opened.device.clone();
        let attached = AttachedDevice::start(opened, self.interrupts).map(Arc::new);
        attached.and_then(|attached| callback(&attached)).map_err(|fault| opened::add_device_name(&device, fault))
    }
}

impl Device for Fpga {
    fn name(&self) -> &'static str {
        key::BACKEND
    }

    fn prepare(&self, suite: Suite, keys: &Keys) -> Key {
        HostKey::prepare(suite, keys)
    }

    fn attach(&self) -> Result<Arc<dyn Attachment>, Fault> {
        self.with_attachment(|attached| self_test::run_known_answer_tests(attached).map(|()| attached.clone() as _))
    }
}
