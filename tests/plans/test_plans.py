"""The CUDA plans are plain C++, so they are checked here for GPUs that the machine does not have."""

import subprocess
from pathlib import Path

import pytest

from tests.support.host_program import build_with_csrc


@pytest.mark.slow
def test_every_plan_can_be_launched(tmp_path):
    program = build_with_csrc(Path(__file__).with_name("sweep.cpp"), ["ops/*/select.cpp"], tmp_path, "-O1")
    *faults, launches = subprocess.check_output([program], text=True).splitlines()

    assert not faults, "\n".join([f"{len(faults)} faults", *faults[:: len(faults) // 30 + 1]])
    assert int(launches) > 100_000
