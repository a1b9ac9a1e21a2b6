//! Formats the effective settings as TOML, without secrets.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::time::SystemTime;

use humantime::{format_duration, format_rfc3339};
use sprat_control::status::encapsulation_name;
use sprat_scheduler::Threshold;

use super::values::GROUPINGS;
use super::{Authentication, Config, Fpga, Keying, Loader, Loading, Tunnel};
use crate::keyring::{TrustSettings, TunnelKeys};

impl Display for Config {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_string(f, "control_socket", self.control_socket.display())?;
        write_string(f, "state_dir", self.state_dir.display())?;
        let is_used = self.tunnels.iter().any(|tunnel| tunnel.interface.is_none());
        write_optional(f, "interface", is_used.then_some(&self.interface), "each tunnel has its own")?;
        write_list(f, "trusted_interfaces", &self.trusted_interfaces)?;
        writeln!(f, "allow_key_export = {}", self.allow_key_export)?;
        writeln!(f, "workers = {}\noffload = {}\n\n[crypto]", self.workers, self.offload)?;
        write_string(f, "backend", self.backend)?;
        if let Some(fpga) = &self.fpga {
            write!(f, "\n{fpga}")?;
        }
        if let Some(address) = &self.metrics {
            writeln!(f, "\n[metrics]\nlisten = \"{address}\"")?;
        }
        for tunnel in &self.tunnels {
            write!(f, "\n{tunnel}")?;
        }
        Ok(())
    }
}

impl Display for Fpga {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "[fpga]")?;
        write_string(f, "device", &self.settings.device)?;
        match self.threshold {
            Threshold::Fixed(bytes) => writeln!(f, "small_packet_bytes = {bytes}"),
            Threshold::Measured => write_string(f, "small_packet_bytes", "auto"),
        }?;
        write_optional(f, "memory_file", self.settings.memory_file.as_ref().map(|path| path.display()), "none")?;
        writeln!(f, "interrupts = {}", self.interrupts)?;
        match &self.loading {
            Some(loading) => loading.fmt(f),
            None => writeln!(f, "# library: none"),
        }
    }
}

impl Display for Loading {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_string(f, "library", self.library.path.display())?;
        for image in &self.library.images {
            writeln!(f, "# image {}: {}", image.name, image.cores)?;
        }
        match &self.loader {
            Loader::Command(words) => write_list(f, "load_command", words),
            Loader::Manager { directory, firmware_dir } => {
                write_string(f, "manager", directory.display())?;
                write_string(f, "firmware_dir", firmware_dir.display())
            }
        }?;
        write_string(f, "load_timeout", humantime::format_duration(self.timeout))?;
        write_string(f, "switch_after", humantime::format_duration(self.switch_after))
    }
}

