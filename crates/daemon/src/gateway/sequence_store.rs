//! Writes `manual-keys.json` in the background, one write at a time, so that a slow disk does not delay IKE.

use std::time::{Duration, Instant};

use anyhow::Result;
use sprat_privsep::MonitorClient;
use sprat_privsep::state::{ManualState, PersistentState};
use tokio::task::JoinSet;

/// The sequence numbers of manual keys, in memory and on disk.
pub struct SequenceStore {
    monitor: MonitorClient,
    /// The state that the next write stores.
    pub state: ManualState,
    is_loaded: bool,
    /// The file's contents. `None` during a write and after a failed one, which may or may not have replaced the file.
    stored: Option<ManualState>,
    /// At most one task, which returns what it stored.
    write: JoinSet<Result<ManualState>>,
    write_started_at: Instant,
    write_duration: Duration,
}

impl SequenceStore {
    /// Does not touch the file.
    pub fn new(monitor: MonitorClient) -> Self {
        Self {
            monitor,
            state: ManualState::empty(),
            is_loaded: false,
            stored: None,
            write: JoinSet::new(),
            write_started_at: Instant::now(),
            write_duration: Duration::ZERO,
        }
    }

    /// Reads the file if this is the first call, and checks that it can be written. No write may be in progress.
    pub async fn open_file(&mut self) -> Result<()> {
        if !self.is_loaded {
            self.state = self.monitor.load_state().await?;
        }
        self.monitor.save_state(&self.state).await?;
        (self.is_loaded, self.stored) = (true, Some(self.state.clone()));
        Ok(())
    }

    /// Whether [`wait_for_write`](Self::wait_for_write) has a result to come.
    pub fn is_writing(&self) -> bool {
        !self.write.is_empty()
    }

    /// When the last write started.
    pub fn write_started_at(&self) -> Instant {
        self.write_started_at
    }

    /// How long the last write took.
    pub fn write_duration(&self) -> Duration {
        self.write_duration
    }

    /// Starts to write `state`, unless the file is unused or already holds it. No write may be in progress.
    pub fn start_write(&mut self) {
        if !self.is_loaded || self.stored.as_ref() == Some(&self.state) {
            return;
        }
        (self.stored, self.write_started_at) = (None, Instant::now());
        let (monitor, state) = (self.monitor.clone(), self.state.clone());
        self.write.spawn(async move { monitor.save_state(&state).await.map(|()| state) });
    }

    /// Returns `None` at once if no write is in progress. Cancel-safe.
    pub async fn wait_for_write(&mut self) -> Option<Result<()>> {
        let result = self.write.join_next().await?.expect("the write task is never aborted");
        self.write_duration = self.write_started_at.elapsed();
        Some(result.map(|state| self.stored = Some(state)))
    }
}
