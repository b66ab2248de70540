"""Lowers small products to multiply-and-sum, which Inductor fuses with its neighbours.

These decompositions are in Inductor's own table, so ``torch.export`` keeps the operators. They apply below
autograd, and therefore to the operators of a backward pass as well.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._inductor import config
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from glass_torch._compile.policy import is_graph_input, is_small, lowers, lowers_copy, lowers_ger_gradients
from glass_torch._compile.symbolic_scalars import is_symbolic, operators_with_scalars, pass_as_tensors

_glass = torch.ops.glass

# By the values of Triangle in include/glass/detail/view.cuh.
_KEEP: list[Callable[[Tensor], Tensor]] = [
    lambda A: A,
    torch.tril,
    torch.triu,
    lambda A: A.tril(-1),
    lambda A: A.triu(1),
]


def _widened(operand: Tensor) -> Tensor:
    return operand.to(torch.promote_types(operand.dtype, torch.float32))


def _finish(product: Tensor, addend: Tensor | None, alpha: float, beta: float, dtype: torch.dtype) -> Tensor:
    # Comparing a symbolic number would specialise the graph on its value.
    result = product if not is_symbolic(alpha) and alpha == 1 else product * alpha
    if addend is not None and is_symbolic(beta):
        factor = result.new_ones(()) * beta
        result = result + torch.where(factor == 0, 0, factor * _widened(addend))
    elif addend is not None and beta == 0:
        result = torch.broadcast_tensors(result, addend)[0]
    elif addend is not None:
        result = result.add(_widened(addend), alpha=beta)
    return result.to(dtype).contiguous()


def _row_terms(A: Tensor, x: Tensor) -> Tensor:
    return _widened(A) * _widened(x).unsqueeze(-2)


def _summed_terms(A: Tensor, B: Tensor) -> Tensor:
    return (_widened(A).unsqueeze(-1) * _widened(B).unsqueeze(-3)).sum(-2)


def _gemv(
    A: Tensor,
    x: Tensor,
    y: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transpose: bool = False,
) -> Any:
    A = A.mT if transpose else A
    if not lowers(A, x.unsqueeze(-1)):
        return NotImplemented
    return _finish(_row_terms(A, x).sum(-1), y, alpha, beta, A.dtype)


def _ger(A: Tensor | None, x: Tensor, y: Tensor, *, alpha: float = 1) -> Any:
    if not lowers(x.unsqueeze(-1), y.unsqueeze(-2)):
        return NotImplemented
    return _finish(_row_terms(x.unsqueeze(-1), y), A, alpha, 1, x.dtype)


def _ger_gradients(G: Tensor, x: Tensor, y: Tensor, *, alpha: float) -> Any:
    batch = torch.broadcast_shapes(G.shape[:-2], x.shape[:-1], y.shape[:-1])
    if not lowers_ger_gradients(G, x, y):
        return NotImplemented
    G = G.expand(*batch, -1, -1)
    return tuple(_finish(_row_terms(A, v).sum(-1), None, alpha, 0, G.dtype) for A, v in ((G, y), (G.mT, x)))


def _trmv(
    A: Tensor, x: Tensor, *, upper: bool = False, transpose: bool = False, unitriangular: bool = False
) -> Any:
    if not lowers(A, x.unsqueeze(-1)):
        return NotImplemented
    # The terms are masked, not A: a zero there times an infinity in x would be NaN.
    terms, skip = _row_terms(A.mT if transpose else A, x), int(unitriangular)
    terms = terms.triu(skip) if upper != transpose else terms.tril(-skip)
    return _finish(terms.sum(-1), x if unitriangular else None, 1, 1, A.dtype)


def _matmul(A: Tensor, B: Tensor, C: Tensor | None = None, *, alpha: float = 1, beta: float = 1) -> Any:
    if not lowers(A, B):
        return NotImplemented
    return _finish(_summed_terms(A, B), C, alpha, beta, A.dtype)


def _product(A: Tensor, B: Tensor, *, alpha: float, summed: int, keep: int) -> Any:
    if summed or not lowers(A, B):
        return NotImplemented
    return _KEEP[keep](_finish(_summed_terms(A, B), None, alpha, 0, A.dtype))


def _transpose(A: Tensor) -> Any:
    if not lowers_copy(A):
        return NotImplemented
    return A.mT.clone(memory_format=torch.contiguous_format)


def _snapshot(source: Tensor) -> Any:
    """Only memory that the caller holds can be overwritten before backward reads it."""
    return NotImplemented if is_graph_input(source) else source.clone(memory_format=torch.contiguous_format)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    _glass.gemv.default: _gemv,
    _glass.ger.default: _ger,
    _glass._ger_gradients.default: _ger_gradients,
    _glass.trmv.default: _trmv,
    _glass.matmul.default: _matmul,
    _glass._product.default: _product,
    _glass._snapshot.default: _snapshot,
    _glass.transpose.default: _transpose,
}


def _can_wait(operator: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether a product can be lowered after fusing, because its sizes alone decide."""
    if operator not in DECOMPOSITIONS or operator is _glass._snapshot.default:
        return False
    matrices = [
        value
        for argument, value in zip(operator._schema.arguments, args, strict=False)
        if argument.name in ("A", "B", "G") and value is not None
    ]
    return not any(map(is_symbolic, kwargs.values())) and all(map(is_small, matrices))


def _examples(node: Node) -> Any:
    return map_arg((node.args, node.kwargs), lambda source: source.meta["val"])


def deferred_in(graph: Graph) -> list[Node]:
    return [
        node
        for node in graph.nodes
        if node.target in DECOMPOSITIONS and _can_wait(node.target, *_examples(node))
    ]


def is_lowered(node: Node) -> bool:
    """Whether the node will be, unless it is fused."""
    if node.target not in DECOMPOSITIONS:
        return False
    args, kwargs = _examples(node)
    return (
        _can_wait(node.target, args, kwargs)
        and DECOMPOSITIONS[node.target](*args, **kwargs) is not NotImplemented
    )


def lower_deferred(graph: Graph) -> None:
    from torch._inductor.pattern_matcher import CallFunctionVarArgs

    for node in filter(is_lowered, deferred_in(graph)):
        lower = functools.partial(DECOMPOSITIONS[node.target], **node.kwargs)
        match: Any = CallFunctionVarArgs(node.target).match(node)
        # Those passes would drop a copy that gives a result its strides.
        match.replace_by_example(lower, node.args, run_functional_passes=False)


def _decompose(operator: Any, *args: Any, **kwargs: Any) -> Any:
    if getattr(config.joint_custom_pre_pass, "lowers_products", False) and _can_wait(operator, args, kwargs):
        return NotImplemented
    lowered = DECOMPOSITIONS[operator](*args, **kwargs) if operator in DECOMPOSITIONS else NotImplemented
    return pass_as_tensors(operator, args, kwargs) if lowered is NotImplemented else lowered


def register() -> None:
    from torch._inductor import decomposition, lowering

    for operator in {*DECOMPOSITIONS, *operators_with_scalars()}:
        decomposition.decompositions[operator] = functools.partial(_decompose, operator)
        # Inductor adds no fallback for an operator with a decomposition, but ours decline some calls.
        lowering.make_fallback(operator, lowering.constrain_to_fake_tensors, override_decomp=True)
    decomposition.fast_random_decomps.cache_clear()
