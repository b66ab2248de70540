"""Runs the programs that check each routine against a reference. Each prints all of its failures."""

import pytest
import torch

from .toolchain import HERE, build, cuda_compiler, find_cuda_tool, host_compiler, needs_gpu, needs_nvcc, run

PROGRAMS = sorted(path.stem for path in (HERE / "programs").glob("*.cu"))
DEVICE_ONLY = {"stage"}


def device_program(name, kind="device", *flags):
    command = [*cuda_compiler(), "--extended-lambda", "-lineinfo", *flags]
    return build(f"{name}.{kind}", HERE / "programs" / f"{name}.cu", command)


def assert_passes(*command):
    result = run(*command)
    assert result.returncode == 0, result.stdout
    assert " checks, 0 failed" in result.stdout


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in DEVICE_ONLY])
def test_on_host(name):
    assert_passes(build(f"{name}.host", HERE / "programs" / f"{name}.cu", host_compiler()))


@needs_nvcc
@pytest.mark.skipif(torch.cuda.is_available(), reason="test_on_device compiles it")
@pytest.mark.parametrize("name", PROGRAMS)
def test_compiles_for_device(name):
    assert ".entry" in device_program(name, "ptx", "-ptx", "-Xcicc", "-O0").read_text()


@needs_nvcc
@needs_gpu
@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_on_device(name):
    assert_passes(device_program(name))


@needs_nvcc
@needs_gpu
@pytest.mark.sanitizer
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_under_sanitizer(name, tool):
    sanitizer = find_cuda_tool("compute-sanitizer")
    if sanitizer is None:
        pytest.skip("needs compute-sanitizer")
    result = run(
        sanitizer, f"--tool={tool}", "--error-exitcode=1", "--print-limit=10", device_program(name), "--quick"
    )
    assert result.returncode == 0, result.stdout
    # racecheck reports a hazard within a warp as a warning, which need not change the exit code.
    assert "ERROR SUMMARY: 0 errors" in result.stdout or "(0 errors, 0 warnings)" in result.stdout, (
        result.stdout
    )
