use std::fs;
use std::path::Path;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

const KEY: &str = "4f1b9c07e2d8a6353b7e90c1d4a2f86e";
const SITE: &str = "connections {
  site {
    remote_addrs = 192.0.2.2
    local { auth = psk }
    remote {
      auth = psk
      id = peer.example.net
    }
    children {
      lan {
        local_ts = 10.1.0.0/24
        remote_ts = 10.2.0.0/24
      }
    }
  }
}
secrets { ike { secret = 4f1b9c07e2d8a6353b7e90c1d4a2f86e } }
";

/// Converts `SITE` followed by `extra`. A later section extends an earlier one with the same name.
fn convert_with(extra: &str) -> Imported {
    convert_text(&format!("{SITE}{extra}\n")).unwrap()
}

fn convert_with_site(lines: &str) -> Imported {
    convert_with(&format!("connections {{ site {{ {lines}\n}} }}"))
}

fn convert_with_child(lines: &str) -> Imported {
    convert_with_site(&format!("children {{ lan {{ {lines}\n}} }}"))
}

#[track_caller]
fn assert_converted(imported: Imported, lines: &[&str], notes: &[&str]) {
    let report = format!("{}{:#?}", *imported.config, imported.notes);
    assert_eq!(imported.tunnels, usize::from(!lines.is_empty()), "{report}");
    assert!(lines.iter().all(|line| imported.config.lines().any(|found| found == *line)), "{report}");
    assert!(notes.iter().all(|note| imported.notes.iter().any(|found| found.contains(note))), "{report}");
    assert!(!notes.is_empty() || imported.notes.is_empty(), "{report}");
    assert!(!imported.notes.concat().contains(&KEY[..8]), "{report}");
}

fn get_error(text: &str) -> String {
    convert_text(text).err().expect("it should be refused").to_string()
}

#[test]
fn basic_connection_converts_without_diagnostics() {
    let psk = format!("psk = \"{KEY}\"");
    let lines =
        ["remote = \"192.0.2.2\"", "local_subnets = [\"10.1.0.0/24\"]", "remote_id = \"peer.example.net\"", &psk];
    assert_converted(convert_with(""), &lines, &[]);
    assert_converted(
        convert_with_site("version = 2\nmobike = No\nkeyingtries = 0\nencap = no"),
        &["encapsulation = \"raw\""],
        &[],
    );
    assert!(!convert_with_site("encap = yes").config.contains("encapsulation"));
}

#[test]
fn line_endings_case_and_whitespace_do_not_affect_output() {
    let uppercase = SITE.replace("connections", "Connections").replace("auth = psk", "AUTH = PSK");
    let commented = SITE.replace('\n', " # a } and a \"\n").replace(" {\n", "\n{\n");
    for text in [format!("\u{feff}{}", SITE.replace('\n', " \r\n")), SITE.replace(" = ", "\t="), uppercase, commented] {
        let imported = convert_text(&text).unwrap();
        assert_eq!((imported.config, imported.notes), (convert_with("").config, vec![]), "{text}");
    }
}

#[test]
fn secrets_keep_their_bytes() {
    let secret = |text: &str| convert_with(&format!("secrets {{ ike {{ secret = {text}\n}} }}"));
    let binary = "psk_hex = \"00ff7a91c3e5d2b8461f0e9ac7b35d28\"";
    assert_converted(secret("0x00ff7a91c3e5d2b8461f0e9ac7b35d28"), &[binary], &[]);
    assert_converted(secret("\"0X0:FF:7a91c3e5d2b8461f0e9ac7b35d28\""), &[binary], &[]);
    assert_converted(secret("0sAP96kcPl0rhGHw6ax7NdKA=="), &[binary], &[]);
    assert_converted(secret(&format!("0x{}", hex::encode(KEY))), &[&format!("psk = \"{KEY}\"")], &[]);
    assert_converted(secret(&format!("{KEY}  \t x;y#z")), &[&format!("psk = \"{KEY} x;y\"")], &[]);
    assert_converted(secret(&format!("\"{KEY}  #}}\\q\\\r\n!\"x")), &[&format!("psk = \"{KEY}  #}}q! x\"")], &[]);
    assert_converted(secret(&format!("\"{KEY}\\t\"")), &[&format!("psk_hex = \"{}09\"", hex::encode(KEY))], &[]);
    assert_converted(secret("letmein"), &["allow_weak_psk = true"], &["secrets.ike: it is weak"]);
    assert_converted(secret(&format!("0x{KEY}g")), &[], &["not hex", "LEFT OUT"]);
    assert_converted(secret(&format!("0sAP96\n{KEY}==")), &["psk_hex = \"00ff7a\""], &["neither id nor secret"]);
}

