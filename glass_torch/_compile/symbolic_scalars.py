"""Gets an ``alpha`` or ``beta`` that changes between calls through Inductor, as a 0-d tensor.

As a number, Inductor would compile in its traced value.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._sympy.symbol import SymT, free_symbol_is_type

# csrc/binding/tensor_scalars.cpp defines such a variant of each operator that has a Scalar argument.
_PREFIX = "_with_tensor_scalars_"


def is_symbolic(value: object) -> bool:
    return isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)


def has_changing_float(module: GraphModule) -> bool:
    """Whether a scalar in Dynamo's graph depends on a float argument.

    PyTorch specialises on such a float if it cannot redo the arithmetic on tensors. Its cache then
    loses the guard on the value.
    """
    graphs = [each.graph for each in module.modules() if isinstance(each, GraphModule)]
    scalars = [
        node.kwargs.get(name) for graph in graphs for node in graph.nodes for name in ("alpha", "beta")
    ]
    examples = [scalar.meta.get("example_value") for scalar in scalars if isinstance(scalar, Node)]
    return any(
        is_symbolic(each) and free_symbol_is_type(each.node.expr, SymT.FLOAT)
        for each in examples
        if each is not None
    )


def operators_with_scalars() -> list[Any]:
    names = (name.partition(f"glass::{_PREFIX}")[2] for name in torch._C._dispatch_get_all_op_names())
    return [getattr(torch.ops.glass, name).default for name in names if name]


def pass_as_tensors(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls the operator's variant, or returns ``NotImplemented`` if no scalar is symbolic."""
    if not any(is_symbolic(kwargs.get(name)) for name in ("alpha", "beta")):
        return NotImplemented
    values = list(args)
    for argument in operator._schema.arguments[len(args) :]:
        value = kwargs.get(argument.name, argument.default_value)
        if argument.name in ("alpha", "beta") and value is not None:
            # Every other way to make a tensor would specialise the graph on the number.
            value = torch.ones((), dtype=torch.float64, device="cpu") * value
        values.append(value)
    return getattr(torch.ops.glass, _PREFIX + operator._opname).default(*values)
