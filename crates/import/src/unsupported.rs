//! Reports each setting that has no equivalent, unless its value matches sprat's behaviour.

use super::diagnostics::Diagnostics;
use super::references::{Section, Setting};
use super::values;

/// The classification of the keys of one type of section.
pub struct Rules {
    /// Keys that the other modules convert.
    converted: &'static [&'static str],
    /// Name prefixes of the subsections that the other modules convert.
    sections: &'static [&'static str],
    /// Settings that are omitted with a warning.
    dropped: &'static [Rule],
    /// Settings without which sprat could not connect, or would accept more peers than strongSwan did.
    fatal: &'static [Rule],
}

/// The keys, their values that need no diagnostic, and the message for any other value.
type Rule = (&'static [&'static str], &'static [&'static str], &'static str);

const OFF: &[&str] = &["0"];
const ON: &[&str] = &["1"];
const KERNEL_ONLY: &str = "it steers the kernel's IPsec, which sprat does not use";
const NO_EAP: &str = "sprat has no EAP or XAuth";
const REKEY_JITTER: &str = "sprat rekeys at 85 to 95% of a lifetime";
const INTERFACE: Rule = (&["if_id_in", "if_id_out"], OFF, "sprat makes its own interface");

#[rustfmt::skip]
pub const CONNECTION: Rules = Rules {
    converted: &["local_addrs", "remote_addrs", "proposals", "encap", "dpd_delay", "rekey_time", "reauth_time"],
    sections: &["local", "remote", "children"],
    dropped: &[
        (&["local_port"], &["500", "4500"], "sprat uses ports 500 and 4500"),
        (&["aggressive"], OFF, "it is for IKEv1"),
        (&["pull"], ON, "it is for IKEv1"),
        (&["dpd_timeout"], OFF, "strongSwan uses it only for IKEv1; sprat has a dpd_timeout of its own"),
        (&["dscp"], OFF, "sprat does not mark IKE packets"),
        (&["mobike"], OFF, "sprat has no MOBIKE, but follows a peer whose NAT moves it"),
        (&["fragmentation"], ON, "sprat fragments IKE whenever the peer can"),
        (&["childless"], &["allow", "never"], "sprat makes its first child with the IKE SA"),
        (&["send_certreq"], ON, "sprat always asks for a certificate"),
        (&["send_cert"], &["always", "ifasked"], "sprat always sends its certificate"),
        (&["ocsp"], &["never"], "sprat has no OCSP"),
        (&["ppk_id"], &[], "sprat has no post-quantum pre-shared keys, but has ML-KEM"),
        (&["keyingtries"], OFF, "sprat retries initiation indefinitely"),
        (&["unique"], &["0", "replace"], "sprat ends duplicate SAs by itself"),
        (&["over_time", "rand_time"], &[], REKEY_JITTER),
        (&["mediation_peer"], &[], "sprat has no mediation"),
        INTERFACE,
    ],
    fatal: &[
        (&["version"], &["0", "2"], "sprat speaks only IKEv2"),
        (&["remote_port"], &["500", "4500"], "sprat initiates only to ports 500 and 4500"),
        (&["vips", "pools"], &[], "sprat neither asks for nor hands out addresses"),
        (&["ppk_required"], OFF, "sprat has no post-quantum pre-shared keys, but has ML-KEM"),
        (&["mediation", "mediated_by"], OFF, "sprat has no mediation"),
    ],
};

#[rustfmt::skip]
pub const LOCAL: Rules = Rules {
    converted: &["auth", "id", "round", "certs", "pubkeys"],
    sections: &["cert"],
    dropped: &[
        (&["eap_id", "aaa_id", "xauth_id"], &[], NO_EAP),
        (&["cacerts", "revocation"], &[], "sprat takes this only from `remote`"),
    ],
    fatal: &[],
};

#[rustfmt::skip]
pub const REMOTE: Rules = Rules {
    converted: &["auth", "id", "round", "certs", "pubkeys", "cacerts", "revocation"],
    sections: &["cert", "cacert"],
    dropped: &[(&["eap_id"], &[], NO_EAP)],
    fatal: &[(&["groups", "cert_policy", "ca_id"], &[], "sprat cannot check this; remove it to import the connection without")],
};

