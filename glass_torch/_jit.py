"""Python's side of csrc/jit/, which compiles kernels at run time. These functions need a CUDA build."""

import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_int

from glass_torch import _library


class CompileError(RuntimeError):
    pass


def compile_source(source: str, architecture: int) -> str:
    """Compiles for ``sm_<architecture>``, or finds that in the cache, and returns the compiler's log."""
    succeeded = c_bool()
    run = _library.function("jit_compile", c_char_p, c_char_p, c_int, POINTER(c_bool))
    log = run(source.encode(), architecture, ctypes.byref(succeeded)).decode()
    if not succeeded:
        raise CompileError(log)
    return log


def set_option(option: str) -> None:
    """Gives NVRTC one more option, such as ``-lineinfo``. It is for tests and profiling."""
    _library.function("jit_set_option", None, c_char_p)(option.encode())
