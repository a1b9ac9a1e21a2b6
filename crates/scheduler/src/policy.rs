//! The policy that decides which packets of a suite go to the device.

/// The user's settings for the choice between the CPU and the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// The smallest inner packet that goes to the device.
    pub threshold: Threshold,
    /// Keeps a suite on the CPU unless the device was measured to be faster.
    pub only_where_faster: bool,
}

/// The inner length below which packets stay on the CPU. Padding is included, because it is unknown before decryption.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threshold {
    /// A length in bytes.
    Fixed(usize),
    /// The crossover length that a benchmark finds for each suite.
    Measured,
}

impl Policy {
    /// The threshold of a suite that must use the device, although the device was not measured to be faster.
    const DEFAULT_THRESHOLD: usize = 256;

    pub(crate) fn needs_measuring(self) -> bool {
        self.only_where_faster || self.threshold == Threshold::Measured
    }

    /// The expected threshold of a suite that has not been measured.
    pub(crate) fn likely_threshold(self) -> usize {
        if let Threshold::Fixed(bytes) = self.threshold { bytes } else { Self::DEFAULT_THRESHOLD }
    }

    /// `crossover` is the length from which the device is faster. A result of `None` keeps the suite on the CPU.
    pub(crate) fn threshold_for(self, crossover: Option<usize>) -> Option<usize> {
        match self.threshold {
            _ if self.only_where_faster && crossover.is_none() => None,
            Threshold::Fixed(bytes) => Some(bytes),
            Threshold::Measured => crossover.or(Some(Self::DEFAULT_THRESHOLD)),
        }
    }
}
