"""What the measurements share."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from benchmarks.timing import Call

DTYPES = {"f32": torch.float32, "f64": torch.float64, "bf16": torch.bfloat16, "f16": torch.float16}


def bind(function: Callable[..., Tensor], operands: Sequence[Tensor], backward: bool) -> Call:
    """The call that is timed: the forward pass, and with ``backward`` every operand's gradient too."""
    if not backward:
        return lambda: function(*operands)
    leaves = [operand.detach().requires_grad_() for operand in operands]
    cotangent = torch.ones_like(function(*leaves))
    return lambda: torch.autograd.grad(function(*leaves), leaves, cotangent)
