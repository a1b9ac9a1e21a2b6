//! Validity periods of certificates and CRLs, and expiry warnings.

use std::fmt;
use std::time::{Duration, SystemTime};

use crate::date::to_date_time;
use crate::{AuthError, DistinguishedName};

/// A condition that blocks a tunnel, or soon will. Its text changes only when the condition does, so it can be logged
/// once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Warning(pub(crate) String);

/// A validity period, inclusive at both ends.
#[derive(Clone, Copy, Debug)]
pub struct Validity {
    pub not_before: SystemTime,
    pub not_after: SystemTime,
}

const MAX_WARNING_PERIOD: Duration = Duration::from_hours(30 * 24);
/// The warning period is at most this fraction of the lifetime. Otherwise a one-week certificate would always cause a
/// warning.
const WARNING_PERIOD_DIVISOR: u32 = 5;

impl Validity {
    /// The first instant after the period. X.509 times have a resolution of one second.
    pub fn end(self) -> SystemTime {
        self.not_after + Duration::from_secs(1)
    }

    pub fn is_expiring_soon(self, now: SystemTime) -> bool {
        let lifetime = self.not_after.duration_since(self.not_before).unwrap_or_default();
        now + MAX_WARNING_PERIOD.min(lifetime / WARNING_PERIOD_DIVISOR) >= self.not_after
    }

    pub fn check(self, subject: &DistinguishedName, now: SystemTime) -> Result<(), AuthError> {
        if now >= self.end() {
            Err(AuthError::Expired { subject: subject.clone(), at: self.not_after })
        } else if now < self.not_before {
            Err(AuthError::NotYetValid { subject: subject.clone(), at: self.not_before })
        } else {
            Ok(())
        }
    }

    pub fn get_warning(self, subject: &DistinguishedName, now: SystemTime) -> Option<Warning> {
        match self.check(subject, now) {
            Err(error) => Some(Warning(error.to_string())),
            Ok(()) => self.is_expiring_soon(now).then(|| {
                Warning(format!("the certificate of {subject} expires at {}; renew it", to_date_time(self.not_after)))
            }),
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
