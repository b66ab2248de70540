"""Generated programs give eager PyTorch's values and gradients. GLASS_TEST_PROGRAMS sets their number."""

import os

import pytest
import torch

from tests.regions.random_programs import RandomProgram
from tests.regions.support import assert_same_outcome, gpu_prices, without_code_generation

PROGRAMS = int(os.environ.get("GLASS_TEST_PROGRAMS", 16))

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def with_dynamic_batch(compiled):
    def call(x, y, W):
        for each in x, y:
            torch._dynamo.maybe_mark_dynamic(each, 0)
        return compiled(x, y, W)

    return call


def check_program(seed, device):
    program = RandomProgram(seed)
    print(program)
    compiled = torch.compile(program, backend="glass", dynamic=None if program.is_dynamic else False)
    compiled = with_dynamic_batch(compiled) if program.is_dynamic else compiled
    assert_same_outcome(compiled, program, program.inputs(device), program.trains, tolerance=1e-9)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_interpreted(seed):
    with without_code_generation() as graphs:
        check_program(seed, "cpu")
    assert graphs.programs


@pytest.mark.cuda
@pytest.mark.slow
@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_generated_on_cuda(seed):
    with gpu_prices():
        check_program(seed, "cuda")
