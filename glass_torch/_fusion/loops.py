"""The two ends of a scan's step, between which the tracer records a loop's body.

Dynamo puts both in its graph as they are. While it only wants examples of the results, there is no tracer.
Those must say whether they require a gradient, or Dynamo drops the backward method of an autograd.Function.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

from glass_torch._fusion.closure import Snapshot
from glass_torch._fusion.draft import RefusedError, Value
from glass_torch._fusion.tracer import current_tracer

Step = Callable[[Any, Any], tuple[Any, Any]]


@dataclass
class _InDynamo:
    """Only Dynamo sets this, in its own picture of the program."""

    is_fusing: bool = False


in_dynamo = _InDynamo()


@dataclass(eq=False)
class _Step:
    carries: list[Value]
    dtypes: list[torch.dtype]
    rows: list[Value]


def unrolled(step: Step, init: Any, xs: Any, reverse: bool) -> tuple[Any, Any]:
    carry, ys = init, []
    leaves, structure = tree_flatten(xs)
    length = next(leaf.shape[0] for leaf in leaves if leaf is not None)
    rows = list(zip(*([None] * length if leaf is None else leaf.unbind() for leaf in leaves), strict=True))
    for row in reversed(rows) if reverse else rows:
        carry, y = step(carry, tree_unflatten(row, structure))
        ys.append(y)
    return carry, tree_map(_stack, *(ys[::-1] if reverse else ys))


def _stack(*rows: Any) -> Tensor | None:
    if rows[0] is None:
        return None
    return torch.stack([row if isinstance(row, Tensor) else torch.tensor(row) for row in rows])


def can_open_loop() -> bool:
    """A scan inside a step, or inside one of torch.func's transforms, is unrolled."""
    if torch.compiler.is_dynamo_compiling():
        return bool(in_dynamo.is_fusing)
    tracer = current_tracer()
    return tracer is not None and tracer.step is None and torch._C._functorch.peek_interpreter_stack() is None


def open_loop(firsts: Sequence[Tensor], sequences: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """Returns the carries and the elements that a step is given."""
    tracer = current_tracer()
    if tracer is None:
        return [first.clone() for first in firsts], [each[0].clone() for each in sequences]
    with tracer.paused("glass.scan"):
        if tracer.step is not None:
            raise RefusedError("under torch.compile, scans cannot be nested")
        carries = [tracer.draft.apply("carry", [tracer.read(first)])[0] for first in firsts]
        rows = [tracer.draft.apply("row", [tracer.read(each, as_operand=True)])[0] for each in sequences]
        tracer.step = _Step(carries, [first.dtype for first in firsts], rows)
        return (
            [
                tracer.wrap(carry, first.dtype, "a step's carry")
                for carry, first in zip(carries, firsts, strict=True)
            ],
            [tracer.wrap(row, each.dtype, "a step's x") for row, each in zip(rows, sequences, strict=True)],
        )


def run_once(step: Step, carry: Any, x: Any) -> tuple[Any, Any]:
    """This one call stands for every step, so none may depend on what an earlier one left behind."""
    tracer = None if torch.compiler.is_dynamo_compiling() else current_tracer()
    if tracer is None:
        return step(carry, x)
    with tracer.paused():
        snapshot = Snapshot(step)
    results = step(carry, x)
    with tracer.paused("glass.scan"):
        if not snapshot.holds():
            raise RefusedError("its step changes a variable or an object; keep that state in the carry")
    return results


def reopens_for(firsts: Sequence[Tensor], nexts: Sequence[Tensor]) -> bool:
    """If the step promotes a carry's dtype, this forgets the step, so that it can be traced again."""
    pairs = [(a.dtype, b.dtype) for a, b in zip(firsts, nexts, strict=True) if a.dtype != b.dtype]
    if (
        torch.compiler.is_dynamo_compiling()
        or not pairs
        or any(torch.promote_types(*pair) != pair[1] for pair in pairs)
    ):
        return False
    tracer = current_tracer()
    assert tracer is not None
    tracer.step = None
    return True


def close_loop(
    nexts: Sequence[Tensor], ys: Sequence[Tensor], sequence: Tensor, reverse: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """Returns the last carries and the stacked ys."""
    tracer = current_tracer()
    if tracer is None:
        return [each.clone() for each in nexts], [y.repeat(sequence.shape[0], *[1] * y.dim()) for y in ys]
    with tracer.paused("glass.scan"):
        step, draft = tracer.step, tracer.draft
        assert isinstance(step, _Step)
        for dtype, each in zip(step.dtypes, nexts, strict=True):
            if dtype != each.dtype:
                raise RefusedError(f"a carry of {dtype} becomes one of {each.dtype}")
        # The rows are given as ys too, because they count the steps even if nothing reads them.
        operands = [*step.carries, *map(tracer.read, [*nexts, *ys]), *step.rows]
        results = draft.apply("scan", operands, [-1, sequence.shape[0]], [-1 if reverse else 1, len(nexts)])
        tracer.step = None
        stacks = [draft.apply("stack", [result])[0] for result in results[len(nexts) :][: len(ys)]]
        return (
            [tracer.wrap(last, each.dtype) for last, each in zip(results, nexts, strict=False)],
            [tracer.wrap(stack, y.dtype) for stack, y in zip(stacks, ys, strict=True)],
        )
