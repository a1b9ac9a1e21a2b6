//! The daemon's suites and packets as the accelerator's keys and jobs.

use std::rc::Rc;

use sprat_crypto::{Direction, Framing, Keys, Parts, Salt, Suite};
use sprat_fpga::core_for;
use sprat_fpga::layout::{Hash, Mode};

use super::{Job, Key, get_software_hash};

/// `None` if no cores compute this suite.
pub fn make_esp_key(suite: Suite, keys: &Keys) -> Option<Rc<Key>> {
    let expected = suite.integrity().map(|integrity| integrity.hash);
    Some(Rc::new(Key {
        cipher: core_for(suite.cipher())?.0,
        cipher_key: keys.encryption[..suite.cipher().key_len].into(),
        hash: Hash::ALL.into_iter().find(|&hash| get_software_hash(hash) == expected)?,
        mac_key: keys.integrity.to_vec(),
    }))
}

/// `None` also if the packet is not of the suite's shape.
pub fn make_esp_job(suite: Suite, keys: &Keys, direction: Direction, framing: Framing, packet: &[u8]) -> Option<Job> {
    let mut packet = packet.to_vec();
    let Parts { header, iv, body, tag } = framing.split(suite, &mut packet)?;
    let mode = core_for(suite.cipher())?.1;
    let nonce = || Salt::split(&keys.encryption).1.nonce(iv).to_vec();
    let (associated, sequence_high) = match mode {
        Mode::Gcm => (framing.associated_data(header).to_vec(), None),
        _ => ([header, iv].concat(), framing.sequence_high),
    };
    let iv = match mode {
        Mode::Gcm => nonce(),
        Mode::Ctr => [nonce(), 1u32.to_be_bytes().into()].concat(),
        _ => iv.into(),
    };
    Some(Job {
        key: make_esp_key(suite, keys)?,
        direction,
        mode,
        iv,
        associated,
        body: body.into(),
        sequence_high,
        tag: tag.into(),
        keystream_used: 0,
    })
}
