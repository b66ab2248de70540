"""Small-matrix linear algebra for PyTorch. Importing this package registers ``torch.ops.glass.*``."""

from importlib import import_module as _import_module

from glass_torch import _compiler, _import_hooks
from glass_torch._accelerate import accelerate, disable, enable
from glass_torch._library import BuildInfo, build_info, get_include
from glass_torch._ops import (
    cholesky,
    cholesky_ex,
    cholesky_solve,
    gemv,
    gemv_,
    gemv_indexed,
    gemv_segmented,
    gemv_segmented_,
    ger,
    ger_,
    matmul,
    solve_spd,
    transpose,
    trmv,
    trmv_,
    trsm,
    trsv,
    trsv_,
)
from glass_torch._segments import check_segments

_compiler.register_when_imported()
_import_hooks.after_import("torch.distributed.tensor", lambda: _import_module("glass_torch._sharding"))

__version__ = build_info().version

__all__ = [
    "BuildInfo",
    "accelerate",
    "build_info",
    "check_segments",
    "cholesky",
    "cholesky_ex",
    "cholesky_solve",
    "disable",
    "enable",
    "gemv",
    "gemv_",
    "gemv_indexed",
    "gemv_segmented",
    "gemv_segmented_",
    "ger",
    "ger_",
    "get_include",
    "matmul",
    "solve_spd",
    "transpose",
    "trmv",
    "trmv_",
    "trsm",
    "trsv",
    "trsv_",
]
