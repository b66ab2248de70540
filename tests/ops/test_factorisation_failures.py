"""Singular and indefinite matrices are reported, and spoil only their own batch item."""

import math

import pytest
import torch

import glass_torch
from tests.support.optable.case import Case
from tests.support.optable.harness import DTYPES, cases, for_each, over
from tests.support.optable.triangular import CHOLESKY_EX, SOLVE_SPD, TRSM, TRSV

ORDERS = (1, 2, 3, 6, 12, 19, 32, 33, 64, 70, 130, 250)
COUNT = 7
GOOD = [0, 2, 4, 6]


def spoil(matrices):
    """Makes items 1, 3 and 5 fail at their first, middle and last pivot. Returns the `info` to expect."""
    n, info = matrices.shape[-1], [0] * COUNT
    for item, pivot, value in ((1, 0, 0.0), (3, n // 2, -1.0), (5, n - 1, math.nan)):
        matrices[item, ..., pivot, pivot] = value
        info[item] = pivot + 1
    return info


@over("dtype", DTYPES)
def test_info_is_the_order_of_the_first_bad_minor(dtype, device):
    def check(case):
        arguments = case.arguments()
        expected = spoil(arguments["A"])
        factor, info = glass_torch.cholesky_ex(**arguments)
        assert (info.dtype, info.device.type, info.tolist()) == (torch.int32, device, expected)
        case.check_result((factor, info), GOOD)

    samples = [CHOLESKY_EX.variant(n, turn).batched(COUNT) for turn, n in enumerate(ORDERS)]
    for_each(cases(CHOLESKY_EX, samples, dtype, device), check)


def test_info_is_zero_and_has_the_batch_shape(device):
    def check(case):
        arguments = case.arguments()
        _, info = glass_torch.cholesky_ex(**arguments | {"A": arguments["A"].requires_grad_()})
        assert not info.requires_grad
        assert torch.equal(info.cpu(), torch.zeros(case.sample.batch, dtype=torch.int32))

    samples = CHOLESKY_EX.smoke_samples + CHOLESKY_EX.groups["empty"] + CHOLESKY_EX.groups["thousands"]
    for_each(cases(CHOLESKY_EX, samples, torch.float32, device), check)


@over("n", [2, 33, 70, 130])
def test_cholesky_names_the_first_bad_item(n, device):
    identity, ones = torch.eye(n, device=device), torch.ones(n, n, device=device)
    with pytest.raises(torch.linalg.LinAlgError, match=r"(?s)cholesky.*(element|item) \(?1\b.*\b2\b"):
        glass_torch.cholesky(torch.stack([identity, ones, identity, -identity]))
    with pytest.raises(torch.linalg.LinAlgError, match=r"positive.definite"):
        glass_torch.cholesky(ones)
    factor, info = glass_torch.cholesky_ex(torch.stack([identity, ones]))
    assert torch.equal(factor[0], identity)
    assert info.tolist() == [0, 2]


@over("dtype", DTYPES)
def test_solve_spd_gives_nan_for_an_indefinite_item(dtype, device):
    def check(case):
        arguments = case.arguments()
        spoil(arguments["A"])
        result = SOLVE_SPD(**arguments)
        case.check_result(result, GOOD)
        assert result[1::2].isnan().all(), "a matrix that is not positive definite gave a number"

    systems = [SOLVE_SPD.variants(n, stretch)[0] for n in ORDERS for stretch in (0, 1 - n)]
    samples = [
        system.batched(*batch, A=(COUNT, *(1 for _ in batch[1:])))
        for system in systems
        for batch in ((COUNT,), (COUNT, 9))
    ]
    for_each(cases(SOLVE_SPD, samples, dtype, device), check)


@over("op", [TRSV, TRSM])
def test_a_zero_on_the_diagonal_gives_inf_or_nan(op, device):
    def check(n):
        case = Case(op, op.variant(n).batched(3), torch.float32, device)
        arguments = case.arguments()
        arguments["A"][1, n // 2, n // 2] = 0
        result = op(**arguments)
        case.check_result(result, [0, 2])
        assert not result[1, n // 2].isfinite().any(), "dividing by zero gave a number"

    for_each(ORDERS, check)
