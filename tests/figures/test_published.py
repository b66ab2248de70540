"""The published figures are those of the stored runs, and the reports hide no loss or failure."""

from pathlib import Path

import pytest

from benchmarks.harness import report
from benchmarks.harness.case import Case
from benchmarks.harness.results import STORED, Environment, Result, Run
from benchmarks.libraries import report as libraries
from benchmarks.models import report as models
from benchmarks.operators import report as operators
from benchmarks.operators.workload import TARGETS, floor_bytes
from benchmarks.sweep.__main__ import findings


def make_run(*results):
    return Run("test", "a command", Environment("A card", "13.0"), list(results))


@pytest.mark.parametrize("page", report.PAGES, ids=lambda page: page.name)
def test_page_shows_the_stored_runs(page):
    assert page.read_text() == report.updated(page, report.stored_runs()), "run python -m benchmarks.report"


@pytest.mark.parametrize("run", report.stored_runs(), ids=lambda run: run.suite)
def test_every_stored_run_is_shown(run):
    assert any(report.origin(run) in page.read_text() for page in report.PAGES)


def test_stored_floors_and_targets_are_the_current_ones():
    run = Run.load(STORED / "operators-gpu.json")
    for result in run.group(None):
        floor_us = floor_bytes(result.case) / run.environment.bandwidth_bytes_per_s * 1e6
        assert (result.floor_us, result.target_over_floor) == (pytest.approx(floor_us), TARGETS[result.case])


@pytest.mark.parametrize(
    ("suite", "case", "group", "name", "time"),
    [
        ("operators", "transpose f32 1 7000x6000", None, "cublas", 124.532),
        ("operators", "gemv f32 256 6x6 backward", "with backward", "eager", 497.635),
        ("models", "kalman f32 256 backward", "small", "baseline", 12456.626),
        ("scopes", "gemv f32 1 3x3", None, "thread, staged", 88.61),
    ],
)
def test_a_run_that_0_1_saved_is_loaded(suite, case, group, name, time):
    run = Run.load(Path(__file__).with_name("saved_by_0_1") / f"{suite}.json")
    (result,) = (result for result in run.group(group) if str(result.case) == case)
    assert (run.suite, run.environment.cuda_version) == (suite, "13.0")
    assert result.times_us[name] == pytest.approx(time, abs=1e-3)


def test_a_partial_run_has_no_headline():
    fused = [
        Result(Case("a", "f32", 9, (), variants), "large", times_us={"fused": 1})
        for variants in ((), ("backward",))
    ]
    large = Result(Case("mixture", "f32", 9), "large", times_us={"glass": 1, "eager": 2})
    assert models.BLOCKS["fused headline"](make_run(*fused)) == ""
    assert libraries.BLOCKS["library headline"](make_run(large)) == ""


def test_summary_reports_losses_misses_and_failures():
    lost = Result(Case.parse("gemv f32 9 6x6"), None, 10, 1.1, {"glass": 12, "eager": 48, "compiled": 6})
    failed = Result(Case.parse("trsv f32 9 6x6"), None, 10, 1.1, {"eager": 20}, {"glass": "wrong"})
    text = operators.summary(make_run(lost, failed))
    assert "| eager PyTorch | 4.00 | 1 | 0 | 0 |" in text
    assert "| the fastest in each case | 0.50 | 1 | 0 | 1 |" in text
    assert "failed in 1 of 2 cases" in text and "meets 0 of its 2 targets" in text
    assert "misses `gemv f32 9 6x6` by 9.09%" in text


def test_a_model_has_no_speedup_unless_both_baselines_were_timed():
    def result(name, errors, *times):
        times_us = dict(zip(models.VARIANTS, times, strict=False))
        return Result(Case(name, "f32", 1000), "large", times_us=times_us, errors=errors)

    whole, partial = (
        result("a", {}, 10, 20, 25, 5, 40, 30),
        result("b", {"summed compiled": "no"}, 10, 90, 80, 5, 7),
    )
    text = models.tables(make_run(whole, partial))
    assert "| a | 1,000 | 10.0 | 20.0 | 25.0 | 5.0 | 40.0 | 30.0 | 2.00 | 6.00 |" in text
    assert "| b | 1,000 | 10.0 | 90.0 | 80.0 | 5.0 | 7.0 | failed | 8.00 |  |" in text
    assert text.endswith("| 4.00 |  |")


@pytest.mark.parametrize(
    ("glass", "eager", "losses"), [(106, 100, 1), (104, 100, 0), (3.1, 2, 1), (2.9, 2, 0)]
)
def test_a_loss_in_the_sweep_exceeds_both_margins(glass, eager, losses):
    *lines, totals = findings(
        [Result(Case.parse("gemv f32 1 2x2"), times_us={"glass": glass, "eager": eager})]
    )
    assert len(lines) == losses and f"eager PyTorch at {losses} " in totals
