//! `sprat demo`: runs two gateways in this process, each on a thread with its own network namespace.
//!
//! The gateways create no file and no named namespace, so nothing remains however the process exits. With `--backend
//! fpga`, the local gateway uses a simulated board, and the remote gateway verifies its output on the CPU.

mod board;
mod traffic;

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ipnet::IpNet;
use nix::net::if_::if_nametoindex;
use nix::sched::{CloneFlags, unshare};
use sprat_config::BackendChoice;
use sprat_control::status::{State, Status};
use sprat_daemon::{Gateway, Handle};
use sprat_ike::EspProposal;
use sprat_netlink::rtnl::Netlink;
use sprat_privsep::{MonitorClient, explain_tun_error};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use self::board::Board;
use super::progress;

#[derive(clap::Args)]
pub struct Options {
    /// auto, software, simd, or fpga on a simulated board
    #[arg(long, default_value = "auto")]
    backend: BackendChoice,
    /// The ESP suite, such as chacha20poly1305 or 3des-md5
    #[arg(long, value_name = "SUITE", default_value = "aes128gcm16")]
    esp: EspProposal,
    /// Duration of the throughput test
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
}

#[derive(Clone, Copy)]
struct Site {
    outer: Ipv4Addr,
    inner: Ipv4Addr,
}

const LOCAL_SITE: Site = Site { outer: Ipv4Addr::new(192, 0, 2, 1), inner: Ipv4Addr::new(10, 1, 0, 1) };
const REMOTE_SITE: Site = Site { outer: Ipv4Addr::new(192, 0, 2, 2), inner: Ipv4Addr::new(10, 2, 0, 1) };
const LINK: &str = "wan";
const PORT: u16 = 5201;
const TUNNEL_UP_TIMEOUT: Duration = Duration::from_secs(30);
/// Keeps pings and ACKs on the CPU. A measured threshold would keep every packet there, because the simulator is slow.
const SMALL_PACKET_BYTES: usize = 128;
/// The TCP send buffer size that keeps the simulated board busy without overflowing its ring to the CPU.
const SIMULATED_WINDOW: usize = 24 << 10;

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    std::fs::File::options().read(true).write(true).open(sprat_packet_io::tun::DEVICE).map_err(explain_tun_error)?;
    let board = (options.backend == BackendChoice::Fpga).then(Board::start).transpose()?;
    // A user namespace grants the capability to create network namespaces, but only a single-threaded process may enter
    // it.
    unshare(CloneFlags::CLONE_NEWNET)
        .or_else(|_| unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET))
        .map_err(|error| {
            anyhow!("cannot make a network namespace: {error}; run as root, or allow unprivileged user namespaces")
        })?;
    let psk = super::keys::generate_hex_key(32)?;
    let [local_crypto, remote_crypto] = match &board {
        Some(board) => [format_fpga_settings(board), String::new()],
        None => [(); 2].map(|()| format!("crypto.backend = '{}'", options.backend)),
    };
    let (local_config, remote_config) = (
        format_config(options, &local_crypto, &psk, LOCAL_SITE, REMOTE_SITE),
        format_config(options, &remote_crypto, &psk, REMOTE_SITE, LOCAL_SITE),
    );

    let local_thread_id = nix::unistd::gettid().as_raw() as u32;
    let (ready_sender, ready) = oneshot::channel();
    let remote_thread = std::thread::spawn(move || {
        unshare(CloneFlags::CLONE_NEWNET)?;
        super::block_on(run_remote_site(remote_config, local_thread_id, ready_sender))
    });
    match ready.blocking_recv() {
        Ok(listener) => {
            super::block_on(run_local_site(local_config, listener, Duration::from_secs(options.seconds), out))
        }
        Err(_) => remote_thread.join().expect("a panic ends the process"),
    }
}

fn format_fpga_settings(board: &Board) -> String {
    let device = toml::Value::from(format!("sim:{}", board.path.display()));
    format!("crypto.backend = 'fpga'\nfpga = {{ device = {device}, small_packet_bytes = {SMALL_PACKET_BYTES} }}")
}

fn format_config(options: &Options, crypto: &str, psk: &str, local_site: Site, peer: Site) -> String {
    let subnet = |site: Site| IpNet::new_assert(site.inner.into(), 24).trunc();
    let (local, remote, legacy) = (subnet(local_site), subnet(peer), options.esp.legacy_keyword().is_some());
    format!(
        "{crypto}\n[[tunnel]]\nname = 'demo'\nremote = '{}'\nlocal_subnets = ['{local}']\n\
         remote_subnets = ['{remote}']\ntunnel_address = '{}'\npsk = '{psk}'\nesp = ['{}']\nlegacy = {legacy}",
        peer.outer, local_site.inner, options.esp
    )
}

