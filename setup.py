"""Builds csrc/ into glass_torch/lib/libglass_torch.so, a plain shared library that uses no Python API."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import torch
from setuptools import Extension, setup
from torch.utils import cpp_extension

try:
    from setuptools.command.bdist_wheel import bdist_wheel
except ModuleNotFoundError:
    sys.exit('glass_torch: this setuptools is too old; run pip install "setuptools>=70.1"')

# A build that pip starts does not have this folder on its path.
sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))

from buildtools.progress import run_ninja
from buildtools.sources import GENERATED, embed_headers, find_files, join_folders
from buildtools.toolkit import NoToolkitError, Toolkit, choose_architectures, find_toolkit

LIBRARY = "glass_torch.lib.libglass_torch"
INCLUDE_DIRS = ["csrc", "glass_torch/include"]

# Setting errno would keep square roots from being vectorised.
HOST_FLAGS = ["-O3", "-DNDEBUG", "-fno-math-errno", "-fopenmp", "-fvisibility=hidden", "-Wall", "-Wextra"]
# No function that takes a wide vector is seen outside the library.
HOST_FLAGS += ["-Wno-psabi"]

# No NDEBUG: an index out of range is reported by a device-side assert.
NVCC_FLAGS = [
    "-O3",
    "--expt-relaxed-constexpr",
    "-Xcompiler=-fvisibility=hidden,-Wall,-Wextra",
    # PyTorch switches these off for the sake of c10::Half, which no .cu file here sees.
    "-U__CUDA_NO_HALF_OPERATORS__",
    "-U__CUDA_NO_HALF2_OPERATORS__",
    "-U__CUDA_NO_HALF_CONVERSIONS__",
    "-U__CUDA_NO_BFLOAT16_CONVERSIONS__",
]

LINK_FLAGS = ["-fopenmp", "-Wl,--no-undefined"]


def describe(extension: Extension, toolkit: Toolkit | None) -> None:
    # Not CppExtension: it links libtorch_python, and lets the warnings in PyTorch's headers drown ours.
    device_type = "cuda" if toolkit else "cpu"
    system_includes = [f"-isystem{path}" for path in cpp_extension.include_paths(device_type)]
    shim = ["-idirafter", os.path.abspath("csrc/binding/shim")]
    host_extras, nvcc_extras = (shlex.split(os.environ.get(name, "")) for name in ("CXXFLAGS", "NVCCFLAGS"))
    extension.sources = join_folders(find_files(["csrc"], ".cpp", *([".cu"] if toolkit else [])))
    extension.include_dirs = [os.path.abspath(directory) for directory in (*INCLUDE_DIRS, str(GENERATED))]
    extension.library_dirs = cpp_extension.library_paths(device_type)
    extension.libraries = ["dl", "c10", "torch_cpu"]
    extension.extra_compile_args = {
        "cxx": HOST_FLAGS + system_includes + shim + host_extras,
        "nvcc": NVCC_FLAGS + nvcc_extras,
    }
    if toolkit:
        extension.define_macros = [("GLASS_WITH_CUDA", None)]
        # By their whole names, because the toolkit from PyPI has no links without a version.
        versioned = [f":lib{name}.so.{toolkit.major}" for name in ("cudart", "nvrtc")]
        extension.libraries += ["c10_cuda", "torch_cuda", *versioned]


class BuildLibrary(cpp_extension.BuildExtension):
    """Builds the library, and writes beside it what it was built for."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        # pip puts ninja beside the interpreter, which is not on PATH unless its environment is activated.
        # It goes first either way, because two versions of ninja discard each other's work.
        if Path(sys.executable).with_name("ninja").exists():
            os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
        super().__init__(*args, no_python_abi_suffix=True, **kwargs)

    def run(self) -> None:
        toolkit, cpu_only_reason = None, None
        try:
            toolkit = find_toolkit()
            cpp_extension.CUDA_HOME = str(toolkit.home)
        except NoToolkitError as error:
            cpu_only_reason = str(error)
            if os.environ.get("GLASS_REQUIRE_CUDA") == "1":
                sys.exit(f"glass_torch: GLASS_REQUIRE_CUDA=1, but {error}")
        architectures = choose_architectures() if toolkit else []
        embed_headers()
        describe(self.extensions[0], toolkit)
        # ninja does not track system headers, so each PyTorch gets its own objects.
        self.build_temp: str = os.path.join(self.build_temp, f"torch-{torch.__version__}")
        # Without ninja nothing notices a change of flags.
        self.force = True
        folder = Path(self.get_ext_fullpath(LIBRARY)).parent
        folder.mkdir(parents=True, exist_ok=True)
        with mock.patch.object(cpp_extension, "_run_ninja_build", run_ninja):
            super().run()

        record = {
            "version": self.distribution.get_version(),
            "torch_version": str(torch.__version__),
            "cuda_version": toolkit and str(toolkit),
            "cuda_architectures": architectures,
            "cpu_only_reason": cpu_only_reason,
        }
        folder.with_name("_build_info.json").write_text(json.dumps(record, indent=2) + "\n")
        if self.use_ninja and self.inplace:
            self.write_compile_commands()
        if toolkit:
            print(f"glass_torch: built for the CPU and CUDA {toolkit} ({', '.join(architectures)})")
        else:
            print(f"glass_torch: built for the CPU only, because {cpu_only_reason}")
            warn_if_a_gpu_is_left_out()

    def build_extensions(self) -> None:
        # The flags that Python itself was compiled with (-g, -fwrapv, ...) have no bearing on this library.
        self.compiler.compiler_so = [self.compiler.compiler_so[0], "-fPIC"]
        super().build_extensions()

    def write_compile_commands(self) -> None:
        """Leaves the host compiler's commands where clang-tidy and clangd look for them."""
        commands = subprocess.check_output(["ninja", "-C", self.build_temp, "-t", "compdb", "compile"])
        Path("build").mkdir(exist_ok=True)
        Path("build/compile_commands.json").write_bytes(commands)


def warn_if_a_gpu_is_left_out() -> None:
    if torch.cuda.is_available() and os.environ.get("GLASS_CPU_ONLY") != "1":
        rule = "!" * 100
        print(
            f"{rule}\nWARNING: this machine has a GPU, and this build of glass_torch cannot use it.\n"
            f"Set CUDA_HOME to a CUDA {torch.version.cuda} toolkit, or install a PyTorch for CUDA 13\n"
            f"and let pip reach PyPI. Then build again.\n{rule}",
            file=sys.stderr,
        )


class WheelForAnyPython(bdist_wheel):  # type: ignore[misc]
    """The library needs no Python ABI. A tag of abi3 would keep it from free-threaded Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


TORCH_MINOR_VERSION = ".".join(torch.__version__.split(".")[:2])

setup(
    packages=[
        "glass_torch",
        "glass_torch._compile",
        "glass_torch._compile.regions",
        "glass_torch._fusion",
        "glass_torch._fusion.rules",
        "glass_torch._ops",
    ],
    package_data={"glass_torch": ["py.typed", "include/**/*"]},
    include_package_data=False,
    # The binding uses internal interfaces of PyTorch, which change between minor versions.
    install_requires=[f"torch=={TORCH_MINOR_VERSION}.*"],
    # BuildLibrary describes it, so that a command that builds nothing needs no toolkit.
    ext_modules=[Extension(LIBRARY, sources=[], extra_link_args=LINK_FLAGS, language="c++")],
    cmdclass={"build_ext": BuildLibrary, "bdist_wheel": WheelForAnyPython},
)
