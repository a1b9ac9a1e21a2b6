//! Writes a `[[tunnel]]` table, for the commands that generate configs.

use std::fmt::{Display, Write};

use toml::Value;
use zeroize::Zeroizing;

/// Builds the TOML of one tunnel. The text may contain keys, and is wiped when dropped.
pub struct TunnelTomlWriter(Zeroizing<String>);

impl TunnelTomlWriter {
    /// Starts the table of the tunnel called `name`.
    pub fn new(name: &str) -> Self {
        let mut writer = Self(String::from("[[tunnel]]\n").into());
        writer.write_string("name", name);
        writer
    }

    /// Writes `key = value`.
    pub fn write_value(&mut self, key: &str, value: impl Into<Value>) {
        writeln!(self.0, "{key} = {}", value.into()).expect("writing to a String cannot fail");
    }

    /// Writes `value` as a string.
    pub fn write_string(&mut self, key: &str, value: impl Display) {
        self.write_value(key, value.to_string());
    }

    /// Writes `values` as an array of strings, or nothing if there are none.
    pub fn write_list(&mut self, key: &str, values: impl IntoIterator<Item: Display>) {
        let values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
        if !values.is_empty() {
            self.write_value(key, values);
        }
    }

    /// Writes a comment line.
    pub fn write_comment(&mut self, line: &'static str) {
        self.0.extend(["# ", line, "\n"]);
    }

    /// The TOML written so far.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}
