"""Builds csrc/ into glass_torch/_C.so, a plain shared library that uses no Python API."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import torch
from setuptools import Extension, setup
from torch.utils import cpp_extension

INCLUDE_DIRS = ["csrc", "glass_torch/include"]
GENERATED = Path("build/generated")

# The first whose runtime can load a compiled kernel.
OLDEST_TOOLKIT = (12, 8)

# The oldest architecture with asynchronous copies to shared memory. Its PTX runs on every later one.
DEFAULT_ARCHITECTURE = "8.0+PTX"

# Setting errno would keep square roots from being vectorised.
HOST_FLAGS = ["-O3", "-DNDEBUG", "-fno-math-errno", "-fopenmp", "-fvisibility=hidden", "-Wall", "-Wextra"]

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


def find_files(directories: list[str], *suffixes: str) -> list[str]:
    paths = (path for directory in directories for path in Path(directory).rglob("*"))
    return sorted(str(path) for path in paths if path.suffix in suffixes)


def find_cuda() -> tuple[str | None, str | None]:
    """Returns the version of a toolkit that suits this PyTorch, or else the reason that there is none."""
    if os.environ.get("GLASS_CPU_ONLY") == "1":
        return None, "GLASS_CPU_ONLY=1 was set"
    if torch.version.cuda is None:
        return None, f"PyTorch {torch.__version__} is not a CUDA build"
    nvcc = Path(cpp_extension.CUDA_HOME or "/usr/local/cuda", "bin", "nvcc")
    if not nvcc.exists():
        return None, f"nvcc was not found (put CUDA {torch.version.cuda}'s on PATH, or set CUDA_HOME)"
    major, minor = re.findall(r"release (\d+)\.(\d+)", subprocess.check_output([nvcc, "-V"], text=True))[0]
    if major != torch.version.cuda.split(".")[0]:
        return None, f"{nvcc} is CUDA {major}.{minor}, but PyTorch was built with CUDA {torch.version.cuda}"
    if (int(major), int(minor)) < OLDEST_TOOLKIT:
        return None, f"{nvcc} is CUDA {major}.{minor}, but kernels compiled at run time need 12.8 or later"
    return f"{major}.{minor}", None


def choose_architectures() -> list[str]:
    """Settles TORCH_CUDA_ARCH_LIST, and returns its meaning in the form of torch.cuda.get_arch_list()."""
    if not os.environ.get("TORCH_CUDA_ARCH_LIST") and not torch.cuda.is_available():
        os.environ["TORCH_CUDA_ARCH_LIST"] = DEFAULT_ARCHITECTURE
    return [flag.rpartition("code=")[2] for flag in cpp_extension._get_cuda_arch_flags()]


def generate(name: str, code: str) -> str:
    target = GENERATED / name
    # An untouched file spares a rebuild.
    if not target.exists() or target.read_text() != code:
        GENERATED.mkdir(parents=True, exist_ok=True)
        target.write_text(code)
    return str(target)


def embed_headers() -> None:
    """Writes the headers that kernels include at run time as C++ strings, for csrc/jit/headers.cpp."""
    library, sources = Path("glass_torch/include"), Path("csrc")
    # NVRTC finds a header only by its whole name, and not beside the one that includes it.
    sibling = re.compile(r'#include "(\w+\.cuh)"')
    headers = {
        path.relative_to(root).as_posix(): sibling.sub(r'#include "glass/detail/\1"', path.read_text())
        for root, pattern in ((library, "glass/detail/*.cuh"), (sources, "**/*.jit.cuh"))
        for path in sorted(root.glob(pattern))
    }
    texts = ",\n".join(f'R"header({text})header"' for text in headers.values())
    code = (
        f"const int kHeaderCount = {len(headers)};\n"
        f"const char* const kHeaderNames[] = {{{', '.join(map(json.dumps, headers))}}};\n"
        f"const char* const kHeaderTexts[] = {{{texts}}};\n"
    )
    code += f'const char* const kHeadersDigest = "{hashlib.sha256(code.encode()).hexdigest()}";\n'
    generate("embedded_headers.inc", code)


def join_folders(sources: list[str]) -> list[str]:
    """Joins a folder's sources where headers take most of their compile time, as PyTorch's do."""
    apart, by_folder = [], defaultdict(list)
    for path in map(Path, sources):
        if re.search(r"namespace glass::(binding|reroute|fusion)", path.read_text()):
            by_folder[path.parent.name].append(path.relative_to("csrc").as_posix())
        else:
            apart.append(str(path))
    include = '#include "{}"\n#undef TORCH_ASSERT_ONLY_METHOD_OPERATORS\n'.format
    joined = [generate(f"{folder}.cpp", "".join(map(include, names))) for folder, names in by_folder.items()]
    return joined + apart


def describe_extension(with_cuda: bool) -> Extension:
    # Not CppExtension: it links libtorch_python, and lets the warnings in PyTorch's headers drown ours.
    device_type = "cuda" if with_cuda else "cpu"
    system_includes = [f"-isystem{path}" for path in cpp_extension.include_paths(device_type)]
    shim = ["-idirafter", os.path.abspath("csrc/binding/shim")]
    host_extras, nvcc_extras = (shlex.split(os.environ.get(name, "")) for name in ("CXXFLAGS", "NVCCFLAGS"))
    return Extension(
        "glass_torch._C",
        sources=find_files(["csrc"], ".cpp", ".cu") if with_cuda else find_files(["csrc"], ".cpp"),
        depends=find_files(INCLUDE_DIRS, ".h", ".hpp", ".cuh"),
        include_dirs=[os.path.abspath(directory) for directory in (*INCLUDE_DIRS, str(GENERATED))],
        define_macros=[("GLASS_WITH_CUDA", None)] if with_cuda else [],
        library_dirs=cpp_extension.library_paths(device_type),
        libraries=[
            "dl",
            "c10",
            "torch_cpu",
            *(["c10_cuda", "torch_cuda", "cudart", "nvrtc"] if with_cuda else []),
        ],
        extra_compile_args={
            "cxx": HOST_FLAGS + system_includes + shim + host_extras,
            "nvcc": NVCC_FLAGS + nvcc_extras,
        },
        extra_link_args=LINK_FLAGS,
        language="c++",
    )


class BuildLibrary(cpp_extension.BuildExtension):
    """Builds the library, and writes beside it what it was built for."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        # pip puts ninja beside the interpreter, which is not on PATH unless its environment is activated.
        # It goes first either way, because two versions of ninja discard each other's work.
        if Path(sys.executable).with_name("ninja").exists():
            os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
        super().__init__(*args, no_python_abi_suffix=True, **kwargs)

    def run(self) -> None:
        if CUDA_VERSION is None and os.environ.get("GLASS_REQUIRE_CUDA") == "1":
            sys.exit(f"glass_torch: GLASS_REQUIRE_CUDA=1, but {CPU_ONLY_REASON}")
        architectures = choose_architectures() if CUDA_VERSION else []
        embed_headers()
        (extension,) = self.extensions
        extension.sources = join_folders(extension.sources)
        # ninja does not track system headers, so each PyTorch gets its own objects.
        self.build_temp: str = os.path.join(self.build_temp, f"torch-{torch.__version__}")
        # Without ninja nothing notices a change of flags.
        self.force = True
        super().run()

        record = {
            "version": self.distribution.get_version(),
            "torch_version": str(torch.__version__),
            "cuda_version": CUDA_VERSION,
            "cuda_architectures": architectures,
            "cpu_only_reason": CPU_ONLY_REASON,
        }
        library = Path(self.get_ext_fullpath("glass_torch._C"))
        library.with_name("_build_info.json").write_text(json.dumps(record, indent=2) + "\n")
        if self.use_ninja and self.inplace:
            self.write_compile_commands()
        if CUDA_VERSION:
            print(f"glass_torch: built for the CPU and CUDA {CUDA_VERSION} ({', '.join(architectures)})")
        else:
            print(f"glass_torch: built for the CPU only, because {CPU_ONLY_REASON}")

    def build_extensions(self) -> None:
        # The flags that Python itself was compiled with (-g, -fwrapv, ...) have no bearing on this library.
        self.compiler.compiler_so = [self.compiler.compiler_so[0], "-fPIC"]
        super().build_extensions()

    def write_compile_commands(self) -> None:
        """Leaves the host compiler's commands where clang-tidy and clangd look for them."""
        commands = subprocess.check_output(["ninja", "-C", self.build_temp, "-t", "compdb", "compile"])
        Path("build").mkdir(exist_ok=True)
        Path("build/compile_commands.json").write_bytes(commands)


CUDA_VERSION, CPU_ONLY_REASON = find_cuda()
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
    ext_modules=[describe_extension(with_cuda=CUDA_VERSION is not None)],
    cmdclass={"build_ext": BuildLibrary},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
