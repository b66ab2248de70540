"""A fused function under torch.compile.

Dynamo records the function of one item as a subgraph, with all that it closes over as further arguments, and
guards those itself. Our tracer runs that subgraph when the backend runs the graph.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._higher_order_ops.wrap import dynamo_bypassing_wrapper
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten

from glass_torch._fusion import loops
from glass_torch._fusion.call import Call, call_on_leaves
from glass_torch._fusion.trace import checked_axis, flat_output_dims


def _item_of(tensor: Tensor, axis: int) -> Tensor:
    """This and the next mark the subgraph's ends, and give Dynamo the shapes."""
    return tensor.sum(axis)


def _batch_of(item: Tensor, axis: int, like: Tensor, like_axis: int) -> Tensor:
    shape = item.shape[:axis] + like.shape[like_axis : like_axis + 1] + item.shape[axis:]
    return item.unsqueeze(axis).expand(shape).clone(memory_format=torch.contiguous_format)


def call_in_graph(
    function: Callable[..., Any],
    leaves: Sequence[Any],
    structure: TreeSpec | None,
    axes: Sequence[int | None],
    out_dims: Any,
) -> Any:
    # After a graph break, Dynamo leaves this whole function to Python.
    if not torch.compiler.is_dynamo_compiling():
        return Call(function, leaves, structure, axes, out_dims).run()
    like, like_axis = next((leaf, axis) for leaf, axis in zip(leaves, axes, strict=True) if axis is not None)

    def body() -> Any:
        items = [
            leaf if axis is None else _item_of(leaf, axis) for leaf, axis in zip(leaves, axes, strict=True)
        ]
        results, of_results = tree_flatten(call_on_leaves(function, items, structure))
        batches = [
            _batch_of(result, checked_axis(dim, result.dim() + 1, "out_dims"), like, like_axis)  # type: ignore[arg-type]
            for result, dim in zip(results, flat_output_dims(out_dims, of_results), strict=True)
        ]
        return tree_unflatten(batches, of_results)

    loops.in_dynamo.is_fusing = True
    try:
        return dynamo_bypassing_wrapper(_fuse_subgraph, body)
    finally:
        loops.in_dynamo.is_fusing = False


def _fuse_subgraph(module: fx.GraphModule) -> Callable[..., Any]:
    if "glass_torch" not in module.meta:
        module.meta["glass_torch"] = _Subgraph(module)
    return module.meta["glass_torch"]


def _drop_unread_sizes(module: fx.GraphModule) -> list[bool]:
    """A size that is only looked at need not be fixed. Returns whether each argument is still read."""
    for node in reversed(module.graph.nodes):
        is_size = isinstance(node.meta.get("example_value"), torch.Size | torch.SymInt | torch.SymBool)
        if is_size and not node.users and node.op != "placeholder":
            module.graph.erase_node(node)
        elif node.target is dynamo_bypassing_wrapper:
            wrapper, inner, *operands = node.args
            is_read = _drop_unread_sizes(getattr(module, inner.target))
            node.args = (
                wrapper,
                inner,
                *(x if read else None for x, read in zip(operands, is_read, strict=True)),
            )
    module.recompile()
    return [bool(node.users) for node in module.graph.find_nodes(op="placeholder")]


class _Subgraph:
    def __init__(self, module: fx.GraphModule) -> None:
        graph = copy.deepcopy(module.graph)
        placeholders = graph.find_nodes(op="placeholder")
        # A tensor may be given twice, with a batch and without, so each use gets an argument of its own.
        self._sources = [(index, None) for index in range(len(placeholders))]
        for node in graph.find_nodes(op="call_function", target=_item_of):
            self._sources.append((placeholders.index(node.args[0]), node.args[1]))
            with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
                node.replace_all_uses_with(graph.placeholder(f"item{len(self._sources)}"))
            graph.erase_node(node)
        (output,) = graph.find_nodes(op="output")
        ends = list(output.args[0])
        self._out_dims = tuple(end.args[1] for end in ends)
        output.args = (tuple(end.args[0] for end in ends),)
        for end in set(ends):
            graph.erase_node(end)
        self._function = fx.GraphModule(module, graph)
        self._is_read = _drop_unread_sizes(self._function)

    def __call__(self, *args: Any) -> Any:
        leaves = []
        for (index, axis), is_read in zip(self._sources, self._is_read, strict=True):
            leaf = args[index] if is_read or axis is not None else None
            leaves.append(int(leaf) if isinstance(leaf, torch.SymInt) else leaf)
        return Call(self._function, leaves, None, [axis for _, axis in self._sources], self._out_dims).run()


def register() -> None:
    for function in _item_of, _batch_of, loops.open_loop, loops.close_loop:
        torch.compiler.allow_in_graph(function)
    Call.__init__, Call.run = map(torch.compiler.disable, (Call.__init__, Call.run))  # type: ignore[method-assign]
