"""Each suite's command runs, and saves a run that can be loaded."""

import importlib
import json
import shlex

import pytest

from benchmarks.harness.results import Run

pytestmark = pytest.mark.slow


def run_command(module, arguments, device, tmp_path):
    main = importlib.import_module(f"{module}.__main__").main
    status = main([*shlex.split(arguments), "--device", device, "--json", str(tmp_path / "run.json")])
    return status, Run.load(tmp_path / "run.json")


@pytest.mark.parametrize(
    ("suite", "arguments", "timed"),
    [
        ("sweep", "--operator gemv --axis flags shared --megabytes 0.1", {"glass", "eager"}),
        ("models", "--example lqr --size small --variant twin --profile twin", {"baseline"}),
        ("libraries", "--workload mixture", {"glass", "eager"}),
        ("rewrites", "rerouting --only baddbmm --dtype f32", {"glass", "eager"}),
    ],
)
def test_suite_saves_its_times(suite, arguments, timed, device, tmp_path):
    status, run = run_command(f"benchmarks.{suite}", arguments, device, tmp_path)
    assert not status and run.suite == suite and run.results
    assert all(set(result.times_us) == timed for result in run.results)


@pytest.mark.parametrize(
    ("arguments", "keys"),
    [
        ("rerouting --only baddbmm --dtype f32", "form dtype n batch backward rerouted pytorch_us glass_us"),
        ("overhead", "call outside_us inside_us after_us"),
        (
            "fusion --only 'gemv small' --variant opaque lowered --seconds 0",
            "operator model dtype size backward opaque_us lowered_us",
        ),
    ],
    ids=["rerouting", "overhead", "fusion"],
)
def test_rewrites_print_only_json_with_the_released_keys(arguments, keys, device, tmp_path, capsys):
    _, run = run_command("benchmarks.rewrites", arguments, device, tmp_path)
    lines = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert len(lines) == len(run.results) > 0
    assert all(set(line) == set(keys.split()) for line in lines)


def test_a_failing_operator_is_recorded_and_the_run_goes_on(device, tmp_path):
    arguments = "--case 'gemv u8 1 2x2' 'gemv f32 1 9x9' --latency --peers eager mv"
    status, run = run_command("benchmarks", arguments, device, tmp_path)
    assert status == 1 and "glass" in run.results[0].errors
    assert set(run.results[1].times_us) == {"glass", "eager", "mv"}
    assert all(len(run.group(mode)) == 2 for mode in ("eager", "with backward"))
