//! A block cipher's key, prepared for both the CPU and the device.

use std::fmt;
use std::sync::Arc;

use cipher::{InvalidLength, Key, KeySizeUser};
use sprat_fpga::DeviceKey;

use crate::accelerator::Accelerator;
use crate::ciphers::Accelerated;

/// A key for many messages. Pass a clone to `inner_iv_init` for each message: the clones share one slot and one key
/// schedule. The key is wiped, on the host and in the device, when the last clone is dropped.
pub struct Keyed<C: Accelerated>(pub(crate) Arc<KeySchedules<C>>);

pub(crate) struct KeySchedules<C: Accelerated> {
    pub cpu: C,
    /// `None` if the device does not support the cipher or the key length.
    pub device: Option<DeviceKey>,
    pub accelerator: Accelerator,
}

impl<C: Accelerated> Keyed<C> {
    /// As `KeyInit::new`.
    pub fn new(accelerator: &Accelerator, key: &Key<C>) -> Self {
        Self::new_from_slice(accelerator, key).expect("a cipher takes a key of its own size")
    }

    /// As `KeyInit::new_from_slice`. A key length that `C` supports and its core does not is processed on the CPU.
    pub fn new_from_slice(accelerator: &Accelerator, key: &[u8]) -> Result<Self, InvalidLength> {
        Ok(Self(Arc::new(KeySchedules {
            cpu: C::new_from_slice(key)?,
            device: accelerator.device().prepare(C::ALGORITHM, &C::device_key(key)),
            accelerator: accelerator.clone(),
        })))
    }

    /// False if the image lacks the core, or the core does not support this key length.
    pub fn is_supported(&self) -> bool {
        self.0.device.is_some()
    }
}

impl<C: Accelerated> KeySizeUser for Keyed<C> {
    type KeySize = C::KeySize;
}

impl<C: Accelerated> Clone for Keyed<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C: Accelerated> fmt::Debug for Keyed<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Keyed<{:?}> {{ ... }}", C::ALGORITHM)
    }
}

impl<C: Accelerated> Drop for KeySchedules<C> {
    fn drop(&mut self) {
        self.cpu.wipe();
    }
}
