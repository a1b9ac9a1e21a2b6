//! Creates the backend that runs on the CPU.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use sprat_config::BackendChoice;
use sprat_crypto::{Backend, Software};
use sprat_simd::Simd;

/// Returns the backend that `choice` uses without a device.
pub fn create_cpu_backend(choice: BackendChoice) -> Result<Arc<dyn Backend>> {
    Ok(match choice {
        BackendChoice::Software => Arc::new(Software),
        BackendChoice::Auto | BackendChoice::Simd | BackendChoice::Fpga => Arc::new(create_simd_backend()?),
    })
}

/// `SPRAT_SIMD` restricts the kernels to an older instruction set, to measure what another CPU would do.
fn create_simd_backend() -> Result<Simd> {
    let Some(name) = std::env::var_os("SPRAT_SIMD") else { return Ok(Simd::default()) };
    let instructions = name.to_string_lossy().parse().map_err(|cause| anyhow!("SPRAT_SIMD: {cause}"))?;
    Ok(Simd { instructions: Some(instructions), ..Simd::default() })
}
