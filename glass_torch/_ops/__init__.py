"""Typed wrappers of ``torch.ops.glass.*``, with a module for each family of operators.

In the docstrings, ``op(A)`` is ``A.mT`` when ``transpose`` is set, else ``A``. ``tri(A)`` is the lower
triangle of ``A``, or the upper when ``upper`` is set, with ones on the diagonal when ``unitriangular`` is
set; ``upper`` names the stored triangle, before ``op``. What ``tri`` leaves out is never read, and its
gradient is zero.

``*`` stands for batch dimensions, which broadcast as in :func:`torch.matmul`. Operands may have any strides
and share one dtype: float32, float64, float16 or bfloat16. Results are contiguous. Every function is
differentiable to any order, in reverse and forward mode. ``alpha`` and ``beta`` are Python numbers.

For a small problem, a call's time is spent on the host. Looking up an overload would add a fifth to it, and
each keyword a tenth. So the modules look their overloads up once, and leave out default keywords.
"""

import inspect
import typing

from glass_torch import _library

_library.load()

from glass_torch._ops.cholesky import *
from glass_torch._ops.lu import *
from glass_torch._ops.product import *
from glass_torch._ops.segmented import *
from glass_torch._ops.spectral import *
from glass_torch._ops.transpose import *
from glass_torch._ops.triangular import *

# Type checkers follow the imports above, but cannot evaluate this list.
if not typing.TYPE_CHECKING:
    __all__ = [name for name, value in globals().items() if inspect.isfunction(value)]
