"""Small-matrix linear algebra for PyTorch. Importing this package registers ``torch.ops.glass.*``."""

import typing as _typing
from importlib import import_module as _import_module

from glass_torch import _import_hooks, _warnings  # noqa: F401
from glass_torch._accelerate import accelerate as accelerate
from glass_torch._accelerate import disable as disable
from glass_torch._accelerate import enable as enable
from glass_torch._compile import patches as _patches
from glass_torch._explain import explain as explain
from glass_torch._fusion.fuse import fuse as fuse
from glass_torch._fusion.scan import scan as scan
from glass_torch._library import BuildInfo as BuildInfo
from glass_torch._library import build_info as build_info
from glass_torch._library import get_include as get_include
from glass_torch._ops import *
from glass_torch._segments import check_segments as check_segments

_patches.register_when_imported()
_import_hooks.after_import("torch.distributed.tensor", lambda: _import_module("glass_torch._ops._sharding"))

__version__ = build_info().version

# Type checkers follow the imports above, but cannot evaluate this list.
if not _typing.TYPE_CHECKING:
    __all__ = sorted(name for name in globals() if not name.startswith("_"))
