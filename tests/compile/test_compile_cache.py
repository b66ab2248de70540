"""What Inductor and AOTAutograd cached for one version of the package is not used for another."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import glass_torch

PROGRAM = """
import tests.support.quick_inductor, torch, glass_torch
from torch._dynamo.utils import counters
A = torch.eye(3, requires_grad=True)
torch.compile(lambda A: glass_torch.trsv(A, torch.ones(3)))(A).sum().backward()
print(counters["aot_autograd"]["autograd_cache_hit"] + counters["inductor"]["fxgraph_cache_hit"] > 0)
"""


@pytest.mark.slow
def test_a_change_to_the_python_or_to_the_binary_misses(tmp_path):
    package = shutil.copytree(Path(glass_torch.__file__).parent, tmp_path / "glass_torch")
    environment = {
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache"),
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }

    def hits():
        command = [sys.executable, "-c", PROGRAM]
        return (
            subprocess.check_output(command, cwd=tmp_path, env=os.environ | environment, text=True)
            == "True\n"
        )

    assert [hits(), hits()] == [False, True]
    for name in "_compile/decompositions.py", "lib/libglass_torch.so":
        with (package / name).open("ab") as file:
            file.write(b"\n")
        assert not hits()
