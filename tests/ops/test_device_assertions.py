"""An index out of range is a device-side assertion. That ends a CUDA context, so each gets a process."""

import subprocess
import sys
from pathlib import Path

import pytest

import glass_torch
from tests.support.optable.harness import for_each

SCRIPT = """
import torch
from glass_torch import gemv_indexed, gemv_segmented, lu_solve

def ones(*shape):
    return torch.ones(shape, device="cuda")

def at(*indices):
    return torch.tensor(indices, device="cuda")

torch.use_deterministic_algorithms({deterministic})
{call}
torch.cuda.synchronize()
"""

SEGMENTED = "gemv_segmented(ones(18), ones(6), ones(6), {}, {}, {}, m=3, n=3)"
# (the call, whether in deterministic mode)
BAD_CALLS = [
    (SEGMENTED.format("at(0, 9)", "at(0, -1)", "at(0, 3)"), False),
    (SEGMENTED.format("at(0, 10)", "at(0, 3)", "at(0, 3)"), False),
    ("gemv_indexed(ones(2, 16, 4096), ones(2, 4096), at(0, 2**32))", False),
    ("gemv_indexed(ones(2, 3, 3), ones(2, 3), y_index=at(0, 4), out_rows=4)", True),
    # Enough segments on few enough matrices to be grouped by matrix.
    ("gemv_indexed(ones(6, 64, 64), ones(8300, 64), at(*[0] * 8299, 6))", False),
    (SEGMENTED.format("at(0, 9)", "at(0, 3)", "at(0, 2**63 - 1), accumulate=True"), False),
    ("lu_solve(ones(3, 3), at(1, 4, 3).int(), ones(3, 1))", False),
    ("lu_solve(ones(33, 33), at(*[0] * 33).int(), ones(33, 1))", False),
]


@pytest.mark.cuda
@pytest.mark.slow
def test_an_index_out_of_range_is_asserted():
    processes = {
        call: subprocess.Popen(
            [sys.executable, "-c", SCRIPT.format(call=call, deterministic=deterministic)],
            cwd=Path(glass_torch.__file__).parents[1],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for call, deterministic in BAD_CALLS
    }

    def check(call):
        output, _ = processes[call].communicate(timeout=180)
        assert "device-side assert" in output, output[-600:] or "it ran to the end"

    try:
        for_each(processes, check)
    finally:
        for process in processes.values():
            process.kill()
