"""The generated source, and what it compiles to. GLASS_UPDATE_GOLDEN=1 rewrites the golden files."""

import importlib
import os
from pathlib import Path

import pytest
import torch

import glass_torch as glass
from glass_torch._explain import DeviceLimits, explain_on
from tests.fusion.support import program_of
from tests.support.optable.harness import over
from tests.support.optable.kernels import H100

pytestmark = pytest.mark.gpu_build


def example(name):
    module = importlib.import_module(f"examples.{name}")
    return module.with_fuse, module.make_inputs(64)


@over("name", ["kalman", "lqr"])
def test_golden_files(name):
    fused, inputs = example(name)
    with torch.no_grad():
        texts = {
            "program": program_of(fused, *inputs).replace("; ", "\n") + "\n",
            "source": explain_on(H100, fused, *inputs).steps[0].source,
        }
    for kind, text in texts.items():
        path = Path(__file__).with_name("golden") / f"{name}.{kind}.txt"
        if os.environ.get("GLASS_UPDATE_GOLDEN"):
            path.write_text(text)
        assert text == path.read_text()


@over(
    "name, lanes",
    [("kalman", [1, 1]), ("lqr", [16, 16]), ("quadruped", [8, 8]), ("gaussian_mixture", [32, 1, 1, 32])],
)
def test_the_examples_schedules_and_that_none_spills(name, lanes):
    fused, inputs = example(name)

    def train(*inputs):
        fused(*inputs).sum().backward()

    steps = explain_on(H100, train, *inputs).steps
    assert [step.threads_per_item for step in steps] == lanes
    assert all(step.registers > 0 and step.spilled_bytes == 0 for step in steps)
    assert f"{steps[0].registers} registers, 0 bytes spilled" in str(steps[0])


def test_many_long_functions_are_not_unrolled():
    """A thread's code for these took half a minute to compile."""
    A = torch.ones(9, 8, 8)
    (step,) = explain_on(H100, glass.fuse(lambda A: (A.sin() / A.cos()).pow(A).sum()), A).steps
    assert step.threads_per_item > 1


def test_a_little_shared_work_gets_no_kernel_of_its_own():
    fused = glass.fuse(lambda x, angle: x * angle.sin(), (0, None))
    assert len(explain_on(H100, fused, torch.ones(9, 3), torch.ones(())).steps) == 1


@over("architecture", [80, 120])
def test_other_architectures(architecture):
    def function(A, x):
        return glass.eigh(A).eigenvectors @ glass.solve(A, x)

    for n, dtype in (3, torch.bfloat16), (16, torch.float16):
        inputs = torch.ones(9, n, n, dtype=dtype), torch.ones(9, n, dtype=dtype)
        (step,) = explain_on(
            DeviceLimits(80, 101376, architecture, architecture), glass.fuse(function), *inputs
        ).steps
        assert step.registers > 0


def test_a_step_that_is_too_large_for_the_gpu_goes_to_the_operators():
    def function(xs):
        return glass.scan(lambda c, x: (c.sin() + x, None), xs[0], xs)[0]

    plan = explain_on(H100, glass.fuse(function), torch.ones(2, 2, 16, 32, 32, dtype=torch.float64))
    assert plan.steps[0].kernel == "other operators" and "shared memory" in plan.steps[0].reason
