"""What is timed is the right computation, and a wrong result gets no time."""

import itertools
import time

import pytest
import torch

from benchmarks.harness import clock
from benchmarks.harness.case import Case
from benchmarks.harness.check import WrongResultError
from benchmarks.harness.pool import Job
from benchmarks.libraries import __main__ as libraries
from benchmarks.models import jobs
from benchmarks.operators.measure import check, make_sets, measure
from benchmarks.operators.workload import BUILDERS, OPERATORS, Traffic, Workload, floor_bytes, workload_of
from benchmarks.scopes.__main__ import as_run
from examples import quadruped

CPU = torch.device("cpu")


def small_cases():
    for name, operator in OPERATORS.items():
        dims = (5, 5) if operator.dims == "square" else operator.swept_dims(5, 3)
        yield from (Case(name, dtype, 9, dims) for dtype in ("f32", "bf16"))
        yield Case(name, "f64", 9, dims, ("column_major", "misaligned", "backward", *operator.variants))
    texts = "transpose u8 2 5x3", "indexed f32 9 5x3x2", "gemv_t f32 1 5x3", "trsv f32 9 5x5 upper"
    yield from map(Case.parse, texts)


def cublas_cases():
    flags = ["column_major", "upper", "transpose", "unitriangular"]
    for chosen in itertools.product([False, True], repeat=len(flags)):
        yield Case("trsv", "f64", 1, (50, 50), tuple(itertools.compress(flags, chosen)))
    for dims, variants in itertools.product([(50, 30), (1, 4), (4, 1)], [(), ("column_major",)]):
        yield Case("transpose", "f32", 1, dims, variants)


@pytest.mark.parametrize("case", list(small_cases()), ids=str)
def test_glass_is_timed_and_its_peers_compute_the_same(case, device):
    result = measure(case, torch.device(device), ["glass"])
    assert result.errors == {} and result.over_floor() > 0

    workload, (operands,) = workload_of(case), make_sets(case, CPU, most=1)
    expected = workload.comparable(workload.glass(*operands))
    tolerance = 0.05 if case.dtype == "bf16" else 1e-5
    for peer in filter(None, [workload.eager, workload.fusable, workload.mv]):
        torch.testing.assert_close(
            workload.comparable(peer(*operands)), expected, atol=tolerance, rtol=tolerance
        )


@pytest.mark.cuda
@pytest.mark.parametrize("case", list(cublas_cases()), ids=str)
def test_cublas_peer_is_right_and_can_be_captured(case):
    result = measure(case, torch.device("cuda"), ["cublas"])
    assert (list(result.times_us), result.errors) == (["cublas"], {})


def test_backward_floor_counts_each_tensor_once_a_pass():
    A, x, y = 10 * 6 * 4 * 4, 10 * 4 * 4, 10 * 6 * 4
    assert floor_bytes(Case.parse("gemv f32 10 6x4 backward")) == 3 * A + 3 * x + 2 * y


def test_variants_shape_the_operands():
    ((A, x),) = make_sets(Case.parse("gemv f32 7 5x3 column_major misaligned shared"), CPU, most=1)
    assert (A.shape, A.stride()) == ((5, 3), (1, 5))
    assert A.data_ptr() % 16 == x.data_ptr() % 16 == 4


@pytest.mark.parametrize("timer", [clock.device_time, clock.quick_time])
def test_times_are_microseconds_a_call(timer):
    assert 2_000 <= timer([lambda: time.sleep(0.002)] * 4, CPU) < 200_000


@pytest.mark.parametrize("item", [0, -1])
@pytest.mark.parametrize("error", [1e-3, float("nan")])
def test_one_wrong_element_is_noticed_at_either_end(item, error):
    case = Case.parse("gemv f32 10000 3x3")
    (operands,) = make_sets(case, CPU, most=1)
    result = workload_of(case).eager(*operands)
    result[item, 1] += error
    with pytest.raises(WrongResultError, match="the result is off"):
        check(case, lambda *_: result, operands)


def test_a_lost_gradient_is_not_timed_but_a_right_peer_is(monkeypatch):
    """The operator has two results, so it is checked through `comparable`."""
    workload = Workload(
        operands=lambda make: (make.dense(9, 3, 3), make.dense(9, 3, 3)),
        glass=lambda A, B: (2 * A, (3 * B).detach()),
        eager=lambda A, B: (2 * A, 3 * B),
        traffic=Traffic(1, 1),
        comparable=sum,
    )
    monkeypatch.setitem(BUILDERS, "gemv", lambda problem: workload)
    result = measure(Case.parse("gemv f32 9 3x3 backward"), CPU, ["glass", "eager"])
    assert list(result.times_us) == ["eager"]
    assert "gradient 1 is off" in result.errors["glass"]


def test_a_wrong_model_is_refused(monkeypatch):
    monkeypatch.setattr(quadruped, "with_glass", lambda *inputs: 1.001 * quadruped.with_torch(*inputs))
    with pytest.raises(WrongResultError, match="the result"):
        jobs.measure(Job(Case("quadruped", "f32", 5), "glass", CPU))


@pytest.mark.parametrize("error", [0.01, float("nan")])
def test_a_wrong_library_step_is_refused(error):
    actual = torch.ones(1000)
    actual[:2] += error
    with pytest.raises(WrongResultError, match="differs from PyTorch's"):
        libraries.check([actual], [torch.ones(1000)])


def test_a_wrong_scope_is_refused():
    with pytest.raises(SystemExit, match="Wrong results"):
        as_run({"results": [{"correct": False}]}, "a command")
