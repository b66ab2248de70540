"""The CUDA plans are plain C++, so they are checked here for GPUs that the machine does not have."""

import os
import subprocess
from pathlib import Path

import pytest

import glass_torch

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_every_plan_can_be_launched(tmp_path):
    program = tmp_path / "sweep"
    includes = [f"-I{ROOT / 'csrc'}", f"-I{glass_torch.get_include()}"]
    sources = [Path(__file__).with_name("sweep.cpp"), *ROOT.glob("csrc/ops/*/select.cpp")]
    subprocess.run(
        [os.environ.get("CXX", "c++"), "-std=c++17", "-O1", *includes, *sources, "-o", program], check=True
    )
    *faults, launches = subprocess.check_output([program], text=True).splitlines()

    assert not faults, "\n".join([f"{len(faults)} faults", *faults[:: len(faults) // 30 + 1]])
    assert int(launches) > 100_000
