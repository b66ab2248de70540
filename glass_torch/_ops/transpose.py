"""The transpose, as a copy."""

import torch
from torch import Tensor

from glass_torch._ops._labels import SHARDING, Labels

__all__ = ["transpose"]

_transpose = torch.ops.glass.transpose.default


def transpose(A: Tensor) -> Tensor:
    """Returns a new contiguous tensor equal to ``A.mT``, bit for bit.

    Args:
        A: ``(*, m, n)``, of any dtype.
    """
    return _transpose(A)


SHARDING.update(transpose=Labels({"A": "ij"}, ["ji"]))
