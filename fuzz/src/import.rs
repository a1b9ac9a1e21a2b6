//! Fuzzes the importer of `swanctl.conf`.
//!
//! Its output must be a valid config, and each omitted connection must have a diagnostic. Its diagnostics and errors
//! must be printable, and CRLF line endings and a BOM must not change the result.

use std::path::Path;

use sprat_config::Config;
use sprat_import::{Imported, convert_text};

use crate::Target;
use crate::text::{SECRET, assert_printable, read_example_configs, to_windows_text};

pub const TARGET: Target = Target { name: "import", run: run_input, seeds: build_seeds };

/// The syntax and settings that the example omits.
const UNCOMMON_SETTINGS: &str = r#"include conf.d/*.conf
common {
    version = 2
    proposals = aes256gcm16-prfsha384-x25519-ke1_mlkem768, aes128-sha1-modp1024, default
    rekey_time = 4h
    dpd_delay = 30s
    encap = yes
}
connections {
    branch : common {
        remote_addrs = %any
        local-1 { auth = psk
            id = fqdn:hub.example }
        remote { auth = psk
            id = "branch@example.com" }
        children {
            lan { local_ts = 10.1.0.0/24, fd01::/64
                remote_ts = 10.2.0.0/24,fd02::/64
                esp_proposals = aes128gcm16-ecp256-esn
                rekey_bytes = 500M
                life_time = 1h
                start_action = trap|start
                dpd_action = restart
            }
            web : connections.branch.children.lan { remote_ts = 10.3.0.1[tcp/443] }
        }
    }
    cloud : common {
        local_addrs = 192.0.2.1
        remote_addrs = vpn.example, 192.0.2.9
        if_id_in = 7
        if_id_out = 7
        local { auth = psk }
        remote { auth = psk
            id = "@#6b6579" }
        children { all { local_ts = 0.0.0.0/0
            remote_ts = 0.0.0.0/0
            mode = tunnel } }
    }
    signed {
        remote_addrs = 2001:db8::2
        pools = clients
        local { certs = site.pem }
        remote { id = "O=Example, CN=site" }
        children { net { remote_ts = 10.4.0.1-10.4.0.9, dynamic } }
    }
}
secrets {
    ike-1 { id-a = branch@example.com
        secret = "REPLACE-WITH-THE-KEY" }
    ike-2 { secret = 0x8f3a61c4d27e59b0a1c6e4937d25f80b }
    ike-3 { id = 192.0.2.7
        secret = 0sN3FacjJLeFZiOVRtV2M0SHlMZDhOZkdz }
    eap-1 { secret = "a\"b\n" }
}
pools { clients { addrs = 10.8.0.0/24 } }
authorities { ours { cacert = ca.pem } }
"#;

fn run_input(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let imported = convert_text(text).map_err(|error| format!("{error:#}"));
    // A line ending between quotes is part of the value.
    let has_plain_lines = text.lines().all(|line| !line.contains(['\\', '#']) || !line.contains('"'))
        && text.lines().all(|line| line.matches('"').count() % 2 == 0);
    if let Some(windows_text) = to_windows_text(text).filter(|_| has_plain_lines) {
        let outcome = |imported: &Imported| (imported.config.to_string(), imported.notes.clone());
        assert_eq!(convert_text(&windows_text).as_ref().ok().map(outcome), imported.as_ref().ok().map(outcome));
    }
    match imported {
        Ok(imported) => {
            check_imported(&imported, text);
            imported.tunnels > 0
        }
        Err(error) => {
            assert_printable(&error);
            assert!(!error.contains("the converted config"), "the importer wrote an invalid config: {error}");
            false
        }
    }
}

fn check_imported(Imported { config, notes, connections, tunnels }: &Imported, text: &str) {
    for line in notes.iter().map(String::as_str).chain(config.lines()) {
        assert_printable(line);
    }
    assert!(tunnels == connections || !notes.is_empty(), "a connection was omitted without a diagnostic");
    if *tunnels > 0 {
        assert_eq!(Config::parse(config, Path::new("sprat.toml")).unwrap().tunnels.len(), *tunnels);
    }
    if text.matches(SECRET).count() == 1 && config.contains(&format!("\npsk = \"{SECRET}\"")) {
        assert!(!notes.concat().contains(SECRET), "the key is in {notes:?}");
    }
}

fn build_seeds() -> Vec<Vec<u8>> {
    let texts = read_example_configs("conf").into_iter().chain([UNCOMMON_SETTINGS.into()]);
    texts.map(|text| text.replace("REPLACE-WITH-THE-KEY", SECRET).into()).collect()
}
