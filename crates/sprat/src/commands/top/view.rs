//! Renders the `top` display from the difference between two status samples.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::Result;
use console::style;
use sprat_control::status::{State, Status, Traffic, format_quantity, format_table};
use sprat_text::Printable;

pub struct Sample {
    pub status: Status,
    pub sampled_at: Instant,
}

pub struct View {
    latest: Sample,
    previous: Option<Sample>,
    /// The error of the last status request, if it failed.
    last_error: Option<String>,
    order: SortOrder,
    first_row: usize,
}

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum SortOrder {
    Traffic,
    Name,
    State,
}

const SHARE_WIDTH: usize = 20;
const MAX_DROP_ROWS: usize = 5;

impl View {
    pub fn new(latest: Sample) -> Self {
        Self { latest, previous: None, last_error: None, order: SortOrder::Traffic, first_row: 0 }
    }

    pub fn update(&mut self, sample: Result<Sample>) {
        match sample {
            Ok(sample) => (self.previous, self.last_error) = (Some(std::mem::replace(&mut self.latest, sample)), None),
            Err(error) => (self.previous, self.last_error) = (None, Some(format!("{error:#}"))),
        }
    }

    pub fn cycle_sort_order(&mut self) {
        self.first_row = 0;
        self.order = match self.order {
            SortOrder::Traffic => SortOrder::Name,
            SortOrder::Name => SortOrder::State,
            SortOrder::State => SortOrder::Traffic,
        };
    }

    pub fn scroll(&mut self, rows: isize) {
        self.first_row = self.first_row.saturating_add_signed(rows);
    }

    pub fn render_lines(&mut self, height: usize) -> Vec<String> {
        if let Some(last_error) = &self.last_error {
            return vec!["sprat: trying again; q quits".into(), Printable(last_error).to_string()];
        }
        let (tunnels, [bits_in, bits_out]) = self.render_tunnels();
        let (summary, bits_in, bits_out) = (
            self.latest.status.format_state_counts(),
            format_quantity(bits_in, "b/s"),
            format_quantity(bits_out, "b/s"),
        );
        let mut lines = vec![format!("sprat: {summary}; in {bits_in}, out {bits_out}")];
        lines.push(format!("guards: {}", self.latest.status.guards));
        lines.extend(self.list_alerts().map(|alert| style(Printable(alert)).red().to_string()));
        for section in [self.render_backends(), self.render_drops()].into_iter().filter(|section| section.len() > 1) {
            lines.extend([String::new(), style(&section[0]).bold().to_string()]);
            lines.extend(section.into_iter().skip(1));
        }
        lines.extend([String::new(), style(&tunnels[0]).bold().to_string()]);
        let (rows, count) = (height.saturating_sub(lines.len() + 1).max(1), tunnels.len() - 1);
        self.first_row = self.first_row.min(count.saturating_sub(rows));
        lines.extend(tunnels.into_iter().skip(1 + self.first_row).take(rows));
        lines.resize(lines.len().max(height.saturating_sub(1)), String::new());
        let (first, last, order) = (self.first_row + 1, count.min(self.first_row + rows), self.order);
        lines.push(format!("{first}-{last} of {count} by {order}; s sorts, arrows scroll, q quits"));
        lines
    }

    /// Returns a counter's increase per second. A counter that has decreased means that the daemon has restarted.
    fn compute_rate(&self, current: u64, previous_value: Option<u64>) -> f64 {
        let Some(previous) = &self.previous else { return 0.0 };
        current.checked_sub(previous_value.unwrap_or(0)).unwrap_or(current) as f64
            / (self.latest.sampled_at - previous.sampled_at).as_secs_f64()
    }

    fn get_previous_status(&self) -> Option<&Status> {
        self.previous.as_ref().map(|sample| &sample.status)
    }

    fn list_alerts(&self) -> impl Iterator<Item = String> {
        let fpga = self.latest.status.fpga.iter().filter(|fpga| fpga.health == "failed");
        fpga.map(|fpga| {
            format!(
                "fpga {}: {}",
                fpga.health,
                fpga.attach_error.as_deref().or(fpga.last_fault.as_deref()).unwrap_or("")
            )
        })
    }

