//! `sprat init`.

mod site;
mod swanctl;

use std::collections::HashSet;
use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use sprat_config::{Config, DEFAULT_PATH, Remote, TunnelTomlWriter};
use zeroize::Zeroizing;

use self::site::Site;
use super::{keys, private_file};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sprat init office,192.0.2.1,10.1.0.0/24 branch,192.0.2.2,10.2.0.0/24
  sprat init hub,hub.example.net,10.1.0.0/24 east,any,10.2.0.0/24 west,any,10.3.0.0/24")]
pub struct Options {
    /// A site; more subnets may follow after commas. ADDRESS is the IP address or DNS name at which the other sites
    /// reach it, or "any" if they cannot. The first site is the hub, with a tunnel to each of the others.
    #[arg(value_name = "NAME,ADDRESS,SUBNET", required = true, num_args = 2..)]
    sites: Vec<Site>,
    /// This site runs strongSwan: write NAME.swanctl.conf for it; may be repeated
    #[arg(long, value_name = "NAME")]
    swanctl: Vec<String>,
    /// Output directory; created if missing
    #[arg(long, default_value = ".")]
    dir: PathBuf,
}

/// A tunnel, from the point of view of the site `local`.
struct SiteTunnel<'a> {
    local: &'a Site,
    peer: &'a Site,
    psk: &'a str,
}

struct OutputFile {
    path: PathBuf,
    text: Zeroizing<String>,
    instruction: String,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    validate_options(options)?;
    let (hub, branches) = (&options.sites[0], &options.sites[1..]);
    let keys = branches.iter().map(|_| keys::generate_hex_key(32)).collect::<Result<Vec<_>>>()?;
    let hub_tunnels: Vec<_> =
        branches.iter().zip(&keys).map(|(peer, psk)| SiteTunnel { local: hub, peer, psk }).collect();
    let branch_outputs = hub_tunnels
        .iter()
        .map(|tunnel| build_output_file(options, &[SiteTunnel { local: tunnel.peer, peer: hub, psk: tunnel.psk }]));
    let outputs =
        [build_output_file(options, &hub_tunnels)].into_iter().chain(branch_outputs).collect::<Result<Vec<_>>>()?;
    write_files(&options.dir, &outputs)?;
    for OutputFile { path, instruction, .. } in &outputs {
        writeln!(out, "wrote {}: {instruction}", path.strip_prefix(".").unwrap_or(path).display())?;
    }
    Ok(writeln!(
        out,
        "The files hold keys: copy them over a secure channel, such as scp -p. Open UDP ports 500 and 4500."
    )?)
}

fn validate_options(Options { sites, swanctl, .. }: &Options) -> Result<()> {
    let (hub, mut names, mut addresses) = (&sites[0], HashSet::new(), HashSet::new());
    for (index, site) in sites.iter().enumerate() {
        let name = &site.name;
        ensure!(names.insert(name), "two sites are named {name}; rename one");
        match (&hub.address, &site.address) {
            (Remote::Any, Remote::Any) if index > 0 => {
                bail!("neither {} nor {name} can initiate to the other; give one of them an address", hub.name)
            }
            (Remote::Address(a), Remote::Address(b)) if a.is_ipv4() != b.is_ipv4() => {
                bail!("{a} cannot reach {b}; use one IP version for both")
            }
            (_, Remote::Any) => {}
            (_, address) => ensure!(addresses.insert(address.to_string()), "two sites are at {address}; change one"),
        }
        let is_site_subnet = |subnet: &&IpNet| site.subnets.contains(subnet);
        if let Some(subnet) = sites[..index].iter().flat_map(|other| &other.subnets).find(is_site_subnet) {
            bail!("{subnet} is at {name} and at another site; give each site its own subnets");
        }
    }
    for name in swanctl {
        ensure!(names.contains(&name.to_lowercase()), "--swanctl {name:?} is not one of the sites; name one of them");
    }
    Ok(())
}

fn build_output_file(options: &Options, tunnels: &[SiteTunnel<'_>]) -> Result<OutputFile> {
    let name = &tunnels[0].local.name;
    let (text, file) = (format_config(tunnels), format!("{name}.toml"));
    Config::parse(&text, Path::new(&file)).context("these sites do not make a valid config")?;
    let (file, text, install_path) = match options.swanctl.iter().any(|site| site.eq_ignore_ascii_case(name)) {
        true => (format!("{name}.swanctl.conf"), swanctl::format_config(tunnels), "/etc/swanctl/conf.d/sprat.conf"),
        false => (file, text, DEFAULT_PATH),
    };
    Ok(OutputFile {
        path: options.dir.join(file),
        text,
        instruction: format!("install it on {name} as {install_path}"),
    })
}

fn format_config(tunnels: &[SiteTunnel<'_>]) -> Zeroizing<String> {
    let mut text = Zeroizing::new(format_header(tunnels));
    for SiteTunnel { local, peer, psk } in tunnels {
        let mut writer = TunnelTomlWriter::new(&peer.name);
        writer.write_string("remote", &peer.address);
        // Unlike the default identity, which is the address, these also work behind a NAT.
        writer.write_string("local_id", &local.name);
        writer.write_string("remote_id", &peer.name);
        writer.write_list("local_subnets", &local.subnets);
        writer.write_list("remote_subnets", &peer.subnets);
        writer.write_string("psk", psk);
        text.extend(["\n", writer.as_str()]);
    }
    text
}

fn format_header(tunnels: &[SiteTunnel<'_>]) -> String {
    format!("# For {}. It holds keys: keep it at mode 0600.\n", tunnels[0].local.name)
}

/// Writes all files or none, because a partial set would contain keys that no peer has.
fn write_files(directory: &Path, outputs: &[OutputFile]) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(directory);
    created.with_context(|| format!("cannot create {}; name another --dir", directory.display()))?;
    for (index, OutputFile { path, text, .. }) in outputs.iter().enumerate() {
        if let Err(error) = private_file::create(path, text, "nothing was written; move it, or name another --dir") {
            for written in &outputs[..index] {
                let _ = fs::remove_file(&written.path);
            }
            return Err(error);
        }
    }
    Ok(())
}
