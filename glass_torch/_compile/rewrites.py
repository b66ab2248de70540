"""The calls in a Dynamo graph that our operators can stand in for.

A rule takes a :class:`Policy` and then the arguments of PyTorch's function, with a :class:`TracedTensor` for
each tensor. It adds our operators to the graph and returns their result, or raises :class:`Declined`. A rule
need not check the sizes that our operators check too.
"""

import functools
import logging
import math
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Proxy

from glass_torch import _jit, _reroute
from glass_torch._compile import einsum

_glass = torch.ops.glass
_log = _reroute.log
_DROPPED_CHECK = "a check that is an operator of its own would be dropped from the graph"


class Declined(Exception):
    """The call is left to PyTorch, for the reason given."""


class TracedTensor(Proxy):
    """A graph's tensor. ``shape`` holds the traced sizes, to decide by; ``size()`` is read at run time."""

    def __init__(self, proxy: Proxy, example: Tensor, shape: tuple[int, ...]) -> None:
        super().__init__(proxy.node, proxy.tracer)
        self.shape, self.layout, self.requires_grad = shape, example.layout, example.requires_grad
        self.device, self.dtype = example.device, example.dtype


class Policy(NamedTuple):
    """Declines the problems that the table in csrc/reroute/ leaves to PyTorch."""

    # A dynamic graph will also run large batches, so the batch that it was traced with does not count.
    has_dynamic_sizes: bool

    def require(self, problem: str, device: str, dtype: torch.dtype, *sizes: int) -> None:
        if problem != "product" and dtype.itemsize == 2:
            raise Declined("PyTorch has no such solver in 16 bits")
        if reason := _reroute.shortfall(problem, sizes, dtype, device, at_any_batch=self.has_dynamic_sizes):
            raise Declined(reason)


def _check_operands(*operands: Any, autocast: bool = False) -> tuple[str, torch.dtype]:
    """Returns their device type and dtype. Autocast treats our products as it does PyTorch's."""
    for operand in operands:
        if not isinstance(operand, TracedTensor):
            raise Declined(f"an operand is a {type(operand).__name__}, not a plain tensor")
        if operand.layout != torch.strided:
            raise Declined(f"an operand is {operand.layout}")
        if 0 in operand.shape:
            raise Declined("an operand is empty")
    device, dtypes = operands[0].device.type, {operand.dtype for operand in operands}
    if device not in ("cpu", "cuda") or not dtypes <= set(_reroute.DTYPES):
        raise Declined("glass has no kernels for this dtype or device")
    if (
        autocast
        and torch.is_autocast_enabled(device)
        and dtypes <= {torch.float32, torch.float16, torch.bfloat16}
    ):
        return device, torch.get_autocast_dtype(device)
    if len(dtypes) > 1:
        raise Declined("the operands' dtypes differ")
    return device, dtypes.pop()


def _require_product(
    policy: Policy,
    device: str,
    dtype: torch.dtype,
    left: Sequence[int],
    right: Sequence[int],
    folds: bool = True,
) -> None:
    """``left`` and ``right`` are the shapes of two batches of matrices.

    If one is a single matrix, PyTorch folds the other into a single matrix too. ``folds`` says whether it
    does that for a single matrix on the left.
    """
    m, k, n = left[-2], left[-1], right[-1]
    items = _count_items(left, right)
    if math.prod(right[:-2]) == 1:
        items, m = 1, items * m
    elif math.prod(left[:-2]) == 1 and folds:
        items, n = 1, items * n
    policy.require("product", device, dtype, items, m, k, n)


def _count_items(*shapes: Sequence[int]) -> int:
    return math.prod(torch.broadcast_shapes(*(shape[:-2] for shape in shapes)))


