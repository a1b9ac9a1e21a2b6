//! Formats the tunnels as a swanctl.conf, for a site that runs strongSwan.

use ipnet::IpNet;
use sprat_config::Remote;
use zeroize::Zeroizing;

use super::SiteTunnel;

pub fn format_config(tunnels: &[SiteTunnel<'_>]) -> Zeroizing<String> {
    let mut text =
        Zeroizing::new(super::format_header(tunnels) + "# Load it with `swanctl --load-all`.\n\nconnections {\n");
    text.extend(tunnels.iter().map(format_connection));
    text.push_str("}\n\nsecrets {\n");
    for SiteTunnel { peer, psk, .. } in tunnels {
        let name = peer.name.as_str();
        text.extend(["    ike-", name, " {\n        id = ", name, "\n        secret = \"", psk, "\"\n    }\n"]);
    }
    text.push_str("}\n");
    text
}

fn format_connection(SiteTunnel { local, peer, .. }: &SiteTunnel<'_>) -> String {
    let join_subnets = |subnets: &[IpNet]| subnets.iter().map(IpNet::to_string).collect::<Vec<_>>().join(", ");
    let (local_id, name, local_ts, remote_ts) =
        (&local.name, &peer.name, join_subnets(&local.subnets), join_subnets(&peer.subnets));
    let (address, actions): (_, &[&str]) = match (&local.address, &peer.address) {
        (_, Remote::Any) => ("%any".into(), &[]),
        (Remote::Any, address) => {
            (address.to_string(), &["start_action = start", "close_action = start", "dpd_action = restart"])
        }
        // The peer also initiates. While there is no SA, the trap policy prevents traffic from leaving unencrypted.
        (_, address) => (address.to_string(), &["start_action = trap"]),
    };
    let actions: String = actions.iter().map(|line| format!("\n                {line}")).collect();
    format!(
        "    {name} {{
        version = 2
        remote_addrs = {address}
        dpd_delay = 30s
        keyingtries = 0
        local {{
            auth = psk
            id = {local_id}
        }}
        remote {{
            auth = psk
            id = {name}
        }}
        children {{
            {name} {{
                local_ts = {local_ts}
                remote_ts = {remote_ts}{actions}
            }}
        }}
    }}
"
    )
}
