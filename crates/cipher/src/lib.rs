//! sprat's accelerator behind RustCrypto's [`cipher`] traits. `docs/fpga/library.md` is the manual, and `examples/cbc.rs` a
//! whole program.
//!
//! [`Encryptor`] and [`Decryptor`] replace the types of the `cbc` crate, and [`Rc4`] that of `rc4`. Only their
//! constructors differ: they take an [`Accelerator`]. The traits cannot return errors, so the CPU processes whatever
//! the device cannot, and [`Accelerator::usage`] and [`Accelerator::fault`] report that. The CPU also verifies every
//! byte from the device, unless [`Accelerator::without_full_verification`] is used.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod accelerator;
mod chaining;
mod ciphers;
mod keyed;
mod modes;
mod stream;

pub use accelerator::{Accelerator, Usage};
pub use cipher;
pub use ciphers::{Accelerated, Rc6};
pub use keyed::Keyed;
pub use modes::{Decryptor, Encryptor};
pub use sprat_crypto::device::Fault;
pub use sprat_fpga::{DeviceSpec, Settings};
pub use sprat_mars::Mars;
pub use stream::Rc4;
