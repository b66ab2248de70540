"""Sums, extremes and norms. The primitives reduce only a last dimension."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from glass_torch._fusion.draft import Operand, Value
from glass_torch._fusion.rules.movement import cat
from glass_torch._fusion.rules.pointwise import is_nan, power
from glass_torch._fusion.rules.table import Dtype, Typed, define

Dims = int | Sequence[int] | None


def _dims_of(x: Value, dims: Dims) -> list[int]:
    """Last first. None, or an empty list, means all."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return sorted((dim % x.rank for dim in listed if x.rank), reverse=True)


def _reduce(primitive: str, x: Value, dims: Dims = None, keepdim: bool = False, **_: Any) -> Value:
    for dim in _dims_of(x, dims):
        x = x.draft.apply(primitive, [x.movedim(dim, -1)])[0]
        x = x.unsqueeze(dim) if keepdim else x
    return x


sum_of, _most = functools.partial(_reduce, "sum"), functools.partial(_reduce, "max")


def _count(x: Value, dims: Dims) -> Operand:
    """It may be a number of steps, which the program must not hold as a constant."""
    extents = (x.draft.apply("extent", [x.movedim(dim, -1)])[0] for dim in _dims_of(x, dims))
    return math.prod(extents)


def _mean(x: Value, dims: Dims = None, keepdim: bool = False, **_: Any) -> Value:
    return sum_of(x, dims, keepdim) / _count(x, dims)


def _variance(x: Value, dims: Dims = None, correction: float | None = None, keepdim: bool = False) -> Value:
    deviation = x - _mean(x, dims, keepdim=True)
    freedom = x.draft.constant([1 if correction is None else correction]) * -1 + _count(x, dims)
    return sum_of(deviation * deviation, dims, keepdim) / freedom.map("maximum", 0)


def _root(x: Value, order: float = 2) -> Value:
    """With a derivative of 0 at 0."""
    return power(x, 1 / order).map("with_derivative", (~x).where(0, power((~x).where(1, x), 1 / order)))


def _amax(x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    """Tied elements share the gradient."""
    is_most = x.equals(_most(x, dims, keepdim=True))
    mean = sum_of(is_most.where(x, 0), dims, keepdim) / sum_of(is_most, dims, keepdim)
    return _most(x, dims, keepdim).map("with_derivative", mean)


def _first_most(x: Value, dim: int | None = None, keepdim: bool = False) -> tuple[Value, Typed]:
    """The first of tied elements, or of NaNs, has the whole gradient."""
    line = x.reshape(math.prod(x.shape)) if dim is None or not x.rank else x.movedim(dim, -1)
    places = x.draft.constant(range(line.shape[-1]), line.shape[-1:])
    most = _most(line, -1, keepdim=True)
    index = -_most((line.equals(most) + is_nan(line)).where(-places, -math.inf), -1, keepdim=True)
    value = most.map("with_derivative", sum_of(places.equals(index).where(line, 0), -1, keepdim=True))
    reduced = _dims_of(x, dim)
    shape = [
        1 if each in reduced else size for each, size in enumerate(x.shape) if keepdim or each not in reduced
    ]
    return value.reshape(*shape), Typed(index.reshape(*shape), torch.int64)


def _max(x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    return _amax(x) if dim is None else _first_most(x, dim, keepdim)


def _min(x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    found = _max(-x, dim, keepdim)
    return -found if dim is None else (-found[0], found[1])


def _norm(x: Value, order: float | None = 2, dims: Dims = None, keepdim: bool = False, **_: Any) -> Value:
    if order in (2, None):
        return _root(sum_of(x * x, dims, keepdim))
    if order == 0:
        return sum_of(~~x, dims, keepdim)
    if order in (math.inf, -math.inf):
        sign = math.copysign(1, order)
        return _amax(x.map("abs") * sign, dims, keepdim) * sign
    assert order is not None
    if order == 1:
        return sum_of(x.map("abs"), dims, keepdim)
    powers = power(x.map("abs"), order).map("with_derivative", power((~x).where(1, x.map("abs")), order))
    return _root(sum_of(powers, dims, keepdim), order)


def _logsumexp(x: Value, dims: Dims, keepdim: bool = False) -> Value:
    most = _most(x, dims, keepdim=True)
    shift = most.map("abs").equals(math.inf).where(0, most)
    total = sum_of((x - shift).map("exp"), dims, keepdim)
    return total.map("log") + shift.reshape(*total.shape)


def _softmax(x: Value, dim: int, *_: Any) -> Value:
    weights = (x - _most(x, dim, keepdim=True)).map("exp")
    return weights / sum_of(weights, dim, keepdim=True)


def _log_softmax(x: Value, dim: int, *_: Any) -> Value:
    shifted = x - _most(x, dim, keepdim=True)
    return shifted - sum_of(shifted.map("exp"), dim, keepdim=True).map("log")


def _running(combine: Callable[[Value, Value], Value], x: Value, dim: int) -> list[Value]:
    return list(itertools.accumulate((x.narrow(dim, i, 1) for i in range(x.shape[dim])), combine))


def _prod(x: Value, dims: Dims = None, keepdim: bool = False, **_: Any) -> Value:
    for dim in _dims_of(x, dims):
        x = _running(operator.mul, x, dim)[-1]
        x = x if keepdim else x.squeeze(dim)
    return x


def _trace(A: Value) -> Value:
    return sum_of(A.view([min(A.shape)], [A.shape[1] + 1]))


def _mse_loss(x: Value, target: Value, reduction: int = 1) -> Value:
    squares = power(x - target, 2)
    return squares if reduction == 0 else _mean(squares) if reduction == 1 else sum_of(squares)


define(
    Dtype.ASKED,
    sum=sum_of,
    mean=_mean,
    amax=_amax,
    amin=lambda x, *args: -_amax(-x, *args),
    max=_max,
    min=_min,
    argmax=lambda x, *args: _first_most(x, *args)[1],
    argmin=lambda x, *args: _first_most(-x, *args)[1],
    any=lambda x, *args: _most(~~x, *args),
    all=lambda x, *args: ~_most(~x, *args),
    linalg_vector_norm=_norm,
    norm=_norm,
    logsumexp=_logsumexp,
    _softmax=_softmax,
    _log_softmax=_log_softmax,
    prod=_prod,
    cumsum=lambda x, dim, **_: cat(_running(operator.add, x, dim), dim) if x.rank else x,
    cumprod=lambda x, dim, **_: cat(_running(operator.mul, x, dim), dim) if x.rank else x,
    mse_loss=_mse_loss,
)
define(
    Dtype.COMMON, trace=_trace, var=_variance, std=lambda *args, **kwargs: _root(_variance(*args, **kwargs))
)
