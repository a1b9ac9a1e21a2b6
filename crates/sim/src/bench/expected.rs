//! The values that the reference derives from a key or a job, and their comparison with the RTL's output.

use anyhow::{Result, bail, ensure};
use sprat_fpga::layout::KeyRecord;

use super::job::{Job, Key, Output};
use super::reference;

impl Key {
    pub fn record(&self) -> KeyRecord {
        let mut record = KeyRecord::default();
        let is_long = self.mac_key.len() > record.mac_key.len();
        let mac_key = if is_long { reference::digest(self.hash, &self.mac_key) } else { self.mac_key.clone() };
        record.mac_key[..mac_key.len()].copy_from_slice(&mac_key);
        record.cipher_key[..self.cipher_key.len()].copy_from_slice(&self.cipher_key);
        record
    }
}

impl Job {
    pub fn expected(&self) -> Output {
        let (body, tag) = reference::compute_body_and_tag(self);
        self.output(body, &tag)
    }

    pub fn check(&self, output: &Output) -> Result<()> {
        let expected = self.expected();
        for (part, actual, reference) in [("body", &output.body, &expected.body), ("tag", &output.tag, &expected.tag)] {
            ensure!(actual.len() == reference.len(), "the {part} has {} bytes, not {}", actual.len(), reference.len());
            if let Some(offset) = actual.iter().zip(reference).position(|(actual, reference)| actual != reference) {
                let [actual, reference] =
                    [actual, reference].map(|bytes| hex::encode(&bytes[offset..bytes.len().min(offset + 16)]));
                bail!("the {part} is wrong from byte {offset}: {actual}, not {reference}");
            }
        }
        let message = if output.has_tag_mismatch { "a valid tag was rejected" } else { "a forged tag was accepted" };
        ensure!(output.has_tag_mismatch == expected.has_tag_mismatch, message);
        Ok(())
    }
}
