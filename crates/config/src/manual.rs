//! The `[tunnel.manual]` table.

use sprat_crypto::{Keys, Secret, Suite};
use sprat_text::toml_reader::{ConfigError, Field};

/// The suite and SAs of a manually keyed tunnel.
#[derive(Debug)]
pub struct ManualKeys {
    pub suite: Suite,
    pub outbound: ManualSa,
    pub inbound: ManualSa,
}

/// One direction of a manually keyed tunnel.
#[derive(Debug)]
pub struct ManualSa {
    /// `spi`.
    pub spi: u32,
    /// `encryption_key` and `integrity_key`.
    pub keys: Keys,
}

impl ManualKeys {
    pub(super) fn read(field: Field<'_>, suite: Suite) -> Result<Self, ConfigError> {
        let section = field.get_section("[tunnel.manual]", &["outbound", "inbound"])?;
        let read = |direction: &'static str| {
            let sa =
                section.get_required(direction)?.get_section(direction, &["spi", "encryption_key", "integrity_key"])?;
            let key = |name, len| sa.get_required(name)?.parse(|text| parse_hex_key(text, len, suite));
            Ok::<_, ConfigError>(ManualSa {
                spi: sa.get_required("spi")?.get_integer(sprat_ipsec::MIN_SPI as usize..=u32::MAX as usize)? as u32,
                keys: Keys {
                    encryption: key("encryption_key", suite.cipher().keying_len())?,
                    integrity: key("integrity_key", suite.integrity_key_len())?,
                },
            })
        };
        Ok(Self { suite, outbound: read("outbound")?, inbound: read("inbound")? })
    }
}

fn parse_hex_key(text: &str, len: usize, suite: Suite) -> Result<Secret, String> {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
    let mut key = vec![0; len];
    let decoded = hex::decode_to_slice(digits, &mut key);
    let key = Secret::from(key);
    let found = match decoded {
        Ok(()) => return Ok(key),
        Err(_) if digits.bytes().all(|byte| byte.is_ascii_hexdigit()) => format!("this has {}", digits.len()),
        Err(_) => "this has other characters".into(),
    };
    Err(format!("{suite} takes {} hex digits and {found}; make a key with `sprat genkey --bytes {len}`", 2 * len))
}

/// Computes an identifier for `sa` that does not reveal its keys.
pub fn fingerprint(sa: &ManualSa) -> String {
    let digest = sprat_crypto::Hash::Sha256
        .hmac(&sa.keys.integrity, &[b"sprat manual key", &sa.spi.to_be_bytes(), &sa.keys.encryption]);
    hex::encode(&digest[..16])
}
