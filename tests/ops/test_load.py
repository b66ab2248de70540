"""Many threads, many calls, and no memory left."""

import contextlib
import ctypes
import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.support.optable import NON_BLOCKING, OPERATORS, WITH_IN_PLACE
from tests.support.optable.bounds import assert_same_bits
from tests.support.optable.case import Case, differentiate
from tests.support.optable.harness import cases, deterministic_algorithms, for_each, over
from tests.support.optable.results import (
    map_results,
)

THREADS = 8
CALLS = 100_000
# If one operator leaked malloc's smallest block on every call, the total would be twice this.
HOST_BYTES_THAT_MAY_STAY = 128 * 1024


def samples_with_workspaces(op):
    """Sums that are split among blocks, chains of panels, and segments that are sorted or grouped."""
    groups = ("skinny", "single_1030", "collisions", "few_matrices")
    return [sample for group in groups for sample in op.groups.get(group, [])[:2]]


class Call:
    """A case with its arguments on the device. Calling it gives the result and every gradient."""

    def __init__(self, case):
        self.case, self.arguments, self.cotangent = case, case.arguments(), case.cotangent()

    def __repr__(self):
        return repr(self.case)

    def __call__(self):
        result, gradients = differentiate(self.case.op, self.arguments, self.case.names, self.cotangent)
        return {"the result": result} | {f"the gradient of {name}": each for name, each in gradients.items()}


def assert_same_outputs(actual, expected):
    for what in expected:
        assert_same_bits(actual[what], expected[what], what)


@contextlib.contextmanager
def own_stream(device):
    if device == "cpu":
        yield
        return
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        yield
    stream.synchronize()


@over("op", OPERATORS)
def test_eight_threads_give_the_bits_of_one(op, device):
    # The bits of cuSOLVER's singular vectors depend on the thread.
    orders = (6, 17, 32) if op.waits_in_aten and device == "cuda" else (6, 33, 64)
    samples = [op.variant(n, turn).batched(33) for turn, n in enumerate(orders)]
    samples += samples_with_workspaces(op)
    calls = [Call(case) for case in cases(op, samples, torch.float32, device)]
    start = threading.Barrier(THREADS)

    def run_all(thread):
        # Each begins elsewhere, so that different problems are in flight at once.
        first = thread % len(calls)
        with own_stream(device):
            start.wait(timeout=60)
            return {call: call() for call in calls[first:] + calls[:first]}

    with deterministic_algorithms():
        expected = {call: call() for call in calls}
        if device == "cuda":
            torch.cuda.synchronize()
        with ThreadPoolExecutor(THREADS) as pool:
            runs = list(pool.map(run_all, range(THREADS)))
    for outputs in runs:
        for_each(calls, lambda call, outputs=outputs: assert_same_outputs(outputs[call], expected[call]))


@pytest.mark.cuda
@over("op", [op for op in OPERATORS if samples_with_workspaces(op)])
def test_two_graphs_replayed_at_once_share_no_workspace(op):
    """Both are captured on one stream, so that even a workspace for each stream would show."""
    samples, capturing = samples_with_workspaces(op), torch.cuda.Stream()
    graphs = []
    for edit in (
        (lambda name, tensor: tensor),
        (lambda name, tensor: tensor * (1 + tensor.is_floating_point())),
    ):
        calls = [Call(case) for case in cases(op, samples, torch.float32, "cuda", edit=edit)]
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(capturing):
            for call in calls:
                call.case.op(**call.arguments)
        with torch.cuda.graph(graph, stream=capturing):
            results = {call: call.case.op(**call.arguments) for call in calls}
        graphs.append((graph, torch.cuda.Stream(), results, []))

    for _, stream, _, _ in graphs:
        # Holds both streams back until every replay is queued.
        with torch.cuda.stream(stream):
            torch.cuda._sleep(20_000_000)
    for _ in range(5):
        for graph, stream, results, replays in graphs:
            with torch.cuda.stream(stream):
                graph.replay()
                replays += [(call.case, map_results(torch.clone, result)) for call, result in results.items()]
    torch.cuda.synchronize()
    for *_, replays in graphs:
        for_each(replays, lambda replay: replay[0].check_result(replay[1]))


class MallocInfo(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = [("fields", ctypes.c_size_t * 10)]

    @classmethod
    def bytes_in_use(cls):
        mallinfo2 = ctypes.CDLL(None).mallinfo2
        mallinfo2.restype = cls
        fields, hblkhd, uordblks = mallinfo2().fields, 4, 7
        return fields[hblkhd] + fields[uordblks]


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33")
def test_memory_stays_flat(device):
    calls = [Call(Case(op, op.tiny[0].batched(2), torch.float32, device)) for op in NON_BLOCKING]

    def in_use_after(count):
        for index in range(count):
            calls[index % len(calls)]()
        gc.collect()
        if device == "cuda":
            torch.cuda.synchronize()
        on_device = torch.cuda.memory_allocated() if device == "cuda" else 0
        return MallocInfo.bytes_in_use(), sys.getallocatedblocks(), on_device

    before, after = in_use_after(CALLS // 20), in_use_after(CALLS)
    host_bytes, python_objects, device_bytes = (new - old for old, new in zip(before, after, strict=True))
    assert host_bytes < HOST_BYTES_THAT_MAY_STAY
    assert python_objects < 1000
    assert device_bytes <= 0


def assert_unchanged(case, arguments):
    for name, original in case.inputs.items():
        assert torch.equal(arguments[name].cpu(), original), f"{name} was written"


@over("op", OPERATORS)
def test_a_result_too_large_for_any_memory(op, device):
    case = Case(op, op.tiny[0], torch.float32, device)
    arguments = case.arguments(poison=False)
    expanded = {name: arguments[name].expand(2**54, *arguments[name].shape) for name in case.inputs}
    with pytest.raises(torch.OutOfMemoryError if device == "cuda" else RuntimeError, match="allocate"):
        op(**arguments | expanded)
    assert_unchanged(case, arguments)
    case.check_result(op(**arguments))


@contextlib.contextmanager
def no_device_memory():
    """Cached blocks belong to a stream, and no other test uses one of this priority."""
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-9)
    try:
        with torch.cuda.stream(torch.cuda.Stream(priority=-1)):
            yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
        torch.cuda.synchronize()


@pytest.mark.cuda
def test_a_variant_that_gets_no_workspace_leaves_its_target_whole():
    refused = []

    def check(case):
        arguments = case.arguments(poison=False)
        try:
            with deterministic_algorithms(), no_device_memory():
                case.op.in_place(**arguments)
        except torch.OutOfMemoryError:
            refused.append(case.op.name)
            assert_unchanged(case, arguments)
            case.op.in_place(**arguments)
        case.bounds.check(arguments[case.op.target], "target")

    def writable_cases():
        for op in WITH_IN_PLACE:
            for sample in samples_with_workspaces(op) + op.groups.get("shared", [])[5:6]:
                if op.target in sample.operands and sample.operands[op.target].batch == sample.batch:
                    yield from (Case(op, sample, dtype, "cuda") for dtype in (torch.float32, torch.bfloat16))

    for_each(writable_cases(), check)
    assert {"trsv", "gemv_segmented"} <= set(refused), "nothing ran out of memory"
