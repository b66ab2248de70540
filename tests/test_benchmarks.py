import ctypes
import itertools
import os
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
import torch

from benchmarks import cublas, report, timing
from benchmarks.__main__ import main
from benchmarks.case import Case, read_targets
from benchmarks.checking import WrongResultError, check
from benchmarks.measure import make_operands, measure
from benchmarks.operands import OperandMaker
from benchmarks.results import Environment, Latency, Result, Run
from benchmarks.worker import Worker, WorkerError
from benchmarks.workloads import WORKLOADS, workload_of

CPU = torch.device("cpu")

# The copy bandwidth of the run that gave cases.csv its floors, which are rounded to 0.1 us.
H100_BYTES_PER_US = 3.034e6

RUN = Run(
    "python -m benchmarks",
    Environment("Test card", 1e12, 1, "0.1.0", "2.11.0", "13.0", "3.12.0", "2000-01-01"),
    [
        Result("gemv f32 1000 6x6", 10.0, 1.1, {"glass": 12.0, "eager": 48.0, "compiled": 6.0}),
        Result("trsv f32 1000 6x6 upper", 10.0, 1.1, {"eager": 2000.0}, {"glass": "RuntimeError: no"}),
    ],
    [Latency("gemv f32 256 6x6", "eager", 1.0, 2.0, 3.0)],
)


def prepared(text):
    workload = workload_of(Case.parse(text))
    return workload, make_operands(workload, OperandMaker(workload.case, CPU))


def small_cases():
    for operator, workload in WORKLOADS.items():
        dims = "5x3x4" if operator in ("segmented", "matmul") else "5x3"
        every_variant = " ".join(["column_major", "misaligned", "backward", *workload.variants])
        yield from (
            f"{operator} f32 9 {dims}",
            f"{operator} bf16 9 {dims}",
            f"{operator} f64 9 {dims} {every_variant}",
        )
    yield from ("transpose u8 2 5x3", "indexed f32 9 5x3x2", "gemv_t f32 1 5x3", "trsv f32 9 5x5 upper")


def test_floors_are_those_that_the_targets_were_set_against():
    targets = read_targets()
    assert len({target.case for target in targets}) == 92
    for target in targets:
        floor_us = workload_of(target.case).floor_bytes() / H100_BYTES_PER_US
        assert floor_us == pytest.approx(target.h100_floor_us, abs=0.06), target.case


def test_backward_floor_counts_each_tensor_once_a_pass():
    A, x, y = 10 * 6 * 4 * 4, 10 * 4 * 4, 10 * 6 * 4
    assert workload_of(Case.parse("gemv f32 10 6x4 backward")).floor_bytes() == 3 * A + 3 * x + 2 * y


def test_scaling_down_keeps_small_dims_and_shrinks_the_data():
    for case in (target.case for target in read_targets()):
        assert case.scaled_down(1) == case
        scaled = case.scaled_down(16)
        assert max(case.dims) > 128 or scaled.dims == case.dims
        assert workload_of(scaled).floor_bytes() < workload_of(case).floor_bytes() / 3


def test_case_round_trips_through_text():
    assert str(Case.parse("trsv f64 auto 8x8 upper backward")) == "trsv f64 500000 8x8 upper backward"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gemv f32 6x6", "expected 'OPERATOR"),
        ("gemm f32 1 6x6", "unknown operator"),
        ("gemv f8 1 6x6", "unknown dtype"),
        ("gemv f32 0 6x6", "positive batch"),
        ("gemv f32 1 6x6 sideways", "unknown variant"),
        ("gemv f32 1 6x6 upper", "gemv has no variant 'upper'"),
        ("segmented f32 1 6x6", "MxNxS"),
    ],
)
def test_bad_case_is_explained(text, message, capsys):
    with pytest.raises(SystemExit):
        main(["--case", text])
    assert message in capsys.readouterr().err


def test_variants_shape_the_operands():
    _, (A, x) = prepared("gemv f32 7 5x3 column_major misaligned shared")
    assert (A.shape, A.stride()) == ((5, 3), (1, 5))
    assert A.data_ptr() % 16 == x.data_ptr() % 16 == 4


