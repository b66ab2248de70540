"""The CUDA plans are plain C++, so they are checked here for GPUs that the machine does not have."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def kernels_declared():
    """Each enumerator of each `enum class ...Kernel` in a plan, as the sweep prints it."""
    source = re.sub(
        r"//[^\n]*", "", "".join(path.read_text() for path in ROOT.glob("csrc/ops/*/cuda/*plan.h"))
    )
    enums = re.findall(r"enum class (\w+Kernel)\b[^{]*\{([^}]*)\}", source)
    return {f"chose {name} {i}" for name, body in enums for i in range(len(re.findall(r"\w+", body)))}


@pytest.mark.slow
def test_every_plan_can_be_launched_and_every_kernel_is_chosen(tmp_path):
    program = tmp_path / "sweep"
    includes = [f"-I{ROOT / 'csrc'}", f"-I{ROOT / 'glass_torch/include'}"]
    source = Path(__file__).with_name("sweep.cpp")
    subprocess.run([os.environ.get("CXX", "c++"), "-std=c++17", *includes, source, "-o", program], check=True)
    lines = subprocess.run([program], check=True, capture_output=True, text=True).stdout.splitlines()

    faults = [line for line in lines if line.startswith("fault")]
    assert not faults, "\n".join([f"{len(faults)} faults", *faults[:: len(faults) // 30 + 1]])
    assert set(lines) == kernels_declared()
