//! The descriptors of an opened device, which the privileged monitor sends to the daemon.

use serde::{Deserialize, Serialize};
use sprat_crypto::device::Fault;

use crate::capabilities::{Capabilities, CoreSet};
use crate::claim::{Claim, DeviceLock};
use crate::hardware::Hardware;
use crate::mapping::Window;
use crate::registers::Registers;
use crate::settings::DeviceSpec;

/// Plain data and descriptors. Nothing is mapped yet, and no register has been accessed.
#[derive(Serialize, Deserialize)]
pub struct Opened {
    pub(crate) device: DeviceSpec,
    pub(crate) registers: Window,
    /// An error if this process is not the owner. The registers can still be read.
    #[serde(with = "claim_or_text")]
    pub(crate) claim: Result<Claim, Fault>,
    pub(crate) lock: DeviceLock,
}

impl Opened {
    /// The device's name in the config.
    pub fn device(&self) -> &DeviceSpec {
        &self.device
    }

    /// False if only the registers can be read, as when another process owns the device.
    pub fn is_owner(&self) -> bool {
        self.claim.is_ok()
    }

    /// Calls `callback` when the driver has finished with the device. The callback is not serialized.
    #[must_use]
    pub fn with_close_callback(mut self, callback: impl FnOnce() + Send + Sync + 'static) -> Self {
        self.lock.close_callback = Some(Box::new(callback));
        self
    }

    /// Stops the device, which erases its key slots, and zeroes its packet memory. For a device whose driver has died.
    pub fn erase(self) -> Result<(), Fault> {
        let Self { device, registers, claim, lock } = self;
        let erase = || Hardware::map(Registers::identify(&registers)?, claim?, lock)?.erase();
        erase().map_err(|fault| add_device_name(&device, fault))
    }

    /// Reads the set of cores from the registers.
    pub fn cores(&self) -> Result<CoreSet, Fault> {
        let capabilities = Registers::identify(&self.registers).and_then(|registers| Capabilities::read(&registers));
        capabilities.map(|capabilities| capabilities.cores).map_err(|fault| add_device_name(&self.device, fault))
    }
}

/// Prefixes an error message with the device's name.
pub fn add_device_name(device: &DeviceSpec, fault: Fault) -> Fault {
    Fault(format!("{device}: {fault}"))
}

/// Serializes the error as its message.
mod claim_or_text {
    use super::*;

    pub fn serialize<S: serde::Serializer>(claim: &Result<Claim, Fault>, serializer: S) -> Result<S::Ok, S::Error> {
        claim.as_ref().map_err(|fault| &fault.0).serialize(serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Result<Claim, Fault>, D::Error> {
        Ok(Result::deserialize(deserializer)?.map_err(Fault))
    }
}
