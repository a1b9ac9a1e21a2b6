"""results.json is complete, and the docs match it. hw/synthesise regenerates both."""

import dataclasses

import pytest

import figures
import markdown
import measurements
import plot
import results
from measurements import Measurement
from plot import Plot
from results import Row

PLAN = measurements.load_plan()


def test_every_measurement_has_its_row():
    expected = [(row.algorithm, row.configuration) for row in PLAN.measurements]
    assert list(results.load_results()) == expected, "run hw/synthesise"


def test_rate_matches_clock_and_cycles_per_byte():
    for row in results.load_results().values():
        assert row.gbps == results.compute_gbps(row.mhz, row.cycles_per_byte)


def test_the_docs_tables_match_the_results():
    page = figures.PAGE.read_text()
    regenerated = markdown.replace_tables(page, figures.build_tables(PLAN, results.load_results()))
    assert page == regenerated, "run hw/synthesise --tables-only"


def test_the_plot_matches_the_results():
    digest = Plot.from_results(figures.load_published(), results.load_results()).compute_digest()
    assert digest in plot.PATH.read_text(), "run hw/synthesise --tables-only"


def test_every_published_figure_has_a_measured_row():
    compared = {
        (figure["algorithm"], figure["beside"]) for figure in figures.load_published()["figures"]
    }
    assert compared <= set(results.load_results())


@pytest.mark.parametrize(
    ("change", "met"),
    [
        ({}, [True, True]),
        ({"lut4": 4001}, [True, False]),
        ({"gbps": 1.999}, [False, False]),
        ({"install_cycles": 10_001}, [True, True, False]),
        ({"key_change_cycles": 1}, [True, True, False]),
    ],
)
def test_a_target_is_missed_by_any_shortfall(change, met):
    measurement = Measurement("hmac-md5", "md5_fast", target_gbps=2, target_mbps_per_lut4=0.5)
    row = Row(
        "hmac-md5",
        "md5_fast",
        4000,
        0,
        0,
        0,
        125,
        0.5,
        results.compute_gbps(125, 0.5),
        1,
        10_000,
        0,
    )
    outcomes = results.check_targets(measurement, dataclasses.replace(row, **change))
    assert [is_met for is_met, _ in outcomes] == met
