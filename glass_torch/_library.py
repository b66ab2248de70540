"""Loads the compiled library, or explains why it does not suit this PyTorch or this GPU."""

import json
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch

_PACKAGE = Path(__file__).resolve().parent
_BINARY = _PACKAGE / "_C.so"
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


def load() -> None:
    """Registers ``torch.ops.glass.*``, without initialising CUDA."""
    if not (_BINARY.exists() and _RECORD.exists()):
        raise ImportError(f"glass_torch in {_PACKAGE} has not been built. {_REBUILD}")
    info = build_info()
    _check_pytorch(info, torch.__version__, torch.version.cuda)
    try:
        torch.ops.load_library(str(_BINARY))
    except OSError as error:
        raise ImportError(
            f"glass_torch, built against PyTorch {info.torch_version}, does not load under PyTorch "
            f"{torch.__version__}: {error.__cause__ or error}. {_REBUILD}"
        ) from error
    if info.cuda_version is not None:
        torch.cuda._lazy_call(lambda: _check_visible_gpus(info))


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


def _check_visible_gpus(info: BuildInfo) -> None:
    for index in range(torch.cuda.device_count()):
        major, minor = torch.cuda.get_device_capability(index)
        if not any(_runs_on(architecture, major, minor) for architecture in info.cuda_architectures):
            # Not an error: the program may never give glass a tensor on this GPU.
            warnings.warn(
                f"glass_torch was built for {', '.join(info.cuda_architectures)} and has no code for GPU "
                f"{index} ({torch.cuda.get_device_name(index)}, sm_{major}{minor}). "
                f"Set TORCH_CUDA_ARCH_LIST={major}.{minor} and build again. {_REBUILD}",
                stacklevel=1,
            )


def _runs_on(architecture: str, major: int, minor: int) -> bool:
    """Whether code for ``sm_80``, ``compute_80``, ``sm_90a``, ... runs at this compute capability."""
    kind, number = architecture.split("_")
    built_for = divmod(int(number.rstrip("af")), 10)
    if number.endswith("a"):
        return built_for == (major, minor)
    portable = kind == "compute" and number.isdigit()
    return built_for <= (major, minor) and (portable or built_for[0] == major)
