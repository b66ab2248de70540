"""Generated programs give eager PyTorch's values and gradients. GLASS_TEST_PROGRAMS sets their number."""

import os

import pytest
import torch

from tests.regions.random_programs import RandomProgram
from tests.regions.support import assert_same_outcome, without_code_generation

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def with_dynamic_batch(compiled):
    def call(x, y, W):
        for each in x, y:
            torch._dynamo.maybe_mark_dynamic(each, 0)
        return compiled(x, y, W)

    return call


@pytest.mark.parametrize("seed", range(int(os.environ.get("GLASS_TEST_PROGRAMS", 16))))
def test_generated(seed):
    program = RandomProgram(seed)
    print(program)
    with without_code_generation() as graphs:
        compiled = torch.compile(program, backend="glass", dynamic=None if program.is_dynamic else False)
        compiled = with_dynamic_batch(compiled) if program.is_dynamic else compiled
        assert_same_outcome(compiled, program, program.inputs("cpu"), program.trains, tolerance=1e-9)
    assert graphs.programs
