"""Pointwise operators. At a kink, each has PyTorch's derivative."""

import functools
import math
from collections.abc import Callable
from typing import Any

from glass_torch._fusion.draft import Operand, Value, pointwise
from glass_torch._fusion.rules.table import Dtype, define, rule

_PRIMITIVES = """
    neg abs sign sqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc
    sigmoid floor ceil trunc mul atan2 hypot fmod copysign maximum minimum eq lt le where
"""
for _name in _PRIMITIVES.split():
    rule(_name, Dtype.ASKED)(functools.partial(pointwise, _name))


def is_nan(x: Value) -> Value:
    return ~x.equals(x)


def _remainder(a: Operand, b: Operand) -> Value:
    rest = pointwise("fmod", a, b)
    return (~~rest * ~(rest < 0).equals(b < 0)).where(rest + b, rest)


def _divide(a: Value, b: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        rest = a.map("fmod", b)
        is_below = ~~rest * ~(rest < 0).equals(b < 0)
        return (
            a.draft.constant([0])
            .equals(b)
            .where(a / b, ((a - rest) / b).map("round") - is_below)
            .map("detach")
        )
    return (a / b).map("trunc") if rounding_mode else a / b


_POWERS: dict[float, Callable[[Value], Value]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: x.map("sqrt"),
    -0.5: lambda x: 1 / x.map("sqrt"),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


def power(base: Operand, exponent: Operand) -> Value:
    if isinstance(base, Value) and not isinstance(exponent, Value) and exponent in _POWERS:
        return _POWERS[exponent](base)
    return pointwise("pow", base, exponent)


def _clamp(x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    if min is not None:
        x = x.map("maximum", min).map("with_derivative", (x < min).where(min, x))
    return x if max is None else x.map("minimum", max).map("with_derivative", (x > max).where(max, x))


def _softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    is_linear = x * beta > threshold
    return is_linear.where(x, is_linear.where(0, x * beta).map("exp").map("log1p") * (1 / beta))


def _logaddexp(a: Value, b: Operand) -> Value:
    most = a.map("maximum", b).map("detach")
    shift = most.map("abs").equals(math.inf).where(0, most)
    value = most + (-(a - b).map("abs")).map("exp").map("log1p")
    smooth = ((a - shift).map("exp") + (b - shift).map("exp")).map("log")
    return a.equals(b).where(most + math.log(2), value).map("with_derivative", smooth)


def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).map("tanh"))
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).map("erf"))


def _elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return (x > 0).where(x, ((x > 0).where(0, x) * input_scale).map("expm1") * alpha) * scale


def _lerp(start: Value, end: Value, weight: Operand) -> Value:
    from_start, from_end = start + (end - start) * weight, end - (end - start) * (1 - weight)
    if isinstance(weight, Value):
        return (weight.map("abs") < 0.5).where(from_start, from_end)
    return from_start if abs(weight) < 0.5 else from_end


def _is_true(x: Operand) -> Operand:
    return ~~x if isinstance(x, Value) else float(bool(x))


def _round(x: Value, decimals: int = 0) -> Value:
    return (x * 10.0**decimals).map("round") / 10.0**decimals if decimals else x.map("round")


def _copy(target: Value, source: Operand, *_: Any) -> Value:
    return (source if isinstance(source, Value) else target.draft.constant([source])).expand(target.shape)


define(
    Dtype.ASKED,
    add=lambda a, b, alpha=1: a + b * alpha,
    sub=lambda a, b, alpha=1: a - b * alpha,
    rsub=lambda a, b, alpha=1: b - a * alpha,
    div=_divide,
    floor_divide=functools.partial(_divide, rounding_mode="floor"),
    remainder=_remainder,
    pow=power,
    reciprocal=_POWERS[-1],
    rsqrt=_POWERS[-0.5],
    sgn=lambda x: x.map("sign"),
    round=_round,
    frac=lambda x: x - x.map("trunc"),
    exp2=lambda x: power(2, x),
    log2=lambda x: x.map("log") / math.log(2),
    log10=lambda x: x.map("log") / math.log(10),
    deg2rad=lambda x: x * (math.pi / 180),
    rad2deg=lambda x: x * (180 / math.pi),
    logaddexp=_logaddexp,
    addcmul=lambda x, a, b, value=1: x + value * a * b,
    addcdiv=lambda x, a, b, value=1: x + value * a / b,
    lerp=_lerp,
    clamp=_clamp,
    clamp_min=_clamp,
    clamp_max=lambda x, max: _clamp(x, max=max),
    relu=lambda x: (x <= 0).where(0, x),
    leaky_relu=lambda x, negative_slope=0.01: (x > 0).where(x, x * negative_slope),
    softplus=_softplus,
    silu=lambda x: x * x.map("sigmoid"),
    gelu=_gelu,
    elu=_elu,
    ne=lambda a, b: ~a.equals(b),
    gt=lambda a, b: a > b,
    ge=lambda a, b: a >= b,
    isnan=is_nan,
    isinf=lambda x: x.map("abs").equals(math.inf),
    logical_not=lambda x: ~x,
    logical_and=lambda a, b: ~~a * _is_true(b),
    logical_or=lambda a, b: (~~a).map("maximum", _is_true(b)),
    logical_xor=lambda a, b: ~(~~a).equals(_is_true(b)),
    masked_fill=lambda x, mask, value: mask.where(value, x),
    _to_copy=lambda x, **_: x,
    conj_physical=lambda x: x,
    copy=_copy,
    fill=_copy,
    zero=lambda x: _copy(x, 0),
)
