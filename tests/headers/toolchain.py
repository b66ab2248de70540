"""Compiles the header tests into build/headers/, once for each content of their sources."""

import fcntl
import functools
import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
INCLUDE = ROOT / "glass_torch" / "include"
CACHE = ROOT / "build" / "headers"


def find_cuda_tool(name):
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return shutil.which(name) or shutil.which(name, path=home / "bin")


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
needs_nvcc = pytest.mark.skipif(find_cuda_tool("nvcc") is None, reason="needs nvcc")


def run(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600)


def host_compiler():
    return [
        os.environ.get("CXX", "g++"),
        "-std=c++17",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-pthread",
        "-x",
        "c++",
    ]


def cuda_compiler():
    major, minor = torch.cuda.get_device_capability() if torch.cuda.is_available() else (9, 0)
    warnings = ["-Werror", "all-warnings", "-Xcompiler", "-Wall,-Wextra,-Werror"]
    return [find_cuda_tool("nvcc"), "-std=c++17", f"-arch=sm_{major}{minor}", *warnings, "-x", "cu"]


@functools.cache
def _shared_inputs():
    nvcc = find_cuda_tool("nvcc")
    release = re.search(r"release [\d.]+", run(nvcc, "--version").stdout)[0] if nvcc else ""
    headers = [*sorted(INCLUDE.rglob("*.cuh")), *sorted((HERE / "support").iterdir())]
    return release.encode() + b"".join(path.read_bytes() for path in headers)


def build(name, source, command):
    """Returns the output of `command` on `source`, or fails the test with the compiler's messages."""
    key = hashlib.sha256(_shared_inputs() + source.read_bytes() + " ".join(command[1:]).encode())
    folder = CACHE / name
    output = folder / key.hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not output.exists():
            for stale in folder.iterdir():
                stale.unlink()
            partial = output.with_suffix(".partial")
            result = run(*command, f"-I{INCLUDE}", source, "-o", partial)
            assert result.returncode == 0, result.stdout
            partial.rename(output)
    return output
