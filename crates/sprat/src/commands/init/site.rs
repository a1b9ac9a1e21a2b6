//! Parses a site argument of `sprat init`.

use std::str::FromStr;

use ipnet::IpNet;
use sprat_config::{self as config, Remote};

#[derive(Clone)]
pub struct Site {
    /// In lower case, because it is also the site's IKE identity and file name.
    pub name: String,
    pub address: Remote,
    pub subnets: Vec<IpNet>,
}

impl FromStr for Site {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Vec<_> = text.split(',').map(str::trim).collect();
        let [name, address, _, ..] = parts[..] else {
            return Err("write NAME,ADDRESS,SUBNET with no spaces, as in office,192.0.2.1,10.1.0.0/24".into());
        };
        let is_valid_name = name.len() <= 48
            && name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        // In swanctl.conf, "include" would start a directive.
        if !is_valid_name || name.eq_ignore_ascii_case("include") {
            return Err(format!(
                "{name:?} cannot name a site; use a letter, then up to 47 letters, digits, '-' or '_'"
            ));
        }
        let subnets = parts[2..].iter().copied().map(config::parse_subnet).collect::<Result<_, _>>()?;
        Ok(Self { name: name.to_lowercase(), address: config::parse_remote(address)?, subnets })
    }
}
