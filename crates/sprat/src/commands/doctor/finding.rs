//! The result of one check of `sprat doctor`.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;
use sprat_text::Printable;

#[derive(Clone, PartialEq, Serialize)]
pub struct Finding {
    pub level: Level,
    pub check: &'static str,
    pub text: String,
    pub fix: Option<String>,
    /// A shell command, to be run as root, that applies the fix.
    pub command: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    Ok,
    /// Tunnels work, but something is slow, unprotected or could not be checked.
    Note,
    Problem,
}

impl Finding {
    pub fn new(level: Level, check: &'static str, text: impl Into<String>) -> Self {
        Self { level, check, text: text.into(), fix: None, command: None }
    }

    pub fn ok(check: &'static str, text: impl Into<String>) -> Self {
        Self::new(Level::Ok, check, text)
    }

    pub fn note(check: &'static str, text: impl Into<String>) -> Self {
        Self::new(Level::Note, check, text)
    }

    pub fn problem(check: &'static str, text: impl Into<String>) -> Self {
        Self::new(Level::Problem, check, text)
    }

    /// Splits an error or warning of the form "cause; fix".
    pub fn from_message(level: Level, check: &'static str, message: &str) -> Self {
        match message.split_once("; ") {
            Some((cause, fix)) => Self::new(level, check, cause).with_fix(fix),
            None => Self::new(level, check, message),
        }
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    pub fn with_command(self, command: impl Into<String>) -> Self {
        Self { command: Some(command.into()), ..self }
    }

    pub fn with_sysctl(self, name: &str, value: u8) -> Self {
        self.with_fix("run this command, and add the setting to /etc/sysctl.d/ to make it persistent")
            .with_command(format!("sysctl -w {name}={value}"))
    }
}

/// Returns `findings`, or one `Level::Ok` finding with `text` if `findings` is empty.
pub fn default_to_ok(findings: Vec<Finding>, check: &'static str, text: &str) -> Vec<Finding> {
    if findings.is_empty() { vec![Finding::ok(check, text)] } else { findings }
}

impl Display for Finding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:9}{:14}{}", self.level.to_string(), self.check, Printable(&self.text))?;
        if let Some(fix) = &self.fix {
            write!(f, "\n{:23}fix: {}", "", Printable(fix))?;
        }
        if let Some(command) = &self.command {
            write!(f, "\n{:25}{}", "", Printable(command))?;
        }
        Ok(())
    }
}
