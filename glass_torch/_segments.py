"""Validates the offsets of ``gemv_segmented`` on the host."""

from collections.abc import Iterator

import torch
from torch import Tensor

_glass = torch.ops.glass

# A bad segment's number, and what is wrong with it.
_Fault = tuple[int, str]


def check_segments(
    A: Tensor,
    x: Tensor,
    y: Tensor,
    a_offsets: Tensor,
    x_offsets: Tensor,
    y_offsets: Tensor,
    s: Tensor | None = None,
    s_offsets: Tensor | None = None,
    s_scale: Tensor | None = None,
    *,
    m: int,
    n: int,
    ld: int | None = None,
    row_major: bool = False,
    transpose: bool = False,
    alpha: float = 1,
    beta: float | None = None,
    accumulate: bool = False,
    in_place: bool = False,
) -> None:
    """Checks the offsets of a call to :func:`gemv_segmented`, given the same arguments.

    Every segment must lie inside its buffers and, unless ``accumulate`` is set, no two may write the same
    element. The offsets are copied to the host, which waits for the GPU: call this once, when they are made.
    The buffers' values are not read, and ``alpha`` and ``beta`` play no part.

    Args:
        in_place: Check for :func:`gemv_segmented_`: no element may be both read as ``x`` and written,
            in any item of the batch, and ``y`` may overlap neither itself nor another operand.

    Raises:
        ValueError: Names the first bad segment, or the argument that is malformed.
    """
    if len({s is None, s_offsets is None, s_scale is None}) != 1:
        raise ValueError("check_segments: s, s_offsets and s_scale must be given all together or not at all")
    x_length, y_length = (m, n) if transpose else (n, m)
    operands = {
        "A": (A, a_offsets, _matrix_span(m, n, ld, row_major)),
        "x": (x, x_offsets, x_length),
        "y": (y, y_offsets, y_length),
    }
    if s is not None and s_offsets is not None:
        operands["s"] = (s, s_offsets, y_length)

    starts: dict[str, Tensor] = {}
    faults: list[_Fault] = []
    for name, (buffer, offsets, span) in operands.items():
        _check_form(name, buffer, offsets, a_offsets.numel())
        starts[name] = offsets.to("cpu", torch.int64)
        faults += _out_of_bounds(name, starts[name], span, buffer.shape[-1])
    if s_scale is not None and s_scale.shape[-1:] != a_offsets.shape:
        raise ValueError(
            f"check_segments: s_scale must have shape (*, {len(a_offsets)}), but got {tuple(s_scale.shape)}"
        )

    # Only segments inside their buffers are compared with each other, so no arithmetic can overflow.
    in_bounds = min(faults)[0] if faults else len(a_offsets)
    reads, writes = starts["x"][:in_bounds], starts["y"][:in_bounds]
    try:
        for name, tensor in {"A": A, "s": s, "s_scale": s_scale}.items():
            if in_place and tensor is not None:
                _glass._check_in_place_target(y, tensor, name)
        if in_bounds > 0 and y_length > 0:
            if not accumulate:
                faults += _written_twice(writes, y_length)
            if in_place and x_length > 0:
                faults += _read_and_written(x, y, reads, writes, x_length, y_length)
    except RuntimeError as error:
        raise ValueError(f"check_segments: {error}") from None
    if faults:
        segment, fault = min(faults)
        raise ValueError(f"check_segments: segment {segment} {fault}")


def _matrix_span(m: int, n: int, ld: int | None, row_major: bool) -> int:
    """The number of elements from a matrix's first to its last."""
    if m < 0 or n < 0:
        raise ValueError(f"check_segments: m and n must not be negative, but got m={m} and n={n}")
    lines, line_length = (m, n) if row_major else (n, m)
    if ld is None:
        ld = line_length
    if ld < line_length:
        raise ValueError(
            f"check_segments: ld must be at least {'n' if row_major else 'm'}={line_length}, but got {ld}"
        )
    return (lines - 1) * ld + line_length if m and n else 0


def _check_form(name: str, buffer: Tensor, offsets: Tensor, segments: int) -> None:
    if buffer.dim() == 0:
        raise ValueError(f"check_segments: {name} must have shape (*, length), but got a 0-d tensor")
    argument = f"{name.lower()}_offsets"
    if offsets.dim() != 1 or offsets.dtype not in (torch.int32, torch.int64):
        raise ValueError(
            f"check_segments: {argument} must be 1-D and int32 or int64, but got shape "
            f"{tuple(offsets.shape)} and {offsets.dtype}"
        )
    if len(offsets) != segments:
        raise ValueError(
            f"check_segments: {argument} must have the length of a_offsets, {segments}, "
            f"but got {len(offsets)}"
        )


def _out_of_bounds(name: str, starts: Tensor, span: int, length: int) -> Iterator[_Fault]:
    last_start = max(length - span, -1)
    if len(outside := ((starts < 0) | (starts > last_start)).nonzero()):
        segment = int(outside[0])
        start = int(starts[segment])
        yield segment, f"addresses {name}[{start}:{start + span}], but {name} has {length} elements"


def _written_twice(starts: Tensor, length: int) -> Iterator[_Fault]:
    if overlap := _glass._find_double_write(starts, length):
        segment, earlier = overlap
        start = int(starts[segment])
        cure = "set accumulate=True to add them up"
        yield (
            segment,
            f"writes y[{start}:{start + length}], which overlaps the run of segment {earlier}; {cure}",
        )


def _read_and_written(
    x: Tensor, y: Tensor, reads: Tensor, writes: Tensor, x_length: int, y_length: int
) -> Iterator[_Fault]:
    if overlap := _glass._find_overwritten_read(x, y, reads, writes, x_length, y_length):
        segment, writer = overlap
        yield segment, f"reads elements of x that segment {writer} overwrites in y"
