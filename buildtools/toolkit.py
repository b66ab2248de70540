"""Finds a CUDA toolkit that suits this PyTorch, or fetches NVIDIA's from PyPI, and chooses the GPUs."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils import cpp_extension

# The first whose runtime can load a compiled kernel.
OLDEST_TOOLKIT = (12, 8)
# Before this, PyPI's compiler package holds only ptxas.
OLDEST_ON_PYPI = 13
# The first with ldmatrix.
OLDEST_ARCHITECTURE = 75
# The oldest architecture with asynchronous copies to shared memory. Its PTX runs on every later one.
DEFAULT_ARCHITECTURE = "8.0+PTX"


class NoToolkitError(Exception):
    """Why the build must be for the CPU only."""


class Toolkit(NamedTuple):
    home: Path
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


def find_toolkit() -> Toolkit:
    if os.environ.get("GLASS_CPU_ONLY") == "1":
        raise NoToolkitError("GLASS_CPU_ONLY=1 was set")
    if torch.version.cuda is None:
        raise NoToolkitError(f"PyTorch {torch.__version__} is not a CUDA build")
    major = int(torch.version.cuda.split(".")[0])
    own = _toolkit_in(Path(cpp_extension.CUDA_HOME or "/usr/local/cuda"))
    if own is not None and own.major == major:
        if (own.major, own.minor) < OLDEST_TOOLKIT:
            sys.exit(
                f"glass_torch needs CUDA {OLDEST_TOOLKIT[0]}.{OLDEST_TOOLKIT[1]} or later, but {own.home} "
                f"has {own}. Set CUDA_HOME to a later toolkit, or GLASS_CPU_ONLY=1 to build without one."
            )
        return own
    if major < OLDEST_ON_PYPI:
        raise NoToolkitError(
            f"no nvcc of CUDA {major} was found, and PyPI has none before CUDA {OLDEST_ON_PYPI}"
        )
    return _fetch(torch.version.cuda, major)


def _toolkit_in(home: Path) -> Toolkit | None:
    nvcc = home / "bin" / "nvcc"
    if not nvcc.exists():
        return None
    major, minor = re.findall(r"release (\d+)\.(\d+)", subprocess.check_output([nvcc, "-V"], text=True))[0]
    return Toolkit(home, int(major), int(minor))


def _fetch(version: str, major: int) -> Toolkit:
    """It goes under build/, so that the packages of the user's PyTorch stay as they are."""
    target = Path("build", f"cuda-{version}").resolve()
    home = target / "nvidia" / f"cu{major}"
    if not target.exists():
        requirement = f"cuda-toolkit[nvcc,cccl,crt,nvvm,cudart,nvrtc]=={version}.*"
        print(f"glass_torch: no nvcc of CUDA {major} was found, so fetching {requirement}", flush=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
        subprocess.call([*pip, "--target", target, requirement])
    if (toolkit := _toolkit_in(home)) is None:
        raise NoToolkitError(f"no nvcc of CUDA {major} was found, and pip could not fetch one into {target}")
    return toolkit


def choose_architectures() -> list[str]:
    """Settles TORCH_CUDA_ARCH_LIST, and returns its meaning in the form of torch.cuda.get_arch_list()."""
    if not os.environ.get("TORCH_CUDA_ARCH_LIST") and not torch.cuda.is_available():
        os.environ["TORCH_CUDA_ARCH_LIST"] = DEFAULT_ARCHITECTURE
    names = [flag.rpartition("code=")[2] for flag in cpp_extension._get_cuda_arch_flags()]
    if too_old := [name for name in names if int(re.findall(r"\d+", name)[0]) < OLDEST_ARCHITECTURE]:
        sys.exit(
            f"glass_torch needs a GPU of sm_{OLDEST_ARCHITECTURE} or later, but this build is for "
            f"{', '.join(too_old)}. Name only later GPUs in TORCH_CUDA_ARCH_LIST, or set GLASS_CPU_ONLY=1."
        )
    return names
