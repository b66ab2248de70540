"""The in-place variants write their target, all of it, and nothing else."""

import pytest
import torch

from tests.support.optable import WITH_IN_PLACE
from tests.support.optable.case import Case, differentiate
from tests.support.optable.harness import DTYPES, cases, for_each, over
from tests.support.optable.in_place import check_in_place, writable
from tests.support.optable.layouts import LAYOUTS


@over("dtype", [torch.float32, torch.bfloat16])
@over("op", WITH_IN_PLACE)
def test_every_shape(op, dtype, device):
    for_each(cases(op, writable(op, op.samples), dtype, device), check_in_place)


@over("dtype", DTYPES)
@over("op", WITH_IN_PLACE)
def test_every_layout_of_the_target(op, dtype, device):
    samples = [op.variant(n, turn).batched(2, 5) for turn, n in enumerate((8, 3, 4, 16, 19, 33, 72))]
    samples = [sample.laid_out(layout, op.target) for sample in writable(op, samples) for layout in LAYOUTS]
    for_each(cases(op, samples, dtype, device), check_in_place)


@over("op", WITH_IN_PLACE)
def test_gradients_flow_through_the_target(op, device):
    def check(case):
        for names in (case.names, *([name] for name in case.names)):
            result, gradients = differentiate(
                op.in_place_on_a_copy, case.arguments(), names, case.cotangent()
            )
            case.check_result(result)
            case.check_gradients(gradients)

    for_each(cases(op, writable(op, op.groups["flags"]), torch.float64, device), check)


@over("op", WITH_IN_PLACE)
def test_autograd_notices_an_overwritten_tensor(op, device):
    arguments = Case(op, op.tiny[0], torch.float32, device).arguments(poison=False)
    target = arguments[op.target]
    product = (target * torch.ones_like(target, requires_grad=True)).sum()
    op.in_place(**arguments)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


@over("op", WITH_IN_PLACE)
def test_a_leaf_is_overwritten_only_without_grad(op, device):
    case = Case(op, op.tiny[0], torch.float32, device)
    arguments = case.arguments()
    leaf = arguments[op.target].requires_grad_()
    with pytest.raises(RuntimeError, match="leaf"):
        op.in_place(**arguments)
    with torch.no_grad():
        op.in_place(**arguments)
    case.check_result(leaf)


@over("op", WITH_IN_PLACE)
def test_inference_mode(op, device):
    case = Case(op, op.tiny[0].batched(2), torch.float32, device)
    with torch.inference_mode():
        arguments = case.arguments()
        result = op(**arguments)
        op.in_place(**arguments)
    case.check_result(result)
    case.check_result(arguments[op.target])


def side_by_side(case, name, shift):
    """Puts each item of `name` in one row of a buffer with the target's, starting `shift` after its end."""
    op, arguments = case.op, case.arguments(poison=False)
    target, other = arguments[op.target], arguments[name]
    start = target[0].numel() + shift
    rows = target.new_zeros(len(target), start + other[0].numel() + 1)
    arguments[op.target] = rows[:, : target[0].numel()].view(target.shape).copy_(target)
    arguments[name] = rows[:, start : start + other[0].numel()].view(other.shape).copy_(other)
    return arguments, rows


def other_operands(op):
    return [name for name in op.tiny[0].operands if name != op.target]


@over("op", WITH_IN_PLACE)
def test_interleaved_but_disjoint_views_are_allowed(op, device):
    case = Case(op, op.tiny[0].batched(5), torch.float32, device)

    def check(name):
        arguments, _ = side_by_side(case, name, shift=0)
        case.bounds.check(op.in_place(**arguments), "target")

    for_each(other_operands(op), check)


@over("requires_grad", [False, True])
@over("op", WITH_IN_PLACE)
def test_a_target_that_overlaps_an_input_is_refused(op, requires_grad, device):
    case = Case(op, op.tiny[0].batched(5), torch.float32, device)

    def check(name):
        arguments, rows = side_by_side(case, name, shift=-1)
        if requires_grad:
            rows += torch.zeros_like(rows, requires_grad=True)
        before = rows.detach().clone()
        with pytest.raises((RuntimeError, ValueError), match=rf"(?s){op.name}_.*\b{name}\b"):
            op.in_place(**arguments)
        assert torch.equal(rows, before), "the buffer was written"

    # gemv_segmented_ may read x from its target's buffer.
    for_each([name for name in other_operands(op) if (op.name, name) != ("gemv_segmented", "x")], check)


@over("op", WITH_IN_PLACE)
def test_a_target_that_cannot_hold_the_result_is_refused(op, device):
    arguments = Case(op, op.tiny[0].batched(5), torch.float32, device).arguments(poison=False)
    good = arguments[op.target]
    targets = {
        "expanded along the batch": good[:1].expand_as(good),
        "expanded along its last dimension": good[..., :1].expand_as(good),
        "overlapping windows": good.as_strided(good.shape, (1,) * good.dim()),
        "without the batch": good[0],
        "a batch of one": good[:1],
    }
    if not op.sums_into_shared_outputs:
        targets["of length one"] = good[..., :1]
    before = good.clone()

    def check(what):
        shape = targets[what].shape
        with pytest.raises((RuntimeError, ValueError), match=rf"(?s){op.name}_.*\b{op.target}\b"):
            op.in_place(**arguments | {op.target: targets[what]})
        assert targets[what].shape == shape, "the target was resized"
        assert torch.equal(good, before), "the target was written"

    for_each(targets, check)
