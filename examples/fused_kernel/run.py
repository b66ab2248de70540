"""Builds a fused kernel from the device headers, and checks it against the operators.

python examples/fused_kernel/run.py
"""

from pathlib import Path

import torch
from torch.utils import cpp_extension

import glass_torch

HERE = Path(__file__).parent
SIZE = 6


def build() -> None:
    """Registers ``torch.ops.fused_example.solve_then_multiply``."""
    cpp_extension.load(
        name="glass_fused_example",
        sources=[str(HERE / "binding.cpp"), str(HERE / "kernel.cu")],
        extra_include_paths=[glass_torch.get_include()],
        is_python_module=False,
    )


def main() -> None:
    build()
    if not torch.cuda.is_available():
        print("Built the kernel. Running it needs a GPU.")
        return

    batch = 100_003
    torch.manual_seed(0)
    L = torch.rand(batch, SIZE, SIZE, device="cuda") + SIZE * torch.eye(SIZE, device="cuda")
    M = torch.randn(batch, SIZE, SIZE, device="cuda")
    b = torch.randn(batch, SIZE, device="cuda")

    fused = torch.ops.fused_example.solve_then_multiply(L, M, b)
    torch.testing.assert_close(fused, glass_torch.gemv(M, glass_torch.trsv(L, b)))
    print(f"The fused kernel matches gemv(M, trsv(L, b)) on {batch} problems.")


if __name__ == "__main__":
    main()
