"""``torch.compile(backend="glass")``: rewrites Dynamo's graph, and gives it to Inductor with our pass."""

import operator
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, cast

import torch
from torch import Tensor
from torch._dynamo.aot_compile_types import BundledAOTAutogradSerializableCallable
from torch._inductor import config
from torch._subclasses import FakeTensor
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.fx import GraphModule, Node, Proxy
from torch.fx.node import map_arg
from torch.fx.proxy import GraphAppendingTracer

from glass_torch._compile.regions.fuse import FuseRegions
from glass_torch._compile.regions.loops import fuse_if_loop
from glass_torch._compile.rewrites import RULES, Policy, TracedTensor, log_declined, rewrite
from glass_torch._library import build_info

# This one runs before Inductor pads or rewrites any product.
_SLOT = "joint_custom_pre_pass"

# A node's example value has the shape that the tensor ends with, which is wrong for uses before one of these.
_RESHAPES_IN_PLACE = re.compile(
    r"(as_strided|resize|resize_as|set|(un)?squeeze|swap(axes|dims)|t|transpose)_\b"
)


class _Backend:
    def __call__(
        self,
        module: GraphModule,
        inputs: Sequence[Any],
        *,
        mode: str | None = None,
        options: dict[str, Any] | None = None,
    ) -> Callable[..., Any]:
        inductor = torch._TorchCompileInductorWrapper(mode, options, dynamic=None)
        inductor.config[_SLOT] = FuseRegions(inductor.config.get(_SLOT, getattr(config, _SLOT)))
        rewrite_graph(module)
        compiled = inductor(module, inputs)
        # These two settings mean aot_compile, which makes only PyTorch's own backends serialisable.
        settings = torch._functorch.config
        if settings.bundled_autograd_cache and settings.force_non_lazy_backward_lowering:
            return BundledAOTAutogradSerializableCallable(compiled)
        return compiled

    def reset(self) -> None:
        """``torch.compiler.reset()`` frees CUDA graphs through this."""
        if cuda_graphs := sys.modules.get("torch._inductor.cudagraph_trees"):
            cuda_graphs.reset_cudagraph_trees()


def rewrite_graph(module: GraphModule) -> None:
    """Rewrites the module and the bodies of its higher-order operators, following autocast's regions."""
    nodes = list(module.graph.nodes)
    reshaped = {id(_example(node.all_input_nodes[0])) for node in nodes if _reshapes_in_place(node)}
    with ExitStack() as cleanup:
        regions: dict[Node, ExitStack] = {}
        for node in nodes:
            if node.target is _enter_autocast:
                regions[node] = cleanup.enter_context(ExitStack())
                regions[node].enter_context(torch.autocast(*node.args))
            elif node.target is _exit_autocast and node.args[0] in regions:
                regions[node.args[0]].close()
            elif node.op == "get_attr":
                if isinstance(body := operator.attrgetter(node.target)(module), GraphModule):
                    rewrite_graph(body)
                    fuse_if_loop(body)
            elif (function := _function_of(node)) in RULES:
                _rewrite_node(node, function, reshaped)
    module.recompile()


def _function_of(node: Node) -> Any:
    if node.op == "call_method":
        return getattr(Tensor, str(node.target), None)
    return node.target if node.op == "call_function" else None


def _reshapes_in_place(node: Node) -> bool:
    return bool(_RESHAPES_IN_PLACE.match(getattr(_function_of(node), "__name__", "")))


def _example(node: Node) -> Any:
    return node.meta.get("example_value")


def _rewrite_node(node: Node, function: Callable[..., Any], reshaped: set[int]) -> None:
    graph, tracer = node.graph, GraphAppendingTracer(node.graph)
    tensors = [example for example in map(_example, node.all_input_nodes) if isinstance(example, Tensor)]
    if obstacle := _obstacle(node, tensors, reshaped):
        log_declined(function, map_arg(node.args, _example), obstacle)
        return

    def stand_in(source: Node) -> Any:
        example = _example(source)
        # Inside torch.func, a Tensor wraps the fake one. Any other type reaches the rules, which decline it.
        if type(example) not in (FakeTensor, Tensor):
            return example
        return TracedTensor(Proxy(source, tracer), example, tuple(map(_traced_size, example.shape)))

    is_dynamic = any(isinstance(size, torch.SymInt) for tensor in tensors for size in tensor.shape)
    policy = Policy(has_dynamic_sizes=is_dynamic)
    with graph.inserting_before(node):
        result = rewrite(function, policy, map_arg(node.args, stand_in), map_arg(node.kwargs, stand_in))
    if isinstance(result, tuple):
        for user in list(node.users):
            _replace(user, result[cast(int, user.args[1])].node)
        graph.erase_node(node)
    elif result is not None:
        _replace(node, result.node)


def _obstacle(node: Node, tensors: list[Tensor], reshaped: set[int]) -> str | None:
    """The reason why this node cannot be rewritten by any rule, if there is one."""
    if any(id(tensor) in reshaped for tensor in tensors):
        return "an operand is reshaped in place"
    if any(tensor.is_nested or None in map(_traced_size, tensor.shape) for tensor in tensors):
        return "a size depends on data"
    if len({tensor.device for tensor in tensors}) > 1:
        return "the operands are on different devices"
    if any(tensor.is_cuda for tensor in tensors) and build_info().cuda_version is None:
        return "glass_torch was built without CUDA"
    if isinstance(_example(node), tuple) and any(user.target is not operator.getitem for user in node.users):
        return "its results are used as a tuple"
    return None


def _traced_size(size: Any) -> Any:
    """Comparing a symbolic size would add a guard, and so another compilation at each threshold."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def _replace(old: Node, new: Node) -> None:
    new.meta = old.meta | new.meta
    old.replace_all_uses_with(new)
    old.graph.erase_node(old)
