"""Random programs against torch.vmap in float64, with both modes of derivative.

GLASS_TEST_PROGRAMS and GLASS_TEST_SHORT_PROGRAMS set how many there are, and GLASS_TEST_FIRST_PROGRAM the
first seed.
"""

import os
import tempfile

import pytest

from glass_torch import _jit
from tests.fusion.random_programs import RandomProgram
from tests.fusion.support import assert_matches_vmap, schedule

FIRST, COUNT, SHORT_COUNT = (
    int(os.environ.get(f"GLASS_TEST_{name}", default))
    for name, default in [("FIRST_PROGRAM", 0), ("PROGRAMS", 24), ("SHORT_PROGRAMS", 32)]
)
SCHEDULES = ["chosen", "tile", "thread", "tile"]


def check(seed, how, device, is_short=False):
    program = RandomProgram(seed, is_short=is_short)
    with schedule(how):
        assert_matches_vmap(program, program.inputs(device), program.in_dims, program.out_dims)


@pytest.fixture
def own_cache(monkeypatch):
    """Thousands of kernels would push the user's out of the cache."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("GLASS_CACHE_DIR", folder)
        yield


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_generated_kernels(seed, device, own_cache):
    check(seed, SCHEDULES[seed % 4], device)


@pytest.mark.cuda
@pytest.mark.parametrize("seed", range(FIRST, FIRST + SHORT_COUNT))
def test_short_programs(seed, own_cache):
    """Compiling is nearly all of a program's time. With fewer optimisations, these take a fifth as long."""
    _jit.set_option("--Ofast-compile=mid")
    try:
        check(seed, SCHEDULES[seed % 4], "cuda", is_short=True)
    finally:
        _jit.set_option("")


@pytest.mark.parametrize("first", range(FIRST, FIRST + 200, 20))
def test_unfused(first):
    """With nothing to compile, many more programs can test the tracer and the derivatives."""
    for seed in range(first, first + 20):
        check(seed, "unfused", "cpu")
