"""The demo: four operators in one graph, forward and backward, checked and timed beside PyTorch."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

import glass_torch

_SIZE = 6
_LINKS = 4
_TREES = {"cuda": 100_000, "cpu": 5_000}
_CHECKED_TREES = 1_000
_TOLERANCE = 1e-5

_Function = Callable[..., Tensor | Sequence[Tensor]]


class _Glass:
    """A batch of trees. Each link has matrices ``A`` and ``L``, and link ``j`` hangs from link ``j // 2``."""

    def __init__(self, device: str) -> None:
        link = torch.arange(_LINKS, device=device)
        self.parent = link // 2
        self.offsets = link * _SIZE**2, self.parent * _SIZE, link * _SIZE

    def transpose(self, A: Tensor) -> Tensor:
        return glass_torch.transpose(A)

    def gemv(self, A: Tensor, x: Tensor) -> Tensor:
        return glass_torch.gemv(A, x)

    def gemv_segmented(self, A: Tensor, x: Tensor) -> Tensor:
        # Every element of y is overwritten, so any buffer of the right shape will do.
        buffers = A.flatten(1), x.flatten(1), x.flatten(1).detach()
        y = glass_torch.gemv_segmented(*buffers, *self.offsets, m=_SIZE, n=_SIZE, row_major=True)
        return y.view_as(x)

    def trsv(self, L: Tensor, b: Tensor) -> Tensor:
        return glass_torch.trsv(L, b)

    def graph(self, A: Tensor, L: Tensor, x: Tensor) -> Tensor:
        return self.trsv(L, self.gemv_segmented(A, self.gemv(self.transpose(A), x)))

    def fused(self) -> Callable[..., Tensor]:
        def one_tree(*operands: Tensor) -> Tensor:
            return self.graph(*(operand[None] for operand in operands))[0]

        return glass_torch.fuse(one_tree)


class _PyTorch(_Glass):
    """The same graph from PyTorch's own operators."""

    def transpose(self, A: Tensor) -> Tensor:
        return A.mT.contiguous()

    def gemv(self, A: Tensor, x: Tensor) -> Tensor:
        return torch.linalg.matmul(A, x.unsqueeze(-1)).squeeze(-1)

    def gemv_segmented(self, A: Tensor, x: Tensor) -> Tensor:
        return self.gemv(A, x[:, self.parent])

    def trsv(self, L: Tensor, b: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(L, b.unsqueeze(-1), upper=False).squeeze(-1)

    def fused(self) -> Callable[..., Tensor]:
        return self.graph


def _with_backward(function: Callable[..., Tensor]) -> _Function:
    def run(*operands: Tensor) -> Sequence[Tensor]:
        leaves = [operand.detach().requires_grad_() for operand in operands]
        result = function(*leaves)
        # The gradient of half the result's squared norm.
        return result.detach(), *torch.autograd.grad(result, leaves, result.detach())

    return run


def _error(function: _Function, reference: _Function, operands: Sequence[Tensor]) -> float:
    """The largest error in any output, relative to its size, against float64 on the CPU."""
    actual = function(*operands)
    expected = reference(*(operand[-_CHECKED_TREES:].cpu().double() for operand in operands))
    if isinstance(actual, Tensor) and isinstance(expected, Tensor):
        actual, expected = [actual], [expected]
    errors = [
        (ours[-_CHECKED_TREES:].cpu() - exact).abs().max() / exact.abs().max()
        for ours, exact in zip(actual, expected, strict=True)
    ]
    return torch.stack(errors).max().item()


def _microseconds(function: _Function, operands: Sequence[Tensor], calls: int = 5, rounds: int = 7) -> float:
    """The median over rounds, which leaves out the first, with its warm-up and compilation."""
    samples = []
    for _ in range(rounds):
        start = time.perf_counter()
        for _ in range(calls):
            function(*operands)
        if operands[0].is_cuda:
            torch.cuda.synchronize()
        samples.append((time.perf_counter() - start) * 1e6 / calls)
    return statistics.median(samples)


def _choose_device() -> tuple[str, str]:
    cpu = f"the CPU ({torch.get_num_threads()} threads)"
    if not torch.cuda.is_available():
        return "cpu", f"{cpu}: PyTorch sees no GPU"
    if reason := glass_torch.build_info().cpu_only_reason:
        return "cpu", f"{cpu}: this build has no CUDA, because {reason}"
    return "cuda", f"the GPU ({torch.cuda.get_device_name()})"


def _main() -> int:
    device, description = _choose_device()
    trees = _TREES[device]
    print(f"glass_torch {glass_torch.__version__}, PyTorch {torch.__version__}, on {description}")
    print(f"{trees * _LINKS:,} float32 matrices of {_SIZE} x {_SIZE}; errors against torch.linalg in float64")
    print("The last row waits for torch.compile.\n")

    torch.manual_seed(0)
    A = torch.randn(trees, _LINKS, _SIZE, _SIZE, device=device)
    L = torch.rand_like(A).tril() + _SIZE * torch.eye(_SIZE, device=device)
    x = torch.randn(trees, _LINKS, _SIZE, device=device)

    def rows(model: _Glass) -> list[tuple[str, _Function, Sequence[Tensor]]]:
        # Without CUDA graphs, the host would take longer than these kernels do.
        backend = "inductor" if isinstance(model, _PyTorch) else "glass"
        compiled = torch.compile(model.graph, backend=backend, mode="reduce-overhead", fullgraph=True)
        return [
            ("transpose", model.transpose, [A]),
            ("gemv", model.gemv, [A, x]),
            ("gemv_segmented", model.gemv_segmented, [A, x]),
            ("trsv", model.trsv, [L, x]),
            ("all four and backward", _with_backward(model.graph), [A, L, x]),
            ("the same, fused", _with_backward(model.fused()), [A, L, x]),
            ("the same, compiled", _with_backward(compiled), [A, L, x]),
        ]

    references = [function for _, function, _ in rows(_PyTorch("cpu"))]
    references[-1] = references[-2]

    print(f"{'':<22}{'error':>9}{'glass':>13}{'PyTorch':>13}{'speed-up':>10}")
    correct = True
    for (name, ours, operands), (_, theirs, _), reference in zip(
        rows(_Glass(device)), rows(_PyTorch(device)), references, strict=True
    ):
        error = _error(ours, reference, operands)
        correct &= error <= _TOLERANCE
        our_time, their_time = _microseconds(ours, operands), _microseconds(theirs, operands)
        times = f"{our_time:>10,.0f} us{their_time:>10,.0f} us{their_time / our_time:>9.1f}x"
        print(f"{name:<22}{error:>9.1e}{times}", flush=True)
    if not correct:
        print(f"\nAn error exceeds {_TOLERANCE:g}: this build gives wrong results.", file=sys.stderr)
    return 0 if correct else 1


if __name__ == "__main__":
    sys.exit(_main())
