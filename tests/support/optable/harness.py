"""Parametrises tests over the table, and reports all of a test's faults at once."""

import contextlib

import pytest
import torch

from tests.support.optable.case import Case

DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
MAX_FAULTS_SHOWN = 12


def over(name, values):
    return pytest.mark.parametrize(name, values, ids=lambda value: str(value).removeprefix("torch."))


def over_groups(operators):
    return over("op, group", [(op, group) for op in operators for group in op.groups])


def cases(op, samples, dtype, device, **options):
    return (Case(op, sample, dtype, device, **options) for sample in samples)


def for_each(items, check):
    """Calls `check` on every item, then fails with the description and the fault of each that raised."""
    faults, count = [], 0
    for item in items:
        count += 1
        try:
            check(item)
        except (Exception, pytest.fail.Exception) as error:
            faults.append(f"{item}\n    {type(error).__name__}: {str(error)[:800]}")
    assert count > 0, "there was nothing to check"
    if faults:
        pytest.fail(
            "\n".join([f"{len(faults)} of {count} failed", *faults[:MAX_FAULTS_SHOWN]]), pytrace=False
        )


@contextlib.contextmanager
def temporarily(read, write, value):
    """Holds one of the process's settings at `value`."""
    before = read()
    write(value)
    try:
        yield
    finally:
        write(before)


def deterministic_algorithms(enabled=True):
    return temporarily(
        torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms, enabled
    )


def matmul_precision(precision):
    return temporarily(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, precision)
