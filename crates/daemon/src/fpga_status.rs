//! Converts the scheduler's reports to the status structs.

use sprat_control::status::{Batches, FpgaStatus, ImageStatus, LibraryStatus, Threshold, Volume};
use sprat_crypto::device::Fault;
use sprat_fpga::DeviceSpec;
use sprat_scheduler::{ImageReport, LibraryReport, Report, SuiteThreshold};

pub fn convert_volume(volume: sprat_scheduler::Volume) -> Volume {
    let batches = Batches { count: volume.batches, mean: volume.mean_batch(), largest: volume.largest_batch };
    Volume { packets: volume.packets, bytes: volume.bytes, batches: Some(batches) }
}

pub fn build_fpga_status(device: &DeviceSpec, report: Report) -> FpgaStatus {
    let get_message = |fault: Option<Fault>| fault.map(|fault| fault.0);
    let threshold = |SuiteThreshold { suite, bytes, is_measured, is_used }| {
        (suite.to_string(), Threshold { bytes, measured: is_measured, used: is_used })
    };
    FpgaStatus {
        device: device.to_string(),
        description: report.description,
        health: report.health.to_string(),
        last_fault: get_message(report.last_fault),
        attach_error: get_message(report.attach_error),
        quarantine: get_message(report.quarantine),
        failovers: report.failovers,
        spot_checks: report.spot_checks,
        failed_spot_checks: report.failed_spot_checks,
        spills: report.spills.iter().map(|(cause, &packets)| (cause.to_string(), packets)).collect(),
        thresholds: report.thresholds.into_iter().map(threshold).collect(),
        library: report.library.map(build_library_status),
    }
}

fn build_library_status(LibraryReport { current, images, last_load }: LibraryReport) -> LibraryStatus {
    let image = |(index, ImageReport { name, bytes_per_second, loads, failures, error })| ImageStatus {
        name,
        in_use: current == Some(index),
        covers_bytes_per_second: bytes_per_second,
        loads,
        failures,
        error: error.map(|fault: Fault| fault.0),
    };
    let last_load_ms = last_load.map(|time| time.as_millis() as u64);
    LibraryStatus { last_load_ms, images: images.into_iter().enumerate().map(image).collect() }
}
