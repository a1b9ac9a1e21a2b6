//! The running daemon's warnings about its tunnels, such as a CRL that it cannot fetch.

use std::collections::HashSet;

use sprat_control::client::request_status;

use super::HostSnapshot;
use super::finding::{Finding, Level};

/// Returns one note for each distinct warning, under the first tunnel that has it, or none if no daemon responds.
pub fn list_warnings(system: &HostSnapshot) -> Vec<Finding> {
    let Some(Ok(status)) = system.config.as_ref().map(|config| request_status(&config.control_socket)) else {
        return Vec::new();
    };
    let (mut findings, mut reported_warnings) = (Vec::new(), HashSet::new());
    for tunnel in &status.tunnels {
        for warning in tunnel.warnings.iter().filter(|&warning| reported_warnings.insert(warning)) {
            findings.push(Finding::from_message(Level::Note, "tunnels", &format!("{}: {warning}", tunnel.name)));
        }
    }
    findings
}
