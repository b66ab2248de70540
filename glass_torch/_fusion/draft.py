"""Writes a program a line at a time. csrc/fusion/ checks each line, and answers with its results' shapes."""

from __future__ import annotations

import math
import re
import weakref
from collections.abc import Iterable, Sequence
from ctypes import c_bool, c_char_p, c_int, c_void_p
from dataclasses import dataclass

import torch

from glass_torch import _library

Shape = tuple[int, ...]

_open = _library.function("draft_open", c_void_p)
_close = _library.function("draft_close", None, c_void_p)
_read = _library.function("draft_read", c_char_p, c_void_p, c_char_p)
_finish = _library.function("draft_finish", c_char_p, c_void_p, c_bool, c_bool)
_MOST_OPERATIONS: int = _library.function("draft_most_operations", c_int)()

STORED_DTYPES = (
    torch.float32,
    torch.float64,
    torch.float16,
    torch.bfloat16,
    torch.bool,
    torch.int32,
    torch.int64,
)
_FREE = {"view", "constant", "band", "carry", "row", "extent"}


class RefusedError(RuntimeError):
    """Why something cannot be fused. The tracer adds the call and the user's line."""


def dense_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def broadcast_shapes(shapes: Iterable[Shape]) -> Shape:
    """PyTorch's function of this name takes a second to import what it needs."""
    return tuple(torch.broadcast_tensors(*(torch.empty(()).expand(shape) for shape in shapes))[0].shape)


def _integers(numbers: Iterable[int]) -> str:
    return f"[{' '.join(str(int(number)) for number in numbers)}]"


def holds_integers(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)


class Draft:
    def __init__(self, is_limited: bool = True) -> None:
        self._handle, self._is_limited = _open(), is_limited
        weakref.finalize(self, _close, self._handle)
        self._operations = 0
        # The call that each node comes from, and the one that is being traced.
        self._origins: list[str] = []
        self.origin = ""
        self.in_float64 = False

    def _ask(self, line: str) -> str:
        answer: str = _read(self._handle, line.encode()).decode()
        if answer.startswith("!"):
            raise RefusedError(answer[1:])
        return answer

    def _define(self, text: str, is_batched: bool) -> list[Value]:
        name = f"%{len(self._origins)}"
        shapes = re.findall(r"\[(.*?)\]", self._ask(f"{name} = {text}"))
        self._origins.append(self.origin)
        return [
            Value(self, f"{name}.{index}", tuple(map(int, shape.split())), is_batched)
            for index, shape in enumerate(shapes)
        ]

    def apply(self, primitive: str, operands: Sequence[Value], *attributes: Iterable[int]) -> list[Value]:
        self._operations += primitive not in _FREE
        if self._is_limited and self._operations > _MOST_OPERATIONS:
            raise RefusedError(
                f"the function has more than {_MOST_OPERATIONS} operations; use scan for a long loop"
            )
        words = [primitive, *(operand.name for operand in operands), *map(_integers, attributes)]
        return self._define(" ".join(words), any(operand.is_batched for operand in operands))

    def constant(self, numbers: Iterable[float], shape: Shape = ()) -> Value:
        return self._define(
            f"constant {_integers(shape)} ({' '.join(repr(float(x)) for x in numbers)})", False
        )[0]

    def band(self, rows: int, columns: int, lowest: int, highest: int) -> Value:
        """1 where ``lowest <= row - column <= highest``, and else 0."""
        return self.apply("band", [], [rows, columns, lowest, highest])[0]

    def keep_exact(self, integer: float) -> None:
        """Widens the program if float32 would round an integer of this size."""
        self.in_float64 |= integer > 2**24

    def input(self, shape: Shape, dtype: torch.dtype, batch_axis: int | None) -> Value:
        return self._define(f"input {_declaration(shape, dtype, batch_axis)}", batch_axis is not None)[0]

    def output(self, value: Value, dtype: torch.dtype, batch_axis: int | None) -> None:
        """Without a batch axis, it is the sum over the items."""
        self.in_float64 |= dtype == torch.float64
        self._ask(f"output {value.name} {_declaration(value.shape, dtype, batch_axis)}")

    def finish(self) -> str:
        """Returns the program. If one node is at fault, ``origin`` is then its own."""
        answer: str = _finish(self._handle, self.in_float64, self._is_limited).decode()
        if refusal := re.match(r"!(?:%(\d+) )?", answer):
            if refusal[1]:
                self.origin = self._origins[int(refusal[1])]
            raise RefusedError(answer[refusal.end() :])
        return answer


def _declaration(shape: Shape, dtype: torch.dtype, batch_axis: int | None) -> str:
    if dtype not in STORED_DTYPES:
        raise RefusedError(f"a tensor is {dtype}")
    dims = list(map(str, shape))
    if batch_axis is not None:
        dims.insert(batch_axis, "b")
    return f"{str(dtype).removeprefix('torch.')} [{' '.join(dims)}]"


