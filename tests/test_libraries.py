"""The suite of public libraries checks what it times, and publishes the figures of its stored runs."""

import json
from pathlib import Path

import pytest
import torch

from benchmarks.libraries import measure, report
from benchmarks.libraries.__main__ import main

ROOT = Path(__file__).parents[1]


def stored_run(name):
    return json.loads((ROOT / "benchmarks" / "libraries" / f"{name}.json").read_text())


def test_a_workload_that_needs_no_library_is_measured(device, tmp_path):
    main(["--workload", "mixture", "--device", device, "--json", str(tmp_path / "run.json")])
    run = json.loads((tmp_path / "run.json").read_text())
    assert [result["workload"] for result in run["results"]] == ["mixture"]
    assert all(report.mean_speedup(run, size) > 0 for size in report.SIZES)


@pytest.mark.parametrize("error", [0.01, float("nan")])
def test_a_wrong_result_is_refused(error):
    expected = torch.ones(1000)
    actual = expected.clone()
    actual[:2] += error
    with pytest.raises(AssertionError, match="differs from PyTorch's"):
        measure.check([actual], [expected])


def test_the_published_figures_are_the_stored_ones():
    assert all(report.render(stored_run(name)) in report.PAGE.read_text() for name in ("h100", "cpu"))
    readme = (ROOT / "README.md").read_text()
    assert all(
        f"**{report.mean_speedup(stored_run('h100'), size):.2f} times**" in readme for size in report.SIZES
    )
