//! The host's state of one submission ring.

use std::collections::VecDeque;

use sprat_fpga::layout::Descriptor;

#[derive(Default)]
pub(super) struct Ring {
    /// Each with its job's number.
    pub pending: VecDeque<(usize, Descriptor)>,
    pub submitted: usize,
    /// The value last written to the doorbell.
    pub doorbell_value: usize,
}

impl Ring {
    pub fn discard_pending(&mut self) {
        self.pending.clear();
        self.doorbell_value = self.submitted;
    }
}
