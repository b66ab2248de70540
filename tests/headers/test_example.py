"""The example, run as a user would run it."""

import os
import sys

import pytest
import torch

from .toolchain import ROOT, needs_nvcc, run


@needs_nvcc
@pytest.mark.slow
@pytest.mark.skipif(torch.version.cuda is None, reason="needs a CUDA build of PyTorch")
def test_fused_kernel(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)  # For ninja.
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(ROOT / "build" / "examples"))
    if not torch.cuda.is_available():
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    result = run(sys.executable, ROOT / "examples" / "fused_kernel" / "run.py")
    assert result.returncode == 0, result.stdout
    assert ("matches" if torch.cuda.is_available() else "Built the kernel") in result.stdout
