//! The key inputs that cipher cores and the cipher unit share.

use anyhow::{Result, ensure};
use rand::RngExt;

use super::watchdog::Watchdog;
use super::{Rng, pad_with_random_bytes};
use crate::model::ports;
use crate::{Model, Port};

ports!(Ports, "key_", [start_i, slot_i, bytes_i, i, done_o]);

pub(super) struct KeyPort {
    ports: Ports,
    out_valid: Port,
}

impl KeyPort {
    pub fn of(model: &Model) -> Result<Self> {
        Ok(Self { ports: Ports::of(model)?, out_valid: model.port("out_valid_o")? })
    }

    pub fn start(&self) -> Port {
        self.ports.start_i
    }

    /// Runs the operation that the caller has chosen on its own ports.
    pub fn run_operation(&self, model: &mut Model, slot: u8, key: &[u8], rng: &mut Rng) -> Result<()> {
        model.set(self.ports.slot_i, slot);
        model.set(self.ports.bytes_i, key.len() as u8);
        model.set_bytes(self.ports.i, &pad_with_random_bytes::<32>(key, rng));
        model.set(self.ports.start_i, true);
        let (watchdog, mut is_done) = (Watchdog::new(model, "key_done_o"), false);
        while !is_done {
            watchdog.check(model)?;
            model.settle()?;
            ensure!(!model.is_high(self.out_valid), "a block came out during a key operation");
            is_done = model.is_high(self.ports.done_o);
            model.rise()?;
            model.set(self.ports.start_i, false);
        }
        ensure!(!model.is_high(self.ports.done_o), "key_done_o stayed high");
        model.set_bytes(self.ports.i, &rng.random::<[u8; 32]>());
        Ok(())
    }
}
