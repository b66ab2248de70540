"""What each of PyTorch's operators, and each of ours, is in the primitives of a program."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from glass_torch._fusion.draft import RefusedError, Value
from glass_torch._fusion.rules import linalg, movement, pointwise, reductions, segments  # noqa: F401
from glass_torch._fusion.rules.table import RULES, UNAVAILABLE, Dtype, Typed
from glass_torch._fusion.traced import Traced

if TYPE_CHECKING:
    from glass_torch._fusion.tracer import Tracer

__all__ = ["UNAVAILABLE", "apply"]

# With integers, these give none that is larger than those that they are given, or than a number of steps.
_KEEP_INTEGERS_SMALL = {
    "where",
    "masked_fill",
    "maximum",
    "minimum",
    "amax",
    "amin",
    "argmax",
    "argmin",
    "sum",
}


def apply(tracer: Tracer, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """For an in-place operator, this returns what it would write."""
    schema = operator._schema
    namespace, _, name = schema.name.partition("::")
    name = name.strip("_") if schema.is_mutable and namespace == "glass" else name.removesuffix("_")
    named = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
    if name.startswith("bitwise_") and all(x.dtype == torch.bool for x in args if isinstance(x, Tensor)):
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

    if dtype in (torch.int32, torch.int64) and rule.dtype is Dtype.ASKED and name not in _KEEP_INTEGERS_SMALL:
        tracer.draft.in_float64 = True
    if name in ("add", "copy", "fill", "_to_copy", "masked_fill") and not dtype.is_floating_point:
        results = ~~results if dtype == torch.bool else results.map("trunc")

    def wrap(result: Value | Typed | None) -> Tensor:
        if result is None:
            return tracer.constant(torch.empty(0, dtype=dtype))
        return tracer.wrap(*result) if isinstance(result, Typed) else tracer.wrap(result, dtype)

    if not schema.returns and not schema.is_mutable:
        return None
    return tuple(map(wrap, results)) if len(schema.returns) > 1 else wrap(results)


def _dtype_of(
    operator: Any, args: Any, kwargs: dict[str, Any], how: Dtype, tensors: list[Traced]
) -> torch.dtype:
    if how is Dtype.COMMON:
        dtypes = {tensor.dtype for tensor in tensors if tensor.dtype.is_floating_point} or {tensors[0].dtype}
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
