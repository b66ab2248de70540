"""What the build makes of a machine without a GPU or a toolkit, and what a GPU makes of the wrong build."""

import os
import runpy
import subprocess
from unittest import mock

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils import cpp_extension
from torch.utils._mode_utils import no_dispatch

import glass_torch
from tests.headers.toolchain import ROOT, find_cuda_tool, needs_nvcc

needs_cuda_pytorch = pytest.mark.skipif(torch.version.cuda is None, reason="needs a CUDA build of PyTorch")


@pytest.fixture
def read_setup(monkeypatch):
    """Runs setup.py up to the build, and returns its globals and what it passes to setup()."""
    monkeypatch.chdir(ROOT)

    def read():
        with mock.patch("setuptools.setup") as setup:
            return runpy.run_path("setup.py"), setup.call_args.kwargs

    with mock.patch.dict(os.environ):
        for setting in ("GLASS_CPU_ONLY", "TORCH_CUDA_ARCH_LIST"):
            os.environ.pop(setting, None)
        yield read


def test_the_package_requires_the_minor_version_that_it_is_built_for(read_setup):
    major, minor, *_ = torch.__version__.split(".")
    assert read_setup()[1]["install_requires"] == [f"torch=={major}.{minor}.*"]


@needs_cuda_pytorch
def test_without_a_gpu_the_build_has_ptx(read_setup, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    script, _ = read_setup()
    assert set(script["choose_architectures"]()) == {"sm_80", "compute_80"}


@needs_cuda_pytorch
def test_without_a_toolkit_the_build_is_for_the_cpu(read_setup, monkeypatch, tmp_path):
    monkeypatch.setattr(cpp_extension, "CUDA_HOME", str(tmp_path))
    script, options = read_setup()
    (extension,) = options["ext_modules"]
    assert "nvcc was not found" in script["CPU_ONLY_REASON"]
    assert {source.rpartition(".")[2] for source in extension.sources} == {"cpp"}
    assert "cudart" not in extension.libraries


@needs_cuda_pytorch
@pytest.mark.skipif(glass_torch.build_info().cuda_version is not None, reason="needs a CPU-only build")
def test_a_cpu_only_build_refuses_a_cuda_tensor_with_the_cure():
    # Outside its mode, this passes for a real CUDA tensor even where there is no GPU.
    with FakeTensorMode():
        A = torch.empty(0, 3, 3, device="cuda")
    with (
        no_dispatch(),
        pytest.raises(RuntimeError, match=r"A is on cuda.*without CUDA.*GLASS_REQUIRE_CUDA=1"),
    ):
        glass_torch.transpose(A)


ASKS_FOR_LIMITS = """
#include <cstdio>
#include "core/gpu/device.cu"
int main() { std::printf("%d", glass::cuda_device_limits(0).compiles_ptx); }
"""


def ask_for_limits(architecture, folder):
    source, program = folder / "main.cu", folder / "main"
    source.write_text(ASKS_FOR_LIMITS)
    flags = ["-std=c++17", "--expt-relaxed-constexpr", f"-I{ROOT / 'csrc'}", f"-I{glass_torch.get_include()}"]
    subprocess.check_call([find_cuda_tool("nvcc"), *flags, f"-arch={architecture}", source, "-o", program])
    return subprocess.run([program], capture_output=True, text=True)


@needs_nvcc
@pytest.mark.cuda
def test_a_build_for_a_newer_gpu_names_both_architectures(tmp_path):
    nvcc, (major, minor) = find_cuda_tool("nvcc"), torch.cuda.get_device_capability()
    known = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    newest = max(known, key=lambda name: int(name.removeprefix("sm_")))
    if int(newest.removeprefix("sm_")) // 10 <= major:
        pytest.skip("nvcc knows no newer GPU")
    message = ask_for_limits(newest, tmp_path).stderr
    assert f"built for {newest}, but cuda:0 is sm_{major}{minor}" in message
    assert f"TORCH_CUDA_ARCH_LIST={major}.{minor}" in message


@needs_nvcc
@pytest.mark.cuda
def test_a_build_knows_when_the_driver_must_compile_it(tmp_path):
    major, minor = torch.cuda.get_device_capability()
    if major < 8:
        pytest.skip("nvcc knows no older GPU")
    assert ask_for_limits(f"sm_{major}{minor}", tmp_path).stdout == "0"
    assert ask_for_limits("compute_75", tmp_path).stdout == "1"
