//! Bus models for the accelerator's two AXI ports. Both check the protocol.
//!
//! In each cycle they `drive` the model's inputs before it settles, and `sample` the handshakes before the clock rises.

mod lite;
mod memory;
mod slave;

use anyhow::{Result, ensure};
pub use lite::{LiteMaster, Reply};
pub use memory::{Beat, BusError, Memory, WORD_BYTES, Window};
pub use slave::{Slave, Timing, WriteOrder};

use crate::{Model, Port};

/// A channel that the model drives.
struct Incoming<const FIELDS: usize> {
    name: &'static str,
    valid: Port,
    ready: Port,
    fields: [Port; FIELDS],
    stalled: Option<[u64; FIELDS]>,
}

impl<const FIELDS: usize> Incoming<FIELDS> {
    fn new(model: &Model, name: &'static str, fields: [&str; FIELDS]) -> Result<Self> {
        let port = |field: &str| model.port(&format!("{name}{field}"));
        let fields: Vec<Port> = fields.into_iter().map(port).collect::<Result<_>>()?;
        let fields = std::array::from_fn(|n| fields[n]);
        Ok(Self { name, valid: port("valid")?, ready: port("ready")?, fields, stalled: None })
    }

    /// Returns the fields that the next clock edge transfers, if any.
    #[inline]
    fn sample(&mut self, model: &Model) -> Result<Option<[u64; FIELDS]>> {
        let payload = model.is_high(self.valid).then(|| self.fields.map(|port| model.get(port)));
        if let Some(stalled) = self.stalled.take() {
            ensure!(payload == Some(stalled), "{} went from {stalled:x?} to {payload:x?} while stalled", self.name);
        }
        if model.is_high(self.ready) {
            return Ok(payload);
        }
        self.stalled = payload;
        Ok(None)
    }
}

/// The handshake of a channel that we drive.
struct Outgoing {
    valid: Port,
    ready: Port,
    is_valid_asserted: bool,
}

impl Outgoing {
    fn new(model: &Model, name: &str) -> Result<Self> {
        let port = |field: &str| model.port(&format!("{name}{field}"));
        Ok(Self { valid: port("valid")?, ready: port("ready")?, is_valid_asserted: false })
    }

    /// Holds VALID until the transfer is accepted. Returns whether a new transfer starts in this cycle.
    #[inline]
    fn drive(&mut self, model: &mut Model, has_transfer: bool) -> bool {
        let starts = has_transfer && !self.is_valid_asserted;
        self.is_valid_asserted |= has_transfer;
        model.set(self.valid, self.is_valid_asserted);
        starts
    }

    /// Returns whether the next clock edge completes the handshake.
    #[inline]
    fn sample(&mut self, model: &Model) -> bool {
        let accepted = self.is_valid_asserted && model.is_high(self.ready);
        self.is_valid_asserted &= !accepted;
        accepted
    }
}
