"""A bad call raises before it writes, and its message names the operator and the argument."""

import contextlib
import re

import pytest
import torch

from tests.support.optable import OPERATORS, WITH_IN_PLACE
from tests.support.optable.case import Case
from tests.support.optable.harness import for_each, over
from tests.support.optable.row import Refusal
from tests.support.optable.segments import GEMV_SEGMENTED

ENTRY_POINTS = [(op, "") for op in OPERATORS] + [(op, "_") for op in WITH_IN_PLACE]
ERRORS = (RuntimeError, TypeError, ValueError, IndexError)


# Tensors that have lost a reference. Freeing them would crash the test run.
_NEVER_FREED = []


@contextlib.contextmanager
def references_kept(arguments):
    """Unwinding from an error must release each tensor as often as it was retained."""
    tensors = {
        name: value
        for name, value in arguments.items()
        if torch.is_tensor(value) and not value.is_sparse and value.untyped_storage().size() > 0
    }
    spare_references = [tensor[...] for tensor in tensors.values() for _ in range(2)]
    before = {name: tensor._use_count() for name, tensor in tensors.items()}
    yield
    miscounted = [name for name, tensor in tensors.items() if tensor._use_count() != before[name]]
    if miscounted:
        _NEVER_FREED.append(spare_references)
        pytest.fail(f"the reference counts of {miscounted} changed")


def check_refusals(op, suffix, device, refusals, errors=ERRORS):
    case = Case(op, op.tiny[0].batched(2), torch.float32, device)
    by_name = {refusal.what: refusal for refusal in refusals}

    def check(what):
        good = case.arguments(poison=False)
        bad = good | by_name[what].change(**good)
        with references_kept(bad), pytest.raises(errors) as raised:
            (op.in_place if suffix else op)(**bad)
        message = str(raised.value)
        assert op.name in message, f"the operator is not named in: {message}"
        assert re.search(by_name[what].pattern, message), f"no {by_name[what].pattern} in: {message}"
        for name, original in case.inputs.items():
            assert torch.equal(good[name].cpu(), original), f"{name} was written"

    for_each(by_name, check)


def replacing(name, what, change, detail=""):
    """A refusal of `change(argument)`, whose message has the argument's name, and `detail`."""
    pattern = rf"(?s)(?=.*\b{name}\b)(?=.*({detail}))"
    return Refusal(f"{name} {what}", lambda **good: {name: change(good[name])}, pattern)


@over("op, suffix", ENTRY_POINTS)
def test_wrong_shapes(op, suffix, device):
    operands = op.tiny[0].operands
    refusals = list(op.refusals)
    for name in operands:
        refusals.append(replacing(name, "has too few dimensions", lambda x: x[0, 0]))
        if len(operands) > 1:
            refusals.append(replacing(name, "has another batch", lambda x: torch.cat([x, x[:1]]), r"\b3\b"))
        if not op.takes_any_shape:
            # B may have any number of columns.
            dim = -2 if name == "B" else -1
            refusals.append(replacing(name, "is too long", lambda x, dim=dim: torch.cat([x, x], dim)))
    check_refusals(op, suffix, device, refusals)


@over("op, suffix", [entry for entry in ENTRY_POINTS if not entry[0].takes_any_dtype])
def test_wrong_types(op, suffix, device):
    names = op.tiny[0].floating_names

    def all_as(dtype, pattern):
        return Refusal(f"all {dtype}", lambda **good: {name: good[name].to(dtype) for name in names}, pattern)

    refusals = [
        all_as(torch.int64, "Long|int64"),
        all_as(torch.bool, "[Bb]ool"),
        all_as(torch.complex64, "[Cc]omplex"),
        all_as(torch.float8_e4m3fn, "[Ff]loat8"),
    ]
    if len(names) > 1:
        refusals += [replacing(name, "is float64", torch.Tensor.double, "Double|float64") for name in names]
    for name in op.tiny[0].operands.keys() - names:
        refusals.append(replacing(name, "is floating", torch.Tensor.float, "Float|float32"))
    check_refusals(op, suffix, device, refusals)


