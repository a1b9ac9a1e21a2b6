//! The configurations that `hw/description.toml` and `hw/measurements.toml` name.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;
use sprat_fpga::layout::{Cipher, Hash, Mode};
use toml::Spanned;

use crate::verilator::Design;

pub const IMAGE_TOP: &str = "sprat_accelerator";

const DESCRIPTION: &str = include_str!("../../../hw/description.toml");
const MEASUREMENTS: &str = include_str!("../../../hw/measurements.toml");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Image,
    CipherUnit,
    HmacUnit,
    BareCore,
}

#[derive(Clone, Debug)]
pub struct Configuration {
    pub name: String,
    pub kind: Kind,
    pub design: Design,
    pub lanes: usize,
    pub ciphers: Vec<Cipher>,
    pub hashes: Vec<HashCore>,
    pub modes: Vec<Mode>,
}

#[derive(Clone, Copy, Debug)]
pub struct HashCore {
    pub hash: Hash,
    pub digest_bytes: usize,
}

impl Configuration {
    pub fn all() -> Result<Vec<Self>> {
        let description: Description = toml::from_str(DESCRIPTION).context("in hw/description.toml")?;
        let measurements: Measurements = toml::from_str(MEASUREMENTS).context("in hw/measurements.toml")?;
        let mut numbered: Vec<_> = description.images.iter().chain(&description.units).collect();
        numbered.sort_by_key(|(name, settings)| (description.units.contains_key(*name), settings.span().start));
        let numbered = (0..)
            .zip(numbered)
            .map(|(n, (name, settings))| description.make_numbered_configuration(n, name, settings.get_ref()));
        let bare = measurements.bare_cores.iter().map(|(name, core)| description.make_bare_configuration(name, core));
        Ok(numbered.chain(bare).collect())
    }

    pub fn named(name: &str) -> Result<Self> {
        let all = Self::all()?;
        all.iter().find(|configuration| configuration.name == name).cloned().with_context(|| {
            let names: Vec<_> = all.iter().map(|configuration| configuration.name.as_str()).collect();
            format!("unknown configuration {name:?}; use one of {}", names.join(", "))
        })
    }

    pub fn cipher(&self, cipher: Cipher) -> Option<Cipher> {
        self.ciphers.contains(&cipher).then_some(cipher)
    }

    pub fn hash(&self, hash: Hash) -> Option<HashCore> {
        self.hashes.iter().find(|core| core.hash == hash).copied()
    }

    /// The modes in which `core` runs here.
    pub fn get_supported_modes(&self, core: Cipher) -> Vec<Mode> {
        let is_supported = |mode: &Mode| match mode {
            Mode::None => false,
            Mode::Ecb => true,
            Mode::Cbc => !core.is_stream(),
            Mode::Ctr | Mode::Gcm => core.block_bytes() == 16,
        };
        self.modes.iter().copied().filter(is_supported).collect()
    }
}

/// A core's name in the description.
pub fn get_core_name(core: impl std::fmt::Debug) -> String {
    format!("{core:?}").to_lowercase()
}

type Settings = BTreeMap<String, usize>;

#[derive(Deserialize)]
struct Description {
    ciphers: BTreeMap<String, IgnoredAny>,
    architectures: BTreeMap<String, String>,
    hashes: BTreeMap<String, HashEntry>,
    images: BTreeMap<String, Spanned<Settings>>,
    units: BTreeMap<String, Spanned<Settings>>,
}

#[derive(Deserialize)]
struct HashEntry {
    digest_bytes: usize,
}

#[derive(Deserialize)]
struct Measurements {
    bare_cores: BTreeMap<String, BareCore>,
}

#[derive(Deserialize)]
struct BareCore {
    top: String,
    parameters: Settings,
}

impl Description {
    fn make_numbered_configuration(&self, number: usize, name: &str, settings: &Settings) -> Configuration {
        let is_present = |core: &str| settings.keys().any(|name| self.architectures.get(name).unwrap_or(name) == core);
        let (ciphers, hashes) = (self.list_cipher_cores(is_present), self.list_hash_cores(is_present));
        let (kind, top) = match (self.images.contains_key(name), hashes.is_empty()) {
            (true, _) => (Kind::Image, IMAGE_TOP),
            (false, true) => (Kind::CipherUnit, "sprat_cipher_unit"),
            (false, false) => (Kind::HmacUnit, "sprat_hmac_unit"),
        };
        let has = |mode: &Mode| *mode != Mode::Gcm || settings.contains_key("ghash_cycles");
        Configuration {
            name: name.into(),
            kind,
            design: self.make_design(top, [("Config".into(), number)].into(), is_present),
            lanes: settings["lanes"],
            ciphers,
            hashes,
            modes: Mode::ALL.into_iter().filter(has).collect(),
        }
    }

    fn make_bare_configuration(&self, name: &str, core: &BareCore) -> Configuration {
        let is_present = |name: &str| core.top.strip_prefix("sprat_") == Some(name);
        Configuration {
            name: name.into(),
            kind: Kind::BareCore,
            design: self.make_design(&core.top, core.parameters.clone(), is_present),
            lanes: 1,
            ciphers: self.list_cipher_cores(is_present),
            hashes: Vec::new(),
            modes: vec![Mode::Ecb],
        }
    }

    fn make_design(&self, top: &str, parameters: Settings, is_present: impl Fn(&str) -> bool) -> Design {
        let absent_cores = self.ciphers.keys().chain(self.hashes.keys()).filter(|name| !is_present(name)).cloned();
        Design { top: top.into(), parameters, absent_cores: absent_cores.collect(), patch: None, waveform: None }
    }

    fn list_cipher_cores(&self, is_present: impl Fn(&str) -> bool) -> Vec<Cipher> {
        Cipher::ALL.into_iter().filter(|cipher| is_present(&get_core_name(cipher))).collect()
    }

    fn list_hash_cores(&self, is_present: impl Fn(&str) -> bool) -> Vec<HashCore> {
        let core = |hash| {
            let entry = self.hashes.get(&get_core_name(hash)).filter(|_| is_present(&get_core_name(hash)))?;
            Some(HashCore { hash, digest_bytes: entry.digest_bytes })
        };
        Hash::ALL.into_iter().filter_map(core).collect()
    }
}
