//! `sprat status`.

use std::io::Write;

use anyhow::{Result, anyhow};
use sprat_control::status::{Overview, TunnelStatus};

#[derive(clap::Args)]
pub struct Options {
    /// Show only this tunnel, in detail
    name: Option<String>,
    /// List every tunnel, regardless of their number
    #[arg(long, conflicts_with = "name")]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemon: super::Daemon,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let mut status = sprat_control::client::request_status(&options.daemon.socket)?;
    if let Some(name) = &options.name {
        status.tunnels = vec![status.tunnels.swap_remove(find_tunnel_index(&status.tunnels, name)?)];
    }
    let text = match options.name {
        _ if options.json => serde_json::to_string_pretty(&status)? + "\n",
        Some(_) => status.tunnels[0].to_string(),
        None => Overview { status: &status, lists_all: options.all }.to_string(),
    };
    Ok(out.write_all(text.as_bytes())?)
}

fn find_tunnel_index(tunnels: &[TunnelStatus], name: &str) -> Result<usize> {
    let normalized_name: String = name.trim().to_lowercase().chars().take(100).collect();
    let distances =
        tunnels.iter().map(|tunnel| strsim::damerau_levenshtein(&normalized_name, &tunnel.name.to_lowercase()));
    match distances.zip(0..).min() {
        Some((0, index)) => Ok(index),
        Some((1..=2, index)) => Err(anyhow!("there is no tunnel {name:?}; did you mean {:?}?", tunnels[index].name)),
        _ => Err(anyhow!("there is no tunnel {name:?}; `sprat status --all` lists them")),
    }
}
