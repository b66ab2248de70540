"""The tensors that a function is traced on.

Each has a real CPU tensor of its layout, on which PyTorch itself works out every view. Those that view one
another share a Memory, so that a write through one is seen through the others.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from glass_torch._fusion.draft import Value

KEPT_FROM_A_TRACE = (
    "a tensor was kept from inside a fused function, as by a cached property; "
    "compute such a value before the first call"
)


def has_permuted_strides(tensor: Tensor) -> bool:
    strides = [
        stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if stride and size > 1
    ]
    return strides != sorted(strides, reverse=True)


@dataclass
class Memory:
    root: Tensor
    # None for a constant, whose elements are then those of `root`.
    value: Value | None
    # The step in which it was made, or None outside any scan.
    step: object | None
    # What it is, if it may not be written.
    read_only: str | None = None
    # Ours are always contiguous, but PyTorch's would follow a transposed operand, or be column-major.
    is_laid_out_otherwise: bool = False


class Traced(Tensor):
    layout_of: Tensor
    memory: Memory
    is_detached: bool

    def __new__(cls, layout_of: Tensor, memory: Memory, is_detached: bool = False) -> Traced:
        traced = Tensor._make_wrapper_subclass(
            cls, layout_of.shape, layout_of.stride(), layout_of.storage_offset(), dtype=layout_of.dtype
        )
        traced.layout_of, traced.memory, traced.is_detached = layout_of, memory, is_detached
        return traced

    @property
    def is_constant(self) -> bool:
        return self.memory.value is None or self.layout_of.numel() == 0

    @property
    def is_permuted(self) -> bool:
        """Whether PyTorch might keep its dimensions in another order than theirs."""
        return self.memory.is_laid_out_otherwise or has_permuted_strides(self.layout_of)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"traced({tuple(self.shape)}, {self.dtype})"

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        raise RuntimeError(KEPT_FROM_A_TRACE)
