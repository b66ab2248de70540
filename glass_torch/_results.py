"""The named tuples of the operators that have several results."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree


class CholeskyEx(NamedTuple):
    L: Tensor
    info: Tensor


# An exported program that returns one stores this name.
_pytree._register_namedtuple(CholeskyEx, serialized_type_name="glass_torch.cholesky_ex")
torch.serialization.add_safe_globals([CholeskyEx])
