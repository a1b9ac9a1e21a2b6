//! Tests the monitor with unauthorized and malformed requests. No test opens the network, so none needs root.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rand::{Rng, RngExt, SeedableRng};
use sprat_config::Fpga;
use sprat_fpga::{DeviceSpec, Settings};
use tempfile::TempDir;

use super::*;
use crate::runtime::block_on;
use crate::server::ConfigSource;
use crate::state::{ManualState, PeerState, PersistentState};

fn format_config(directory: &Path, extra_lines: &str) -> String {
    format!(
        "state_dir = '{0}/state'\ncontrol_socket = '{0}/control'\n{extra_lines}\n[[tunnel]]\nname = 'a'\nremote = '192.0.2.2'\n\
         interface = 'a0'\npsk = 'a'\nallow_weak_psk = true",
        directory.display()
    )
}

fn run_with_monitor(extra_lines: &str, work: impl AsyncFnOnce(MonitorClient, &Path) -> Result<()>) {
    let directory = TempDir::new().unwrap();
    block_on(async {
        work(MonitorClient::start_in_process(format_config(directory.path(), extra_lines))?, directory.path()).await
    })
    .unwrap();
}

#[track_caller]
fn assert_error_contains<T>(result: Result<T>, expected_text: &str) {
    let error = format!("{:#}", result.err().expect(expected_text));
    assert!(error.contains(expected_text), "{error}");
}

#[test]
fn out_of_order_requests_are_rejected() {
    run_with_monitor("", async |monitor, directory| {
        assert_error_contains(monitor.lock_instance().await, "no config");
        assert_error_contains(monitor.open_network().await, "no config");
        monitor.read_config().await?;
        assert_error_contains(monitor.listen_for_control().await, "state_dir is not locked");
        assert_error_contains(monitor.save_state(&PeerState::empty()).await, "state_dir is not locked");
        assert_error_contains(monitor.set_mtu("lo".into(), 1300).await, "not open");
        monitor.lock_instance().await?;
        assert_error_contains(monitor.lock_instance().await, "locked already");
        assert_error_contains(monitor.change_network().await, "not open");
        let _listener = monitor.listen_for_control().await?;
        monitor.release().await?;
        assert!(!directory.join("control").exists());
        assert_error_contains(monitor.read_config().await, "stopping");
        Ok(())
    });
}

#[test]
fn only_the_device_that_the_config_names_is_opened() {
    run_with_monitor("fpga.device = 'sim:/nonexistent/board'", async |monitor, directory| {
        let configured = monitor.read_config().await?.fpga.unwrap().settings;
        let other_device = Settings { device: DeviceSpec::Sim(directory.into()), memory_file: None };
        let other_memory = Settings { memory_file: Some(directory.join("memory")), ..configured.clone() };
        assert_error_contains(monitor.open_fpga(other_device).await, "does not name");
        assert_error_contains(monitor.open_fpga(other_memory).await, "does not name");
        assert_error_contains(monitor.open_fpga(configured).await, "no simulated board is running");
        Ok(())
    });
}

/// Configures a library of one image, whose contents are `right`, a nonexistent device, and `script` as the loader.
fn run_with_library(script: &str, work: impl AsyncFnOnce(MonitorClient, Fpga, &Path) -> Result<()>) {
    // A process loads one image at a time, so a concurrent test's load would count towards this test's timeout.
    static LOAD_LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _guard = LOAD_LOCK.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    let library = TempDir::new().unwrap();
    let (path, hash) = (library.path(), hex::encode(sprat_fpga_image::sha256(b"right")));
    fs::write(path.join("a b.bit"), "right").unwrap();
    let manifest = format!("[[image]]\nname = 'a'\nfile = 'a b.bit'\ncores = 'des md5'\nsha256 = '{hash}'");
    fs::write(path.join("manifest.toml"), manifest).unwrap();
    let table = format!(
        "[fpga]\ndevice = 'sim:/nonexistent'\nlibrary = {path:?}\nload_timeout = '2s'\n\
         load_command = ['sh', '-c', 'cd $0; {script}', {path:?}, '{{file}}', '{{name}} $HOME']"
    );
    run_with_monitor(&table, async |monitor, _| {
        work(monitor.clone(), monitor.read_config().await?.fpga.unwrap(), path).await
    });
}

#[test]
fn load_command_gets_private_copy_of_hashed_bytes() {
    let script =
        r#"echo wrong > "a b.bit"; (cat "$1" -; echo " ${1##*/} $2"; stat -c %a "${1%/*}") > got; echo "$1" > copy"#;
    run_with_library(script, async |monitor, fpga, library| {
        monitor.load_image(&fpga, 0).await?;
        assert_eq!(fs::read_to_string(library.join("got"))?, "rightright a_b.bit a $HOME\n700\n");
        assert!(!Path::new(fs::read_to_string(library.join("copy"))?.trim()).exists());

        fs::remove_file(library.join("got"))?;
        assert_error_contains(monitor.check_image(&fpga, 0).await, "does not match");
        assert_error_contains(monitor.load_image(&fpga, 0).await, "does not match");
        assert!(!library.join("got").exists());
        Ok(())
    });
}

