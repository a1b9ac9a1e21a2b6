//! The two figures, with a panel for each case.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::experiment::{LENS, POLICIES, Projection};
use crate::machine::Machine;
use crate::page::format_rounded;

type Panel<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const FONT: &str = "sans-serif";
/// A palette that is distinguishable with color blindness.
const COLORS: [RGBColor; 3] = [RGBColor(0, 114, 178), RGBColor(230, 159, 0), RGBColor(0, 158, 115)];
const GRID: RGBColor = RGBColor(225, 225, 225);

pub fn draw_throughput(path: &Path, projections: &[Projection]) -> Result<()> {
    draw_figure(
        path,
        "Projected, not measured: throughput against packet size",
        370,
        projections,
        draw_throughput_panel,
    )
}

pub fn draw_tcp(path: &Path, projections: &[Projection]) -> Result<()> {
    draw_figure(path, "Projected, not measured: a TCP-like mix under three policies", 260, projections, draw_tcp_panel)
}

fn draw_figure(
    path: &Path,
    title: &str,
    panel_height: u32,
    projections: &[Projection],
    draw: fn(&Panel<'_>, &Projection) -> Result<()>,
) -> Result<()> {
    let rows = projections.len().div_ceil(2);
    let root = SVGBackend::new(path, (960, 40 + panel_height * rows as u32)).into_drawing_area();
    root.fill(&WHITE)?;
    for (panel, projection) in root.titled(title, (FONT, 24))?.split_evenly((rows, 2)).iter().zip(projections) {
        let Machine { case, mhz, .. } = projection.machine;
        let title = format!("{case} ({} at {mhz:.0} MHz)", case.image);
        draw(&panel.margin(12, 6, 6, 18).titled(&title, (FONT, 19))?, projection)?;
    }
    Ok(root.present()?)
}

fn draw_throughput_panel(panel: &Panel<'_>, projection: &Projection) -> Result<()> {
    let Projection { cpu, single_packet, bursts, .. } = projection;
    let rates = || [cpu, single_packet, bursts].into_iter().flatten().copied();
    // The legend goes under the curves.
    let (lowest, highest) = (rates().fold(f64::MAX, f64::min) / 8.0, rates().fold(0.0, f64::max) * 2.0);
    let lens = (16.0..1600.0).log_scale().with_key_points(vec![32.0, 64.0, 128.0, 256.0, 512.0, 1024.0]);
    let ticks = (0..7).flat_map(|power| [1.0, 3.0].map(|digit| digit * 10f64.powi(power)));
    let ticks = ticks.filter(|tick| (lowest..highest).contains(tick)).collect();
    let mut chart =
        configure_axes(panel).build_cartesian_2d(lens, (lowest..highest).log_scale().with_key_points(ticks))?;
    chart
        .configure_mesh()
        .bold_line_style(GRID)
        .light_line_style(TRANSPARENT)
        .label_style((FONT, 15))
        .x_label_formatter(&|len| format!("{len:.0}"))
        .y_label_formatter(&|&rate| format_rounded(rate))
        .x_desc("inner packet, bytes")
        .y_desc("projected Mb/s")
        .draw()?;
    let curves = [("CPU", cpu), ("device, one packet at a time", single_packet), ("device, in bursts", bursts)];
    for ((name, curve), color) in curves.into_iter().zip(COLORS) {
        let line = LineSeries::new(LENS.map(|len| len as f64).into_iter().zip(*curve), color.stroke_width(2));
        let sample = move |(x, y)| PathElement::new([(x, y), (x + 20, y)], color.stroke_width(2));
        chart.draw_series(line)?.label(name).legend(sample);
    }
    for point @ (len, _) in [single_packet, bursts].into_iter().filter_map(|curve| projection.crossover(curve)) {
        let (text, position) = match len > LENS[0] as f64 {
            true => (format!("crossover: {}", format_rounded(len)), (2, 10)),
            false => ("ahead at every size".into(), (8, 4)),
        };
        let mark =
            EmptyElement::at(point) + Circle::new((0, 0), 4, BLACK.filled()) + Text::new(text, position, (FONT, 15));
        chart.draw_series([mark])?;
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend.position(SeriesLabelPosition::LowerRight).label_font((FONT, 15)).draw()?)
}

fn draw_tcp_panel(panel: &Panel<'_>, projection: &Projection) -> Result<()> {
    let rates = projection.tcp.map(|tcp| tcp.mbps);
    let positions = (-0.5..POLICIES.len() as f64 - 0.5).step(0.5);
    let mut chart =
        configure_axes(panel).build_cartesian_2d(positions, 0.0..1.2 * rates.into_iter().fold(0.0, f64::max))?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .bold_line_style(GRID)
        .light_line_style(TRANSPARENT)
        .set_tick_mark_size(LabelAreaPosition::Bottom, 0)
        .label_style((FONT, 15))
        .y_labels(5)
        .x_label_formatter(&|position| {
            if position.fract() == 0.0 { POLICIES[*position as usize].into() } else { String::new() }
        })
        .y_label_formatter(&|rate| format!("{rate:.0}"))
        .y_desc("projected Mb/s")
        .draw()?;
    for (position, (rate, color)) in (0..).map(f64::from).zip(rates.into_iter().zip(COLORS)) {
        chart.draw_series([Rectangle::new([(position - 0.3, 0.0), (position + 0.3, rate)], color.filled())])?;
        let style = TextStyle::from((FONT, 16)).pos(Pos::new(HPos::Center, VPos::Bottom));
        chart.draw_series([Text::new(format_rounded(rate), (position, rate), style)])?;
    }
    Ok(())
}

fn configure_axes<'a, 'b>(panel: &'a Panel<'b>) -> ChartBuilder<'a, 'static, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(panel);
    builder.margin_top(6).x_label_area_size(40).y_label_area_size(70);
    builder
}