@over("op, suffix", ENTRY_POINTS)
def test_sparse_operands(op, suffix, device):
    names = op.tiny[0].operands
    refusals = [
        Refusal(name, replacing(name, "", torch.Tensor.to_sparse).change, "[Ss]parse") for name in names
    ]
    check_refusals(op, suffix, device, refusals)


@over("requires_grad", [False, True])
@over("op, suffix", ENTRY_POINTS)
def test_none_for_a_required_tensor(op, suffix, requires_grad, device):
    schema = getattr(torch.ops.glass, op.name + suffix).default._schema

    def leaving_out(name):
        def change(**good):
            others = {
                other: good[other].clone().requires_grad_(requires_grad)
                for other in op.tiny[0].floating_names
            }
            return others | {name: None}

        return Refusal(name, change, f"{name} is None")

    required = [argument.name for argument in schema.arguments if str(argument.type) == "Tensor"]
    check_refusals(op, suffix, device, [leaving_out(name) for name in required])


@over("op, suffix", ENTRY_POINTS)
def test_freed_storage(op, suffix, device):
    """Sharded training leaves parameters so between their uses."""

    def freed(tensor):
        copy = tensor.clone()
        copy.untyped_storage().resize_(0)
        return copy

    names = [*op.tiny[0].operands, *op.tiny[0].indices]
    check_refusals(op, suffix, device, [replacing(name, "is freed", freed, "freed") for name in names])


@pytest.mark.cuda
@over("op, suffix", [entry for entry in ENTRY_POINTS if len(entry[0].tiny[0].operands) > 1])
def test_operands_on_different_devices(op, suffix):
    names = [*op.tiny[0].operands, *op.tiny[0].indices]
    check_refusals(
        op, suffix, "cuda", [replacing(name, "is on the CPU", torch.Tensor.cpu, "cpu") for name in names]
    )


INDEXING_ENTRY_POINTS = over("op, suffix", [entry for entry in ENTRY_POINTS if entry[0].tiny[0].indices])


@INDEXING_ENTRY_POINTS
def test_malformed_indices(op, suffix, device):
    changes = {
        "is floating": torch.Tensor.float,
        "is int16": torch.Tensor.short,
        "has two dimensions": lambda index: index[None],
        "has no dimension": lambda index: index[0],
        "is shorter than the others": lambda index: index[1:],
    }
    refusals = [
        replacing(name, what, change) for name in op.tiny[0].indices for what, change in changes.items()
    ]
    check_refusals(op, suffix, device, refusals)


def with_last(value):
    return lambda index: torch.cat([index[:-1].long(), torch.tensor([value])])


@INDEXING_ENTRY_POINTS
def test_indices_out_of_range_on_the_host(op, suffix):
    sample, refusals = op.tiny[0], []
    for name, index in sample.indices.items():
        if op is GEMV_SEGMENTED:
            # Each buffer ends with its last run.
            below, above = -1, int(index.max()) + 1
        else:
            below, above = -2, sample.operands[{"a": "A"}.get(name[0], name[0])].core[0]
        # The last two are small again if they are narrowed, or multiplied by a stride.
        for value in (below, above, 2**63 - 1, -(2**63), 2**32, 2**62):
            refusals.append(replacing(name, f"holds {value}", with_last(value), str(value)))
    check_refusals(op, suffix, "cpu", refusals, IndexError)


@over("suffix", ["", "_"])
def test_overlapping_outputs_on_the_host(suffix):
    def overlapping_by(count):
        return replacing(
            "y_offsets", f"overlap by {count}", lambda index: index.new_tensor([0, 6, 3 - count])
        )

    check_refusals(GEMV_SEGMENTED, suffix, "cpu", [overlapping_by(1), overlapping_by(3)])
