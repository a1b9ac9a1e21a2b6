//! Defines the command line and dispatches each command.

mod bench;
mod capabilities;
mod demo;
mod doctor;
mod export_keys;
mod fpga;
mod guards;
mod import;
mod init;
mod install_units;
mod keys;
mod manual;
mod private_file;
mod progress;
mod run;
mod status;
mod top;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use sprat_config::{Config, DEFAULT_CONTROL_SOCKET};
use sprat_control::protocol::{TunnelAction, TunnelCommand};
use sprat_pki::{KeyKind, PublicKey};
use sprat_privsep::runtime::block_on;

#[derive(Parser)]
#[command(version, about)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write matching configs with new keys, for two sites or for a hub and its branches
    Init(init::Options),
    /// Convert strongSwan's swanctl.conf, and report each unsupported setting
    Import(import::Options),
    /// Run the gateway in the foreground, until SIGTERM or SIGINT
    Run(run::Options),
    /// Validate a config, and print its effective settings, without secrets, and the routes that it would add
    Check {
        /// Path of the config file
        #[arg(long, value_name = "FILE", default_value = sprat_config::DEFAULT_PATH)]
        config: PathBuf,
    },
    /// Check this host for problems that would break tunnels, and print a fix for each
    Doctor(doctor::Options),
    /// Block traffic to the remote subnets until the gateway starts; run it early in the boot
    Guard {
        /// Path of the config file; the key files that it names are not read
        #[arg(long, value_name = "FILE", default_value = sprat_config::DEFAULT_PATH)]
        config: PathBuf,
    },
    /// Stop guarding prefixes that were routed to a route-based tunnel, and delete the LAN networks learned inside them
    Release {
        /// Every learned prefix and LAN network inside these prefixes is deleted
        #[arg(required = true, value_name = "PREFIX", value_parser = sprat_config::parse_subnet)]
        prefixes: Vec<ipnet::IpNet>,
        /// Path of the config file
        #[arg(long, value_name = "FILE", default_value = sprat_config::DEFAULT_PATH)]
        config: PathBuf,
    },
    /// Write the systemd units that install the guards at boot and run the gateway; the Debian package includes them
    InstallUnits(install_units::Options),
    /// Remove the guards and the shared interface that a stopped gateway leaves, so that traffic can leave unencrypted
    Clear {
        /// Also remove the interfaces of route-based tunnels
        #[arg(long)]
        interfaces: bool,
    },
    /// Show the running gateway's tunnels, traffic and drops
    Status(status::Options),
    /// Show live traffic rates, drops and each backend's share in the terminal
    Top(top::Options),
    /// Apply the changed config; unchanged tunnels keep their SAs
    Reload(Daemon),
    /// Undo `down`, initiate the tunnel immediately, and wait until it is up
    Up(TunnelOptions),
    /// Delete a tunnel's SAs, and keep it down until `up` or a restart
    Down(TunnelOptions),
    /// Rekey a tunnel's Child SAs immediately, and wait for completion
    Rekey {
        #[command(flatten)]
        target: TunnelOptions,
        /// Rekey the IKE SA instead
        #[arg(long)]
        ike: bool,
    },
    /// Write the session keys for Wireshark, if the config sets allow_key_export
    ExportKeys {
        /// Output directory, created if missing; pass it to Wireshark as WIRESHARK_CONFIG_DIR
        #[arg(value_name = "DIR")]
        output_directory: PathBuf,
        #[command(flatten)]
        daemon: Daemon,
    },
    /// Print a random key in hex, for psk or for manual keys
    Genkey {
        /// Key length in bytes
        #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u8).range(8..=128))]
        bytes: u8,
    },
    /// Write a new private key, and print its public key for the peer's remote_public_key
    Keypair {
        /// Output file, for private_key; it must not exist
        file: PathBuf,
        /// ed25519, ecdsa256, ecdsa384, ecdsa521, rsa2048, rsa3072 or rsa4096
        #[arg(long = "type", value_name = "TYPE", default_value_t)]
        kind: KeyKind,
    },
    /// Print the public key of a private key, a certificate or a public key
    Pubkey {
        /// Key or certificate file, in PEM or DER
        file: PathBuf,
        /// Print PEM, the format that other IKE daemons read
        #[arg(long)]
        pem: bool,
    },
    /// Benchmark every backend by suite and packet size, on one core of this machine
    Bench(bench::Options),
    /// Connect two sites in private network namespaces, and measure the tunnel between them
    Demo(demo::Options),
    /// Inspect or test an FPGA, and manage a library of its images
    #[command(subcommand)]
    Fpga(fpga::Command),
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into DIR/man1 and DIR/man5
    Manpages { dir: PathBuf },
}

