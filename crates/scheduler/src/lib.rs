//! [`Hybrid`] divides packets between the CPU and a device.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod clock;
mod counters;
mod cpu;
mod crossover;
mod demand;
mod device_state;
mod dispatch;
mod hybrid;
mod image_manager;
mod image_selector;
mod key;
mod library;
mod policy;
mod queue;
mod report;
mod shared;
mod spot_check;
mod supervisor;
mod watchdog;

pub use clock::{Clock, SimulatedClock};
pub use hybrid::Hybrid;
pub use library::{Image, ImageReport, Library, LibraryReport, Loader};
pub use policy::{Policy, Threshold};
pub use report::{Health, Report, Spill, SuiteThreshold, Volume};

/// Ignores poisoning: the guarded data stays usable after a panic, which ends the daemon anyway.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
