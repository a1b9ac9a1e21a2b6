//! Checks the devices, capabilities and ports that the daemon needs.

use std::fs::{self, File};

use rustix::thread::CapabilitySet;
use sprat_config::Loading;
use sprat_control::status::FpgaStatus;
use sprat_ike::{Encapsulation, NAT_PORT, PORT};
use sprat_netlink::ethtool::{self, Feature};
use sprat_packet_io::socket::Socket;
use sprat_packet_io::tun;
use sprat_privsep::explain_tun_error;
use sprat_privsep::guard::snapshot::read_sysctl;
use sprat_privsep::image_loader::check_loader;

use super::HostSnapshot;
use super::finding::{Finding, Level, default_to_ok};
use crate::commands::capabilities::has_capability;

pub fn check_tun(_: &HostSnapshot) -> Vec<Finding> {
    vec![match File::options().read(true).write(true).open(tun::DEVICE) {
        Ok(_) => Finding::ok("tun", format!("{} opens", tun::DEVICE)),
        Err(error) => Finding::from_message(Level::Problem, "tun", &explain_tun_error(error).to_string()),
    }]
}

pub fn check_capabilities(system: &HostSnapshot) -> Vec<Finding> {
    let level = |is_needed| if is_needed { Level::Problem } else { Level::Note };
    let is_port_privileged = read_sysctl("ipv4/ip_unprivileged_port_start").is_none_or(|start| start > PORT.into());
    let is_root = nix::unistd::geteuid().is_root();
    let requirements = [
        (CapabilitySet::NET_ADMIN, Some(Level::Problem), "the interface, routes and guards"),
        (CapabilitySet::NET_BIND_SERVICE, is_port_privileged.then_some(Level::Problem), "UDP port 500"),
        (
            CapabilitySet::NET_RAW,
            Some(level(system.needs_raw_esp())),
            "raw ESP, which a peer with no NAT traversal needs",
        ),
        (CapabilitySet::SETUID, is_root.then_some(Level::Note), "dropping uid 0"),
        (CapabilitySet::SETGID, is_root.then_some(Level::Note), "dropping gid 0"),
    ];
    let findings = requirements.into_iter().filter(|(capability, ..)| !has_capability(*capability)).filter_map(
        |(capability, level, purpose)| {
            let (name, _) = capability.iter_names().next()?;
            let finding = Finding::new(level?, "capabilities", format!("CAP_{name} is missing; it is for {purpose}"));
            Some(finding.with_fix(format!("run as root, or give the container --cap-add {name}")))
        },
    );
    default_to_ok(findings.collect(), "capabilities", "the daemon has every capability that it needs")
}

pub fn check_ports(system: &HostSnapshot) -> Vec<Finding> {
    if system.host.snapshot.has_daemon() {
        return vec![Finding::ok("ports", "sprat is running, and has UDP 500 and 4500")];
    }
    let findings = [PORT, NAT_PORT].into_iter().filter_map(|port| {
        let owner = find_socket_owner(&find_socket_inode(port)?).unwrap_or("another program".into());
        let finding = Finding::problem("ports", format!("UDP port {port} is taken by {owner}"));
        Some(finding.with_fix("stop and disable it, since a host can have only one IKE daemon"))
    });
    default_to_ok(findings.collect(), "ports", "UDP 500 and 4500 are free")
}

pub fn check_offloads(system: &HostSnapshot) -> Vec<Finding> {
    const CHECK: &str = "offloads";
    if system.config.as_ref().is_some_and(|config| !config.offload) {
        return vec![
            Finding::note(CHECK, "offload = false makes TCP several times slower").with_fix("remove that line"),
        ];
    }
    let mut findings = Vec::new();
    let newer_kernel = "use Linux 5.0 or later, outside any sandbox that emulates the network";
    // The probe interface is never brought up, and is removed when its descriptor is closed.
    match tun::open_offloaded("spratprobe%d", 1) {
        Ok(_) => {}
        Err(_) if tun::open_plain("spratprobe%d").is_ok() => {
            findings.push(Finding::note(CHECK, "the kernel rejects TUN offloads").with_fix(newer_kernel));
        }
        Err(_) => {
            findings.push(Finding::note(CHECK, "cannot create a TUN interface to test them").with_fix("run as root"))
        }
    }
    if Socket::open_udp(true, 0, 1, true, 0).is_ok_and(|sockets| !sockets[0].supports_gso || !sockets[0].supports_gro) {
        findings.push(Finding::note(CHECK, "the kernel lacks UDP segmentation or UDP GRO").with_fix(newer_kernel));
    }
    let features = [
        (Feature::TransmitChecksum, "tx", "transmit checksums off, so ESP may have to be sent one datagram at a time"),
        (Feature::ReceiveOffload, "gro", "GRO off, so ESP is received one datagram at a time"),
    ];
    for link in system.list_uplinks() {
        for (_, flag, effect) in
            features.iter().filter(|(feature, ..)| ethtool::is_enabled(link, *feature).is_ok_and(|on| !on))
        {
            let finding = Finding::note(CHECK, format!("{link} has {effect}")).with_fix("turn it on, if the card can");
            findings.push(finding.with_command(format!("ethtool -K {link} {flag} on")));
        }
    }
    default_to_ok(findings, CHECK, "TUN offloads, UDP segmentation and GRO are available")
}

