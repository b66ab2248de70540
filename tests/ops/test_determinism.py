"""Same inputs, same bits."""

import torch

from tests.support.optable import OPERATORS
from tests.support.optable.bounds import assert_same_bits
from tests.support.optable.case import differentiate
from tests.support.optable.harness import cases, deterministic_algorithms, for_each, over, over_groups

REPEATS = 3
SCATTERING = [op for op in OPERATORS if op.sums_into_shared_outputs]


def check_reproducible(case):
    arguments, cotangent = case.arguments(), case.cotangent()
    with deterministic_algorithms():
        runs = [differentiate(case.op, arguments, case.names, cotangent) for _ in range(REPEATS)]
    result, gradients = runs[0]
    case.check_result(result)
    case.check_gradients(gradients)
    for later_result, later_gradients in runs[1:]:
        assert_same_bits(later_result, result, "result")
        for name in case.names:
            assert_same_bits(later_gradients[name], gradients[name], f"gradient of {name}")


@over("op", OPERATORS)
def test_results_without_shared_outputs_always_repeat(op, device):
    def check(case):
        arguments = case.arguments()
        first = op(**arguments)
        for _ in range(REPEATS - 1):
            assert_same_bits(op(**arguments), first, "result")

    samples = op.smoke_samples + op.groups.get("skinny", [])
    samples = [each for each in samples if not each.flags.get("accumulate") and "y_index" not in each.indices]
    for_each(cases(op, samples, torch.float32, device), check)


@over("op", [op for op in OPERATORS if op not in SCATTERING])
def test_deterministic_mode(op, device):
    """It also fills new memory with NaN, which shows any element that a kernel does not write."""
    for_each(
        cases(op, op.smoke_samples + op.groups.get("shared", []), torch.float32, device), check_reproducible
    )


@over_groups(SCATTERING)
def test_deterministic_mode_with_shared_outputs(op, group, device):
    """It has kernels of its own here, so every sample is tried."""
    for_each(cases(op, op.groups[group], torch.float32, device), check_reproducible)


@over("dtype", [torch.float64, torch.float16, torch.bfloat16])
@over("op", SCATTERING)
def test_deterministic_collisions_in_the_other_types(op, dtype, device):
    for_each(cases(op, op.groups["collisions"], dtype, device), check_reproducible)
