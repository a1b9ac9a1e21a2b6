//! The fake board's ciphers. They reassemble the ESP packet, and pass it or a raw buffer to the software backend.

use sprat_crypto::{Direction, Framing, JobStatus, Keys, PacketKey, RawCipher, RawKey, SoftwareKey, Suite};

use crate::key::{Cores, find_core};
use crate::layout::{Cipher, Descriptor, KeyRecord, MAX_LENGTH, Mode, Opcode, Status};
use crate::mapping::Mapping;

pub struct Slot {
    pub install: Descriptor,
    pub record: KeyRecord,
    /// Created by the first raw cipher job. It keeps the position of a stream cipher.
    pub raw_key: Option<RawKey>,
}

/// Returns what the device writes at `destination`: the body, padded to whole words, and then the tag.
pub fn compute_output(job: &Descriptor, slot: &mut Slot, memory: &Mapping) -> Result<Vec<u8>, Status> {
    if usize::from(job.length) > MAX_LENGTH {
        return Err(Status::BadLength);
    }
    let mut body = vec![0; job.length.into()];
    memory.read(job.source as usize, &mut body);
    if job.tag_length == 0 { run_raw(job, slot, &mut body).map(|()| body) } else { run_esp(job, slot, body) }
}

fn run_raw(job: &Descriptor, slot: &mut Slot, body: &mut [u8]) -> Result<(), Status> {
    let (core, key_len) = (Cipher::ALL[usize::from(slot.install.cipher)], usize::from(slot.install.key_length));
    let cipher = RawCipher::all().find(|cipher| find_core(cipher.algorithm) == Some(core) && cipher.key_len == key_len);
    let mode = if core.is_stream() { Mode::Ecb } else { Mode::Cbc };
    let cipher = cipher.filter(|_| job.mode == mode as u8).ok_or(Status::Unsupported)?;
    if !body.len().is_multiple_of(core.block_bytes()) {
        return Err(Status::BadLength);
    }
    let direction = if job.opcode == Opcode::Seal as u8 { Direction::Seal } else { Direction::Open };
    let key = slot.raw_key.get_or_insert_with(|| cipher.key(&slot.record.cipher_key[..key_len]).unwrap());
    key.apply(direction, &job.iv[..core.block_bytes()], body);
    Ok(())
}

fn run_esp(job: &Descriptor, slot: &mut Slot, mut body: Vec<u8>) -> Result<Vec<u8>, Status> {
    let suite = Suite::all().find(|&suite| matches_suite(job, &slot.install, suite)).ok_or(Status::Unsupported)?;
    let salt = &job.iv[..suite.cipher().keying_len() - suite.cipher().key_len];
    let keys = Keys {
        encryption: [&slot.record.cipher_key[..suite.cipher().key_len], salt].concat().into(),
        integrity: slot.record.mac_key[..suite.integrity_key_len()].into(),
    };
    let (header, sequence_high) = match (&job.associated, job.mode == Mode::Gcm as u8 && job.associated_length == 12) {
        (&[_, _, _, _, a, b, c, d, ..], true) => {
            ([&job.associated[..4], &job.associated[8..12]].concat(), Some(u32::from_be_bytes([a, b, c, d])))
        }
        _ => (job.associated[..8].to_vec(), (job.extended == 1).then_some(job.sequence_high)),
    };
    let key = SoftwareKey::new(suite, &keys).unwrap();
    // Encrypts `body` in place, and returns the tag.
    let seal = |body: &mut [u8]| {
        let (iv, framing) = (&job.iv[salt.len()..][..suite.iv_len()], Framing::esp(sequence_high));
        let mut packet = [&header, iv, body, &vec![0; suite.tag_len()]].concat();
        assert_eq!(key.seal(&mut packet, framing), JobStatus::Done);
        let parts = framing.split(suite, &mut packet).expect("the body is whole blocks");
        body.copy_from_slice(parts.body);
        parts.tag.to_vec()
    };
    let tag = if job.opcode == Opcode::Seal as u8 {
        seal(&mut body)
    } else {
        // The CPU's `open` needs the received tag. So this decrypts without it, and seals the plaintext to get the tag.
        if job.mode == Mode::Cbc as u8 {
            run_raw(job, slot, &mut body)?;
        } else {
            seal(&mut body);
        }
        seal(&mut body.clone())
    };
    body.resize(body.len().next_multiple_of(8), 0);
    Ok([body, tag].concat())
}

fn matches_suite(job: &Descriptor, install: &Descriptor, suite: Suite) -> bool {
    let numbers = Cores::of(suite).map(|cores| [cores.cipher as u8, cores.hash as u8, cores.mode as u8]);
    numbers == Some([install.cipher, install.hash, job.mode])
        && [suite.cipher().key_len, suite.tag_len()] == [install.key_length, job.tag_length].map(usize::from)
}
