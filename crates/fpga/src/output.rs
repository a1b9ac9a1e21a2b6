//! Reads a job's output from packet memory, and checks it before it may replace the job's input.
//!
//! The host fills each output buffer with a random poison word before it submits the job. A word that still holds the
//! poison afterwards is a write that the device lost. For `open` the device writes the tag that it computed and is never
//! given the received one, so it has no verdict that could stick and no tag that it could echo.

use ctutils::CtEq;
use sprat_crypto::device::Fault;
use sprat_crypto::{Direction, JobStatus};
use zeroize::{Zeroize, Zeroizing};

use crate::job::PacketLayout;
use crate::mapping::Mapping;

/// A shorter remainder of a word would equal the poison by chance too often. No valid ESP packet has one.
const MIN_CHECKED_REMAINDER: usize = 4;

pub struct OutputReader {
    poison: [u8; 8],
    scratch: Zeroizing<Vec<u8>>,
}

impl OutputReader {
    pub fn new() -> Self {
        let mut poison = [0; 8];
        getrandom::fill(&mut poison).expect("the kernel provides random bytes");
        Self { poison, scratch: Zeroizing::new(vec![0; PacketLayout::MAX_OUTPUT_LEN]) }
    }

    #[inline]
    pub fn poison_buffer(&self, memory: &Mapping, offset: usize, layout: PacketLayout) {
        memory.fill(offset, layout.output_len(), self.poison);
    }

    /// Copies the output at `offset` into `packet` if the outcome is `Done`, and otherwise leaves `packet` unchanged.
    #[inline]
    pub fn read(
        &mut self,
        memory: &Mapping,
        offset: usize,
        layout: PacketLayout,
        packet: &mut [u8],
    ) -> Result<JobStatus, Fault> {
        let output = &mut self.scratch[..layout.output_len()];
        memory.read(offset, output);
        let result = check_and_copy(output, self.poison, layout, packet);
        if layout.is_raw() {
            output.zeroize();
        }
        result
    }
}

#[inline]
fn check_and_copy(output: &[u8], poison: [u8; 8], layout: PacketLayout, packet: &mut [u8]) -> Result<JobStatus, Fault> {
    let (body, tag) = layout.split_packet_mut(packet);
    let (output_body, computed_tag) = (&output[..body.len()], &output[output.len() - tag.len()..]);
    for part in [output_body, computed_tag] {
        let (words, remainder) = part.as_chunks();
        // No early exit, so that the loop is vectorized.
        if words.iter().fold(false, |is_found, word| is_found | (*word == poison)) {
            return Err(Fault(
                "the device completed a job without writing all of its output; \
                 check its path to packet memory, and that no cache hides its writes"
                    .into(),
            ));
        }
        // One packet in 2^32 matches by chance, so the CPU redoes the job and the device stays in use.
        if remainder.len() >= MIN_CHECKED_REMAINDER && poison.starts_with(remainder) {
            return Ok(JobStatus::Failed);
        }
    }
    match layout.direction {
        Direction::Seal => tag.copy_from_slice(computed_tag),
        Direction::Open if !computed_tag.ct_eq(tag).to_bool() => return Ok(JobStatus::AuthenticationFailed),
        Direction::Open => {}
    }
    body.copy_from_slice(output_body);
    Ok(JobStatus::Done)
}
