"""CUDA work goes on the current stream of the operands' device, never waits, and can be captured."""

import contextlib
import math
import subprocess
import sys

import pytest
import torch

from glass_torch import explain
from tests.support.optable import NON_BLOCKING, OPERATORS, WITH_IN_PLACE
from tests.support.optable.case import Case, differentiate
from tests.support.optable.harness import cases, deterministic_algorithms, for_each, over, temporarily
from tests.support.optable.results import (
    as_tuple,
)

pytestmark = pytest.mark.cuda

# Several milliseconds: far longer than the host needs to queue an operator.
DELAY_CYCLES = 20_000_000

MODES = over(
    "op, deterministic",
    [(op, False) for op in NON_BLOCKING] + [(op, True) for op in NON_BLOCKING if op.sums_into_shared_outputs],
)


class LateInputs:
    """Arguments that hold NaN, and index 0, until `arrive` queues copies of their values."""

    def __init__(self, case):
        self.case, self.arguments, self.cotangent = case, case.arguments(), case.cotangent()
        tensors = [
            *as_tuple(self.cotangent),
            *(self.arguments[name] for name in (*case.inputs, *case.sample.indices)),
        ]
        self._values = [(tensor, tensor.clone()) for tensor in tensors]

    def withdraw(self):
        for tensor, _ in self._values:
            tensor.fill_(math.nan if tensor.is_floating_point() else 0)

    def arrive(self):
        for tensor, values in self._values:
            tensor.copy_(values)

    def differentiate(self):
        return differentiate(self.case.op, self.arguments, self.case.names, self.cotangent)

    def check(self, result, gradients):
        self.case.check_result(result)
        self.case.check_gradients(gradients)


def never_waiting(op, samples, dtype):
    def waits(case):
        return any(step.kernel == "ATen" for step in explain(op.function, **case.arguments()).steps)

    return [case for case in cases(op, samples, dtype, "cuda") if not (op.waits_in_aten and waits(case))]


@contextlib.contextmanager
def on_stream(stream):
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        yield
    stream.synchronize()


@pytest.fixture(scope="module")
def side_stream():
    """One for all tests, because cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream()


@over("op", OPERATORS)
def test_inputs_produced_late_on_a_side_stream(op, side_stream):
    inputs = LateInputs(Case(op, op.variant(12).batched(5), torch.float32, "cuda"))
    with on_stream(side_stream):
        # Loading a kernel, on its first launch, may wait for the whole device.
        inputs.arrive()
        inputs.differentiate()
        inputs.withdraw()
    with on_stream(side_stream):
        torch.cuda._sleep(DELAY_CYCLES)
        inputs.arrive()
        outputs = inputs.differentiate()
    inputs.check(*outputs)


@pytest.fixture
def without_magma():
    """ATen gives it a batch of rectangles to factor, and it cannot be captured."""
    library = torch.backends.cuda.preferred_linalg_library
    with temporarily(library, library, "cusolver"):
        yield


@MODES
def test_a_captured_graph_follows_its_inputs(op, deterministic, side_stream, request):
    if op.name == "lu_factor_ex":
        request.getfixturevalue("without_magma")
    samples = op.smoke_samples + op.groups.get("single_1030", []) + op.groups.get("shared", [])[-1:]
    calls = {case: LateInputs(case) for case in never_waiting(op, samples, torch.float32)}
    graph = torch.cuda.CUDAGraph()
    with deterministic_algorithms(deterministic):
        with on_stream(side_stream):
            for inputs in calls.values():
                inputs.differentiate()
                inputs.withdraw()
        # The outer context restores the current stream even if the capture fails.
        with on_stream(side_stream), torch.cuda.graph(graph, stream=side_stream):
            outputs = {case: inputs.differentiate() for case, inputs in calls.items()}
    for inputs in calls.values():
        inputs.arrive()
    # The second replay finds whatever the first left in its workspaces.
    graph.replay()
    graph.replay()
    for_each(calls, lambda case: calls[case].check(*outputs[case]))


@contextlib.contextmanager
def waiting_is_an_error():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype")
@MODES
def test_nothing_waits_for_the_device(op, deterministic):
    def check(case):
        inputs = LateInputs(case)
        with deterministic_algorithms(deterministic), waiting_is_an_error():
            outputs = inputs.differentiate()
        inputs.check(*outputs)

    for_each(never_waiting(op, op.smoke_samples, torch.bfloat16), check)


@over("op", WITH_IN_PLACE)
def test_a_variant_can_be_captured(op, side_stream):
    case = Case(op, op.variant(12).batched(5), torch.float32, "cuda")
    inputs, graph = LateInputs(case), torch.cuda.CUDAGraph()
    op.in_place(**inputs.arguments)
    inputs.withdraw()
    with on_stream(side_stream), torch.cuda.graph(graph, stream=side_stream):
        op.in_place(**inputs.arguments)
    inputs.arrive()
    graph.replay()
    case.check_result(inputs.arguments[op.target])


def test_operands_on_a_device_that_is_not_current():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")

    def check(case):
        with torch.cuda.device(1):
            inputs = LateInputs(case)
        result, gradients = inputs.differentiate()
        assert {each.device.index for each in as_tuple(result)} == {1}
        assert torch.cuda.current_device() == 0
        inputs.check(result, gradients)

    samples = [(op, op.variant(n).batched(5)) for op in OPERATORS for n in (6, 64, 70)]
    for_each((Case(op, sample, torch.float32, "cuda") for op, sample in samples), check)


def test_dependent_launch_can_be_turned_off():
    """A graph shows how each kernel was launched: only a dependent one has a programmatic edge."""
    script = """if True:
        import torch, glass_torch as glass
        from cuda.bindings import runtime
        A, graph = torch.ones(9, 3, 3, device="cuda"), torch.cuda.CUDAGraph(keep_graph=True)
        with torch.cuda.graph(graph):
            cube = glass.matmul(glass.matmul(A, A), A)
        graph.replay()
        assert (cube == 9).all()
        (edge,) = runtime.cudaGraphGetEdges(graph.raw_cuda_graph(), 1)[3]
        print(int(edge.type))
    """
    pytest.importorskip("cuda.bindings.runtime")
    if torch.cuda.get_device_capability() < (9, 0) or not torch.version.cuda.startswith("13."):
        pytest.skip("needs sm_90 and CUDA 13")
    for setting in "01":
        command = ["env", f"GLASS_DEPENDENT_LAUNCH={setting}", sys.executable, "-c", script]
        assert subprocess.check_output(command, text=True).strip() == setting