#[test]
fn best_matching_secret_is_selected() {
    let secrets = |ids: &[&str]| {
        let each = ids.iter().enumerate().map(|(n, id)| format!("ike{n} {{ id = {id}\nsecret = {KEY}-{n}\n}}\n"));
        convert_with(&format!(
            "connections {{ site {{ local {{ id = us }} }} }} secrets {{ {} }}",
            String::from_iter(each)
        ))
    };
    let psk_line = |n: usize| format!("psk = \"{KEY}-{n}\"");
    assert_converted(secrets(&["other", "@Peer.example.net", "*.example.net", "us"]), &[&psk_line(1)], &[]);
    assert_converted(secrets(&["*.example.net", "us", "*@example.net"]), &[&psk_line(0)], &[]);
    assert_converted(secrets(&["peer.example.net\nid2 = us", "peer.example.net"]), &[&psk_line(0)], &[]);
    assert_converted(secrets(&["peer.example.net", "peer.example.net"]), &[&psk_line(1)], &["several secrets"]);
    assert_converted(convert_with("secrets { ike { id = other } }"), &[], &["no secret is for its identities"]);
}

#[test]
fn references_are_inherited_overridden_and_cleared() {
    let templates = "base { dpd_delay = 7s\nrekey_time = 1h\nchildren { lan { rekey_time = 9m } } }
                     more { inner : base { rekey_time = 2h\nremote_addrs = 192.0.2.9\n} }";
    let inherited =
        ["dpd_delay = \"7s\"", "ike_rekey_after = \"2h\"", "rekey_after = \"9m\"", "remote = \"192.0.2.2\""];
    assert_converted(convert_with(&format!("connections {{ site : more.inner {{}} }} {templates}")), &inherited, &[]);
    assert_converted(
        convert_with(&format!("connections {{ site : base, more.inner {{}} }} {templates}")),
        &["ike_rekey_after = \"1h\""],
        &[],
    );
    assert!(
        !convert_with(&format!("connections {{ site : base {{ dpd_delay = }} }} {templates}")).config.contains("dpd")
    );
    assert_converted(
        convert_with("connections { site : a {} } a : b {} b : a { dpd_delay = 7 }"),
        &["dpd_delay = \"7s\""],
        &[],
    );
    assert_converted(convert_with("connections { site : nothing {} }"), &["name = \"site\""], &["no such section"]);
}

#[test]
fn times_and_sizes_have_strongswans_units() {
    assert_converted(
        convert_with_child("rekey_time = 90 M\nrekey_bytes = 2g"),
        &["rekey_after = \"1h 30m\"", "rekey_after_bytes = 2147483648"],
        &[],
    );
    assert_converted(
        convert_with_child("life_time = 0x44c\nlife_bytes = 1100k"),
        &["rekey_after = \"16m 40s\"", "rekey_after_bytes = 1024000"],
        &[],
    );
    assert_converted(convert_with_site("dpd_delay = 010"), &["dpd_delay = \"8s\""], &[]);
    assert_converted(convert_with_child("rekey_time = 0"), &["rekey_after = \"30days\""], &["rekey_time: cut to"]);
    assert_converted(
        convert_with_site("reauth_time = 1d"),
        &["ike_rekey_after = \"1day\""],
        &["reauth_time: sprat rekeys instead"],
    );
    for time in ["1h30m", "1.5h", "-1", "09", "99999999999999999999"] {
        assert_converted(convert_with_child(&format!("rekey_time = {time}")), &[], &["is not a time"]);
    }
}

