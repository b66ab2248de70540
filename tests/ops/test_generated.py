"""Generated shapes, layouts and flags, against the table's references and bounds.

A run is short and seeded. `make search` sets GLASS_TEST_CASES, for a long search from a new seed.
"""

import math
import os

import pytest
import torch
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

import glass_torch
from tests.support.optable import OPERATORS, WITH_IN_PLACE
from tests.support.optable.bounds import assert_same_bits
from tests.support.optable.case import differentiate
from tests.support.optable.harness import deterministic_algorithms, over
from tests.support.optable.in_place import GUARD
from tests.support.optable.layouts import place, view_like, whole_buffer
from tests.support.optable.results import (
    as_tuple,
    map_results,
)
from tests.support.optable.strategies import (
    ELEMENT_BUDGET,
    batches,
    extent_lists,
    generated_cases,
    generators,
    in_a_random_layout,
    random_layout,
)

CASES = int(os.environ.get("GLASS_TEST_CASES", 0))
# Drawing a problem and its reference costs several times more than trying it in another layout.
LAYOUTS_PER_PROBLEM = 4
# A long search is cut into more tests, which keeps every worker busy to the end.
SHARDS = 6 if CASES else 1
BIT_TYPES = [torch.int8, torch.int16, torch.complex128]
TESTS = SHARDS * len(OPERATORS + WITH_IN_PLACE + BIT_TYPES)

SETTINGS = settings(
    max_examples=math.ceil(CASES / TESTS / LAYOUTS_PER_PROBLEM) or 20,
    derandomize=not CASES,
    # Shrinking can take minutes for each fault.
    phases=[Phase.generate] if CASES else list(Phase),
    database=None,
    deadline=None,
    print_blob=True,
    suppress_health_check=[HealthCheck.too_slow],
)


@pytest.fixture(params=range(SHARDS))
def search(request, device):
    """Tries each problem that is drawn in a few layouts, and reports the count.

    `start(problem, random)` queues one case, and returns the function that checks it. The device is waited
    for once for them all, because a process that shares a GPU then waits for all the others.
    """
    if CASES and device == "cpu" and torch.cuda.is_available() and glass_torch.build_info().cuda_version:
        pytest.skip("a long search runs on the GPU alone")

    def run(problems, start):
        count = 0

        @SETTINGS
        @given(problems, st.randoms(use_true_random=True))
        def try_layouts(problem, random):
            nonlocal count
            checks = []
            for _ in range(LAYOUTS_PER_PROBLEM):
                with deterministic_algorithms(random.random() < 0.5):
                    checks.append(start(problem, random))
            if device == "cuda":
                torch.cuda.synchronize()
            for check in checks:
                check()
                count += 1

        try_layouts()
        request.node.user_properties.append(("generated_cases", count))

    return run


def fetch(tensor):
    """On the CPU, once the device has been waited for."""
    return tensor.to("cpu", non_blocking=True)


class RoundTrip:
    """Copies of some arguments on the device, with the guard values around and between their elements."""

    def __init__(self, arguments, device):
        self._originals = {name: value for name, value in arguments.items() if torch.is_tensor(value)}
        self.sent, self._returned = dict(arguments), {}
        for name, tensor in self._originals.items():
            buffer = whole_buffer(tensor)
            copy = buffer.pin_memory().cuda(non_blocking=True) if device == "cuda" else buffer.clone()
            self.sent[name] = view_like(tensor, copy)

    def send_back(self):
        self._returned = {name: fetch(whole_buffer(self.sent[name])) for name in self._originals}

    def take_target(self, name):
        """What was written there. The old values are put back in its place."""
        target = view_like(self._originals[name], self._returned[name])
        written = target.clone()
        target.copy_(self._originals[name])
        return written

    def assert_unchanged(self):
        for name, tensor in self._originals.items():
            assert_same_bits(self._returned[name], whole_buffer(tensor), f"the memory of {name}")


@over("op", OPERATORS)
def test_result_and_gradients(op, device, search):
    def start(problem, random):
        case = in_a_random_layout(problem, random)
        names = random.choice([case.names, [random.choice(case.names)]])
        cotangents = dict(zip(case.cotangents, as_tuple(case.cotangent()), strict=True))
        trip = RoundTrip(case.arguments() | cotangents, device)
        arguments = dict(trip.sent)
        cotangent = tuple(map(arguments.pop, cotangents))
        result, gradients = differentiate(op, arguments, names, cotangent)
        assert all(each.is_contiguous() for each in as_tuple(result))
        result, gradients = (
            map_results(fetch, result),
            {name: fetch(each) for name, each in gradients.items()},
        )
        trip.send_back()

        def check():
            note(case)
            trip.assert_unchanged()
            case.check_result(result)
            case.check_gradients(gradients)

        return check

    search(generated_cases(op), start)


@over("op", WITH_IN_PLACE)
def test_in_place(op, device, search):
    def start(problem, random):
        case = in_a_random_layout(problem, random)
        arguments = case.arguments()
        trip = RoundTrip(arguments | {op.target: case.place(op.target, arguments[op.target], GUARD)}, device)
        op.in_place(**trip.sent)
        trip.send_back()

        def check():
            note(case)
            case.bounds.check(trip.take_target(op.target), "target")
            trip.assert_unchanged()

        return check

    search(generated_cases(op, in_place=True), start)


@st.composite
def integer_matrices(draw, dtype):
    core = draw(extent_lists(2))
    shape = (*draw(batches(ELEMENT_BUDGET // max(math.prod(core), 1))), *core)
    return torch.randint(-128, 128, shape, generator=draw(generators())).to(dtype)


@over("dtype", BIT_TYPES)
def test_transpose_moves_the_bits_of_any_type(dtype, device, search):
    def start(values, random):
        A = place(values, "cpu", random_layout(random, values.dim()), guard=0)
        trip = RoundTrip({"A": A}, device)
        result = fetch(glass_torch.transpose(**trip.sent))
        trip.send_back()

        def check():
            trip.assert_unchanged()
            assert_same_bits(result, values.mT, f"the result for strides {A.stride()}")

        return check

    search(integer_matrices(dtype), start)
