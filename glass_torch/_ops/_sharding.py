"""Turns the operators' labels into DTensor's sharding strategies. Importing this module registers them."""

from collections.abc import Iterator

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._op_schema import OpSchema, OpStrategy, RuntimeSchemaInfo
from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

from glass_torch._ops._labels import SHARDING, Arguments, Labels

_ADDENDS = ("y", "C")


def _splits(labels: Labels, arguments: Arguments) -> Iterator[tuple[list[Placement], dict[str, Placement]]]:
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
        results: list[Placement] = [
            Shard(rank + core.index(label)) if label in core else Partial() for core in labels.results
        ]
        # A device that has a part of a sum may add only a part of the addend.
        addends = _ADDENDS if all(result.is_partial() for result in results) else ()
        yield results, {name: Partial() for name in addends} | sharded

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
    rule = SHARDING[schema.name.removeprefix("glass::")]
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


for _name in SHARDING:
    _register(_name)
