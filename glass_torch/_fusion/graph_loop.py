"""A scan of whole tensors under torch.compile.

Dynamo records one step as a subgraph. Our backend may give that a fused kernel. Otherwise it is unrolled when
the backend runs the graph.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, fx
from torch.fx.node import map_arg

from glass_torch._fusion.loops import close_loop, open_loop, unrolled

# The subgraph's metadata has this key if the scan is fused.
FUSED = "glass_torch_fused_loop"


def loop_of_subgraph(module: Any) -> Callable[..., Any]:
    # After a graph break, Python calls this with the function that would have been recorded.
    return GraphLoop(module) if isinstance(module, fx.GraphModule) else unrolled


class GraphLoop:
    def __init__(self, module: fx.GraphModule) -> None:
        self._module, nodes = module, list(module.graph.nodes)
        (self._open,), (self._close,) = (
            module.graph.find_nodes(op="call_function", target=end) for end in (open_loop, close_loop)
        )
        self._placeholders = module.graph.find_nodes(op="placeholder")
        first, last = nodes.index(self._open), nodes.index(self._close)
        self._before = [node for node in nodes[:first] if node.op != "placeholder"]
        self._body = [node for node in nodes[first + 1 : last] if node.op != "placeholder"]
        self._after = nodes[last + 1 :]
        self.reverse = bool(self._close.args[3])

    def _run(self, nodes: Sequence[fx.Node], known: dict[fx.Node, Any]) -> dict[fx.Node, Any]:
        interpreter = fx.Interpreter(self._module, garbage_collect_values=False)
        interpreter.env = dict(known)
        for node in nodes:
            interpreter.env[node] = interpreter.run_node(node)
        return interpreter.env

    def _start(self, args: Sequence[Any]) -> dict[fx.Node, Any]:
        return self._run(self._before, dict(zip(self._placeholders, args, strict=True)))

    def operands(self, args: Sequence[Any]) -> tuple[list[Tensor], list[Tensor]]:
        """The first carries and the sequences."""
        firsts, sequences = map_arg(self._open.args, self._start(args).__getitem__)
        return list(firsts), list(sequences)

    def step(self, args: Sequence[Any], carries: Sequence[Tensor], rows: Sequence[Tensor]) -> Any:
        values = self._run(self._body, self._start(args) | {self._open: (carries, rows)})
        return tuple(map(list, map_arg(self._close.args[:2], values.__getitem__)))

    def __call__(self, *args: Any) -> Any:
        firsts, sequences = self.operands(args)
        if fused := self._module.meta.get(FUSED):
            results = fused(args, firsts, sequences)
        else:
            results = unrolled(functools.partial(self.step, args), firsts, sequences, self.reverse)
        return self._run(self._after, self._start(args) | {self._close: results})[self._after[-1]]
