"""Builds a test's own program from those sources in csrc/ that need neither PyTorch nor CUDA."""

import os
import subprocess
from pathlib import Path

import glass_torch

CSRC = Path(__file__).parents[2] / "csrc"


def build_with_csrc(main, patterns, folder, *flags):
    program = folder / main.stem
    sources = [main, *(path for pattern in patterns for path in CSRC.glob(pattern))]
    compiler = [os.environ.get("CXX", "c++"), "-std=c++17", f"-I{CSRC}", f"-I{glass_torch.get_include()}"]
    subprocess.run([*compiler, *flags, *sources, "-o", program], check=True)
    return program
