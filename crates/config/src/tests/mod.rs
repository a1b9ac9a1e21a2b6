mod documented;
mod loading;
mod public_keys;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

const MINIMAL: &str = r#"[[tunnel]]
name = "branch"
remote = "192.0.2.2"
local_subnets = ["10.1.0.0/24"]
remote_subnets = ["10.2.0.0/24"]
psk = "hunter2x7kq9vz4mw8rb3jd6tn5"
"#;

const ROUTED: &str = r#"[[tunnel]]
name = "cloud"
remote = "192.0.2.4"
psk = "hunter2x7kq9vz4mw8rb3jd6tn5"
interface = "cloud1"
tunnel_address = "169.254.10.2/30"
"#;

const MANUAL: &str = r#"[[tunnel]]
name = "static"
remote = "192.0.2.3"
local_subnets = ["10.1.0.0/24"]
remote_subnets = ["10.3.0.0/24"]
esp = ["aes128-sha1"]
[tunnel.manual]
outbound = { spi = 0x1001, encryption_key = "c0ffee00c0ffee00c0ffee00c0ffee00", integrity_key = "0xC0FFEE00c0ffee00c0ffee00c0ffee00c0ffee00" }
inbound = { spi = 0x1002, encryption_key = "c0ffee01c0ffee00c0ffee00c0ffee00", integrity_key = "c0ffee01c0ffee00c0ffee00c0ffee00c0ffee00" }
"#;

fn parse(text: &str) -> Result<Config, String> {
    let result = Config::parse(text, Path::new("sprat.toml")).map_err(|error| format!("{error:#}"));
    let displayed = result.as_ref().map_or_else(Clone::clone, |config| format!("{config} {config:?}")).to_lowercase();
    assert!(
        !displayed.contains("hunter2x7kq9vz4mw8rb3jd6tn5") && !displayed.contains("c0ffee00c0ffee00c0ffee"),
        "a secret in: {displayed}"
    );
    result
}

#[track_caller]
fn assert_rejected(text: &str, line: usize, expected_error: &str) {
    let error = parse(text).expect_err(expected_error);
    assert!(error.starts_with(&format!("sprat.toml:{line}: ")) && error.contains(expected_error), "{error}");
}

fn write_private(path: &Path, bytes: &[u8]) {
    std::fs::write(path, bytes).unwrap();
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
}

fn get_psk(config: &Config) -> &[u8] {
    let Authentication::SharedKey(key) = &config.tunnels[0].ike().unwrap().authentication else { panic!("no psk") };
    key
}

#[test]
fn minimal_config_gets_documented_defaults() {
    let config = parse(MINIMAL).unwrap();
    assert_eq!(get_psk(&config), b"hunter2x7kq9vz4mw8rb3jd6tn5");
    let displayed = config.to_string();
    for line in [
        "control_socket = \"/run/sprat/control\"",
        "state_dir = \"/var/lib/sprat\"",
        "interface = \"sprat0\"",
        "backend = \"auto\"",
        "encapsulation = \"udp\"",
        "legacy = false",
        "rekey_after = \"1h\"",
        "priority = 100",
        "dpd_delay = \"10s\"",
        "dpd_timeout = \"20s\"",
        "child_sas = \"auto\"",
        "esp = [\"aes128gcm16",
    ] {
        assert!(displayed.contains(line), "{line} is not in:\n{displayed}");
    }
}

#[test]
fn parsing_ignores_case_whitespace_and_line_endings() {
    let clean =
        format!("[crypto]\nbackend = \"simd\"\n{MINIMAL}esp = [\"aes256-sha256\"]\nrekey_after = \"30m\"\n{MANUAL}");
    for variant in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        clean.replace('\n', " \t\n  "),
        clean.replace("simd", " SIMD").replace("aes256-sha256", "AES256-SHA256 ").replace("30m", "30M"),
        clean.replace("remote", "Remote").replace("tunnel", "TUNNEL").replace("\"10.", "\" 10."),
        clean.replace("[\"", "\"").replace("\"]", "\""),
    ] {
        assert_eq!(parse(&variant).unwrap().to_string(), parse(&clean).unwrap().to_string());
    }
}

