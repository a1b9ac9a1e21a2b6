"""Formats the measured figures as the tables of docs/fpga/figures.md."""

import tomllib
from typing import Any

import markdown
from description import HW
from measurements import Kind, Measurement, Plan
from results import Results, Row

PAGE = HW.parent / "docs/fpga/figures.md"
HEADINGS = ["Algorithm", "Design", "Area", "MHz", "Gb/s", "Mb/s per LUT4"]
HEADINGS += ["Latency, µs", "Key change", "Install, µs"]


def load_published() -> dict[str, Any]:
    return tomllib.loads((HW / "published.toml").read_text())


def build_tables(plan: Plan, results: Results) -> dict[str, str]:
    reference = load_published()
    return {
        "cores": _format_comparison(plan, results, reference, Kind.UNIT),
        "whole_images": _format_comparison(plan, results, reference, Kind.IMAGE),
        "des_study": _format_des_study(reference, results),
    }


def _format_comparison(plan: Plan, results: Results, published: dict[str, Any], kind: Kind) -> str:
    """Formats each measured row, followed by the published figures that it is compared with."""
    lines = []
    for measurement in plan.measurements:
        name = measurement.algorithm, measurement.configuration
        if name in results and plan.designs[measurement.configuration].kind is kind:
            references = (t for t in published["figures"] if (t["algorithm"], t["beside"]) == name)
            lines.append(_format_measured_row(measurement, results[name]))
            lines += [
                _format_published_row(t, published["sources"][t["source"]]) for t in references
            ]
    return markdown.format_table(HEADINGS, lines)


def _format_measured_row(measurement: Measurement, row: Row) -> list[str]:
    return [
        f"`{row.algorithm}`",
        f"`{row.configuration}`",
        _format_area({"LUT4": row.lut4, "FF": row.ff, "RAM": row.ram, "DSP": row.dsp}),
        f"{row.mhz:.1f}",
        _format_with_target(row.gbps, measurement.target_gbps),
        _format_with_target(row.mbps_per_lut4, measurement.target_mbps_per_lut4),
        f"{row.latency_cycles / row.mhz:.2f}",
        "" if row.key_change_cycles is None else f"{row.key_change_cycles} cycles",
        f"{row.install_us:.1f}",
    ]


def _format_published_row(figure: dict[str, Any], source: dict[str, str]) -> list[str]:
    cells = [
        "",
        f"{source['name']}, {source['device']}: {figure['what']}",
        _format_area({"LUT4": figure.get("lut4", 0), "slices": figure.get("slices", 0)}),
        f"{figure['mhz']:g}" if "mhz" in figure else "",
        f"{figure['mbps'] / 1000:.3f}",
        f"{figure['mbps'] / figure['lut4']:.3f}" if "lut4" in figure else "",
        f"{figure['latency_us']:.2f}" if "latency_us" in figure else "",
        source.get("key_change", ""),
        "",
    ]
    return [cell and f"*{cell}*" for cell in cells]


def _format_area(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def _format_with_target(figure: float, target: float | None) -> str:
    if target is None:
        return f"{figure:.2f}"
    return f"{figure:.2f} ({'meets' if figure >= target else '**misses**'} {target:g})"


def _format_des_study(published: dict[str, Any], results: Results) -> str:
    lines = []
    for reference in published["des_study"]:
        if row := results.get(("des-ecb", reference["beside"])):
            thesis = [
                f"{reference[k]:,}" if k in reference else "" for k in ("slices", "mhz", "mbps")
            ]
            measured = [f"{row.lut4:,}", f"{row.ff:,}", f"{row.ram}", f"{row.mhz:.1f}"]
            lines.append([reference["rounds"], *thesis, *measured, f"{1000 * row.gbps:,.0f}"])
    thesis_headings = ["Thesis: slices", "MHz", "Mb/s"]
    measured_headings = ["Ours: LUT4", "FF", "RAM", "MHz", "Mb/s"]
    return markdown.format_table(["Rounds built", *thesis_headings, *measured_headings], lines)
