"""Loads the compiled library, or explains why it does not suit this PyTorch."""

import ctypes
import functools
import hashlib
import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

_PACKAGE = Path(__file__).resolve().parent
_BINARY = _PACKAGE / "lib" / "libglass_torch.so"
_RECORD = _PACKAGE / "_build_info.json"

_REBUILD = (
    "In the glass_torch source folder, run `make build` to use it from there, or "
    "`pip install --no-build-isolation --no-deps --force-reinstall .` to install it."
)


@dataclass(frozen=True)
class BuildInfo:
    """What the compiled library was built for.

    Attributes:
        version: The version of glass_torch.
        torch_version: The PyTorch it was compiled against. It loads under the same minor version only.
        cuda_version: The CUDA toolkit that compiled the kernels, or ``None`` in a CPU-only build.
        cuda_architectures: The GPU code it holds: ``sm_90`` is machine code, ``compute_90`` is PTX.
        cpu_only_reason: Why CUDA was left out, or ``None`` if it was not.
    """

    version: str
    torch_version: str
    cuda_version: str | None
    cuda_architectures: list[str]
    cpu_only_reason: str | None


def build_info() -> BuildInfo:
    """Returns the PyTorch version, CUDA version and GPU architectures that the library was built for."""
    return BuildInfo(**json.loads(_RECORD.read_text()))


def get_include() -> str:
    """Returns the folder to put on the include path of a kernel that uses ``<glass.cuh>``."""
    return str(_PACKAGE / "include")


@functools.cache
def load() -> None:
    """Registers ``torch.ops.glass.*``, without initialising CUDA."""
    if not (_BINARY.exists() and _RECORD.exists()):
        raise ImportError(f"glass_torch in {_PACKAGE} has not been built. {_REBUILD}")
    info = build_info()
    _check_pytorch(info, torch.__version__, torch.version.cuda)
    _warn_if_a_gpu_is_left_out(info)
    try:
        torch.ops.load_library(str(_BINARY))
    except OSError as error:
        raise ImportError(
            f"glass_torch, built against PyTorch {info.torch_version}, does not load under PyTorch "
            f"{torch.__version__}: {error.__cause__ or error}. {_REBUILD}"
        ) from error


def function(name: str, result: Any, *parameters: Any) -> Any:
    """The library's plain C function ``glass_<name>``, given its ctypes."""
    load()
    return ctypes.PYFUNCTYPE(result, *parameters)((f"glass_{name}", ctypes.CDLL(str(_BINARY))))


def digest() -> str:
    """A hash of the package's code, compiled and Python."""
    code = hashlib.sha256()
    for path in _BINARY, *sorted(_PACKAGE.rglob("*.py")):
        code.update(path.read_bytes())
    return code.hexdigest()


def _warn_if_a_gpu_is_left_out(info: BuildInfo) -> None:
    """pip hides the build's own warning. Counting the devices does not initialise CUDA."""
    if info.cpu_only_reason and "GLASS_CPU_ONLY" not in info.cpu_only_reason and torch.cuda.device_count():
        warnings.warn(
            f"glass_torch cannot use this machine's GPU. It was built for the CPU only, because "
            f"{info.cpu_only_reason}. Mend that, and build again. {_REBUILD}",
            stacklevel=1,
        )


def _check_pytorch(info: BuildInfo, torch_version: str, torch_cuda_version: str | None) -> None:
    if info.torch_version.split(".")[:2] != torch_version.split(".")[:2]:
        raise ImportError(
            f"glass_torch was built against PyTorch {info.torch_version}, but this is PyTorch "
            f"{torch_version}. {_REBUILD}"
        )
    if info.cuda_version and info.cuda_version.split(".")[0] != (torch_cuda_version or "").split(".")[0]:
        found = f"uses CUDA {torch_cuda_version}" if torch_cuda_version else "has no CUDA"
        raise ImportError(
            f"glass_torch was built with CUDA {info.cuda_version}, but PyTorch {torch_version} {found}. "
            f"{_REBUILD}"
        )