#[test]
fn device_settings_are_displayed_in_canonical_form() {
    let displayed = |table: &str| {
        Config::parse(&format!("{table}\n{MINIMAL}"), Path::new("/etc/sprat/sprat.toml")).unwrap().to_string()
    };
    let defaults = "small_packet_bytes = \"auto\"\n# memory_file: none\ninterrupts = true\n";
    for (input, expected) in [
        ("fpga.device = ' UIO : Sprat '", format!("\"uio:Sprat\"\n{defaults}")),
        ("fpga.device = 'uio:/dev/uio0'", format!("\"uio:/dev/uio0\"\n{defaults}")),
        ("[FPGA]\nDevice = 'Sim:Board'\nsmall_packet_bytes = ' AUTO'", format!("\"sim:/etc/sprat/Board\"\n{defaults}")),
        (
            "[fpga]\ndevice = 'PCI:3:0.0'\nsmall_packet_bytes = 0\nmemory_file = ' /huge/a '\ninterrupts = false",
            "\"pci:0000:03:00.0\"\nsmall_packet_bytes = 0\nmemory_file = \"/huge/a\"\ninterrupts = false\n".into(),
        ),
    ] {
        assert!(displayed(input).contains(&format!("[fpga]\ndevice = {expected}")), "{}", displayed(input));
    }
    assert!(!displayed("").contains("fpga"));
}

#[test]
fn invalid_added_line_is_rejected_with_line_number_and_fix() {
    for (added, expected_error) in [
        ("rekey_afterr = \"1h\"", "did you mean rekey_after?"),
        ("workers = 2", "remove or move it"),
        ("esp = [\"3des-sha1\"]", "legacy = true"),
        ("esp = [\"aes128-md5\"]", "legacy = true"),
        ("esp = [\"aes128gcm16-modp1024\"]", "legacy = true"),
        ("ike = [\"aes128-sha256-modp1536\"]", "legacy = true"),
        ("esp = [\"rot13\"]", "rot13"),
        ("esp = []", "empty"),
        ("rekey_after = \"0s\"", "such as"),
        ("rekey_after = 3600", "double quotes"),
        ("legacy = \"yes\"", "true or false"),
        ("mtu = 100", "576 to 9000"),
        ("encapsulation = \"tcp\"", "\"udp\" or \"raw\""),
        ("local = \"2001:db8::1\"", "one IP version"),
        ("tunnel_address = \"10.1.0.9/24\"", "\"10.1.0.9/32\""),
        ("tunnel_address = \"fd00::1\"", "same IP version"),
        ("tunnel_address = [\"10.1.0.9\", \"10.1.0.9/32\"]", "listed twice"),
        ("rekey_after_bytes = 1000", "64KiB"),
        ("rekey_after_bytes = -100000", "64KiB"),
        ("rekey_after_bytes = \"1,5 GB\"", "such as"),
        ("rekey_after_bytes = \"99999999 EB\"", "such as"),
        ("dpd_delay = \"0s\"", "such as"),
        ("dpd_timeout = 20", "double quotes"),
        ("child_sas = \"many\"", "\"per_pair\""),
        ("priority = -1", "0 to 65535"),
        ("valid_until = 2030-06-30", "a time and a zone"),
        ("valid_until = 2030-06-30T18:00:00", "a time and a zone"),
        ("valid_until = \"2030-02-30T18:00:00Z\"", "such as"),
        ("valid_until = \"06/07/2030\"", "such as"),
        ("valid_until = 1893456000", "such as"),
        ("valid_until = 1970-01-01T00:00:00+01:00", "such as"),
        ("valid_until = 9999-12-31T23:59:59-01:00", "such as"),
        ("ca = \"ca.pem\"", "add private_key"),
        ("psk_file = \"key\"", "remove one"),
        ("psk = \"hunter2x7kq9vz4mw8rb3jd6tn5\"", "duplicate key"),
        ("psk_file = hunter2x7kq9vz4mw8rb3jd6tn5", "not valid TOML"),
        ("mtu\u{a0}= 1400", "U+00A0"),
        ("local_id = “a.example.net”", "U+201C"),
    ] {
        assert_rejected(&format!("{MINIMAL}{added}\n"), 7, expected_error);
    }
    for (added, line, expected_error) in [
        ("crypto.backend = \"fpga\"", 1, "needs a device"),
        ("crypto.backend = \"gpu\"", 1, "or \"fpga\""),
        ("crypto.backend = \"simd\"\n[fpga]\ndevice = \"uio:sprat\"", 2, "uses no device"),
        ("crypto.backend = \"software\"\n[fpga]", 2, "uses no device"),
        ("[fpga]\ninterrupts = false", 1, "has no device"),
        ("fpga = \"uio:sprat\"", 1, "as a table"),
        ("[fpga]\ndevice = \"/dev/uio0\"", 2, "uio:PATH"),
        ("[fpga]\ndevice = \"sim: \"", 2, "sim:PATH"),
        ("[fpga]\ndevice = \"sim:a\\u0000\"", 2, "control character"),
        ("[fpga]\ndevice = \"pci:3\"", 2, "lspci"),
        ("[fpga]\ndevice = \"sim:a\"\nmemory_file = \"b\"", 3, "its own memory"),
        ("[fpga]\ndevice = \"sim:a\"\ninterrupt = true", 3, "did you mean interrupts?"),
        ("[fpga]\ndevice = \"sim:a\"\ninterrupts = \"no\"", 3, "true or false"),
        ("[fpga]\ndevice = \"sim:a\"\nsmall_packet_bytes = \"128\"", 3, "without quotes"),
        ("[fpga]\ndevice = \"sim:a\"\nsmall_packet_bytes = -1", 3, "0 to 65535"),
        ("offload = false\nworkers = 2", 2, "one queue"),
        ("interface = \"much-too-long-for-linux\"", 1, "1 to 15"),
        ("Workers = 1\nworkers = 1", 2, "two letter cases"),
    ] {
        assert_rejected(&format!("{added}\n{MINIMAL}"), line, expected_error);
    }
}