impl Display for Tunnel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "[[tunnel]]")?;
        write_string(f, "name", &self.name)?;
        write_string(f, "remote", &self.remote)?;
        write_optional(f, "local", self.local, "the address that routes to the peer")?;
        write_list(f, "local_subnets", &self.local_subnets)?;
        write_list(f, "remote_subnets", &self.remote_subnets)?;
        write_list(f, "exclude", &self.guarding.exclude)?;
        writeln!(f, "guard = {}", self.guarding.is_on)?;
        write_list(f, "tunnel_address", &self.tunnel_addresses)?;
        match &self.interface {
            Some(interface) => write_string(f, "interface", interface),
            None => writeln!(f, "priority = {}", self.priority),
        }?;
        write_optional(f, "valid_until", self.valid_until.map(format_rfc3339), "no end")?;
        if self.valid_until.is_some_and(|end| end <= SystemTime::now()) {
            writeln!(f, "# warning: valid_until has passed, so this tunnel will not come up")?;
        }
        write_string(f, "encapsulation", encapsulation_name(self.encapsulation == sprat_ike::Encapsulation::Udp))?;
        match self.mtu {
            Some(mtu) => writeln!(f, "mtu = {mtu}"),
            None => writeln!(f, "# mtu: follows the suite and the path"),
        }?;
        writeln!(f, "legacy = {}", self.legacy)?;
        match &self.keying {
            Keying::Ike(keying) => {
                let keys = keying.authentication.keys();
                match keys {
                    Some(keys) => write_public_keys(f, keys),
                    None => writeln!(f, "# psk: hidden"),
                }?;
                if let Authentication::SharedKey(key) = &keying.authentication
                    && let Some(weakness) = super::find_psk_weakness(key)
                {
                    writeln!(f, "allow_weak_psk = true\n# warning: {weakness}")?;
                }
                let certificate = keys.and_then(|keys| keys.credential.certificate());
                let default_description = certificate.map_or("the local address".into(), |certificate| {
                    format!("the local address if the certificate has it, else {}", certificate.subject())
                });
                write_optional(f, "local_id", keying.local_id.as_ref(), &default_description)?;
                write_optional(f, "remote_id", keying.remote_id.as_ref(), "the peer's address")?;
                write_list(f, "ike", &keying.ike)?;
                write_list(f, "esp", &keying.esp)?;
                if let Some((name, _)) = GROUPINGS.iter().find(|(_, grouping)| *grouping == keying.grouping) {
                    write_string(f, "child_sas", name)?;
                }
                write_string(f, "rekey_after", format_duration(keying.rekey_after))?;
                match keying.rekey_after_bytes {
                    Some(bytes) => writeln!(f, "rekey_after_bytes = {bytes}"),
                    None => writeln!(f, "# rekey_after_bytes: only what the cipher needs"),
                }?;
                write_string(f, "ike_rekey_after", format_duration(keying.ike_rekey_after))?;
                write_string(f, "dpd_delay", format_duration(keying.dpd.delay))?;
                write_string(f, "dpd_timeout", format_duration(keying.dpd.timeout))
            }
            Keying::Manual(keys) => {
                write_list(f, "esp", &[keys.suite])?;
                writeln!(f, "[tunnel.manual]")?;
                writeln!(f, "outbound = {{ spi = {:#x} }} # keys: hidden", keys.outbound.spi)?;
                writeln!(f, "inbound = {{ spi = {:#x} }} # keys: hidden", keys.inbound.spi)
            }
        }
    }
}

fn write_public_keys(f: &mut Formatter<'_>, keys: &TunnelKeys) -> fmt::Result {
    let paths = |paths: &[PathBuf]| paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>();
    write_string(f, "private_key", keys.credential_files.private_key.display())?;
    let public_key = keys.credential.public_key();
    writeln!(f, "# our public key, {}: {public_key}", public_key.kind())?;
    write_optional(f, "certificate", keys.credential_files.certificate.as_ref().map(|path| path.display()), "none")?;
    if keys.credential_files.rsa_pss {
        writeln!(f, "rsa_pss = true")?;
    }
    match &keys.trust_settings {
        TrustSettings::Keys(lines) => write_list(f, "remote_public_key", lines),
        TrustSettings::KeyFiles(files) => write_list(f, "remote_public_key_file", &paths(files)),
        TrustSettings::Authorities { cas, crls, allow_stale_crl } => {
            write_list(f, "ca", &paths(cas))?;
            write_list(f, "crl", &paths(crls))?;
            if crls.is_empty() { Ok(()) } else { writeln!(f, "allow_stale_crl = {allow_stale_crl}") }
        }
    }?;
    for warning in keys.warnings(SystemTime::now()) {
        writeln!(f, "# warning: {warning}")?;
    }
    Ok(())
}

fn write_string(f: &mut Formatter<'_>, key: &str, value: impl Display) -> fmt::Result {
    writeln!(f, "{key} = {}", toml::Value::from(value.to_string()))
}

fn write_optional(
    f: &mut Formatter<'_>,
    key: &str,
    value: Option<impl Display>,
    default_description: &str,
) -> fmt::Result {
    match value {
        Some(value) => write_string(f, key, value),
        None => writeln!(f, "# {key}: {default_description}"),
    }
}

fn write_list(f: &mut Formatter<'_>, key: &str, values: &[impl Display]) -> fmt::Result {
    if values.is_empty() {
        return writeln!(f, "# {key}: none");
    }
    writeln!(f, "{key} = {}", toml::Value::from(values.iter().map(ToString::to_string).collect::<Vec<_>>()))
}
