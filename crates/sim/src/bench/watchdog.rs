//! Turns a hang into a failure.

use anyhow::{Result, ensure};

use crate::Model;

/// Well above the longest step, which is stopping an engine and erasing all its keys.
const TIMEOUT_CYCLES: u64 = 200_000;

pub(super) struct Watchdog {
    awaited: &'static str,
    since: u64,
}

impl Watchdog {
    pub fn new(model: &Model, awaited: &'static str) -> Self {
        Self { awaited, since: model.cycles() }
    }

    pub fn record_progress(&mut self, model: &Model) {
        self.since = model.cycles();
    }

    pub fn check(&self, model: &Model) -> Result<()> {
        ensure!(
            model.cycles() - self.since < TIMEOUT_CYCLES,
            "hung: waiting for {} since cycle {}",
            self.awaited,
            self.since
        );
        Ok(())
    }
}
