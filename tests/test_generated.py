"""Generated shapes, layouts and flags, against the table's references and bounds.

A run is short and seeded. `GLASS_TEST_EXAMPLES=2000` makes it a long search from a new seed.
"""

import contextlib
import os

import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from optable import OPERATORS, WITH_TWINS
from optable.bounds import assert_same_bits
from optable.case import differentiate
from optable.harness import deterministic_algorithms, over
from optable.layouts import place, whole_buffer
from optable.strategies import ELEMENT_BUDGET, batches, extents, generated_cases, generators, layouts

import glass_torch

EXAMPLES = os.environ.get("GLASS_TEST_EXAMPLES")
search = settings(
    max_examples=int(EXAMPLES or 30),
    derandomize=not EXAMPLES,
    database=None,
    deadline=None,
    print_blob=True,
    suppress_health_check=[HealthCheck.too_slow],
)

# Finite, so that adding to it shows.
GUARD = -3.0


@contextlib.contextmanager
def left_alone(arguments):
    """Checks that the tensors, and the guard values around and between their elements, keep their bits."""
    buffers = {name: whole_buffer(value) for name, value in arguments.items() if torch.is_tensor(value)}
    before = {name: buffer.clone() for name, buffer in buffers.items()}
    yield
    for name, buffer in buffers.items():
        assert_same_bits(buffer, before[name], f"the memory of {name}")


@over("op", OPERATORS)
@search
@given(data=st.data(), deterministic=st.booleans())
def test_result_and_gradients(op, device, data, deterministic):
    case = data.draw(generated_cases(op, device))
    names = data.draw(st.just(case.names) | st.sampled_from(case.names).map(lambda name: [name]))
    arguments, cotangent = case.arguments(), case.cotangent()
    with left_alone(arguments | {"the cotangent": cotangent}), deterministic_algorithms(deterministic):
        result, gradients = differentiate(op, arguments, names, cotangent)
    case.check_result(result)
    case.check_gradients(gradients)


@over("op", WITH_TWINS)
@search
@given(data=st.data(), deterministic=st.booleans())
def test_in_place(op, device, data, deterministic):
    case = data.draw(generated_cases(op, device, in_place=True))
    arguments = case.arguments()
    original = arguments[op.target]
    target = arguments[op.target] = case.place(op.target, original, GUARD)
    with left_alone(arguments), deterministic_algorithms(deterministic):
        op.in_place(**arguments)
        result = target.clone()
        target.copy_(original)
    case.bounds.check(result, "target")


@over("dtype", [torch.int8, torch.int16, torch.complex128])
@search
@given(data=st.data(), core=extents(2), generator=generators())
def test_transpose_moves_the_bits_of_any_type(dtype, device, data, core, generator):
    shape = (*data.draw(batches(ELEMENT_BUDGET // max(core[0] * core[1], 1))), *core)
    values = torch.randint(-128, 128, shape, generator=generator).to(dtype)
    A = place(values, device, data.draw(layouts(len(shape))), guard=0)
    with left_alone({"A": A}):
        assert_same_bits(glass_torch.transpose(A), values.mT, "the result")
