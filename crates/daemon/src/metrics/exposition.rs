//! The status in Prometheus's text format, version 0.0.4.

use std::fmt::Write;

use sprat_control::status::{FpgaStatus, GuardStatus, ImageStatus, State, Status, TunnelStatus};
use sprat_text::Printable;

#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

pub fn render_page(status: &Status) -> String {
    let mut page = Page::default();
    page.begin_family("build_info", "The daemon's version.").write_sample(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    page.write_tunnels(&status.tunnels);
    page.begin_family("drops_total", "Packets dropped, by cause.");
    for (cause, &packets) in &status.drops {
        page.write_sample(&[("cause", cause)], packets);
    }
    page.begin_family("backend_packets_total", "Packets that a backend sealed or opened.");
    for (name, volume) in &status.backends {
        page.write_sample(&[("backend", name)], volume.packets);
    }
    page.begin_family("backend_bytes_total", "Bytes of ESP that a backend sealed or opened.");
    for (name, volume) in &status.backends {
        page.write_sample(&[("backend", name)], volume.bytes);
    }
    page.write_guards(&status.guards);
    if let Some(fpga) = &status.fpga {
        page.write_fpga(fpga);
    }
    page.text
}

impl Page {
    fn write_tunnels(&mut self, tunnels: &[TunnelStatus]) {
        let mut gauge = |name, help, value: fn(&TunnelStatus) -> u64| {
            self.begin_family(name, help);
            for tunnel in tunnels {
                self.write_sample(&[("tunnel", &tunnel.name)], value(tunnel));
            }
        };
        gauge("tunnel_up", "Whether the tunnel is up.", |tunnel| (tunnel.state == State::Up).into());
        gauge("tunnel_sending", "Whether it is up and not standing by.", |tunnel| tunnel.sending.into());
        gauge("tunnel_warnings", "How many warnings status has for it.", |tunnel| tunnel.warnings.len() as u64);

        let mut counter = |name, help, label, kinds: [&str; 2], values: fn(&TunnelStatus) -> [u64; 2]| {
            self.begin_family(name, help);
            for tunnel in tunnels {
                for (kind, value) in kinds.into_iter().zip(values(tunnel)) {
                    self.write_sample(&[("tunnel", &tunnel.name), (label, kind)], value);
                }
            }
        };
        counter("tunnel_packets_total", "ESP packets.", "direction", ["in", "out"], |tunnel| {
            [tunnel.traffic.packets_in, tunnel.traffic.packets_out]
        });
        counter("tunnel_bytes_total", "Bytes of ESP.", "direction", ["in", "out"], |tunnel| {
            [tunnel.traffic.bytes_in, tunnel.traffic.bytes_out]
        });
        counter("tunnel_rekeys_total", "Completed rekeys.", "sa", ["esp", "ike"], |it| [it.rekeys, it.ike_rekeys]);

        self.begin_family("tunnel_info", "The peer and the algorithms of a tunnel that is up.");
        // A rejected initiator's identity is not exported, because an unauthenticated peer could then create new
        // series.
        for tunnel in tunnels.iter().filter(|tunnel| tunnel.state == State::Up) {
            let [peer_id, ike] = [&tunnel.peer_id, &tunnel.ike].map(|text| text.as_deref().unwrap_or(""));
            let esp = tunnel.sending_child().map_or("", |child| &child.esp);
            self.write_sample(&[("tunnel", &tunnel.name), ("peer_id", peer_id), ("ike", ike), ("esp", esp)], 1);
        }
    }

    fn write_guards(&mut self, guards: &GuardStatus) {
        self.begin_family("guard_in_force", "Whether a protection against cleartext is active.");
        self.write_sample(&[("by", "routes")], guards.routes.into());
        self.write_sample(&[("by", "filter")], guards.filter.into());
        self.begin_family("cleartext_drops_total", "Cleartext packets that the filter dropped.");
        self.write_sample(&[("direction", "in")], guards.cleartext_in);
        self.write_sample(&[("direction", "out")], guards.cleartext_out);
        self.begin_family("guard_repairs_total", "How often the filter was restored.")
            .write_sample(&[], guards.repairs);
    }

    fn write_fpga(&mut self, fpga: &FpgaStatus) {
        self.begin_family("fpga_healthy", "Whether the device is in use.")
            .write_sample(&[], (fpga.health == "healthy").into());
        self.begin_family("fpga_failovers_total", "How often the device was dropped.")
            .write_sample(&[], fpga.failovers);
        self.begin_family("fpga_failed_spot_checks_total", "Jobs where the device and the CPU differed.")
            .write_sample(&[], fpga.failed_spot_checks);
        self.begin_family("fpga_spills_total", "Packets that the CPU processed instead of the device, by cause.");
        for (cause, &packets) in &fpga.spills {
            self.write_sample(&[("cause", cause)], packets);
        }
        if let Some(library) = &fpga.library {
            self.write_images(&library.images);
        }
    }

    fn write_images(&mut self, images: &[ImageStatus]) {
        let mut family = |name, help, value: fn(&ImageStatus) -> u64| {
            self.begin_family(name, help);
            for image in images {
                self.write_sample(&[("image", &image.name)], value(image));
            }
        };
        family("fpga_image_in_use", "Whether the device is working with this image.", |image| image.in_use.into());
        family("fpga_image_covered_bytes_per_second", "Recent traffic that it could take.", |it| {
            it.covers_bytes_per_second
        });
        family("fpga_image_loads_total", "How often it came into use.", |image| image.loads);
        family("fpga_image_failures_total", "How often it could not be brought into use.", |image| image.failures);
    }

    fn begin_family(&mut self, name: &'static str, help: &str) -> &mut Self {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.family = name;
        self.text += &format!("# HELP sprat_{name} {help}\n# TYPE sprat_{name} {kind}\n");
        self
    }

    fn write_sample(&mut self, labels: &[(&str, &str)], value: u64) {
        self.text.extend(["sprat_", self.family]);
        for (index, (name, text)) in labels.iter().enumerate() {
            let text = Printable(text).to_string().replace('\\', "\\\\").replace('"', "\\\"");
            self.text.extend([if index == 0 { "{" } else { "," }, name, "=\"", &text, "\""]);
        }
        writeln!(self.text, "{} {value}", if labels.is_empty() { "" } else { "}" }).expect("a string takes any text");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_value_is_escaped() {
        let mut page = Page::default();
        page.begin_family("x", "X.").write_sample(&[("a", "\\\"} 1\nforged 2"), ("b", "")], 3);
        assert_eq!(page.text.lines().skip(2).collect::<Vec<_>>(), [r#"sprat_x{a="\\\"} 1\\nforged 2",b=""} 3"#]);
    }
}
