"""Python's side of csrc/reroute/: its switches, its table and its log."""

import atexit
import ctypes
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_int, c_int64
from typing import Any

import torch

from glass_torch import _library

log = logging.getLogger("glass_torch.rewrites")

_LogSink = ctypes.CFUNCTYPE(None, c_int, c_char_p, ctypes.POINTER(c_bool))


def _function(name: str, result: Any, *parameters: Any) -> Any:
    return _library.function(f"reroute_{name}", result, *parameters)


enter_block = _function("enter", None)
leave_block = _function("leave", None)
count_open_blocks = _function("open_blocks", c_int)
set_on_everywhere = _function("everywhere", None, c_bool)
_set_log = _function("log", None, _LogSink, c_int)
_ignore_table = _function("ignore_table", None, c_bool)
_SHORTFALLS = {
    problem: _function(f"{problem}_shortfall", c_char_p, *[c_int64] * sizes, c_int, c_bool, c_bool)
    for problem, sizes in {
        "product": 4,
        "solve": 3,
        "factorisation": 2,
        "lu": 2,
        "jacobi": 3,
        "qr": 3,
    }.items()
}

# In the order of DType in include/glass/detail/dtype.cuh.
DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def shortfall(
    problem: str, sizes: Sequence[int], dtype: torch.dtype, device: str, at_any_batch: bool
) -> str | None:
    """Why the table leaves a problem to PyTorch, or ``None`` if it does not.

    ``sizes`` are the arguments of that problem's ``_shape`` function in csrc/reroute/policy.h.
    """
    reason = _SHORTFALLS[problem](*sizes, DTYPES.index(dtype), device == "cuda", at_any_batch)
    return reason and reason.decode()


@contextmanager
def ignoring_table() -> Iterator[None]:
    """Reroutes every shape, in the whole process. It is for measuring the table, and for tests."""
    _ignore_table(True)
    try:
        yield
    finally:
        _ignore_table(False)


def _write_log(level: int, message: bytes, finished: Any) -> None:
    log.log(level, "%s", message.decode())
    finished[0] = True


_log_sink = _LogSink(_write_log)


class _LevelCache(dict[int, bool]):
    """``logging`` clears each logger's cache whenever any level changes, and offers no other notice of it.

    Passing the level on then means that C++ never has to call Python to learn that the log is off.
    """

    def clear(self) -> None:
        super().clear()
        _set_log(_log_sink, max(log.getEffectiveLevel(), log.manager.disable + 1))


log._cache = _LevelCache()  # type: ignore[attr-defined]
log._cache.clear()  # type: ignore[attr-defined]
# A finaliser may still multiply after this module, and the sink with it, is gone.
atexit.register(_set_log, _log_sink, 2**31 - 1)
