//! Dates in messages.

use std::time::SystemTime;

use x509_cert::der::DateTime;

/// Converts `time` to a value that displays in RFC 3339 format.
pub fn to_date_time(time: SystemTime) -> DateTime {
    DateTime::from_system_time(time).unwrap_or(DateTime::INFINITY)
}
