import time

import pytest
import torch

from benchmarks import timing
from benchmarks.case import DTYPES, VARIANTS
from benchmarks.measure import QUICK, describe_environment, measure
from benchmarks.results import Result, Run
from benchmarks.sweep.__main__ import main
from benchmarks.sweep.axes import AXES, Points
from benchmarks.sweep.findings import findings, loses
from benchmarks.worker import Worker, WorkerError
from benchmarks.workloads import WORKLOADS, workload_of

SIZE = 128_000_000


def timed(case, glass, eager):
    return Result(case, 1.0, times_us={"glass": glass, "eager": eager}, axis="n")


@pytest.mark.parametrize("operator", WORKLOADS)
def test_axes_cover_every_order_batch_dtype_and_variant(operator):
    cases = {axis: list(make(Points(operator, SIZE))) for axis, make in AXES.items()}
    everything = [case for group in cases.values() for case in group]
    assert {case.dims[0] for case in cases["n"]} > set(range(1, 131))
    assert {case.batch for case in cases["batch"]} == {10**power for power in range(8)}
    assert {case.dtype for case in everything} >= set(DTYPES) - {"u8"}
    wanted = set(filter(WORKLOADS[operator].has_variant, VARIANTS)) - {"backward"}
    swept = {variant for case in everything for variant in case.variants}
    assert swept == (wanted - {"transpose"} if "gemv" in operator else wanted)

    assert all(workload_of(case).floor_bytes() <= 17 * SIZE for case in everything)
    assert all(0.6 * SIZE < workload_of(case).floor_bytes() < 1.01 * SIZE for case in cases["n"])


@pytest.mark.parametrize("operator", WORKLOADS)
def test_each_axis_can_be_measured(operator, device):
    firsts = [case for make in AXES.values() if (case := next(make(Points(operator, 10_000)), None))]
    for case in firsts:
        result = measure(case, device, [], QUICK)
        assert result.errors == {}
        assert result.over_floor > 0


def test_quick_times_are_microseconds_a_call():
    assert 2_000 <= timing.quick_time([lambda: time.sleep(0.002)] * 4, torch.device("cpu")) < 200_000


@pytest.mark.parametrize(
    ("glass", "eager", "lost"), [(106, 100, True), (104, 100, False), (3.1, 2, True), (2.9, 2, False)]
)
def test_a_loss_exceeds_both_margins(glass, eager, lost):
    assert loses(timed("gemv f32 1 2x2", glass, eager)) == lost


def test_findings_list_the_worst_loss_first_and_every_failure():
    broken = Result("gemv f32 1 5x5", 1.0, None, {"eager": 1.0}, {"glass": "RuntimeError: no"}, "batch")
    results = [timed("gemv f32 1 2x2", 20, 10), timed("gemv f32 1 3x3", 5, 10), broken]
    worst, second, failure, totals = findings([*results, timed("gemv f32 1 4x4", 40, 10)])
    assert "4x4" in worst and worst.endswith("4.00x")
    assert "2x2" in second
    assert failure.endswith("5x5  glass FAILED: RuntimeError: no")
    assert totals.startswith("Of 4 points") and "at 2 and fails at 1." in totals


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--megabytes", "0"], "must be positive"),
        (["--axis", "batch", "--chart", "a.png"], "needs the axis n"),
    ],
)
def test_bad_arguments_are_explained(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err


def test_interrupted_sweep_leaves_its_points(tmp_path, monkeypatch):
    def measure_until_interrupted(self, case, *_):
        if case.dims[0] > 1:
            raise KeyboardInterrupt
        return timed(str(case), 1, 2)

    monkeypatch.setattr(Worker, "call", lambda self, function, *arguments: function(*arguments))
    monkeypatch.setattr(Worker, "measure", measure_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        main(["--operator", "gemv", "--device", "cpu", "--json", str(tmp_path / "sweep.json")])
    assert len(Run.load(tmp_path / "sweep.json").results) == 1


def test_axis_that_keeps_crashing_is_given_up(monkeypatch, capsys):
    def call(self, function, *arguments):
        if function is describe_environment:
            return function(*arguments)
        raise WorkerError("the process died")

    monkeypatch.setattr(Worker, "call", call)
    assert main(["--operator", "gemv", "--axis", "n", "dtype", "--device", "cpu"]) == 1
    output = capsys.readouterr().out
    assert output.count("glass FAILED: the process died") == 4
    assert "Skipping the rest of the axis n of gemv" in output


@pytest.mark.slow
def test_command_line_saves_a_sweep_that_can_be_listed_and_drawn_later(device, tmp_path, capsys):
    saved, chart = tmp_path / "sweep.json", tmp_path / "sweep.png"
    selection = ["--operator", "gemv", "--axis", "n", "shared", "--megabytes", "0.1"]
    assert main([*selection, "--device", device, "--json", str(saved)]) == 0
    listing = capsys.readouterr().out
    results = Run.load(saved).results
    assert {result.axis for result in results} == {"n", "shared"}
    assert all(set(result.times_us) == {"glass", "eager"} for result in results)

    pytest.importorskip("matplotlib")
    assert main(["--load", str(saved), "--chart", str(chart)]) == 0
    assert capsys.readouterr().out == listing
    assert chart.read_bytes().startswith(b"\x89PNG")
