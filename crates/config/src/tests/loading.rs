//! Tests of the `[fpga]` keys for an image library.

use tempfile::TempDir;

use super::{Config, MINIMAL, Path, Snapshot, assert_rejected, parse};

fn create_library(cores: &str) -> TempDir {
    let directory = TempDir::new().unwrap();
    let manifest = format!("[[image]]\nname = 'a'\nfile = 'a.bit'\ncores = '{cores}'\nsha256 = '{}'", "0".repeat(64));
    std::fs::write(directory.path().join("manifest.toml"), manifest).unwrap();
    directory
}

/// `lines` start at line 4 of the config.
fn format_config(library: &TempDir, lines: &str) -> String {
    format!("[fpga]\ndevice = 'uio:sprat'\nlibrary = {:?}\n{lines}\n{MINIMAL}", library.path())
}

#[test]
fn displayed_settings_include_defaults_and_round_trip() {
    let library = create_library("sha1 des");
    let manager = "manager = \"/sys/class/fpga_manager/fpga0\"\nfirmware_dir = \"/lib/firmware\"\n";
    for (input, expected) in [
        ("Manager = ' fpga0 '", format!("{manager}load_timeout = \"30s\"\nswitch_after = \"10s\"\n")),
        ("load_command = ['bin/load', '{file}']", "load_command = [\"/etc/sprat/bin/load\", \"{file}\"]\n".into()),
        ("load_command = 'load'\nload_timeout = '2M'", "load_command = [\"load\"]\nload_timeout = \"2m\"\n".into()),
    ] {
        let config = Config::parse(&format_config(&library, input), Path::new("/etc/sprat/sprat.toml")).unwrap();
        let displayed = config.fpga.as_ref().unwrap().to_string();
        assert!(displayed.contains(&format!("# image a: des sha1\n{expected}")), "{displayed}");
        assert_eq!(parse(&format!("{displayed}{MINIMAL}")).unwrap().fpga, config.fpga);
    }
}

#[test]
fn unusable_library_is_rejected() {
    let good = create_library("aes gcm");
    for (lines, line, expected_error) in [
        ("", 1, "needs a way to load"),
        ("load_command = 'load {file}'", 4, "no shell"),
        ("load_command = []", 4, "empty"),
        ("load_command = ['load']\nmanager = 'fpga0'", 5, "remove one"),
        ("manager = 'fpga0'\nload_timeout = '1h'", 5, "to \"10m\""),
    ] {
        assert_rejected(&format_config(&good, lines), line, expected_error);
    }
    for (library, expected_error) in [
        (create_library("aes rc4"), "no image has the cores of an ESP suite"),
        (create_library("aes rot13"), "manifest.toml:4: cores"),
        (TempDir::new().unwrap(), "sprat fpga add"),
    ] {
        assert_rejected(&format_config(&library, "manager = 'fpga0'"), 3, expected_error);
    }
    assert_rejected(&format!("[fpga]\ndevice = 'uio:sprat'\nswitch_after = '1s'\n{MINIMAL}"), 3, "add library");
}

#[test]
fn complete_snapshot_parses_without_reading_files() {
    let library = create_library("des md5");
    let mut snapshot = Snapshot::from_text(&format_config(&library, "manager = 'fpga0'"), Path::new("sprat.toml"));
    let in_monitor = Config::from_snapshot(&mut snapshot).unwrap().fpga.unwrap();
    drop(library);
    assert_eq!(Config::from_snapshot(&mut snapshot).unwrap().fpga.unwrap().digest(), in_monitor.digest());
}
