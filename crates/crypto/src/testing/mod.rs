//! Test support: the conformance suite, and a backend that behaves like a device.

mod answers;
mod conformance;
mod delayed;
mod known_answers;
mod sample;
mod vector_types;
mod vectors;

pub use answers::check_external_answers;
pub use conformance::conformance;
pub use delayed::Delayed;
pub use known_answers::{get_built_in_cipher_answers, get_built_in_mac_answers};
use rand::Rng;
pub use sample::{Expected, Sample};
pub use vector_types::{CipherAnswer, MacAnswer};
pub use vectors::{
    Record, get_vectors_directory, read_external_cipher_answers, read_external_mac_answers, read_records,
    read_vector_file,
};

use crate::{Backend, Batch, Direction, Framing, JobStatus, Keys, Suite};

/// Generates keys of the lengths that `suite` needs.
pub fn random_keys(suite: Suite, rng: &mut impl Rng) -> Keys {
    Keys {
        encryption: random_bytes(suite.cipher().keying_len(), rng).into(),
        integrity: random_bytes(suite.integrity_key_len(), rng).into(),
    }
}

/// Generates `len` bytes.
pub fn random_bytes(len: usize, rng: &mut impl Rng) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill_bytes(&mut bytes);
    bytes
}

/// Runs one packet through a backend.
fn process(
    backend: &dyn Backend,
    direction: Direction,
    (suite, keys): (Suite, &Keys),
    packet: &[u8],
    framing: Framing,
) -> (JobStatus, Vec<u8>) {
    let mut batch = Batch::new(direction, packet.len(), 1);
    batch.buffer.copy_from_slice(packet);
    batch.push(&backend.install(suite, keys).expect("the keys fit"), 0..packet.len(), framing);
    let batch = backend.open_queue().finish(batch);
    (batch.jobs()[0].outcome, batch.buffer.into())
}