/// Runs until the process exits.
async fn run_remote_site(config: String, local_thread_id: u32, ready: oneshot::Sender<TcpListener>) -> Result<()> {
    Netlink::connect()?.add_veth(LINK, local_thread_id).await.context(
        "cannot make a veth pair; the kernel needs its veth module, and a user who is not root needs unrestricted user namespaces",
    )?;
    let gateway = start_gateway(config, REMOTE_SITE).await?;
    let _ = ready.send(TcpListener::bind((REMOTE_SITE.inner, PORT))?);
    gateway.run(std::future::pending()).await
}

async fn run_local_site(
    config: String,
    remote_listener: TcpListener,
    duration: Duration,
    out: &mut impl Write,
) -> Result<()> {
    let gateway = start_gateway(config, LOCAL_SITE).await?;
    let handle = gateway.handle();
    let measurement = async {
        let status = wait_until_up(&handle).await?;
        let tunnel = &status.tunnels[0];
        writeln!(
            out,
            "sites       {} at {} and {} at {}, in private network namespaces",
            LOCAL_SITE.inner, LOCAL_SITE.outer, REMOTE_SITE.inner, REMOTE_SITE.outer
        )?;
        writeln!(out, "ike         {}", tunnel.ike.as_deref().unwrap_or_default())?;
        writeln!(out, "esp         {}, MTU {}", tunnel.children[0].esp, tunnel.mtu.unwrap_or_default())?;
        if let Some(fpga) = &status.fpga {
            let suite = &tunnel.children[0].esp;
            ensure!(fpga.thresholds.contains_key(suite), "the board has no cores for {suite}; try --esp 3des-md5");
            writeln!(out, "board       at {}: {}", LOCAL_SITE.inner, fpga.description.as_deref().unwrap_or_default())?;
        }

        let pings = spawn_blocking(|| traffic::measure_round_trip_time(REMOTE_SITE.inner));
        let round_trip =
            progress::await_with_progress("pinging", traffic::PING_INTERVAL * traffic::PING_COUNT as u32, pings)
                .await?
                .context("ping failed")?;
        writeln!(out, "ping        {:.0} us, the median of {}", round_trip.as_secs_f64() * 1e6, traffic::PING_COUNT)?;
        let window = status.fpga.is_some().then_some(SIMULATED_WINDOW);
        let stream = spawn_blocking(move || traffic::measure_tcp_throughput(remote_listener, duration, window));
        let gbps = progress::await_with_progress("sending one TCP stream", duration, stream)
            .await?
            .context("the TCP stream failed")?;
        print_throughput(gbps, duration, &handle.get_status().await?, out)
    };
    gateway.run(measurement).await
}

fn print_throughput(gbps: f64, duration: Duration, status: &Status, out: &mut impl Write) -> Result<()> {
    let stream = format!("one TCP stream for {} s", duration.as_secs());
    let Some(fpga) = &status.fpga else {
        let main_backend =
            status.backends.iter().max_by_key(|(_, counters)| counters.packets).map_or("", |(name, _)| name);
        return Ok(writeln!(out, "throughput  {gbps:.2} Gb/s, {stream} on the {main_backend} backend")?);
    };
    if let Some(error) = &fpga.last_fault {
        bail!("the simulated board failed: {error}");
    }
    let fpga_packets = status.backends.get("fpga").map_or(0, |counters| counters.packets);
    let cpu_packets = status.backends.values().map(|counters| counters.packets).sum::<u64>() - fpga_packets;
    ensure!(fpga_packets > 0, "no packet went through the simulated board");
    writeln!(out, "throughput  {:.2} Mb/s, {stream} on the fpga backend", gbps * 1e3)?;
    writeln!(out, "            This is the speed of a simulation of the RTL, and says nothing of an FPGA's.")?;
    Ok(writeln!(
        out,
        "packets     {fpga_packets} through the RTL; {cpu_packets} on the CPU, which keeps those under {SMALL_PACKET_BYTES} bytes"
    )?)
}

async fn start_gateway(config: String, site: Site) -> Result<Gateway> {
    let (netlink, link) = (Netlink::connect()?, if_nametoindex(LINK)?);
    netlink.add_address(link, IpNet::new_assert(site.outer.into(), 24)).await?;
    netlink.set_link_up(if_nametoindex("lo")?).await?;
    netlink.set_link_up(link).await?;
    let host = MonitorClient::start_in_process(config)?;
    Gateway::start(host.read_config().await?, host).await
}

async fn wait_until_up(gateway: &Handle) -> Result<Status> {
    let deadline = std::time::Instant::now() + TUNNEL_UP_TIMEOUT;
    loop {
        let status = gateway.get_status().await?;
        let tunnel = &status.tunnels[0];
        if tunnel.state == State::Up && tunnel.mtu.is_some() {
            return Ok(status);
        }
        if std::time::Instant::now() > deadline {
            bail!("the tunnel did not come up: {}", tunnel.last_error.as_deref().unwrap_or("no answer"));
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