#[test]
fn proposals_omit_only_reported_algorithms() {
    let (ike, esp) = (
        |text| convert_with_site(&format!("proposals = {text}")),
        |text| convert_with_child(&format!("esp_proposals = {text}")),
    );
    assert_converted(
        ike("aes256gcm128-sha384-curve25519-ke2_none"),
        &["ike = [\"aes256gcm16-prfsha384-x25519\"]"],
        &[],
    );
    assert_converted(
        ike("aes-camellia128-sha-ecp521-ecp384"),
        &["ike = [\"aes128-sha1-ecp384\"]"],
        &["camellia128, ecp521"],
    );
    assert_converted(ike("aes128-sha256-x25519-ke1_mlkem512"), &[], &["no ke1_mlkem512", "no proposal is left"]);
    assert_converted(
        esp("aes128gcm16-ecp521, aes256-sha256-prfsha1"),
        &["esp = [\"aes256-sha256\"]"],
        &["sprat has no ecp521"],
    );
    assert_converted(esp("aes128gcm16-x25519-modpnone"), &["esp = [\"aes128gcm16-x25519\", \"aes128gcm16\"]"], &[]);
    assert_converted(esp("aes128-sha256\nsha256_96 = yes"), &["esp = [\"aes128-sha256_96\"]"], &[]);
    assert_converted(esp("null-sha256"), &[], &["sprat has no null"]);
    assert_converted(esp("3des-md5"), &["legacy = true"], &["3des is weak"]);
    assert!(esp("3des-md5").config.contains("\nike = "));
}

