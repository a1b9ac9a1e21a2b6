//! Landlock and seccomp restrict only the calling thread, so each test uses its own thread. Each operation uses the
//! test's own files and sockets, and runs first without the restriction, where it must succeed.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::{TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;

use nix::sys::signal::kill;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, setsockopt, socket, sockopt};
use nix::unistd::Pid;

use super::{filesystem, seccomp};

type Operation<'a> = (&'a str, &'a (dyn Fn() -> io::Result<()> + Sync));

fn run_on_new_thread(work: impl FnOnce() + Send) {
    std::thread::scope(|scope| drop(scope.spawn(work)));
}

fn assert_denied(operations: &[Operation<'_>], kind: ErrorKind, restrict: impl FnOnce() + Send) {
    for (description, operation) in operations {
        operation().unwrap_or_else(|error| panic!("{description}: {error}"));
    }
    run_on_new_thread(|| {
        restrict();
        for (description, operation) in operations {
            assert_eq!(operation().map_err(|error| error.kind()), Err(kind), "{description}");
        }
    });
}

/// Returns the Landlock ABI version, or `None` if the kernel has no Landlock.
fn detect_landlock() -> Option<u8> {
    let found = std::thread::spawn(|| filesystem::restrict_access(false)).join().unwrap();
    let skip = |cause: &String| {
        assert!(std::env::var_os("CI").is_none(), "{cause}");
        eprintln!("skipped, since Landlock is unavailable: {cause}");
    };
    found.inspect_err(skip).ok()
}

#[test]
fn seccomp_denies_system_calls_outside_the_allowlist() {
    let directory = tempfile::tempdir().unwrap();
    let (file, service) = (directory.path().join("file"), directory.path().join("socket"));
    let (_listener, udp) = (UnixListener::bind(&service).unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let operations: &[Operation<'_>] = &[
        ("write a file", &|| fs::write(&file, "")),
        ("change a mode", &|| fs::set_permissions(&file, fs::Permissions::from_mode(0o600))),
        ("rename a file", &|| fs::rename(&file, &file)),
        ("run a program", &|| Command::new("/bin/true").status().map(drop)),
        ("reach a local service", &|| UnixStream::connect(&service).map(drop)),
        ("open netlink", &|| Ok(socket(AddressFamily::Netlink, SockType::Raw, SockFlag::empty(), None).map(drop)?)),
        ("bind a port", &|| UdpSocket::bind("127.0.0.1:0").map(drop)),
        ("set another option", &|| Ok(setsockopt(&udp, sockopt::Broadcast, &true)?)),
        ("signal a process", &|| Ok(kill(Pid::this(), None)?)),
        ("call unshare", &|| Ok(nix::sched::unshare(nix::sched::CloneFlags::empty())?)),
    ];
    assert_denied(operations, ErrorKind::Unsupported, || seccomp::install_filter().unwrap());
}

#[test]
fn landlock_denies_other_files_and_ports() {
    let Some(version) = detect_landlock() else { return };
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("file");
    let operations: &[Operation<'_>] = &[
        ("write a file", &|| fs::write(&file, "")),
        ("read a file", &|| File::open(&file).map(drop)),
        ("list a directory", &|| fs::read_dir(&directory).map(drop)),
        ("run a program", &|| Command::new("/bin/true").status().map(drop)),
        ("bind a TCP port", &|| TcpListener::bind("127.0.0.1:0").map(drop)),
    ];
    let operations = &operations[..operations.len() - usize::from(version < 4)];
    assert_denied(operations, ErrorKind::PermissionDenied, || _ = filesystem::restrict_access(false).unwrap());
}

#[test]
fn landlock_limits_root_to_resolver_files_in_etc() {
    if detect_landlock().is_some() {
        let operations: &[Operation<'_>] = &[("read the list of users", &|| File::open("/etc/passwd").map(drop))];
        assert_denied(operations, ErrorKind::PermissionDenied, || _ = filesystem::restrict_access(true).unwrap());
    }
}

#[test]
fn name_resolution_works_in_new_thread_under_landlock_and_seccomp() {
    for is_root in [false, true] {
        run_on_new_thread(|| {
            let _ = filesystem::restrict_access(is_root);
            seccomp::install_filter().unwrap();
            run_on_new_thread(|| {
                assert!(("localhost", 500).to_socket_addrs().unwrap().all(|found| found.ip().is_loopback()))
            });
        });
    }
}

#[test]
fn tcp_connection_to_a_crl_server_works_under_landlock_and_seccomp() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    run_on_new_thread(|| {
        let _ = filesystem::restrict_access(false);
        seccomp::install_filter().unwrap();
        assert_eq!(TcpStream::connect(address).unwrap().peer_addr().unwrap(), address);
    });
}
