//! Fuzzes the config parser.
//!
//! An error must be printable and name a line. The output of `sprat check` for a valid file must parse to the same
//! settings. Neither may contain the key, and CRLF line endings and a BOM must not change the result.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use sprat_config::Config;
use sprat_pki::testing::{Authority, Request, Revocations};
use sprat_pki::{KeyKind, PrivateKey};
use tempfile::TempDir;
use toml::de::{DeTable, DeValue};

use crate::Target;
use crate::text::{SECRET, assert_printable, read_example_configs, to_windows_text};

pub const TARGET: Target = Target { name: "config", run: run_input, seeds: build_seeds };

thread_local! {
    /// The directory that the config is parsed in, with the files that the seeds name.
    static CONFIG_DIRECTORY: TempDir = create_referenced_files();
}

/// The settings that the example configs omit.
const UNCOMMON_SETTINGS: &str = r#"control_socket = "control"
state_dir = "state"
interface = "vpn0"
workers = 1
offload = false
allow_key_export = true

[fpga]
device = "pci:0000:03:00.0"
library = "images"
load_command = ["load-card", "--name={name}", "{file}"]
load_timeout = "2m"

[metrics]
listen = "[::1]:7296"

[[tunnel]]
name = "Zürich"
remote = "gateway.example"
local = "2001:db8::1"
local_subnets = ["10.1.0.0/24", "fd01::/64"]
remote_subnets = ["0.0.0.0/0", "fd02::/64"]
tunnel_address = ["10.9.0.1", "fd09::1/128"]
exclude = ["192.168.0.0/16"]
guard = false
psk_file = "key.psk"
local_id = "ops@example.com"
remote_id = "C=CH, O=Example Ltd, CN=hub"
priority = 0x10
valid_until = 2099-06-30T18:00:00+02:00
encapsulation = "raw"
mtu = 1_400
legacy = true
ike = ["aes128-aes256-sha256-prfsha384-x25519-modp1024", "aes256gcm16-prfsha512-ecp256-ke1_mlkem768"]
esp = ["chacha20poly1305-ecp384-esn", "3des-sha1"]
child_sas = "per_pair"
rekey_after = "1h 30m"
rekey_after_bytes = "1.5GiB"
ike_rekey_after = "8h"
dpd_delay = "5s"
dpd_timeout = "1m"

[[tunnel]]
name = "partner"
remote = "any"
remote_id = "partner.example"
interface = "partner0"
psk_hex = "70617373776f7264"
allow_weak_psk = true
"#;

fn run_input(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let mut strings = Vec::new();
    if let Ok(document) = DeTable::parse(text) {
        collect_strings(document.get_ref(), &mut strings);
    }
    // Any string may be a path, and the fuzzer must not access files outside its directory.
    if strings.iter().any(|(_, value)| value.trim().starts_with('/') || value.contains("..")) {
        return false;
    }
    let has_secret = text.matches(SECRET).count() == 1 && strings.contains(&("psk".into(), SECRET.into()));
    let parsed = parse_config(text);
    let printed = parsed.as_ref().map(Config::to_string);
    let output = parsed.as_ref().map_or_else(Clone::clone, |config| format!("{config} {config:?}"));
    assert!(!has_secret || !output.contains(SECRET), "the key is in {output}");
    if let Some(windows_text) = to_windows_text(text).filter(|_| strings.iter().all(|(_, value)| !value.contains('\n')))
    {
        assert_eq!(parse_config(&windows_text).ok().map(|config| config.to_string()), printed.clone().ok());
    }
    match printed {
        Ok(printed) => check_printed_config(&printed),
        Err(error) => {
            assert_printable(error);
            let line = error.split_once("sprat.toml:").and_then(|(_, rest)| rest.split(':').next()?.parse().ok());
            assert!(line.is_some_and(|line| (1..=text.split('\n').count()).contains(&line)), "no line in {error}");
        }
    }
    parsed.is_ok()
}