#[derive(Args)]
struct Daemon {
    /// Path of the daemon's control_socket
    #[arg(long, value_name = "PATH", default_value = DEFAULT_CONTROL_SOCKET)]
    socket: PathBuf,
}

#[derive(Args)]
struct TunnelOptions {
    /// The tunnel's name in the config
    #[arg(value_parser = |text: &str| sprat_config::parse_tunnel_name(text.trim()))]
    name: String,
    /// Maximum time to wait for the result
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..=3600))]
    timeout: u16,
    #[command(flatten)]
    daemon: Daemon,
}

impl Cli {
    pub fn run(self) -> Result<()> {
        let mut out = io::stdout();
        let result = match self.command {
            Command::Init(options) => init::run(&options, &mut out),
            Command::Import(options) => import::run(&options, &mut out),
            Command::Run(options) => run::run(options),
            Command::Status(options) => status::run(&options, &mut out),
            Command::Top(options) => top::run(&options),
            Command::Check { config } => Config::load(&config).and_then(|config| {
                out.write_all(config.to_string().as_bytes())?;
                fpga::library::warn_of_corrupt_images(&config, &mut out)?;
                guards::print_preview(&config, &mut out)
            }),
            Command::Doctor(options) => doctor::run(options, &mut out),
            Command::Guard { config } => guards::install_guards(&config, &mut out),
            Command::Clear { interfaces } => guards::clear_guards(interfaces, &mut out),
            Command::Release { prefixes, config } => guards::release_prefixes(&prefixes, &config, &mut out),
            Command::InstallUnits(options) => install_units::run(&options, &mut out),
            Command::Reload(daemon) => sprat_control::client::request_reload(&daemon.socket)
                .and_then(|response| Ok(writeln!(out, "{response}")?)),
            Command::ExportKeys { output_directory, daemon } => {
                export_keys::run(&output_directory, &daemon.socket, &mut out)
            }

            Command::Up(target) => send_tunnel_command(TunnelAction::Up, target, &mut out),
            Command::Down(target) => send_tunnel_command(TunnelAction::Down, target, &mut out),
            Command::Rekey { target, ike } => {
                send_tunnel_command(if ike { TunnelAction::RekeyIke } else { TunnelAction::Rekey }, target, &mut out)
            }
            Command::Genkey { bytes } => {
                keys::generate_hex_key(bytes.into()).and_then(|key| Ok(writeln!(out, "{}", *key)?))
            }
            Command::Keypair { file, kind } => {
                keys::generate_key_pair(&file, kind).and_then(|key| print_public_key(&key, false, &mut out))
            }
            Command::Pubkey { file, pem } => {
                keys::read_public_key(&file).and_then(|key| print_public_key(&key, pem, &mut out))
            }
            Command::Bench(options) => bench::run(&options, &mut out),
            Command::Demo(options) => demo::run(&options, &mut out),
            Command::Fpga(command) => fpga::run(command, &mut out),
            Command::Completions { shell } => manual::print_completions(shell, &mut out),
            Command::Manpages { dir } => manual::write_pages(&dir),
        };
        // EPIPE on standard output is not a failure: a reader such as `head` may exit early.
        let is_broken_pipe = |error: &anyhow::Error| {
            error.chain().len() == 1
                && error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        };
        result.or_else(|error| if is_broken_pipe(&error) { Ok(()) } else { Err(error) })
    }
}

fn send_tunnel_command(verb: TunnelAction, target: TunnelOptions, out: &mut impl Write) -> Result<()> {
    let order = TunnelCommand { verb, tunnel: target.name, seconds: target.timeout };
    Ok(writeln!(out, "{}", sprat_control::client::send_command(&target.daemon.socket, &order)?)?)
}

fn print_public_key(key: &PublicKey, as_pem: bool, out: &mut impl Write) -> Result<()> {
    if as_pem {
        write!(out, "{}", key.to_pem())?;
    } else {
        writeln!(out, "{key}")?;
    }
    Ok(())
}
