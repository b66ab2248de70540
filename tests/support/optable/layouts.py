"""Ways to lay a tensor out in memory, each inside a larger buffer of guard values."""

import math
import os
from dataclasses import dataclass

import torch

# Elements on each side of a buffer: enough to catch a stray wide access, and a multiple of every alignment.
# A sanitizer sees only what leaves an allocation, so its runs ask for none.
MARGIN = int(os.environ.get("GLASS_TEST_MARGIN", 128))
INDEX_GUARD = 2**30


def _transposed(layout):
    def swapped(new, shape):
        if len(shape) < 2:
            return layout(new, shape)
        return layout(new, (*shape[:-2], shape[-1], shape[-2])).mT

    return swapped


def _contiguous(new, shape):
    return new(shape)


def _padded(new, shape):
    """A wider leading dimension that keeps every row aligned."""
    return new((*shape[:-1], shape[-1] // 8 * 8 + 8))[..., : shape[-1]]


def _block(new, shape):
    larger = new((*shape[:-2], *(extent + 3 for extent in shape[-2:])))
    return larger[(..., *(slice(1, extent + 1) for extent in shape[-2:]))]


def _steps(new, shape):
    larger = new((*shape[:-3], *(2 * extent for extent in shape[-3:])))
    return larger[(..., *(slice(None, None, 2) for _ in shape[-3:]))]


def _misaligned(new, shape):
    return new((math.prod(shape) + 1,))[1:].view(shape)


def _reversed(new, shape):
    """The batch is innermost, and no two of its dimensions can be merged."""
    return new(shape[::-1]).permute(*reversed(range(len(shape))))


LAYOUTS = {
    "contiguous": _contiguous,
    "mT": _transposed(_contiguous),
    "padded": _padded,
    "padded_mT": _transposed(_padded),
    "block": _block,
    "steps": _steps,
    "misaligned": _misaligned,
    "reversed": _reversed,
}


@dataclass(frozen=True)
class Strided:
    """Any layout in which no two elements meet. It can stand wherever the name of one in LAYOUTS does."""

    # The dimensions, innermost in memory first, and the elements left out after each.
    order: tuple
    gaps: tuple
    step: int = 1
    offset: int = 0
    # For dimensions of size 1, whose stride must not matter.
    size_one_stride: int | None = None

    def __call__(self, new, shape):
        strides, span = [0] * len(shape), self.step
        for dim, gap in zip(self.order, self.gaps, strict=True):
            is_size_one = shape[dim] == 1 and self.size_one_stride is not None
            strides[dim] = self.size_one_stride if is_size_one else span
            span = span * max(shape[dim], 1) + gap
        return new((self.offset + span,))[self.offset :].as_strided(shape, strides)


def place(tensor, device, layout="contiguous", guard=None):
    """Copies `tensor` to `device`. Expanded dimensions stay so. By default a stray read meets NaN."""
    if guard is None:
        guard = math.nan if tensor.is_floating_point() else INDEX_GUARD

    def new(shape):
        buffer = torch.full((math.prod(shape) + 2 * MARGIN,), guard, dtype=tensor.dtype)
        return buffer[MARGIN : len(buffer) - MARGIN].view(shape)

    stored = tensor[tuple(slice(None) if stride else slice(1) for stride in tensor.stride())]
    if tensor.dim() == 0:
        layout = "contiguous"
    lay_out = LAYOUTS[layout] if isinstance(layout, str) else layout
    view = lay_out(new, tuple(stored.shape)).copy_(stored).expand(tensor.shape).detach()
    # One transfer and no kernel, which would have to wait for the other processes that share the GPU.
    return view_like(view, whole_buffer(view).to(device))


def view_like(tensor, buffer):
    """The part of `buffer` that `tensor` is of its own storage."""
    return buffer.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).detach()


def whole_buffer(tensor):
    """Every element of the storage under `tensor`, guards included."""
    return tensor.new_empty(0).set_(tensor.untyped_storage())
