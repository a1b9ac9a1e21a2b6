//! Redoes the experiment of Cheung's thesis in simulated time, and writes the plots and tables of `docs/fpga/projections.md`.

mod engine;
mod experiment;
mod loads;
mod machine;
mod page;
mod platforms;
mod plots;
mod rtl;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::machine::Machine;
use crate::page::Column;
use crate::platforms::{Case, Platforms};

/// Of `hw/results.json`.
#[derive(Deserialize)]
struct Routed {
    configuration: String,
    mhz: f64,
}

fn main() -> Result<()> {
    let platforms: Platforms = toml::from_str(include_str!("../platforms.toml")).context("in platforms.toml")?;
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let results = std::env::args_os().nth(1).map_or(root.join("hw/results.json"), PathBuf::from);
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&results)?)?);
    let routed: Vec<Routed> =
        read().with_context(|| format!("in {}; usage: sprat-projection [RESULTS.json]", results.display()))?;
    let project = |case| project(case, &platforms, &routed).with_context(|| case.to_string());
    let columns: Vec<Column> = platforms.cases.iter().map(project).collect::<Result<_>>()?;

    let docs = root.join("docs/fpga");
    let page = docs.join("projections.md");
    let rewrite = || anyhow::Ok(fs::write(&page, page::fill(fs::read_to_string(&page)?, &columns)?)?);
    rewrite().context("in docs/fpga/projections.md")?;
    let projections: Vec<_> = columns.into_iter().map(|column| column.projection).collect();
    plots::draw_throughput(&docs.join("projected-throughput.svg"), &projections)?;
    plots::draw_tcp(&docs.join("projected-tcp.svg"), &projections)?;
    println!("wrote docs/fpga/projections.md and docs/fpga/projected-*.svg");
    Ok(())
}

fn project(case: &Case, platforms: &Platforms, routed: &[Routed]) -> Result<Column> {
    let bus = platforms.buses.get(&case.bus).context("platforms.toml has no such bus")?.clone();
    let row = routed.iter().find(|row| row.configuration == case.image);
    let (suite, mhz) = (case.suite.parse()?, row.context("its image has no routed clock; run hw/synthesise")?.mhz);
    println!("{case}: {} at {mhz} MHz", case.image);
    let memory_latency = (bus.memory_latency_ns.value * mhz / 1e3).ceil() as u64;
    let (timing, model_error) = rtl::measure(&case.image, suite, memory_latency)?;
    let machine = Machine { case: case.clone(), bus, suite, timing, mhz, clock: Default::default() };
    let projection = experiment::run(Box::leak(Box::new(machine)))?;
    Ok(Column { projection, model_error })
}