#[test]
fn invalid_value_is_rejected_with_line_number_and_fix() {
    for (file, from, to, line, expected_error) in [
        (MINIMAL, "10.1.0.0/24", "10.1.0.5/24", 4, "\"10.1.0.0/24\" for the network"),
        (MINIMAL, "10.1.0.0/24", "010.1.0.0/24", 4, "not a subnet"),
        (MINIMAL, "10.1.0.0/24", "10.2.0.0/24", 5, "in local_subnets too"),
        (MINIMAL, "10.1.0.0/24", "fd01::/64", 4, "same IP version"),
        (MINIMAL, "192.0.2.2", "192.0.2.256", 3, "neither an address nor a DNS name"),
        (MINIMAL, "192.0.2.2", "vpn.example.net:500", 3, "no port"),
        (MINIMAL, "192.0.2.2", "any", 3, "add remote_id"),
        (MINIMAL, "hunter2x7kq9vz4mw8rb3jd6tn5", "hunter2x7kq9vz4mw8rb3jd6tn5 ", 6, "white space"),
        (MINIMAL, "psk =", "#", 1, "sprat genkey"),
        (MINIMAL, "name =", "#", 1, "no name"),
        (MANUAL, "aes128-sha1", "aes128gcm16", 6, "RFC 8221"),
        (MANUAL, "aes128-sha1", "aes128-sha1-x25519", 6, "exactly one CBC suite"),
        (MANUAL, "aes128-sha1", "aes256-sha1", 8, "64 hex digits and this has 32"),
        (MANUAL, "esp =", "dpd_delay = \"1s\"\nesp =", 6, "does not use IKE"),
        (MANUAL, "esp =", "psk = \"a\"\nesp =", 6, "does not use IKE"),
        (MINIMAL, "local_subnets =", "#", 1, "no local_subnets"),
        (ROUTED, "2/30", "0/30", 6, "this end's"),
        (ROUTED, "psk =", "priority = 1\npsk =", 4, "metrics"),
        (ROUTED, "[[", "interface = \"tun0\"\n[[", 1, "none would use this"),
        (MANUAL, "0x1002", "7", 9, "256 to"),
        (MANUAL, "esp =", "rekey_after = \"1h\"\nesp =", 6, "does not use IKE"),
    ] {
        assert_rejected(&file.replace(from, to), line, expected_error);
    }
    assert_rejected("", 1, "no tunnel");
}

#[test]
fn duplicate_tunnel_identifiers_are_rejected() {
    assert_rejected(&MINIMAL.repeat(2), 8, "same name");
    assert_rejected(&format!("{MANUAL}{}", MANUAL.replace("static", "other")), 16, "same inbound spi");
    assert_rejected(&format!("{ROUTED}{}", ROUTED.replace("\"cloud\"", "\"other\"")), 11, "same interface");
    assert_rejected(&format!("{}{MINIMAL}", ROUTED.replace("cloud1", "sprat0")), 5, "another name");
    let any_address = MINIMAL.replace("192.0.2.2", "any") + "remote_id = \"a.example.net\"\n";
    assert_rejected(&format!("{any_address}{}", any_address.replace("branch", "other")), 14, "same remote_id");
}

#[test]
fn priorities_on_overlapping_but_unequal_subnets_are_rejected() {
    let format_tunnel_pair = |subnet| {
        let backup = MINIMAL.replace("branch", "backup").replace("10.2.0.0/24", subnet);
        format!("{MINIMAL}priority = 1\n{backup}priority = 2\n")
    };
    assert!(parse(&format_tunnel_pair("10.2.0.0/24")).is_ok() && parse(&format_tunnel_pair("10.3.0.0/24")).is_ok());
    assert_rejected(&format_tunnel_pair("10.2.0.0/16"), 7, "list 10.2.0.0/24 in both");
}