fn parse_config(text: &str) -> Result<Config, String> {
    CONFIG_DIRECTORY.with(|directory| {
        Config::parse(text, &directory.path().join("sprat.toml")).map_err(|error| format!("{error:#}"))
    })
}

fn check_printed_config(printed: &str) {
    for line in printed.lines() {
        assert_printable(line);
    }
    // Identities are printed escaped and truncated, and manual keys cannot be restored without knowing their suite.
    let is_lossy = |line: &str| line.contains("_id = ") && (line.contains('\\') || line.contains("..."));
    if !printed.lines().any(is_lossy) && !printed.contains("\n[tunnel.manual]") {
        let with_keys = printed.replace("\n# psk: hidden", &format!("\npsk = \"{SECRET}\""));
        let reprinted = parse_config(&with_keys).unwrap_or_else(|error| panic!("{error}, in\n{with_keys}")).to_string();
        let is_kept = |line: &&str| !line.starts_with('#') && !line.starts_with("allow_weak_psk");
        let settings = |text: &str| Vec::from_iter(text.lines().filter(is_kept).map(String::from));
        assert_eq!(settings(&reprinted), settings(printed));
    }
}

/// Appends each string value in `table` to `strings`, with its key.
fn collect_strings(table: &DeTable<'_>, strings: &mut Vec<(String, String)>) {
    let mut values = Vec::from_iter(table.iter().map(|(key, value)| (key.get_ref(), value.get_ref())));
    while let Some((key, value)) = values.pop() {
        match value {
            DeValue::String(text) => strings.push((key.to_string(), text.to_string())),
            DeValue::Array(items) => values.extend(items.iter().map(|item| (key, item.get_ref()))),
            DeValue::Table(table) => collect_strings(table, strings),
            _ => {}
        }
    }
}

fn create_referenced_files() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(directory.path().join(name));
        file.unwrap().write_all(text.as_bytes()).unwrap();
    };
    let authority = Authority::root("CN=CA");
    write("key.psk", SECRET);
    std::fs::create_dir(directory.path().join("images")).unwrap();
    let image = "[[image]]\nname = 'a'\nfile = 'a.bit'\ncores = ['des', 'md5']";
    write("images/manifest.toml", &format!("{image}\nsha256 = '{}'\n", "0".repeat(64)));
    write("ca.pem", &authority.certificate().to_pem());
    write("ca.crl", &authority.crl_pem(&Revocations::of(&[])));
    for site in ["site-a", "site-b"] {
        let pem = PrivateKey::generate_pem(KeyKind::Ed25519);
        let key = PrivateKey::parse(pem.as_bytes()).unwrap();
        write(&format!("{site}.key"), &pem);
        write(&format!("{site}.pub"), &key.public_key().to_pem());
        let request = Request { key, ..Request::new(&format!("O=Example, CN={site}"), &[]) };
        write(&format!("{site}.pem"), &authority.issue(&request).to_pem());
    }
    directory
}

fn build_seeds() -> Vec<Vec<u8>> {
    let substitute_paths = |line: &str| match line {
        _ if line.starts_with("psk_file") => format!("psk = \"{SECRET}\"\n"),
        _ => line.replace("/etc/sprat/", "").replace("\"/", "\"") + "\n",
    };
    let seed = |example: &String| {
        let mut text: String = example.lines().filter(|line| !line.starts_with('#')).map(substitute_paths).collect();
        for (site, byte) in [("A", "a5"), ("B", "b6")] {
            text = text.replace(&format!("REPLACE-ENCRYPTION-FROM-{site}"), &byte.repeat(16));
            text = text.replace(&format!("REPLACE-INTEGRITY-FROM-{site}"), &byte.repeat(32));
        }
        text.into()
    };
    read_example_configs("toml").iter().map(seed).chain([UNCOMMON_SETTINGS.into()]).collect()
}
