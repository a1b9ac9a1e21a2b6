//! The RTL in `hw/` under Verilator. A model is compiled when it is first used, so only running needs Verilator.

mod accelerator;
pub mod axi;
pub mod bench;
pub mod description;
mod model;
mod stalls;
mod verilator;

pub use accelerator::Accelerator;
pub use model::{Model, Port};
pub use stalls::Stalls;
pub use verilator::{Design, Patch, get_verilator_version};