@pytest.mark.parametrize("text", list(small_cases()))
def test_glass_agrees_with_the_reference_and_is_timed(text, device):
    result = measure(Case.parse(text), device, peers=[])
    assert result.errors == {}
    assert result.over_floor > 0


@pytest.mark.parametrize("text", list(small_cases()))
def test_peers_compute_what_glass_does(text):
    workload, operands = prepared(text)
    expected = workload.glass(*operands)
    tolerance = 0.05 if expected.dtype == torch.bfloat16 else 1e-5
    for peer in filter(None, [workload.eager, workload.fusable(), workload.mv()]):
        torch.testing.assert_close(peer(*operands), expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("item", [0, -1])
@pytest.mark.parametrize("error", [1e-3, float("nan")])
def test_check_notices_one_wrong_element_at_either_end(item, error):
    workload, operands = prepared("gemv f32 10000 3x3")

    def wrong(A, x):
        result = workload.eager(A, x)
        result[item, 1] += error
        return result

    with pytest.raises(WrongResultError, match="the result is off"):
        check(workload, wrong, operands)


def test_check_notices_a_lost_gradient():
    workload, operands = prepared("gemv f32 100 3x3 backward")
    with pytest.raises(WrongResultError, match="gradient 1 is off"):
        check(workload, lambda A, x: workload.eager(A, x.detach()), operands)


def test_wrong_result_is_not_timed_but_its_peers_are(monkeypatch):
    monkeypatch.setattr(WORKLOADS["gemv"], "glass", lambda self, A, x: x)
    result = measure(Case.parse("gemv f32 10 3x3"), CPU, peers=["eager"])
    assert list(result.times_us) == ["eager"]
    assert result.errors["glass"].startswith("WrongResultError")


def cublas_cases():
    flags = ["column_major", "upper", "transpose", "unitriangular"]
    for chosen in itertools.product([False, True], repeat=len(flags)):
        yield " ".join(["trsv f64 1 5x5", *itertools.compress(flags, chosen)])
    for dims, layout in itertools.product(["5x3", "1x4", "4x1"], ["", " column_major"]):
        yield f"transpose f64 1 {dims}{layout}"


def by_columns(pointer, rows, columns, leading):
    assert leading >= rows
    memory = (ctypes.c_double * (leading * columns)).from_address(pointer.value)
    return torch.frombuffer(memory, dtype=torch.float64).view(columns, leading).mT[:rows]


def host_geam(handle, transa, transb, m, n, alpha, A, lda, beta, B, ldb, C, ldc):
    assert (beta[0], transb, B.value, ldb) == (0, 0, C.value, ldc)
    source = by_columns(A, n, m, lda).mT if transa else by_columns(A, m, n, lda)
    by_columns(C, m, n, ldc).copy_(alpha[0] * source)
    return 0


def host_trsv(handle, uplo, trans, diag, n, A, lda, x, incx):
    assert incx == 1
    matrix, vector = by_columns(A, n, n, lda), by_columns(x, n, 1, n)
    triangle = matrix.triu() if uplo else matrix.tril()
    if diag:
        triangle.fill_diagonal_(1)
    vector.copy_(torch.linalg.solve(triangle.mT if trans else triangle, vector))
    return 0


@pytest.mark.parametrize("text", list(cublas_cases()))
def test_cublas_peer_follows_the_blas_conventions(text, monkeypatch):
    library = SimpleNamespace(cublasDgeam=host_geam, cublasDtrsv_v2=host_trsv)
    monkeypatch.setattr(cublas, "_library", lambda: library)
    monkeypatch.setattr(torch.cuda, "current_blas_handle", lambda: 0)
    workload, operands = prepared(text)
    torch.testing.assert_close(workload.cublas()(*operands), workload.eager(*operands))


@pytest.mark.cuda
@pytest.mark.parametrize("text", ["transpose f32 1 50x30", "trsv f32 1 50x50", "trsv f64 1 50x50 upper"])
def test_cublas_peer_is_right_and_can_be_captured(text):
    result = measure(Case.parse(text), "cuda", peers=["cublas"])
    assert (set(result.times_us), result.errors) == ({"glass", "cublas"}, {})


@pytest.mark.parametrize("text", ["trsv f32 2 5x5", "trsv f32 1 5x5 backward", "transpose bf16 1 5x3"])
def test_cublas_peer_is_skipped_where_it_has_no_routine(text):
    assert workload_of(Case.parse(text)).cublas() is None


def test_cublas_peer_is_skipped_without_the_library(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "0.0")
    monkeypatch.setattr(cublas, "_library", cublas._library.__wrapped__)
    assert workload_of(Case.parse("trsv f32 1 5x5")).cublas() is None


def test_crash_in_cublas_costs_no_other_figure(monkeypatch):
    def call(self, function, names, *arguments):
        if "cublas" in names:
            raise WorkerError("the process died")
        return function(names, *arguments)

    monkeypatch.setattr(Worker, "call", call)
    result = Worker(timeout_s=1).measure(Case.parse("trsv f32 1 5x5"), CPU, ["cublas", "eager"])
    assert (set(result.times_us), result.errors) == ({"glass", "eager"}, {"cublas": "the process died"})


def test_times_are_microseconds_a_call():
    assert 2_000 <= timing.device_time([lambda: time.sleep(0.002)] * 4, CPU) < 200_000


def test_worker_outlives_a_crash():
    with closing(Worker(timeout_s=120)) as worker:
        with pytest.raises(WorkerError, match="died"):
            worker.call(os._exit, 1)
        assert worker.call(abs, -2) == 2


def test_worker_gives_up_on_a_hang():
    with closing(Worker(timeout_s=0.1)) as worker, pytest.raises(WorkerError, match="no answer"):
        worker.call(time.sleep, 60)


@pytest.mark.slow
def test_command_line_saves_a_run_and_survives_a_failing_case(device, tmp_path, capsys):
    path = tmp_path / "run.json"
    selection = ["--case", "gemv u8 1 2x2", "gemv f32 1 9x9", "--latency", "--peers", "eager", "mv"]
    assert main([*selection, "--device", device, "--json", str(path)]) == 1
    assert "glass FAILED" in capsys.readouterr().out

    run = Run.load(path)
    assert run.environment.torch_version == torch.__version__
    assert "glass" in run.results[0].errors
    assert set(run.results[1].times_us) == {"glass", "eager", "mv"}
    assert {row.mode for row in run.latencies} >= {"eager", "with backward"}


def test_summary_owns_up_to_failures_and_losses():
    failures, targets, eager, best = RUN.summary()
    assert failures == "glass failed in 1 of 2 cases."
    assert targets == "Of 1 targets, 0 are met and 1 are met to within 25%."
    assert "4.00 times" in eager and eager.endswith("slower in 0.")
    assert "0.50 times" in best and best.endswith("slower in 1.")


def test_report_rewrites_only_its_part_of_the_page(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    page = tmp_path / "page.md"
    page.write_text(f"before\n{report.BEGIN}\nstale\n{report.END}\nafter\n")
    RUN.save(tmp_path / "run.json")
    monkeypatch.setattr(sys, "argv", ["report", str(tmp_path / "run.json"), "--page", str(page)])
    report.main()

    text = page.read_text()
    assert text.startswith(f"before\n{report.BEGIN}\nTest card") and text.endswith(f"{report.END}\nafter\n")
    assert "stale" not in text
    assert "Targets missed: `gemv f32 1000 6x6` by 9.1%." in text
    assert "torch.compile is within 5% of glass, or ahead, in 1 of its 1 cases (1 gemv)." in text
    assert "takes 0.50 of glass's time" in text and "eager PyTorch is within" not in text
    assert "| gemv | f32 | 1,000 | 6x6 | 10.0 | 12.0 | 1.20 | 1.10 | 48.0 | 6.0 |  |" in text
    assert "| trsv upper | f32 | 1,000 | 6x6 | 10.0 | failed |  | 1.10 | 2,000 |" in text
    assert (tmp_path / "page.png").read_bytes().startswith(b"\x89PNG")


def test_report_refuses_a_page_without_markers():
    with pytest.raises(ValueError, match="needs a line"):
        report.replace_between_markers("# Performance\n", "table")
