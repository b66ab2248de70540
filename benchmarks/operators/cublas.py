"""Calls the cuBLAS routines that PyTorch does not expose, on PyTorch's own handle and current stream."""

import ctypes
import functools
import os

import torch
from torch import Tensor

_PRECISIONS = {torch.float32: ("S", ctypes.c_float), torch.float64: ("D", ctypes.c_double)}


def supports(dtype: torch.dtype) -> bool:
    return dtype in _PRECISIONS and _library() is not None


def transpose(A: Tensor) -> Tensor:
    """``A.mT.contiguous()`` by geam, for one dense matrix in either layout."""
    m, n = A.shape[-2:]
    row_major = A.is_contiguous()
    result = A.new_empty(*A.shape[:-2], n, m)
    letter, scalar = _PRECISIONS[A.dtype]
    one, zero = ctypes.pointer(scalar(1)), ctypes.pointer(scalar(0))
    # cuBLAS is column-major, so it sees the result as m x n. With beta = 0, it reads no second operand.
    _call(f"{letter}geam", row_major, False, m, n, one, A, n if row_major else m, zero, result, m, result, m)
    return result


def trsv(A: Tensor, b: Tensor, *, upper: bool, transpose: bool, unitriangular: bool) -> Tensor:
    """Solves one dense system. cuBLAS works in place, so this includes a copy of ``b``."""
    n = A.shape[-1]
    # To cuBLAS a row-major matrix is its transpose.
    row_major = A.is_contiguous()
    x = b.clone()
    letter, _ = _PRECISIONS[A.dtype]
    _call(f"{letter}trsv_v2", upper != row_major, transpose != row_major, unitriangular, n, A, n, x, 1)
    return x


def _call(routine: str, *arguments: object) -> None:
    """Flags are passed as bools, because CUBLAS_OP_T, CUBLAS_FILL_MODE_UPPER and CUBLAS_DIAG_UNIT are 1."""
    # Asking for the handle binds it to the current stream and to a workspace, so the call can be captured.
    handle = ctypes.c_void_p(torch.cuda.current_blas_handle())
    values = (ctypes.c_void_p(each.data_ptr()) if isinstance(each, Tensor) else each for each in arguments)
    if status := getattr(_library(), f"cublas{routine}")(handle, *values):
        raise RuntimeError(f"cublas{routine} returned status {status}")


@functools.cache
def _library() -> ctypes.CDLL | None:
    """The copy of cuBLAS that PyTorch has loaded. PyTorch's handle is not valid in any other copy."""
    if torch.version.cuda is None:
        return None
    try:
        return ctypes.CDLL(f"libcublas.so.{torch.version.cuda.partition('.')[0]}", mode=os.RTLD_NOLOAD)
    except OSError:
        return None
