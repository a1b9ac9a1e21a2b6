//! The dispatch decision for each suite. The supervisor writes this table and the workers read it, without a lock.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use sprat_crypto::Suite;

use crate::report::SuiteThreshold;

/// In the order of [`Suite::all`]. It outlives an attachment, so that a reattached device is not measured again.
pub struct DispatchTable(Box<[DispatchEntry]>);

pub struct DispatchEntry {
    pub suite: Suite,
    dispatch: AtomicUsize,
    is_measured: AtomicBool,
    is_used: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dispatch {
    /// No device has been attached yet.
    Unknown,
    Unsupported,
    Cpu,
    /// Packets of at least this inner length go to the device.
    Device(usize),
}

const UNKNOWN: usize = usize::MAX;
const UNSUPPORTED: usize = UNKNOWN - 1;
const CPU: usize = UNKNOWN - 2;

impl DispatchTable {
    pub fn new() -> Self {
        let entry =
            |suite| DispatchEntry { suite, dispatch: UNKNOWN.into(), is_measured: false.into(), is_used: false.into() };
        Self(Suite::all().map(entry).collect())
    }

    pub fn entries(&self) -> &[DispatchEntry] {
        &self.0
    }

    pub fn index_of(&self, suite: Suite) -> usize {
        self.0.iter().position(|entry| entry.suite == suite).expect("every suite is listed")
    }

    /// The thresholds of the suites that the device supports.
    pub fn thresholds(&self) -> Vec<SuiteThreshold> {
        self.0.iter().filter_map(DispatchEntry::threshold).collect()
    }
}

impl DispatchEntry {
    pub fn dispatch(&self) -> Dispatch {
        match self.dispatch.load(Relaxed) {
            UNKNOWN => Dispatch::Unknown,
            UNSUPPORTED => Dispatch::Unsupported,
            CPU => Dispatch::Cpu,
            bytes => Dispatch::Device(bytes),
        }
    }

    pub fn set_unsupported(&self) {
        self.dispatch.store(UNSUPPORTED, Relaxed);
    }

    pub fn set_threshold(&self, bytes: Option<usize>, is_measured: bool) {
        self.dispatch.store(bytes.map_or(CPU, |bytes| bytes.min(CPU - 1)), Relaxed);
        self.is_measured.store(is_measured, Relaxed);
    }

    /// Returns whether this is the first use.
    pub fn mark_used(&self) -> bool {
        !self.is_used.swap(true, Relaxed)
    }

    pub fn threshold(&self) -> Option<SuiteThreshold> {
        let bytes = match self.dispatch() {
            Dispatch::Unknown | Dispatch::Unsupported => return None,
            Dispatch::Cpu => None,
            Dispatch::Device(bytes) => Some(bytes),
        };
        let (is_measured, is_used) = (self.is_measured.load(Relaxed), self.is_used.load(Relaxed));
        Some(SuiteThreshold { suite: self.suite, bytes, is_measured, is_used })
    }
}
