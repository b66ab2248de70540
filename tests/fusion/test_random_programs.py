"""Random programs against torch.vmap in float64, with both modes of derivative.

GLASS_TEST_PROGRAMS sets how many there are, and GLASS_TEST_FIRST_PROGRAM the first seed.
"""

import os

import pytest

from tests.fusion.random_programs import RandomProgram
from tests.fusion.support import assert_matches_vmap, schedule

FIRST, COUNT = (
    int(os.environ.get(f"GLASS_TEST_{name}", default))
    for name, default in [("FIRST_PROGRAM", 0), ("PROGRAMS", 24)]
)


def check(seed, how, device):
    program = RandomProgram(seed)
    with schedule(how):
        assert_matches_vmap(program, program.inputs(device), program.in_dims, program.out_dims)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_generated_kernels(seed, device):
    check(seed, ["chosen", "tile", "thread", "tile"][seed % 4], device)


@pytest.mark.parametrize("first", range(FIRST, FIRST + 200, 20))
def test_unfused(first):
    """With nothing to compile, many more programs can test the tracer and the derivatives."""
    for seed in range(first, first + 20):
        check(seed, "unfused", "cpu")