#[test]
fn only_an_image_of_the_configured_library_is_loaded_and_only_in_the_configured_way() {
    run_with_library(r#"seq 99999; printf "no\\033cable"; exit 3"#, async |monitor, mut fpga, _| {
        assert_error_contains(monitor.load_image(&fpga, 0).await, "sh ended with exit status: 3: ");
        assert_error_contains(monitor.load_image(&fpga, 0).await, "99999 no\\u{1b}cable");
        assert_error_contains(monitor.load_image(&fpga, 1).await, "no such image");
        fpga.loading.as_mut().unwrap().loader = sprat_config::Loader::Command(vec!["true".into()]);
        assert_error_contains(monitor.load_image(&fpga, 0).await, "does not name");
        Ok(())
    });
}

#[test]
fn hung_load_blocks_no_request_and_is_killed_with_its_children() {
    run_with_library("exec 3> held; flock 3; sleep 60 & wait", async |monitor, fpga, library| {
        let is_running = || fs::File::open(library.join("held")).is_ok_and(|held| held.try_lock().is_err());
        let wait_until_running = async |expected| {
            while is_running() != expected {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let concurrent_check = async {
            wait_until_running(true).await;
            monitor.check_alive().await.is_ok() && is_running()
        };
        let all =
            async { (tokio::join!(monitor.load_image(&fpga, 0), concurrent_check), wait_until_running(false).await) };
        let ((loaded, was_responsive), ()) = tokio::time::timeout(Duration::from_secs(30), all).await?;
        assert_error_contains(loaded, "had not ended after 2s");
        assert!(was_responsive);
        Ok(())
    });
}

#[test]
fn state_persists_and_symlinks_in_state_directory_are_not_followed() {
    run_with_monitor("", async |monitor, directory| {
        monitor.read_config().await.and(monitor.lock_instance().await)?;
        let (state, link_target) = (directory.join("state"), directory.join("elsewhere"));
        fs::write(&link_target, "untouched")?;
        for name in ["manual-keys.json", "manual-keys.new"] {
            std::os::unix::fs::symlink(&link_target, state.join(name))?;
        }
        assert_error_contains(monitor.load_state::<ManualState>().await, "cannot read");

        let mut saved = ManualState::empty();
        saved.inbound.insert("key".into(), Default::default());
        monitor.save_state(&saved).await?;
        assert_eq!(monitor.load_state::<ManualState>().await?, saved);
        assert_eq!(fs::read_to_string(link_target)?, "untouched");
        Ok(())
    });
}

#[test]
fn calls_beyond_pending_limit_each_get_their_own_reply() {
    run_with_monitor("", async |monitor, _| {
        let mut calls = tokio::task::JoinSet::new();
        for number in 0..500 {
            let monitor = monitor.clone();
            calls.spawn(async move {
                (number, if number % 3 == 0 { monitor.lock_instance().await } else { monitor.check_alive().await })
            });
        }
        assert!(calls.join_all().await.into_iter().all(|(number, result)| result.is_err() == (number % 3 == 0)));
        Ok(())
    });
}

/// `header` is the tag, the byte count and the descriptor count.
fn send_and_close(header: [u32; 3], body: &[u8]) -> Result<()> {
    let (directory, (mut client_stream, monitor_stream)) = (TempDir::new()?, UnixStream::pair()?);
    client_stream.write_all(&[header.map(u32::to_ne_bytes).as_flattened(), body].concat())?;
    client_stream.shutdown(std::net::Shutdown::Write)?;
    block_on(event_loop::serve(
        monitor_stream,
        ConfigSource::Text(format_config(directory.path(), "").into()),
        std::future::pending(),
    ))
}

#[test]
fn request_with_excess_length_or_descriptors_stops_the_monitor() {
    assert_error_contains(send_and_close([0, u32::MAX, 0], &[]), "over the limit");
    assert_error_contains(send_and_close([0, 1, 1], &[0]), "over the limit");
}

#[test]
fn random_request_is_answered_or_stops_the_monitor_without_panic() {
    let mut rng = rand::rngs::StdRng::seed_from_u64(3);
    let mut malformed_count = 0;
    for _ in 0..300 {
        let mut body = vec![0; rng.random_range(1..12)];
        rng.fill_bytes(&mut body);
        // Small values decode as enum variants and lengths.
        for byte in &mut body {
            *byte %= 20;
        }
        if let Err(error) = send_and_close([0, body.len() as u32, 0], &body) {
            assert!(format!("{error:#}").contains("malformed"));
            malformed_count += 1;
        }
    }
    assert!((100..300).contains(&malformed_count));
}
