"""First and second derivatives against finite differences, in both modes, for every combination of flags."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from tests.support.optable import OPERATORS, WITH_IN_PLACE
from tests.support.optable.harness import cases, for_each, over

# Sums into shared outputs may differ in their last bits from run to run.
TOLERANCES = {"atol": 1e-7, "rtol": 1e-5, "nondet_tol": 1e-12, "fast_mode": True}


def first_order(function, inputs):
    assert gradcheck(function, inputs, check_forward_ad=True, **TOLERANCES)


def second_order(function, inputs):
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, **TOLERANCES)


ORDERS = pytest.mark.parametrize("checker", [first_order, second_order])


def run(checker, op, function, samples, device):
    def check(case):
        of_operands, inputs = case.as_function(function, case.arguments(poison=False))
        checker(of_operands, [tensor.clone().requires_grad_() for tensor in inputs])

    for_each(cases(op, samples, torch.float64, device), check)


@ORDERS
@over("op", OPERATORS)
def test_every_flag(op, checker, device):
    run(checker, op, op, [sample.batched(2) for sample in op.tiny], device)


@ORDERS
@over("op", OPERATORS)
def test_broadcast_operands(op, checker, device):
    samples = [
        sample.batched(3, 2, **{name: batch})
        for sample, batch in ((op.tiny[0], (2,)), (op.tiny[-1], (3, 1)))
        for name in sample.operands
    ]
    run(checker, op, op, samples, device)


@ORDERS
@over("op", WITH_IN_PLACE)
def test_in_place_variant(op, checker, device):
    samples = [sample for sample in op.tiny if op.target in sample.operands]
    run(checker, op, op.in_place_on_a_copy, samples[::3], device)