@dataclass(frozen=True)
class Value:
    """An array of the program. It has no dtype: a condition is 0 or 1, and an integer is a whole number."""

    draft: Draft
    name: str
    shape: Shape
    is_batched: bool

    @property
    def rank(self) -> int:
        return len(self.shape)

    def view(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Value:
        dense = dense_strides(self.shape)
        if tuple(shape) == self.shape and all(
            n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True)
        ):
            return self
        return self.draft.apply("view", [self], shape, strides, [offset])[0]

    def embed(self, part: Value, strides: Sequence[int], offset: int = 0) -> Value:
        return self.draft.apply("embed", [self, part], part.shape, strides, [offset])[0]

    def reshape(self, *shape: int) -> Value:
        return self.view(shape, dense_strides(shape))

    def expand(self, shape: Sequence[int]) -> Value:
        if broadcast_shapes([self.shape, tuple(shape)]) != tuple(shape):
            raise RefusedError(f"the shape {self.shape} does not broadcast to {tuple(shape)}")
        strides = [
            0 if n == 1 else stride for n, stride in zip(self.shape, dense_strides(self.shape), strict=True)
        ]
        return self.view(shape, [0] * (len(shape) - self.rank) + strides)

    def unsqueeze(self, dim: int) -> Value:
        dim %= self.rank + 1
        return self.reshape(*self.shape[:dim], 1, *self.shape[dim:])

    def squeeze(self, dim: int) -> Value:
        dim %= self.rank
        return self.reshape(*self.shape[:dim], *self.shape[dim + 1 :])

    def movedim(self, source: int, target: int) -> Value:
        shape, strides = list(self.shape), list(dense_strides(self.shape))
        for each in shape, strides:
            each.insert(target % self.rank, each.pop(source))
        return self.view(shape, strides)

    @property
    def mT(self) -> Value:
        if self.rank < 2:
            raise RefusedError(f"a matrix is needed, but the shape is {self.shape}")
        return self.movedim(-1, -2)

    def narrow(self, dim: int, first: int, count: int) -> Value:
        shape, strides = list(self.shape), dense_strides(self.shape)
        shape[dim] = count
        return self.view(shape, strides, first * strides[dim])

    def flip(self, *dims: int) -> Value:
        strides, offset = list(dense_strides(self.shape)), 0
        for dim in dims if self.rank else ():
            offset += (self.shape[dim] - 1) * strides[dim]
            strides[dim] *= -1
        return self.view(self.shape, strides, offset)

    def zeros(self, shape: Sequence[int]) -> Value:
        return self.draft.constant([0]).expand(shape)

    def map(self, primitive: str, *others: Operand) -> Value:
        return pointwise(primitive, self, *others)

    def where(self, then: Operand, otherwise: Operand) -> Value:
        return self.map("where", then, otherwise)

    def equals(self, other: Operand) -> Value:
        return self.map("eq", other)

    def __lt__(self, other: Operand) -> Value:
        return pointwise("lt", self, other)

    def __gt__(self, other: Operand) -> Value:
        return pointwise("lt", other, self)

    def __le__(self, other: Operand) -> Value:
        return pointwise("le", self, other)

    def __ge__(self, other: Operand) -> Value:
        return pointwise("le", other, self)

    def __neg__(self) -> Value:
        return self.map("neg")

    def __invert__(self) -> Value:
        return self.equals(0)

    def __add__(self, other: Operand) -> Value:
        return self.map("add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.map("sub", other)

    def __rsub__(self, other: Operand) -> Value:
        return pointwise("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self if other == 1 else self.map("mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.map("div", other)

    def __rtruediv__(self, other: Operand) -> Value:
        return pointwise("div", other, self)

    __radd__, __rmul__ = __add__, __mul__


Operand = Value | float


def pointwise(primitive: str, *operands: Operand) -> Value:
    draft = next(operand.draft for operand in operands if isinstance(operand, Value))
    values = [operand if isinstance(operand, Value) else draft.constant([operand]) for operand in operands]
    shape = broadcast_shapes(value.shape for value in values)
    return draft.apply(primitive, [value.expand(shape) for value in values])[0]


def batched(primitive: str, operands: Sequence[tuple[Value, int]], *flags: bool) -> list[Value]:
    """Each operand comes with the rank of its core. The dimensions before those broadcast."""
    for value, rank in operands:
        if value.rank < rank:
            raise RefusedError(f"an operand has shape {value.shape}, but needs {rank} dimensions")
    batch = broadcast_shapes(value.shape[: value.rank - rank] for value, rank in operands)
    values = [value.expand(batch + value.shape[value.rank - rank :]) for value, rank in operands]
    return values[0].draft.apply(primitive, values, *([flags] if flags else []))
