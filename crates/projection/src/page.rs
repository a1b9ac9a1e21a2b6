//! The generated tables of `docs/fpga/projections.md`, with a column for each case.

use anyhow::{Context, Result};

use crate::experiment::{Curve, LENS, POLICIES, Projection};
use crate::loads::SEGMENT_LEN;

pub struct Column {
    pub projection: Projection,
    pub model_error: f64,
}

struct Table<'a> {
    columns: &'a [Column],
    text: String,
}

/// Puts each table between the lines `<!-- NAME -->` and `<!-- end -->`.
pub fn fill(mut page: String, columns: &[Column]) -> Result<String> {
    for (name, table) in [("costs", costs(columns)), ("cycles", cycles(columns)), ("results", results(columns))] {
        let (before, rest) = page.split_once(&format!("<!-- {name} -->\n")).context(format!("no <!-- {name} -->"))?;
        let (_, after) = rest.split_once("<!-- end -->").context(format!("no <!-- end --> after {name}"))?;
        page = format!("{before}<!-- {name} -->\n{table}<!-- end -->{after}");
    }
    Ok(page)
}

/// Rounds to two significant figures, which exceeds the accuracy of a projection.
pub fn format_rounded(value: f64) -> String {
    format!("{value:.1e}").parse::<f64>().expect("it was just a number").to_string()
}

fn costs(columns: &[Column]) -> String {
    let mut table = Table::new("Cost", columns);
    table.row("CPU cipher and MAC, Mb/s", |p| p.machine.case.cpu_mbps.to_string());
    table.row("CPU, ns a packet", |p| p.machine.case.cpu_packet_ns.to_string());
    table.row("Copy to packet memory, Mb/s", |p| p.machine.bus.write_mbps.to_string());
    table.row("Copy from it, Mb/s", |p| p.machine.bus.read_mbps.to_string());
    table.row("Driver and scheduler, ns a packet", |p| p.machine.bus.job_ns.to_string());
    table.row("Doorbell, ns", |p| p.machine.bus.doorbell_ns.to_string());
    table.row("Poll, ns", |p| p.machine.bus.poll_ns.to_string());
    table.row("The engine's memory latency, ns", |p| p.machine.bus.memory_latency_ns.to_string());
    table.text
}

fn cycles(columns: &[Column]) -> String {
    let mut table = Table::new("Simulated", columns);
    table.row("Image", |p| format!("`{}`", p.machine.case.image));
    table.row("Clock, MHz", |p| format!("{:.0} (routed)", p.machine.mhz));
    for len in [64, SEGMENT_LEN] {
        table.row(&format!("Cycles for {len} bytes: alone; pipelined"), |p| {
            let cycles = p.machine.timing.cycles(len);
            format!("{:.0}; {:.0}", cycles.latency, cycles.pipelined)
        });
    }
    table.push_row("The model's worst error", |column| format!("{:.0}%", 100.0 * column.model_error));
    table.text
}

fn results(columns: &[Column]) -> String {
    let rate_at_max_len = |curve: &Curve| format_rounded(curve[LENS.len() - 1]);
    let crossover = |projection: &Projection, curve| match projection.crossover(curve) {
        None => "never".into(),
        Some((len, _)) if len > LENS[0] as f64 => format_rounded(len),
        Some(_) => "every size".into(),
    };
    let mut table = Table::new("Projected", columns);
    table.row(&format!("CPU, Mb/s at {SEGMENT_LEN} bytes"), |p| rate_at_max_len(&p.cpu));
    table.row("Device, one packet at a time", |p| rate_at_max_len(&p.single_packet));
    table.row("Device, in bursts", |p| rate_at_max_len(&p.bursts));
    table.row("Device wins from, bytes: one at a time", |p| crossover(p, &p.single_packet));
    table.row("In bursts", |p| crossover(p, &p.bursts));
    table.row("Threshold that `auto` measures", |p| {
        p.threshold.map_or("stays on the CPU".into(), |len| len.to_string())
    });
    for (index, policy) in POLICIES.iter().enumerate() {
        table.row(&format!("TCP, {policy}: Mb/s; µs for an ACK"), |p| {
            format!(
                "{}; {}",
                format_rounded(p.tcp[index].mbps),
                format_rounded(p.tcp[index].ack_delay.as_secs_f64() * 1e6)
            )
        });
    }
    table.text
}

impl<'a> Table<'a> {
    fn new(title: &str, columns: &'a [Column]) -> Self {
        let mut table = Self { columns, text: String::new() };
        table.row(title, |p| format!("{}, `{}`", p.machine.case.bus, p.machine.suite));
        table.row("---", |_| "---".into());
        table
    }

    fn row(&mut self, name: &str, cell: impl Fn(&'a Projection) -> String) {
        self.push_row(name, |column| cell(&column.projection));
    }

    fn push_row(&mut self, name: &str, cell: impl Fn(&'a Column) -> String) {
        self.text += &format!("| {name} | {} |\n", self.columns.iter().map(cell).collect::<Vec<_>>().join(" | "));
    }
}