#[test]
fn sizes_and_times_are_normalized() {
    for (input, displayed) in [
        ("rekey_after_bytes = 1_000_000", "rekey_after_bytes = 1000000"),
        ("rekey_after_bytes = ' 1.5 gb '", "rekey_after_bytes = 1500000000"),
        ("rekey_after_bytes = '4GiB'", "rekey_after_bytes = 4294967296"),
        ("valid_until = 2030-06-30T18:00:00Z", "valid_until = \"2030-06-30T18:00:00Z\""),
        ("valid_until = ' 2030-06-30t18:00:00z '", "valid_until = \"2030-06-30T18:00:00Z\""),
        ("valid_until = 2030-07-01 01:30:00+02:00", "valid_until = \"2030-06-30T23:30:00Z\""),
        ("valid_until = '2030-06-30T18:00-05:30'", "valid_until = \"2030-06-30T23:30:00Z\""),
        ("valid_until = 2020-01-01T00:00:00Z", "valid_until has passed"),
        ("child_sas = 'Per-Pair'", "child_sas = \"per_pair\""),
    ] {
        assert!(parse(&format!("{MINIMAL}{input}")).unwrap().to_string().contains(displayed), "{input}");
    }
}

#[test]
fn route_based_tunnel_defaults_omitted_side_to_all_addresses() {
    let subnets = |added| {
        let tunnel = parse(&format!("{ROUTED}{added}")).unwrap().tunnels.remove(0);
        format!("{:?} {:?}", tunnel.local_subnets, tunnel.remote_subnets)
    };
    assert_eq!(subnets(""), "[0.0.0.0/0, ::/0] [0.0.0.0/0, ::/0]");
    assert_eq!(subnets("remote_subnets = '0.0.0.0/0'"), "[0.0.0.0/0] [0.0.0.0/0]");
    assert_eq!(subnets("local_subnets = '10.1.0.0/24'"), "[10.1.0.0/24, 169.254.10.2/32] [0.0.0.0/0]");
}

#[test]
fn psk_file_is_relative_to_config_and_trimmed() {
    let directory = tempfile::tempdir().unwrap();
    let load = |key: &[u8]| {
        write_private(&directory.path().join("key"), key);
        let text =
            MINIMAL.replace("psk = \"hunter2x7kq9vz4mw8rb3jd6tn5\"", "psk_file = \"key\"\nallow_weak_psk = true");
        Config::parse(&text, &directory.path().join("sprat.toml")).map_err(|error| error.to_string())
    };
    assert_eq!(get_psk(&load("\u{feff}two words \r\n".as_bytes()).unwrap()), b"two words");
    assert!(load(b"one\ntwo\n").unwrap_err().contains("several lines"));
    assert!(load(&[b'a'; 5000]).unwrap_err().contains("limit of 4 KiB"));
}

#[test]
fn tunnel_address_outside_local_subnets_is_added_to_them() {
    let config = parse(&format!("{MINIMAL}tunnel_address = \"10.99.0.2/32\"")).unwrap();
    assert!(config.to_string().contains("local_subnets = [\"10.1.0.0/24\", \"10.99.0.2/32\"]"));
}

#[test]
fn corrupt_config_never_panics_the_parser() {
    let mut rng = StdRng::seed_from_u64(1);
    let pieces = ["\"", "[", "]", "{", "}", "=", "\n", ".", "-", "/", ",", "é", "\\u0000", "99999999999999999999", ""];
    let rejected = (0..5000).filter(|_| {
        let mut text = format!(
            "{MINIMAL}ike = [\"aes128-sha256-ecp256\"]\nrekey_after = \"1h\"\n{MANUAL}{ROUTED}\
            valid_until = \"2030-06-30T18:00:00+02:00\"\nrekey_after_bytes = \"1.5GB\"\n"
        );
        let offset = rng.random_range(..text.len() - 4);
        text.replace_range(offset..offset + rng.random_range(..4usize), pieces.choose(&mut rng).unwrap());
        Config::parse(&text, Path::new("sprat.toml")).is_err()
    });
    assert!((2500..5000).contains(&rejected.count()));
}

#[test]
fn the_manual_lists_every_key_and_keyword() {
    let manual = include_str!("../../../../docs/reference/configuration.md");
    let ciphers = sprat_crypto::CIPHERS.iter().map(|cipher| cipher.keyword);
    let macs = sprat_crypto::INTEGRITIES.iter().map(|mac| mac.keyword);
    for word in tunnel::KEYS.iter().chain(fpga::KEYS).copied().chain(ciphers).chain(macs) {
        assert!(manual.contains(&format!("`{word}`")), "{word}");
    }
}
