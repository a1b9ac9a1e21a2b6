//! The `backend` setting.

use std::str::FromStr;

/// The backend that runs the ciphers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum BackendChoice {
    /// The FPGA if one is configured, and the fastest CPU backend otherwise.
    #[default]
    Auto,
    /// The portable CPU backend.
    Software,
    /// The multi-buffer SIMD backend.
    Simd,
    /// The FPGA.
    Fpga,
}

impl FromStr for BackendChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "software" => Ok(Self::Software),
            "simd" => Ok(Self::Simd),
            "fpga" => Ok(Self::Fpga),
            _ => Err(format!("there is no backend {text:?}; use \"auto\", \"software\", \"simd\" or \"fpga\"")),
        }
    }
}