#[test]
fn widened_selectors_are_reported() {
    let remote = |text| convert_with_child(&format!("remote_ts = {text}"));
    assert_converted(
        remote("10.2.0.7/24, 10.3.0.0-10.3.0.2, dynamic"),
        &[r#"remote_subnets = ["10.2.0.0/24", "10.3.0.0/31", "10.3.0.2/32", "192.0.2.2/32"]"#],
        &[],
    );
    assert_converted(
        remote("10.2.0.0/24[tcp/80], 10.3.0.0/24[any], fd00::/64"),
        &["remote_subnets = [\"10.3.0.0/24\"]"],
        &["by protocol", "fd00::/64"],
    );
    assert_converted(remote("dynamic[gre]"), &[], &["by protocol", "LEFT OUT"]);
    assert_converted(remote("10.2.0.0/24 10.3.0.0/24"), &[], &["with commas"]);
    let second =
        |local| convert_with_site(&format!("children {{ b {{ local_ts = {local}\nremote_ts = 10.4.0.0/24 }} }}"));
    assert_converted(second("10.1.0.0/24"), &["child_sas = \"per_pair\""], &[]);
    assert_converted(second("10.3.0.0/24"), &["name = \"site\""], &["also 10.1.0.0/24 to 10.4.0.0/24"]);
    assert_converted(
        convert_with_child("local_ts = 0.0.0.0/0\nremote_ts = 0.0.0.0/0"),
        &["interface = \"vpn1\""],
        &["route-based"],
    );
    assert_converted(convert_with_site("remote_addrs = 192.0.2.0/24"), &["remote = \"any\""], &["WIDER"]);
}

#[test]
fn identities_keep_their_type() {
    for (swanctl_id, expected_id) in [
        ("@192.0.2.2", "@192.0.2.2"),
        ("FQDN:192.0.2.2", "@192.0.2.2"),
        ("2001:db8::2", "2001:db8::2"),
        ("\"@#6777\"", "keyid:gw"),
        ("a:b", "keyid:a:b"),
        ("email:ops@example.net", "ops@example.net"),
        ("C=CH, CN=gw", "C=CH, CN=gw"),
    ] {
        assert_converted(
            convert_with_site(&format!("remote {{ id = {swanctl_id}\n}}")),
            &[&format!("remote_id = \"{expected_id}\"")],
            &[],
        );
    }
    for id in ["*.example.net", "10.0.0.0/8", "\"keyid:#00ff\"", "email:ops", "@@ops", "{9}:x"] {
        assert_converted(
            convert_with_site(&format!("remote {{ id = \"{}\"\n}}", id.trim_matches('"'))),
            &[],
            &["remote.id: "],
        );
    }
    assert_converted(convert_with_site("remote { id = %any }"), &["name = \"site\""], &["it takes any identity"]);
    assert_converted(convert_with_site("remote_addrs = %any\nremote { id = }"), &[], &["known only by its identity"]);
}

#[test]
fn unsupported_settings_are_reported_with_line_numbers() {
    let notes = [
        "swanctl.conf:18: connections.site.children.lan.updown: left out",
        ":19: connections.site.children.lan.ipcomp",
    ];
    assert_converted(convert_with_child("updown = /bin/x\nipcomp = yes"), &["name = \"site\""], &notes);
    let notes = ["site.version", "site.pools", "site.remote.groups", "site.local.auth", "site.mobike", "LEFT OUT"];
    assert_converted(
        convert_with_site("version = 1\npools = a\nmobike = yes\nremote { groups = a }\nlocal { auth = eap }"),
        &[],
        &notes,
    );
    assert_converted(
        convert_with_site("remote-2 { auth = eap }"),
        &[],
        &["remote-2: sprat authenticates each end once"],
    );
    assert_converted(convert_with_site("remote_adrs = 192.0.2.3"), &[], &["remote_adrs: unknown setting"]);
    assert_converted(convert_with_child("mode = transport"), &[], &["lan.mode"]);
    let unsupported =
        "a\x1b = 1\nb {}\npools { c {} }\nsecrets { eap-d {} }\nauthorities { e { crl_uris = f } }\ninclude g";
    assert_converted(
        convert_with(unsupported),
        &["name = \"site\""],
        &["a\\u{1b}:", " b:", "pools.c", "eap-d", "e.crl_uris", "include g"],
    );
}

#[test]
fn syntax_errors_report_line_without_quoting_input() {
    for (text, expected) in [
        ("a {\n\nb {\n}", ":1: this section is never closed"),
        ("a {}\n}", ":2: this '}' closes no section"),
        ("\nsecret = \"hunter\n\n", ":2: this string is never closed"),
        ("a { secret = x}hunter\n}", ":1: expected"),
        ("a.b = hunter", ":1: expected"),
        ("secret = “hunter”", "U+201C"),
        ("a : {}", "after ':'"),
        ("# hunter\ra {}", "CR alone"),
    ] {
        assert!(get_error(text).contains(expected) && !get_error(text).contains("hunter"), "{}", get_error(text));
    }
}

#[test]
fn input_over_a_limit_is_rejected() {
    assert!(get_error(&"a {".repeat(100_000)).contains("limit of 16"));
    assert!(get_error(&" ".repeat(syntax::MAX_BYTES + 1)).contains("limit of 16 MiB"));
    assert!(get_error("a { b : a {} }").contains("nests over 16"));
    assert!(
        get_error(&String::from_iter((0..20).map(|n| format!("s{n} : s{} {{}}\n", n + 1)))).contains("over 16 deep")
    );
    let wide: String = (0..200).map(|n| format!("s{n} : big {{}}\n")).collect();
    assert!(get_error(&format!("big {{ a = {} }}\n{wide}", "x".repeat(1 << 20))).contains("expands past"));
}

#[test]
fn includes_resolve_relative_to_including_file_and_expand_inline() {
    let directory = tempfile::Builder::new().prefix("[a] ").tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(directory.path().join(name), text).unwrap();
    let import = || convert_file(&directory.path().join("swanctl.conf"), Path::new("/"));
    fs::create_dir(directory.path().join("conf.d")).unwrap();
    write("swanctl.conf", &format!("{SITE}connections {{ site {{ include conf.d/*.conf}} }}"));
    write("conf.d/1.conf", "dpd_delay = 1s\ninclude \"the child\"");
    write("conf.d/2.conf", "dpd_delay = 2s\nmobike = yes");
    write("conf.d/.3.conf", "version = 1");
    write("conf.d/the child", "children { lan { rekey_time = 3s } }");
    assert_converted(
        import().unwrap(),
        &["dpd_delay = \"2s\"", "rekey_after = \"3s\""],
        &["2.conf:2: connections.site.mobike"],
    );
    write("conf.d/the child", "include the\\ child");
    assert!(import().err().unwrap().to_string().contains("does a file include itself?"));
}

#[test]
fn corrupt_input_yields_error_or_valid_config() {
    let mut rng = StdRng::seed_from_u64(7);
    let pieces =
        ["{", "}", "\"", "#", ":", ",", "=", "\\", "\n", "é", "*", "-", "[", "0x", "@", " : connections.site "];
    let mut converted = 0;
    for _ in 0..3000 {
        let mut text = SITE.to_owned();
        let offset = rng.random_range(..text.len() - 4);
        text.replace_range(offset..offset + rng.random_range(..4_usize), pieces[rng.random_range(..pieces.len())]);
        match convert_text(&text) {
            Ok(imported) => converted += imported.tunnels,
            Err(error) => assert!(error.to_string().starts_with("swanctl.conf:"), "{error}\n{text}"),
        }
    }
    assert!(converted > 100);
}
