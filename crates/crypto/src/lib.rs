//! Cipher suites, the batch [`Backend`] interface, and the RustCrypto backend that is the reference for all others.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod algorithm;
mod backend;
mod batch;
mod cpu;
pub mod device;
mod key;
mod layout;
mod ordered_queue;
mod raw_cipher;
mod secret;
mod software;
mod suite;
mod table;
#[cfg(feature = "testing")]
pub mod testing;

pub use algorithm::{Algorithm, Cipher, Hash, Integrity, Mode};
pub use backend::{Backend, Queue};
pub use batch::{Batch, Direction, Job, JobStatus};
pub use cpu::{CpuQueue, PacketKey};
pub use key::Key;
pub use layout::{AssociatedData, Framing, Parts};
pub use ordered_queue::OrderedQueue;
pub use raw_cipher::{RawCipher, RawKey, UnknownRawCipher};
pub use secret::{Keys, Salt, Secret};
pub use software::{Software, SoftwareKey};
pub use suite::{InstallError, Suite, SuiteError};
pub use table::{CIPHERS, INTEGRITIES};
