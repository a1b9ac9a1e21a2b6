//! The cores and limits that an FPGA image was built with.

use std::fmt::{self, Debug, Display};

use sprat_crypto::Suite;
use sprat_crypto::device::Fault;

use crate::key::Cores;
use crate::layout::{Cipher, Hash, MAX_LENGTH, Mode, RINGS, SLOTS, register};
use crate::registers::{Registers, format_enum_name};

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub image: u32,
    pub lanes: u32,
    pub cores: CoreSet,
}

/// The ciphers, hashes and modes of an image, as bit masks indexed by their numbers in the register layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CoreSet {
    ciphers: u32,
    hashes: u32,
    modes: u32,
}

impl Capabilities {
    pub fn read(registers: &Registers) -> Result<Self, Fault> {
        // The register version fixes these values, and the offset of every ring depends on the ring count.
        for (register, expected, description) in [
            (register::SLOTS, SLOTS, "key slots"),
            (register::RINGS, RINGS, "ring pairs"),
            (register::MAX_LENGTH, MAX_LENGTH, "bytes in its longest packet"),
        ] {
            let actual = registers.read(register)?;
            if actual as usize != expected {
                return Err(Fault(format!(
                    "it has {actual} {description}, and this sprat expects {expected}; \
                     build the bitstream and sprat from the same source"
                )));
            }
        }
        Ok(Self {
            image: registers.read(register::IMAGE)?,
            lanes: registers.read(register::LANES)?,
            cores: CoreSet {
                ciphers: registers.read(register::CIPHERS)?,
                hashes: registers.read(register::HASHES)?,
                modes: registers.read(register::MODES)?,
            },
        })
    }

    pub fn has(&self, cores: Cores) -> bool {
        self.cores.has(cores)
    }

    pub fn supports(&self, suite: Suite) -> bool {
        self.cores.supports(suite)
    }

    pub fn suites(&self) -> impl Iterator<Item = Suite> {
        self.cores.suites()
    }

    pub fn ciphers(&self) -> String {
        format_names(&Cipher::ALL, self.cores.ciphers)
    }

    pub fn hashes(&self) -> String {
        format_names(&Hash::ALL, self.cores.hashes)
    }

    pub fn modes(&self) -> String {
        format_names(&Mode::ALL, self.cores.modes)
    }
}

impl CoreSet {
    /// Every image has ECB, CBC and CTR. Only GCM needs a core of its own.
    const EMPTY: Self = Self {
        ciphers: 0,
        hashes: 0,
        modes: (1 << Mode::Ecb as u32) | (1 << Mode::Cbc as u32) | (1 << Mode::Ctr as u32),
    };

    /// Looks up one core by name, ignoring case. The error lists the valid names.
    pub fn named(name: &str) -> Result<Self, String> {
        let actual = Self::list_all_cores().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        actual.map(|(_, core)| core).ok_or_else(|| {
            let all: Self = Self::list_all_cores().map(|(_, core)| core).collect();
            format!("there is no core {name:.64?}; use one of {}", all.names().join(", "))
        })
    }

    /// The names of the cores in the set.
    pub fn names(self) -> Vec<String> {
        Self::list_all_cores().filter(|&(_, core)| self.contains(core)).map(|(name, _)| name).collect()
    }

    /// Returns the cores of this set that are not in `other`.
    pub fn without(self, other: Self) -> Self {
        Self::list_all_cores()
            .map(|(_, core)| core)
            .filter(|&core| self.contains(core) && !other.contains(core))
            .collect()
    }

    /// Whether the set has no cipher, no hash and no GCM core.
    pub fn is_empty(self) -> bool {
        Self::EMPTY.contains(self)
    }

    /// The ESP suites that these cores can compute.
    pub fn suites(self) -> impl Iterator<Item = Suite> {
        Suite::all().filter(move |&suite| self.supports(suite))
    }

    fn supports(self, suite: Suite) -> bool {
        Cores::of(suite).is_some_and(|cores| self.has(cores))
    }

    fn has(self, Cores { cipher, mode, hash }: Cores) -> bool {
        is_set(self.ciphers, cipher as usize)
            && is_set(self.modes, mode as usize)
            && (hash == Hash::None || is_set(self.hashes, hash as usize))
    }

    fn contains(self, other: Self) -> bool {
        [other.ciphers & !self.ciphers, other.hashes & !self.hashes, other.modes & !self.modes] == [0; 3]
    }

    /// Returns the name and the one-element set of every known core.
    fn list_all_cores() -> impl Iterator<Item = (String, Self)> {
        let none = Self { modes: 0, ..Self::EMPTY };
        let ciphers =
            Cipher::ALL[1..].iter().map(move |&it| (format_enum_name(it), Self { ciphers: 1 << it as u32, ..none }));
        let hashes =
            Hash::ALL[1..].iter().map(move |&it| (format_enum_name(it), Self { hashes: 1 << it as u32, ..none }));
        ciphers.chain([(format_enum_name(Mode::Gcm), Self { modes: 1 << Mode::Gcm as u32, ..none })]).chain(hashes)
    }
}

impl FromIterator<Self> for CoreSet {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        sets.into_iter().fold(Self::EMPTY, |all, more| Self {
            ciphers: all.ciphers | more.ciphers,
            hashes: all.hashes | more.hashes,
            modes: all.modes | more.modes,
        })
    }
}

impl Display for CoreSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.names().join(" "))
    }
}

fn is_set(bits: u32, number: usize) -> bool {
    bits >> number & 1 == 1
}

/// Joins the names of the cores whose bits are set. Number 0 is always `none`, and is skipped.
fn format_names(all: &[impl Debug], bits: u32) -> String {
    let present = all.iter().enumerate().skip(1).filter(|&(number, _)| is_set(bits, number));
    present.map(|(_, core)| format_enum_name(core)).collect::<Vec<_>>().join(" ")
}
