"""Generated shapes, layouts and flags, against the table's references and bounds.

A run is short and seeded. `make search` sets GLASS_TEST_CASES, for a long search from a new seed.
"""

import contextlib
import math
import os

import pytest
import torch
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st
from optable import OPERATORS, WITH_TWINS
from optable.bounds import assert_same_bits
from optable.case import differentiate
from optable.harness import deterministic_algorithms, over
from optable.layouts import place, whole_buffer
from optable.strategies import (
    ELEMENT_BUDGET,
    batches,
    extents,
    generated_cases,
    generators,
    in_a_random_layout,
    random_layout,
)

import glass_torch

CASES = int(os.environ.get("GLASS_TEST_CASES", 0))
# Drawing a problem and its reference costs several times more than trying it in another layout.
LAYOUTS_PER_PROBLEM = 4
# A long search is cut into more tests, which keeps every worker busy to the end.
SHARDS = 6 if CASES else 1
BIT_TYPES = [torch.int8, torch.int16, torch.complex128]
TESTS = SHARDS * len(OPERATORS + WITH_TWINS + BIT_TYPES)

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

# Finite, so that adding to it shows.
GUARD = -3.0


@pytest.fixture(params=range(SHARDS))
def search(request, device):
    """Calls `check(problem, random)` a few times for each problem that is drawn, and reports the count."""
    if CASES and device == "cpu" and torch.cuda.is_available() and glass_torch.build_info().cuda_version:
        pytest.skip("a long search runs on the GPU alone")

    def run(problems, check):
        count = 0

        @SETTINGS
        @given(problems, st.randoms(use_true_random=True))
        def try_layouts(problem, random):
            nonlocal count
            for _ in range(LAYOUTS_PER_PROBLEM):
                with deterministic_algorithms(random.random() < 0.5):
                    check(problem, random)
                count += 1

        try_layouts()
        request.node.user_properties.append(("generated_cases", count))

    return run


@contextlib.contextmanager
def left_alone(arguments):
    """Checks that the tensors, and the guard values around and between their elements, keep their bits."""
    buffers = {name: whole_buffer(value) for name, value in arguments.items() if torch.is_tensor(value)}
    before = {name: buffer.to("cpu", copy=True) for name, buffer in buffers.items()}
    yield
    for name, buffer in buffers.items():
        assert_same_bits(buffer.cpu(), before[name], f"the memory of {name}")


def laid_out(problem, random):
    case = in_a_random_layout(problem, random)
    note(case)
    return case


@over("op", OPERATORS)
def test_result_and_gradients(op, device, search):
    def check(problem, random):
        case = laid_out(problem, random)
        names = random.choice([case.names, [random.choice(case.names)]])
        arguments, cotangent = case.arguments(), case.cotangent()
        with left_alone(arguments | {"the cotangent": cotangent}):
            result, gradients = differentiate(op, arguments, names, cotangent)
        case.check_result(result)
        case.check_gradients(gradients)

    search(generated_cases(op, device), check)


@over("op", WITH_TWINS)
def test_in_place(op, device, search):
    def check(problem, random):
        case = laid_out(problem, random)
        arguments = case.arguments()
        original = arguments[op.target]
        target = arguments[op.target] = case.place(op.target, original, GUARD)
        with left_alone(arguments):
            op.in_place(**arguments)
            result = target.clone()
            target.copy_(original)
        case.bounds.check(result, "target")

    search(generated_cases(op, device, in_place=True), check)


@st.composite
def integer_matrices(draw, dtype):
    core = draw(extents(2))
    shape = (*draw(batches(ELEMENT_BUDGET // max(math.prod(core), 1))), *core)
    return torch.randint(-128, 128, shape, generator=draw(generators())).to(dtype)


@over("dtype", BIT_TYPES)
def test_transpose_moves_the_bits_of_any_type(dtype, device, search):
    def check(values, random):
        A = place(values, device, random_layout(random, values.dim()), guard=0)
        with left_alone({"A": A}):
            assert_same_bits(
                glass_torch.transpose(A).cpu(), values.mT, f"the result for strides {A.stride()}"
            )

    search(integer_matrices(dtype), check)