def _matmul(policy: Policy, input: Tensor, other: Tensor) -> Tensor:
    device, dtype = _check_operands(input, other, autocast=True)
    left, right = input.shape, other.shape
    if len(left) > 1 and len(right) > 1:
        _require_product(policy, device, dtype, left, right, folds=input.requires_grad)
        return _glass.matmul.default(input, other)
    if len(left) > 1 and len(right) == 1:
        _require_product(policy, device, dtype, left, (*right, 1))
        return _glass.gemv.default(input, other)
    if len(left) == 1 and len(right) > 1:
        _require_product(policy, device, dtype, (1, *left), right, folds=input.requires_grad)
        return _glass.gemv.default(other, input, transpose=True)
    raise Declined("it is no product with a matrix")


def _mv(policy: Policy, input: Tensor, vec: Tensor) -> Tensor:
    device, _ = _check_operands(input, vec, autocast=True)
    if device == "cpu" and torch.is_autocast_enabled(device):
        raise Declined("autocast would apply to our operator, and does not to PyTorch's")
    return _matmul(policy, input, vec)


def _bmm(policy: Policy, input: Tensor, mat2: Tensor) -> Tensor:
    device, dtype = _check_operands(input, mat2, autocast=True)
    _require_product(policy, device, dtype, input.shape, mat2.shape)
    return _glass.matmul.default(input, mat2)