#[rustfmt::skip]
pub const CHILD: Rules = Rules {
    converted: &["local_ts", "remote_ts", "esp_proposals", "sha256_96", "rekey_time", "life_time", "rekey_bytes", "life_bytes"],
    sections: &[],
    dropped: &[
        (&["ah_proposals"], &[], "sprat has no AH"),
        (&["rand_time", "rand_bytes"], &[], REKEY_JITTER),
        (&["rekey_packets", "life_packets", "rand_packets"], OFF, "sprat rekeys by time and by bytes"),
        (&["updown"], &[], "sprat runs no scripts; add their firewall rules by hand"),
        (&["hostaccess"], OFF, "it is for the updown script"),
        (&["start_action"], &["start", "trap|start", "start|trap"], "sprat initiates at once if it has the peer's address"),
        (&["dpd_action", "close_action"], &["start", "restart"], "sprat always initiates again"),
        (&["inactivity"], OFF, "sprat keeps an idle tunnel up"),
        (&["ipcomp"], OFF, "sprat does not compress"),
        (&["tfc_padding"], OFF, "sprat does not pad packets to hide their length"),
        (&["replay_window"], &[], "sprat's replay window is always 8,128 packets"),
        (&["copy_df"], &[], KERNEL_ONLY),
        (&["copy_ecn"], ON, "sprat always copies ECN"),
        (&["copy_dscp"], &["out"], "sprat copies DSCP outwards only"),
        (&["policies"], ON, KERNEL_ONLY),
        (&["policies_fwd_out", "reqid", "priority", "interface", "hw_offload", "label_mode", "per_cpu_sas", "icmp"], OFF, KERNEL_ONLY),
        (&["mark_in", "mark_in_sa", "mark_out", "set_mark_in", "set_mark_out"], OFF, "sprat selects by subnet or by interface"),
        INTERFACE,
    ],
    fatal: &[
        (&["mode"], &["tunnel"], "sprat has only tunnel mode; instead of pass, list the subnets in a tunnel's exclude"),
        (&["label"], &[], "sprat has no security labels"),
    ],
};

#[rustfmt::skip]
const AUTHORITY: Rules = Rules {
    converted: &["cacert", "file"],
    sections: &[],
    dropped: &[
        (&["crl_uris", "ocsp_uris", "cert_uri_base"], &[], "sprat fetches only from a certificate's own distribution points; download other CRLs from a timer, and name them in crl"),
        (&["handle", "slot", "module"], &[], "sprat reads no tokens"),
    ],
    fatal: &[],
};

/// Reports the unsupported settings of `section`. Returns false if the section cannot be converted.
pub fn check_section(section: &Section, rules: &Rules, diagnostics: &mut Diagnostics) -> bool {
    let mut is_convertible = true;
    for setting in section.settings.iter().filter(|setting| !rules.converted.contains(&setting.key.as_str())) {
        let find = |rules: &'static [Rule]| rules.iter().find(|(keys, ..)| keys.contains(&setting.key.as_str()));
        match (find(rules.fatal), find(rules.dropped)) {
            (Some((_, equivalent_values, _)), _) | (_, Some((_, equivalent_values, _)))
                if equivalent_values.contains(&normalize_value(setting).as_str()) => {}
            (Some((.., reason)), _) => {
                diagnostics.add(setting.diagnose(reason));
                is_convertible = false;
            }
            (_, Some((.., reason))) => diagnostics.add(setting.diagnose(format_args!("left out: {reason}"))),
            // strongSwan would not load the section either, and the setting may be a mistyped restriction.
            (None, None) => {
                diagnostics.add(setting.diagnose("unknown setting; correct or remove it"));
                is_convertible = false;
            }
        }
    }
    for inner in &section.sections {
        if !rules
            .sections
            .iter()
            .any(|prefix| if *prefix == "children" { inner.has_name(prefix) } else { inner.starts_with(prefix) })
        {
            diagnostics.add(inner.diagnose("unknown section; correct or remove it"));
            is_convertible = false;
        } else if inner.has_name("children") {
            report_misplaced_settings(inner, diagnostics);
        }
    }
    is_convertible
}

/// Reports the unsupported settings and sections outside the connections and secrets.
pub fn check_top_level(root: &Section, diagnostics: &mut Diagnostics) {
    report_misplaced_settings(root, diagnostics);
    for section in &root.sections {
        if ["connections", "secrets", "authorities", "pools"].iter().any(|name| section.has_name(name)) {
            report_misplaced_settings(section, diagnostics);
        } else if !section.is_template {
            diagnostics.add(section.diagnose("left out: unknown section"));
        }
    }
    for pool in root.subsections_of("pools") {
        diagnostics.add(pool.diagnose("left out: sprat hands out no addresses"));
    }
    for authority in root.subsections_of("authorities") {
        check_section(authority, &AUTHORITY, diagnostics);
    }
}

fn report_misplaced_settings(section: &Section, diagnostics: &mut Diagnostics) {
    for setting in &section.settings {
        diagnostics.add(setting.diagnose("left out: only sections belong here"));
    }
}

/// Returns the value in lowercase, with every form of false or zero as "0" and every form of true as "1".
pub fn normalize_value(setting: &Setting) -> String {
    let text = setting.text().to_lowercase();
    let is_zero = text.split('/').all(|part| values::parse_seconds(part) == Ok(0));
    match values::parse_bool(&text) {
        Ok(true) => "1".into(),
        Ok(false) => "0".into(),
        Err(_) if is_zero => "0".into(),
        Err(_) => text,
    }
}
