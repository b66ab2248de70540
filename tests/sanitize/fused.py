"""Cases for the generated kernels. Each is the name of a schedule, and an example's name or a seed."""

import importlib

import torch

import glass_torch as glass
from benchmarks.models.jobs import with_gradients
from tests.fusion.random_programs import RandomProgram
from tests.fusion.support import outcome, schedule

# In every schedule of several items to a warp, this fills some groups and leaves the last one ragged.
BATCH = 37
EXAMPLES = ("gaussian_mixture", "kalman", "lqr", "quadruped", "smoother")
FUSED_CASES = [
    *(("chosen", name) for name in EXAMPLES),
    *(("thread", seed) for seed in (4, 10, 12, 14)),
    *(("tile", seed) for seed in (0, 4, 5, 9, 12)),
]


def function_and_inputs(how, which, device):
    if which in EXAMPLES:
        module = importlib.import_module(f"examples.{which}")
        torch.manual_seed(0)
        inputs = module.make_inputs(BATCH, **({"steps": 3} if which == "smoother" else {}))
        return module.with_fuse, [x.detach().to(device).requires_grad_(x.requires_grad) for x in inputs]
    # A larger item would not fit in a thread.
    program = RandomProgram(which, largest=4 if how == "thread" else 32)
    program.batch = BATCH
    inputs = [x.requires_grad_() for x in program.inputs(device)]
    return glass.fuse(program, program.in_dims, program.out_dims), inputs


def launch_fused(how, which, device="cuda"):
    """Runs a case forward and backward, and returns all that it wrote."""
    function, inputs = function_and_inputs(how, which, device)
    with schedule(how):
        if which in EXAMPLES:
            return with_gradients(function, inputs, torch.ones_like(function(*inputs)))
        return list(outcome(function, inputs, ["reverse"]).values())