def _baddbmm(
    policy: Policy, input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    device, dtype = _check_operands(batch1, batch2, input, autocast=True)
    # With an alpha of 0, BLAS does not read the factors, but our operators do.
    if type(alpha) not in (int, float) or type(beta) not in (int, float) or alpha == 0:
        raise Declined("alpha or beta is not a real constant, or alpha is 0")
    _require_product(policy, device, dtype, batch1.shape, batch2.shape)
    # PyTorch's addend broadcasts along any dimension, but only up to the product's shape.
    addend = input.expand(batch1.size(0), batch1.size(1), batch2.size(2))
    return _glass.matmul.default(batch1, batch2, addend, alpha=alpha, beta=beta)


def _einsum_product(policy: Policy, equation: str, *operands: Any) -> Tensor:
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    if not isinstance(equation, str) or len(operands) != 2:
        raise Declined("it is not an equation with two operands")
    device, dtype = _check_operands(*operands, autocast=True)
    product = einsum.as_product(equation, (operands[0].shape, operands[1].shape))
    if product is None:
        raise Declined("the equation is no batched product")
    right = (*product.right.shape, 1) if product.right_is_vector else product.right.shape
    _require_product(policy, device, dtype, product.left.shape, right)
    multiply = _glass.gemv.default if product.right_is_vector else _glass.matmul.default
    return einsum.permuted(multiply(product.left(operands), product.right(operands)), product.permutation)


def _require_solve(policy: Policy, A: Tensor, B: Tensor, left: bool) -> None:
    device, dtype = _check_operands(A, B)
    columns = B.shape[-1 if left else -2]
    policy.require("solve", device, dtype, _count_items(A.shape, B.shape), A.shape[-1], columns)


def _solve_triangular(
    policy: Policy, input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    _require_solve(policy, input, B, left)
    return _glass._trsm_as_torch.default(input, B, upper=upper, unitriangular=unitriangular, left=left)


def _cholesky_solve(policy: Policy, input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    _require_solve(policy, input2, input, left=True)
    return _glass._cholesky_solve_as_torch.default(input, input2, upper=upper)


def _cholesky_ex(
    policy: Policy, input: Tensor, *, upper: bool = False, check_errors: bool = False
) -> tuple[Tensor, Tensor]:
    if check_errors:
        raise Declined(_DROPPED_CHECK)
    device, dtype = _check_operands(input)
    policy.require("factorisation", device, dtype, _count_items(input.shape), input.shape[-1])
    results = _glass._cholesky_ex_as_torch.default(input, upper=upper)
    return results[0], results[1]


def _cholesky(policy: Policy, input: Tensor, *, upper: bool = False) -> Tensor:
    return _checked("linalg.cholesky", input, _cholesky_ex(policy, input, upper=upper))


@functools.cache
def _can_compile_kernels() -> bool:
    major, minor = torch.cuda.get_device_capability()
    try:
        _jit.compile_source("#include <glass/detail/lu.cuh>\n__global__ void probe() {}", 10 * major + minor)
    except _jit.CompileError as error:
        warnings.warn(f"PyTorch's own kernels are used instead, because {error}", stacklevel=1)
        return False
    return True


def _require_compiler(device: str) -> None:
    if device == "cuda" and not _can_compile_kernels():
        raise Declined("kernels cannot be compiled")


def _require_lu(policy: Policy, A: Tensor, *others: Tensor, check_errors: bool = False) -> None:
    if check_errors:
        raise Declined(_DROPPED_CHECK)
    device, dtype = _check_operands(A, *others)
    if A.shape[-1] != A.shape[-2]:
        raise Declined("the matrices are not square")
    policy.require("lu", device, dtype, _count_items(A.shape, *(B.shape for B in others)), A.shape[-1])
    _require_compiler(device)


def _checked(name: str, A: Tensor, results: tuple[Tensor, Tensor]) -> Tensor:
    """The first result, with PyTorch's own check of the second."""
    torch.ops.aten._linalg_check_errors.default(results[1], name, is_matrix=len(A.shape) == 2)
    return results[0]


def _inv_ex(policy: Policy, A: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    _require_lu(policy, A, check_errors=check_errors)
    results = _glass._inv_ex_as_torch.default(A)
    return results[0], results[1]


def _inv(policy: Policy, A: Tensor) -> Tensor:
    return _checked("linalg.inv", A, _inv_ex(policy, A))


def _solve_ex(
    policy: Policy, A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False
) -> tuple[Tensor, Tensor]:
    _check_operands(A, B)
    are_vectors = len(B.shape) == 1 or B.shape == A.shape[:-1]
    batch = torch.broadcast_shapes(A.shape[:-2], B.shape[: -1 if are_vectors else -2])
    if batch != A.shape[:-2]:
        raise Declined("the matrices are broadcast")
    _require_lu(policy, A, check_errors=check_errors)
    results = _glass._solve_ex_as_torch.default(A, B.unsqueeze(-1) if are_vectors else B, left=left)
    if not are_vectors:
        return results[0], results[1]
    # PyTorch lays out even a batch of vectors as a column-major matrix.
    X = results[0].squeeze(-1)
    return X.transpose(-2, -1).contiguous().transpose(-2, -1) if batch else X, results[1]


def _solve(policy: Policy, A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    return _checked("torch.linalg.solve", A, _solve_ex(policy, A, B, left=left))


def _det(policy: Policy, A: Tensor) -> Tensor:
    _require_lu(policy, A)
    return _glass.det.default(A)


def _slogdet(policy: Policy, A: Tensor) -> tuple[Tensor, Tensor]:
    _require_lu(policy, A)
    results = _glass.slogdet.default(A)
    return results[0], results[1]


def _lu_factor_ex(policy: Policy, A: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    _require_lu(policy, A, check_errors=check_errors)
    results = _glass._lu_factor_ex_as_torch.default(A)
    return results[0], results[1], results[2]


def _lu_solve(
    policy: Policy, LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    _require_lu(policy, LU, B)
    return _glass._lu_solve_as_torch.default(LU, pivots, B, left=left, adjoint=adjoint)


def _require_spectral(policy: Policy, problem: str, A: Tensor, driver: str | None = None) -> None:
    device, dtype = _check_operands(A)
    if driver is not None:
        raise Declined("it names a driver")
    policy.require(problem, device, dtype, _count_items(A.shape), *A.shape[-2:])
    _require_compiler(device)


def _eigh(policy: Policy, input: Tensor, UPLO: str = "L") -> tuple[Tensor, Tensor]:
    _require_spectral(policy, "jacobi", input)
    results = _glass._eigh_as_torch.default(input, UPLO)
    return results[0], results[1]


def _eigvalsh(policy: Policy, input: Tensor, UPLO: str = "L") -> Tensor:
    _require_spectral(policy, "jacobi", input)
    return _glass._eigvalsh_as_torch.default(input, UPLO)


def _svd(
    policy: Policy, A: Tensor, full_matrices: bool = True, *, driver: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    _require_spectral(policy, "jacobi", A, driver)
    results = _glass._svd_as_torch.default(A, full_matrices)
    return results[0], results[1], results[2]


def _svdvals(policy: Policy, A: Tensor, *, driver: str | None = None) -> Tensor:
    _require_spectral(policy, "jacobi", A, driver)
    return _glass._svdvals_as_torch.default(A)


def _qr(policy: Policy, A: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    _require_spectral(policy, "qr", A)
    if mode == "r":
        R = _glass._qr_triangle_as_torch.default(A)
        return R.new_empty(0), R
    results = _glass._qr_as_torch.default(A, complete=mode == "complete")
    return results[0], results[1]


RULES: dict[Callable[..., Any], Callable[..., Any]] = {
    operator.matmul: _matmul,
    operator.imatmul: _matmul,
    torch.matmul: _matmul,
    torch.linalg.matmul: _matmul,
    Tensor.matmul: _matmul,
    Tensor.__matmul__: _matmul,
    torch.mv: _mv,
    Tensor.mv: _mv,
    torch.bmm: _bmm,
    Tensor.bmm: _bmm,
    torch.baddbmm: _baddbmm,
    Tensor.baddbmm: _baddbmm,
    torch.einsum: _einsum_product,
    torch.linalg.solve_triangular: _solve_triangular,
    torch.cholesky_solve: _cholesky_solve,
    Tensor.cholesky_solve: _cholesky_solve,
    torch.linalg.cholesky: _cholesky,
    torch.linalg.cholesky_ex: _cholesky_ex,
    torch.linalg.inv: _inv,
    torch.inverse: _inv,
    Tensor.inverse: _inv,
    torch.linalg.inv_ex: _inv_ex,
    torch.linalg.solve: _solve,
    torch.linalg.solve_ex: _solve_ex,
    torch.linalg.det: _det,
    torch.det: _det,
    Tensor.det: _det,
    torch.linalg.slogdet: _slogdet,
    torch.slogdet: _slogdet,
    Tensor.slogdet: _slogdet,
    torch.linalg.lu_factor_ex: _lu_factor_ex,
    torch.linalg.lu_solve: _lu_solve,
    torch.linalg.eigh: _eigh,
    torch.linalg.eigvalsh: _eigvalsh,
    torch.linalg.svd: _svd,
    torch.linalg.svdvals: _svdvals,
    torch.linalg.qr: _qr,
}


def rewrite(function: Callable[..., Any], policy: Policy, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Returns the result of ``function``, a key of ``RULES``, by our operators; or ``None``, and logs why."""
    try:
        if "out" in kwargs:
            kwargs = dict(kwargs)
            if kwargs.pop("out") is not None:
                raise Declined("it has out=")
        result = RULES[function](policy, *args, **kwargs)
    # A TypeError means that the call has arguments which the rule does not take.
    except (Declined, TypeError) as reason:
        log_declined(function, args, reason)
        return None
    if _log.isEnabledFor(logging.INFO):
        _log.info("%s: rerouted", _describe_call(function, args))
    return result


def log_declined(function: Callable[..., Any], args: Sequence[Any], reason: object) -> None:
    if _log.isEnabledFor(logging.DEBUG):
        _log.debug("%s: left to PyTorch: %s", _describe_call(function, args), str(reason))


def _describe_call(function: Callable[..., Any], args: Sequence[Any]) -> str:
    return f"{function.__name__.strip('_').replace('linalg_', 'linalg.')}({', '.join(map(_describe, args))})"


def _describe(argument: Any) -> str:
    if isinstance(argument, list | tuple):
        return f"[{', '.join(map(_describe, argument))}]"
    if isinstance(argument, Tensor) and argument.is_nested:
        return "nested tensor"
    if isinstance(argument, Tensor | TracedTensor):
        return f"{argument.device.type} {str(argument.dtype).removeprefix('torch.')}{list(argument.shape)}"
    return repr(argument)
