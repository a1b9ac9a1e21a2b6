//! The sprat commands.

pub mod commands;
mod logging;
pub mod workload;
