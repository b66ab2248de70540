"""Results against float64 on the CPU. Whatever must not be read is NaN, in every sample."""

import math

import pytest
import torch

from tests.support.optable import NON_BLOCKING, OPERATORS
from tests.support.optable.bounds import assert_same_bits
from tests.support.optable.case import Case, differentiate
from tests.support.optable.harness import DTYPES, cases, for_each, matmul_precision, over, over_groups
from tests.support.optable.products import GEMV
from tests.support.optable.results import (
    as_tuple,
    floating,
    map_results,
)
from tests.support.optable.triangular import TRMV, TRSV


@over("dtype", DTYPES)
@over_groups(OPERATORS)
def test_result(op, group, dtype, device):
    for_each(cases(op, op.groups[group], dtype, device), Case.check_forward)


@over("op", OPERATORS)
def test_inputs_are_left_alone(op, device):
    def check(case):
        arguments, cotangent = case.arguments(poison=False), case.cotangent()
        result, _ = differentiate(op, arguments, case.names, cotangent)
        map_results(lambda each: each.fill_(math.nan if each.is_floating_point() else -1), result)
        for name, original in (case.inputs | case.sample.indices).items():
            assert torch.equal(arguments[name].cpu(), original), f"{name} changed"
        assert_same_bits(cotangent, case.cotangent(), "the incoming gradient")

    samples = op.groups["flags"] + op.groups["few_large"][:2] + op.groups["empty"]
    for_each(cases(op, samples, torch.float32, device), check)


@over("dtype", [torch.float32, torch.bfloat16])
@over("op", NON_BLOCKING)
def test_nan_stays_in_its_batch_item(op, dtype, device):
    count, spoilt = 11, [0, 5]
    others = [item for item in range(count) if item not in spoilt]

    def check(case):
        arguments, cotangent = case.arguments(), case.cotangent()
        for tensor in (*as_tuple(cotangent), *(arguments[name] for name in case.names)):
            tensor[spoilt] = math.nan
        result, gradients = differentiate(op, arguments, case.names, cotangent)
        case.check_result(result, others)
        case.check_gradients(gradients, others)
        for each in floating(result):
            assert all(each[item].isnan().any() for item in spoilt), "NaN operands gave a finite result"

    samples = [
        op.variant(n, turn).batched(count) for turn, n in enumerate((1, 2, 3, 4, 7, 8, 12, 16, 19, 33, 70))
    ]
    for_each(cases(op, samples, dtype, device), check)


@over("op", OPERATORS)
def test_lazily_negated_operands(op, device):
    """`z.conj().imag` stores the opposite of its values."""

    def check(case):
        for name in case.names:
            arguments = case.arguments()
            arguments[name] = torch.complex(arguments[name], -arguments[name]).conj().imag
            case.check_result(op(**arguments))

    for_each(cases(op, [op.tiny[0].batched(2)], torch.float32, device), check)


@pytest.fixture
def tf32_allowed():
    with matmul_precision("high"):
        yield


@pytest.mark.cuda
@pytest.mark.usefixtures("tf32_allowed")
@over("op", OPERATORS)
def test_own_kernels_never_use_tf32(op):
    samples = [op.variant(n).batched(9) for n in (8, 16, 32, 64)]
    for_each(cases(op, samples, torch.float32, "cuda"), Case.check_forward)


@pytest.mark.cuda
@pytest.mark.usefixtures("tf32_allowed")
@over("op", [GEMV, TRMV, TRSV])
def test_a_shared_matrix_handed_to_cublas_never_uses_tf32(op):
    sample = op.variant(128).batched(256, A=())
    Case(op, sample, torch.float32, "cuda").check_forward()
