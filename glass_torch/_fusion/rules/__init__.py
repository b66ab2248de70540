"""What each of PyTorch's operators, and each of ours, is in the primitives of a program."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from glass_torch._fusion.draft import RefusedError, Value, holds_integers
from glass_torch._fusion.rules import gradients, linalg, movement, pointwise, reductions, segments  # noqa: F401
from glass_torch._fusion.rules.table import RULES, UNAVAILABLE, Dtype, Rule, Typed
from glass_torch._fusion.traced import Traced

if TYPE_CHECKING:
    from glass_torch._fusion.tracer import Tracer

__all__ = ["UNAVAILABLE", "apply", "has_rule"]

# With integers, these give none that is larger than those that they are given, or than a number of steps.
_KEEP_INTEGERS_SMALL = {"where", "masked_fill", "maximum", "minimum", "amax", "amin", "argmax", "argmin"}
_MOVES_TOO = {
    "clone",
    "flip",
    "tril",
    "triu",
    "diag_embed",
    "constant_pad_nd",
    "index_put",
    "_index_put_impl",
    "transpose",
}
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}


def has_rule(name: str) -> bool:
    """``name`` is that of one of ATen's operators, or ``glass.`` and that of one of ours."""
    return name.replace("bitwise_", "logical_") in RULES or name in movement.ONLY_MOVE


def apply(tracer: Tracer, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """For an in-place operator, this returns what it would write."""
    schema = operator._schema
    namespace, _, name = schema.name.partition("::")
    name = name.strip("_") if schema.is_mutable and namespace == "glass" else name.removesuffix("_")
    if name == "cat":
        args = ([tensor for tensor in args[0] if tensor.shape != (0,)], *args[1:])
    if name in _COMPARISONS and isinstance(args[1], float) and args[0].dtype.is_floating_point:
        # The program may compute in a wider type than the tensor has.
        args = (args[0], torch.tensor(args[1], dtype=args[0].dtype).item())
    named = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
    if name.startswith("bitwise_") and all(getattr(x, "dtype", type(x)) in (torch.bool, bool) for x in args):
        name = name.replace("bitwise", "logical")
    rule = RULES.get(name if namespace == "aten" else f"{namespace}.{name}")
    if rule is None:
        if name not in movement.ONLY_MOVE:
            return _decompose(tracer, operator, args, kwargs)
        rule = RULES["any_movement"]

    def as_indices(traced: Traced) -> Tensor:
        if not traced.is_constant:
            raise RefusedError("its indices are not constants")
        return traced.layout_of

    tensors = [leaf for key, each in named.items() if key not in rule.indices for leaf in tree_leaves(each)]
    dtype = _dtype_of(
        operator, args, kwargs, rule.dtype, [each for each in tensors if isinstance(each, Traced)]
    )
    if any(
        holds_integers(each)
        for each in (dtype, *(each.dtype for each in tensors if isinstance(each, Traced)))
    ):
        tracer.draft.keep_exact(
            max((abs(each) for each in tensors if isinstance(each, int | float)), default=0)
        )
    if name == "cat":
        named["tensors"] = [tensor for tensor in named["tensors"] if tensor.numel()]
    values = {
        key: tree_map_only(Traced, as_indices if key in rule.indices else tracer.read, each)
        for key, each in named.items()
    }
    if rule is RULES["any_movement"]:
        results = rule.function(operator, values)
    elif namespace == "glass":
        results = rule.function(**values)
    else:
        results = rule.function(*list(values.values())[: len(args)], **{key: values[key] for key in kwargs})

    if not dtype.is_floating_point and results is not None:
        results = _as_integers(name, rule, named, results, dtype)
    keeps_layout = rule.dtype is Dtype.ASKED or name == "clone"
    is_permuted = "linalg" in name or "cholesky" in name if namespace == "aten" else False
    is_permuted |= keeps_layout and any(isinstance(each, Traced) and each.is_permuted for each in tensors)
    is_permuted &= kwargs.get("memory_format") != torch.contiguous_format

    def wrap(result: Value | Typed | None) -> Tensor:
        if result is None:
            return tracer.constant(torch.empty(0, dtype=dtype))
        traced = tracer.wrap(*result) if isinstance(result, Typed) else tracer.wrap(result, dtype)
        traced.memory.is_laid_out_otherwise = is_permuted and sum(size > 1 for size in traced.shape) > 1
        return traced

    if not schema.returns and not schema.is_mutable:
        return None
    return tuple(map(wrap, results)) if len(schema.returns) > 1 else wrap(results)


def _as_integers(name: str, rule: Rule, named: dict[str, Any], results: Any, dtype: torch.dtype) -> Any:
    """A program has only floats, so this keeps those whole and exact, or refuses."""
    only_moves = name in movement.ONLY_MOVE or name in _MOVES_TOO
    converts = name != "_to_copy" and named.get("dtype") is not None
    if (
        converts
        or name == "pow"
        or named.get("accumulate")
        or (rule.dtype is Dtype.COMMON and not only_moves)
    ):
        raise RefusedError(f"its result is {dtype}; compute it in a floating type")
    if name in ("add", "copy", "fill", "_to_copy", "masked_fill", "constant_pad_nd"):
        results = ~~results if dtype == torch.bool else results.map("trunc")
    stays_small = name in _KEEP_INTEGERS_SMALL or (name == "sum" and named["self"].dtype == torch.bool)
    if dtype == torch.bool or only_moves or stays_small or not isinstance(results, Value):
        return results
    results.draft.in_float64 = True
    # An integer has no -0.
    return results.where(results, 0)


def _dtype_of(
    operator: Any, args: Any, kwargs: dict[str, Any], how: Dtype, tensors: list[Traced]
) -> torch.dtype:
    if how is Dtype.COMMON:
        has_pivots = "lu_solve" in operator._schema.name
        dtypes = {tensor.dtype for tensor in tensors if tensor.dtype.is_floating_point or not has_pivots}
        if len(dtypes) > 1:
            raise RefusedError(
                f"its operands must have one dtype, but have {' and '.join(sorted(map(str, dtypes)))}"
            )
        return dtypes.pop()
    args, kwargs = tree_map_only(Traced, lambda x: torch.ones([1] * x.dim(), dtype=x.dtype), (args, kwargs))
    result: Tensor = tree_leaves(
        operator(*args, **{key: each for key, each in kwargs.items() if key != "device"})
    )[0]
    return result.dtype


def _decompose(tracer: Tracer, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """PyTorch's own decomposition serves for the backward operators that torch.func's transforms call."""
    decomposition = torch._decomp.decomposition_table.get(operator)
    if decomposition is None or not operator._schema.name.endswith(("_backward", "_backward_data")):
        raise RefusedError(f"{operator._schema.name} is not among the operators that can be fused")
    with tracer.operators():
        return decomposition(*args, **kwargs)