    fn render_backends(&self) -> Vec<String> {
        let rates = self.latest.status.backends.iter().map(|(name, current)| {
            let previous_value = self.get_previous_status().and_then(|status| status.backends.get(name));
            let packets = self.compute_rate(current.packets, previous_value.map(|counters| counters.packets));
            (name, packets, 8.0 * self.compute_rate(current.bytes, previous_value.map(|counters| counters.bytes)))
        });
        let total: f64 = rates.clone().map(|(_, packets, _)| packets).sum();
        let rows = rates.map(|(name, packets, bits)| {
            let share = if total > 0.0 { packets / total } else { 0.0 };
            let bar = "#".repeat((share * SHARE_WIDTH as f64).round() as usize);
            [name.clone(), format_rate(bits, "b/s"), format_rate(packets, ""), format!("{:.0}%", 100.0 * share), bar]
        });
        format_table(["BACKEND", ">RATE", ">PACKETS/S", ">SHARE", ""], rows)
    }

    fn render_drops(&self) -> Vec<String> {
        let nonzero_drops = self.latest.status.drops.iter().filter(|(_, total)| **total > 0);
        let previous_value = |cause: &str| self.get_previous_status()?.drops.get(cause).copied();
        let mut causes: Vec<_> = nonzero_drops
            .map(|(cause, &total)| (self.compute_rate(total, previous_value(cause)), total, cause))
            .collect();
        causes.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
        let rows =
            causes.into_iter().map(|(rate, total, cause)| [cause.clone(), format_rate(rate, ""), total.to_string()]);
        format_table(["DROP", ">PACKETS/S", ">TOTAL"], rows.take(MAX_DROP_ROWS))
    }

    /// Returns the tunnel table, and the total inbound and outbound bits per second.
    fn render_tunnels(&self) -> (Vec<String>, [f64; 2]) {
        let counters =
            |traffic: &Traffic| [traffic.bytes_in, traffic.bytes_out, traffic.packets_in, traffic.packets_out];
        let previous = self.get_previous_status().into_iter().flat_map(|status| &status.tunnels);
        let previous: HashMap<_, _> = previous.map(|tunnel| (&tunnel.name, counters(&tunnel.traffic))).collect();
        let rates = self.latest.status.tunnels.iter().map(|tunnel| {
            let (current, previous_value) = (counters(&tunnel.traffic), previous.get(&tunnel.name));
            (
                tunnel,
                [0, 1, 2, 3]
                    .map(|index| self.compute_rate(current[index], previous_value.map(|counters| counters[index]))),
            )
        });
        let mut tunnels: Vec<_> = rates.collect();
        match self.order {
            SortOrder::Traffic => tunnels.sort_by(|(_, a), (_, b)| (b[0] + b[1]).total_cmp(&(a[0] + a[1]))),
            SortOrder::Name => tunnels.sort_by_key(|(tunnel, _)| &tunnel.name),
            SortOrder::State => {
                tunnels.sort_by_key(|(tunnel, _)| (tunnel.state == State::Up, tunnel.get_first_problem().is_none()))
            }
        }
        let totals = [0, 1].map(|index| tunnels.iter().map(|(_, rates)| 8.0 * rates[index]).sum());
        let rows = tunnels.into_iter().map(|(tunnel, [bytes_in, bytes_out, packets_in, packets_out])| {
            let [bits_in, bits_out] = [bytes_in, bytes_out].map(|bytes| format_rate(8.0 * bytes, "b/s"));
            let (packets, note) =
                (format_rate(packets_in + packets_out, ""), tunnel.get_first_problem().unwrap_or("").into());
            [tunnel.name.clone(), tunnel.format_state(), bits_in, bits_out, packets, note]
        });
        (format_table(["TUNNEL", "STATE", ">IN", ">OUT", ">PACKETS/S", "NOTE"], rows), totals)
    }
}

/// Pads to a fixed width, so that the columns do not move between updates.
fn format_rate(amount: f64, unit: &str) -> String {
    format!("{:>9}", format_quantity(amount, unit))
}
