//! Handles untrusted text: reads TOML with line numbers in its errors, and escapes text for a terminal.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod printable;
pub mod toml_reader;

pub use printable::Printable;
