"""Throughput against area, for docs/fpga/figures.md."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Literal

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

import cache
from description import HW
from results import Results, Row

PATH = HW.parent / "docs/fpga/throughput-area.svg"
MEASURED_COLOR, PUBLISHED_COLOR, SERIAL_COLOR = "#0072b2", "#777777", "#d55e00"


@dataclass(frozen=True)
class Point:
    slices: int
    gbps: float
    label: str


@dataclass(frozen=True)
class Plot:
    cores: list[Point]
    papers: list[Point]
    # By architecture: the measured points and the published ones.
    idea: dict[str, tuple[list[Point], list[Point]]]

    @classmethod
    def from_results(cls, published: dict[str, Any], results: Results) -> Plot:
        def make_point(row: Row, label: str) -> Point:
            # A slice holds two LUT4s and two flip-flops, on the ECP5 as on the papers' Virtexes.
            return Point(max(row.lut4, row.ff) // 2, row.gbps, label)

        def get_scaling_points(architecture: dict[str, Any]) -> tuple[list[Point], list[Point]]:
            rows = (results[architecture["algorithm"], name] for name in architecture["ours"])
            reference = (Point(slices, mbps / 1000, "") for slices, mbps in architecture["theirs"])
            return [make_point(row, f"{row.dsp} DSP") for row in rows], list(reference)

        labels = published["plotted"]
        return cls(
            cores=[
                make_point(results[name, design], label) for label, (name, design) in labels.items()
            ],
            papers=[
                Point(reference["slices"], reference["mbps"] / 1000, reference["plotted"])
                for reference in published["figures"]
                if "plotted" in reference
            ],
            idea={
                name: get_scaling_points(entry) for name, entry in published["idea_scaling"].items()
            },
        )

    def compute_digest(self) -> str:
        """Returns the digest embedded in the SVG, so that a test can check it without drawing."""
        return cache.compute_digest(json.dumps(asdict(self)).encode())

    def draw(self) -> None:
        with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
            figure = Figure(figsize=(10, 4.6), layout="constrained")
            left, right = figure.subplots(1, 2, sharey=True)
            _draw_series(left, self.cores, "ours: ECP5-85F, routed", "o", MEASURED_COLOR)
            _draw_series(left, self.papers, "the papers': Virtex", "s", PUBLISHED_COLOR)
            for (name, (measured, reference)), color in zip(
                self.idea.items(), (MEASURED_COLOR, SERIAL_COLOR), strict=True
            ):
                _draw_series(right, measured, f"{name}, ours, routed", "o-", color)
                _draw_series(right, reference, f"{name}, the paper's", "s:", color)
            _configure_axes(left, "Every core", "upper left")
            _configure_axes(right, "IDEA, scaled up", "lower right")
            left.set_ylabel("Gb/s")
            figure.savefig(PATH, metadata={"Date": None, "Identifier": self.compute_digest()})


def _draw_series(axes: Axes, points: list[Point], name: str, style: str, color: str) -> None:
    axes.loglog([p.slices for p in points], [p.gbps for p in points], style, c=color, label=name)
    for point in points:
        position, text_offset = (point.slices, point.gbps), (-5, 0)
        axes.annotate(
            point.label, position, text_offset, textcoords="offset points", c=color, ha="right"
        )


def _configure_axes(
    axes: Axes, title: str, legend_location: Literal["upper left", "lower right"]
) -> None:
    axes.set(title=title, xlabel="Slices, without block RAM and multipliers", xlim=(700, 20_000))
    axes.set_xticks([1000, 2000, 5000, 10_000])
    axes.set_yticks([0.1, 0.2, 0.5, 1, 2, 5, 10, 20])
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend(loc=legend_location)