pub fn check_fpga(system: &HostSnapshot) -> Vec<Finding> {
    const CHECK: &str = "fpga";
    let Some((config, fpga)) = system.config.as_ref().and_then(|config| Some((config, config.fpga.as_ref()?))) else {
        return vec![Finding::ok(CHECK, "none is configured")];
    };
    let device = &fpga.settings.device;
    let daemon_status =
        sprat_control::client::request_status(&config.control_socket).ok().and_then(|status| status.fpga);
    let library_findings = fpga.loading.as_ref().map(|loading| check_library(loading, daemon_status.as_ref()));
    let error = match daemon_status {
        Some(status) if status.health == "healthy" => None,
        Some(status) if status.health == "failed" => {
            Some(status.attach_error.or(status.last_fault).unwrap_or_default())
        }
        // Accessing an unconfigured FPGA can hang the processor.
        _ if library_findings.is_some() => {
            let finding = Finding::note(CHECK, format!("{device} was not probed, because it may have no image yet"));
            return [finding].into_iter().chain(library_findings.into_iter().flatten()).collect();
        }
        _ => sprat_fpga::open(&fpga.settings).and_then(sprat_fpga::info).err().map(|error| error.to_string()),
    };
    let finding = match error.map(|error| Finding::from_message(Level::Problem, CHECK, &error)) {
        None => Finding::ok(CHECK, format!("{device} responds")),
        Some(finding) if finding.fix.is_some() => finding,
        Some(finding) => {
            finding.with_fix(format!("check the card and its image with `sprat fpga selftest --device {device}`"))
        }
    };
    [finding].into_iter().chain(library_findings.into_iter().flatten()).collect()
}

fn check_library(loading: &Loading, daemon_status: Option<&FpgaStatus>) -> Vec<Finding> {
    const CHECK: &str = "images";
    let loader_error = check_loader(&loading.loader).err().map(|error| error.to_string());
    let mut messages: Vec<_> = loader_error.into_iter().chain(loading.library.list_corrupt_images()).collect();
    if messages.is_empty() {
        let images = daemon_status.into_iter().flat_map(FpgaStatus::images);
        messages.extend(images.filter_map(|image| Some(format!("image {}: {}", image.name, image.error.as_ref()?))));
    }
    let findings = messages.iter().map(|message| Finding::from_message(Level::Problem, CHECK, message));
    default_to_ok(findings.collect(), CHECK, "each matches its hash, and the loader exists")
}

impl HostSnapshot {
    pub(super) fn needs_raw_esp(&self) -> bool {
        self.config.iter().flat_map(|config| &config.tunnels).any(|tunnel| tunnel.encapsulation == Encapsulation::Raw)
    }
}

/// Returns the inode of the UDP socket bound to `port`. Testing with `bind` could make a daemon that is starting fail.
fn find_socket_inode(port: u16) -> Option<String> {
    let tables = ["udp", "udp6"].map(|name| fs::read_to_string(format!("/proc/self/net/{name}")).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).find_map(|line| {
        let columns: Vec<_> = line.split_whitespace().collect();
        columns.get(9).filter(|_| columns[1].ends_with(&format!(":{port:04X}"))).map(|inode| inode.to_string())
    })
}

fn find_socket_owner(inode: &str) -> Option<String> {
    let socket = format!("socket:[{inode}]");
    let has_socket = |process: &fs::DirEntry| {
        let mut descriptors = fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten();
        descriptors
            .any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|target| target.as_os_str() == &*socket))
    };
    let process = fs::read_dir("/proc").ok()?.flatten().find(has_socket)?;
    let name = fs::read_to_string(process.path().join("comm")).ok()?;
    Some(format!("{} (pid {})", name.trim_end(), process.file_name().display()))
}
