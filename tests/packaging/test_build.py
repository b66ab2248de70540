"""What the build makes of a machine without a GPU or a toolkit, and what a GPU makes of the wrong build."""

import runpy
import shutil
import subprocess
from unittest import mock

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils import cpp_extension
from torch.utils._mode_utils import no_dispatch

import glass_torch
from buildtools.toolkit import NoToolkitError, choose_architectures, find_toolkit
from tests.headers.toolchain import ROOT, find_cuda_tool, needs_nvcc

ARM_COMPILER = "aarch64-linux-gnu-g++"

needs_cuda_pytorch = pytest.mark.skipif(torch.version.cuda is None, reason="needs a CUDA build of PyTorch")


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Gives this machine a PyTorch for some CUDA, and a toolkit or none. Returns a mock of pip."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GLASS_CPU_ONLY", raising=False)
    monkeypatch.setattr(cpp_extension, "CUDA_HOME", str(tmp_path / "own"))

    def install(home, version):
        (home / "bin").mkdir(parents=True)
        (home / "bin/nvcc").write_text(f"#!/bin/sh\necho release {version}, V{version}.1")
        (home / "bin/nvcc").chmod(0o755)

    def set_up(pytorchs, own=None, on_pypi=None):
        monkeypatch.setattr(torch.version, "cuda", pytorchs)
        if own:
            install(tmp_path / "own", own)
        pip = mock.Mock(side_effect=lambda words: on_pypi and install(words[-2] / "nvidia/cu13", on_pypi))
        monkeypatch.setattr(subprocess, "call", pip)
        return pip

    return set_up


@pytest.fixture
def setup_py(monkeypatch):
    """Runs setup.py up to the build, and returns its globals and what it passes to setup()."""
    monkeypatch.chdir(ROOT)
    with mock.patch("setuptools.setup") as setup:
        return runpy.run_path("setup.py"), setup.call_args.kwargs


def test_the_package_requires_the_minor_version_that_it_is_built_for(setup_py):
    major, minor, *_ = torch.__version__.split(".")
    assert setup_py[1]["install_requires"] == [f"torch=={major}.{minor}.*"]


def test_a_build_for_the_cpu_has_nothing_of_cuda(setup_py):
    script, options = setup_py
    (extension,) = options["ext_modules"]
    script["describe"](extension, toolkit=None)
    assert {source.rpartition(".")[2] for source in extension.sources} == {"cpp"}
    assert not any("cudart" in library for library in extension.libraries)


def test_a_toolkit_of_pytorchs_major_version_is_used(machine):
    pip = machine("13.0", own="13.2")
    assert str(find_toolkit()) == "13.2" and not pip.called


@pytest.mark.parametrize("own", [None, "12.9"])
def test_otherwise_pytorchs_version_is_fetched_once(own, machine):
    pip = machine("13.1", own, on_pypi="13.1")
    assert str(find_toolkit()) == str(find_toolkit()) == "13.1"
    assert [call.args[0][-1].partition("]")[2] for call in pip.call_args_list] == ["==13.1.*"]


@pytest.mark.parametrize(
    ("pytorchs", "reason"),
    [("13.0", "pip could not fetch"), ("12.8", "PyPI has none"), (None, "not a CUDA build")],
)
def test_without_a_toolkit_the_build_is_for_the_cpu(pytorchs, reason, machine):
    machine(pytorchs)
    with pytest.raises(NoToolkitError, match=reason):
        find_toolkit()


def test_an_old_toolkit_is_refused(machine):
    machine("12.8", own="12.4")
    with pytest.raises(SystemExit, match=r"needs CUDA 12\.8 or later"):
        find_toolkit()


@needs_cuda_pytorch
def test_without_a_gpu_the_build_has_ptx(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "")
    assert set(choose_architectures()) == {"sm_80", "compute_80"}


@needs_cuda_pytorch
def test_an_old_gpu_is_refused(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "7.0;9.0")
    with pytest.raises(SystemExit, match="sm_75 or later, but this build is for sm_70"):
        choose_architectures()


@pytest.mark.slow
@pytest.mark.skipif(shutil.which(ARM_COMPILER) is None, reason=f"needs {ARM_COMPILER}")
def test_the_cpu_backend_compiles_for_aarch64():
    sources = [path for path in ROOT.glob("csrc/**/*.cpp") if "cpu" in str(path.relative_to(ROOT))]
    includes = [f"-I{ROOT / 'csrc'}", f"-I{glass_torch.get_include()}"]
    subprocess.check_call(
        [ARM_COMPILER, "-std=c++17", "-fsyntax-only", "-Wall", "-Werror", "-Wno-psabi", *includes, *sources]
    )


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
