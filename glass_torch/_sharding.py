"""DTensor's sharding rules for our operators. Importing this module registers them.

An operator is described by labels for the core dimensions of its tensors, as in ``einsum``. It can be split
among devices along any batch dimension, and along any label but ``.``.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._op_schema import OpSchema, OpStrategy, RuntimeSchemaInfo
from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

# By name, with a shape in the place of each tensor. Those that are None or have their default may be absent.
_Arguments = Mapping[str, Any]


class _Labels(NamedTuple):
    """A tensor argument that is not among ``operands`` is an index list, which every device needs whole."""

    operands: dict[str, str]
    results: list[str]
    # The result is linear in each of these, so a sum over devices that is still pending can wait.
    linear_in: tuple[str, ...] = ()


def _matrix(arguments: _Arguments) -> str:
    return "ji" if arguments.get("transpose") else "ij"


def _trsm(arguments: _Arguments) -> _Labels:
    sides = ".j" if arguments.get("left", True) else "i."
    return _Labels({"A": "..", "B": sides}, [sides])


def _product(arguments: _Arguments) -> _Labels:
    # A block of a triangle is not a triangle.
    i, j = ".." if arguments.get("keep") else "ij"
    return _Labels({"A": f"{i}k", "B": f"k{j}", "C": i + j}, [i + j], () if "C" in arguments else ("A", "B"))


def _indexed(arguments: _Arguments) -> _Labels:
    return _Labels({"A": "." + _matrix(arguments), "x": ".j", "y": ".i"}, [".i"])


def _indexed_adjoint(arguments: _Arguments) -> _Labels:
    operands = _indexed(arguments).operands
    return _Labels(operands, [labels for name, labels in operands.items() if name not in arguments])


_ADDENDS = ("y", "C")
_SEGMENTED = _Labels(dict.fromkeys(["A", "x", "y", "s", "s_scale"], "."), ["."])
_SOLVE = _Labels({"A": "..", "L": "..", "B": ".j"}, [".j"])

# The private operators are those that derivatives and in-place variants are made of.
_RULES: dict[str, _Labels | Callable[[_Arguments], _Labels]] = {
    "transpose": _Labels({"A": "ij"}, ["ji"]),
    "gemv": lambda arguments: _Labels({"A": _matrix(arguments), "x": "j", "y": "i"}, ["i"]),
    "ger": _Labels({"A": "ij", "x": "i", "y": "j"}, ["ij"]),
    "matmul": _product,
    "trmv": _Labels({"A": "..", "x": "."}, ["."]),
    "trsv": _Labels({"A": "..", "b": "."}, ["."]),
    "trsm": _trsm,
    "cholesky": _Labels({"A": ".."}, [".."]),
    "cholesky_ex": _Labels({"A": ".."}, ["..", ""]),
    "cholesky_solve": _SOLVE,
    "solve_spd": _SOLVE,
    "gemv_segmented": _SEGMENTED,
    "gemv_indexed": _indexed,
    "_product": _product,
    "_solve_spd": _SOLVE,
    "_cholesky_gradient": _Labels({"L": "..", "G": ".."}, [".."]),
    "_factor_gradient": _Labels({"L": "..", "P": ".j", "Q": ".j"}, [".."]),
    "_segmented_adjoint": _SEGMENTED,
    "_indexed_adjoint": _indexed_adjoint,
    "_scale": _Labels({"source": ""}, [""]),
    "_snapshot": _Labels({"source": ""}, [""]),
}


def _splits(labels: _Labels, arguments: _Arguments) -> Iterator[tuple[list[Placement], dict[str, Placement]]]:
    """The ways to run on one dimension of a mesh: the placements of the results, and of the operands."""
    operands = {name: core for name, core in labels.operands.items() if name in arguments}
    batches = {name: arguments[name][: len(arguments[name]) - len(core)] for name, core in operands.items()}
    rank = max(map(len, batches.values()))
    yield [Replicate() for _ in labels.results], {}

    for dim in range(-rank, 0):
        # An operand that is broadcast along this dimension stays whole.
        sharded: dict[str, Placement] = {
            name: Shard(len(batch) + dim)
            for name, batch in batches.items()
            if len(batch) >= -dim and batch[dim] != 1
        }
        is_summed = arguments.get("summed", 0) >> (-dim - 1) & 1
        if sharded:
            yield [Partial() if is_summed else Shard(rank + dim) for _ in labels.results], sharded

    for label in sorted(set("".join(operands.values())) - {"."}):
        sharded = {
            name: Shard(len(batches[name]) + core.index(label))
            for name, core in operands.items()
            if label in core
        }
        (result,) = labels.results
        if label in result:
            yield [Shard(rank + result.index(label))], sharded
        else:
            # Each device has a part of the sum, so it may add only a part of the addend.
            yield [Partial()], {name: Partial() for name in _ADDENDS} | sharded

    for name in labels.linear_in:
        yield [Partial()], {name: Partial()}


def _strategy(call: OpSchema) -> OpStrategy:
    schema = call.op._schema
    positional = zip(schema.arguments, call.args_schema, strict=False)
    tensors = {argument.name: value for argument, value in positional if isinstance(value, OpStrategy)}
    mesh, *other_meshes = {tensor.mesh for tensor in tensors.values()}
    if other_meshes:
        raise RuntimeError(
            f"{schema.name}: the tensors must share one mesh, but are on {mesh} and {other_meshes[0]}"
        )

    arguments = {name: tensor.shape for name, tensor in tensors.items()} | call.kwargs_schema
    rule = _RULES[schema.name.removeprefix("glass::")]
    choices: list[list[Placement | None]] = [
        [*results, *(operands.get(name, Replicate()) for name in tensors)]
        for results, operands in _splits(rule(arguments) if callable(rule) else rule, arguments)
    ]
    return expand_to_full_mesh_op_strategy(mesh, call, choices, input_index=len(schema.returns))


def _register(name: str) -> None:
    overload = getattr(torch.ops.glass, name).default
    # DTensor caches its choice. The key that `register_sharding` builds has neither the flags nor which
    # tensors are None, so a transposed gemv would reuse a plain one's split.
    keywords = {argument.name for argument in overload._schema.arguments if argument.kwarg_only}
    cache_key = RuntimeSchemaInfo(static_argnum=0, static_kwargkey=sorted(keywords - {"alpha", "beta"}))
    DTensor._op_dispatcher.sharding_propagator.register_op_strategy(overload, _strategy, cache_key)


for _name in _RULES:
    _register(_name)
