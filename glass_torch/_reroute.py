"""Python's side of csrc/reroute/: its switches, its table and its log."""

import ctypes
import enum
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_int, c_int64
from typing import Any

import torch

from glass_torch import _library

log = logging.getLogger("glass_torch.rewrites")

_LogSink = ctypes.CFUNCTYPE(None, c_int, c_char_p)
_exports = _library.exports()


def _function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((f"glass_reroute_{name}", _exports))


enter_block = _function("enter", None)
leave_block = _function("leave", None)
set_on_everywhere = _function("everywhere", None, c_bool)
_set_log = _function("log", None, _LogSink, c_int)
_ignore_table = _function("ignore_table", None, c_bool)
_product_shortfall = _function("product_shortfall", c_char_p, *[c_int64] * 4, c_int, c_bool, c_bool)
_solver_shortfall = _function("solver_shortfall", c_char_p, c_int, c_int64, c_int64, c_int, c_bool, c_bool)

# In the order of DType in csrc/core/dtype.h.
DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


class Solver(enum.IntEnum):
    """The values of Kind in csrc/reroute/policy.h."""

    TRIANGULAR_SOLVE = 0
    CHOLESKY_SOLVE = 1
    FACTORISATION = 2


def product_shortfall(
    items: int, m: int, k: int, n: int, dtype: torch.dtype, on_cuda: bool, at_any_count: bool
) -> str | None:
    """Why the table leaves ``items`` products of ``m x k`` by ``k x n`` to PyTorch, or ``None`` if it does not."""
    reason = _product_shortfall(items, m, k, n, DTYPES.index(dtype), on_cuda, at_any_count)
    return reason and reason.decode()


def solver_shortfall(
    solver: Solver, order: int, count: int, dtype: torch.dtype, on_cuda: bool, at_any_count: bool
) -> str | None:
    """The same for ``count`` right-hand sides, or matrices to factor."""
    reason = _solver_shortfall(solver, order, count, DTYPES.index(dtype), on_cuda, at_any_count)
    return reason and reason.decode()


@contextmanager
def ignoring_table() -> Iterator[None]:
    """Reroutes every shape, in the whole process. It is for measuring the table, and for tests."""
    _ignore_table(True)
    try:
        yield
    finally:
        _ignore_table(False)


@_LogSink
def _write_log(level: int, message: bytes) -> None:
    log.log(level, "%s", message.decode())


class _LevelCache(dict[int, bool]):
    """``logging`` clears each logger's cache whenever any level changes, and offers no other notice of it.

    Passing the level on then means that C++ never has to call Python to learn that the log is off.
    """

    def clear(self) -> None:
        super().clear()
        _set_log(_write_log, max(log.getEffectiveLevel(), log.manager.disable + 1))


log._cache = _LevelCache()  # type: ignore[attr-defined]
log._cache.clear()  # type: ignore[attr-defined]
