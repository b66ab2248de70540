"""The fused cases of `make sanitize` run, and reach the kernels that they are meant to."""

import importlib
from pathlib import Path

import pytest
from torch.utils._pytree import tree_leaves

import examples
from glass_torch._explain import explain_on
from tests.fusion.support import schedule
from tests.sanitize.fused import EXAMPLES, FUSED_CASES, function_and_inputs, launch_fused
from tests.support.optable.kernels import H100


def test_every_fused_example_is_a_case():
    names = sorted(path.stem for path in Path(examples.__path__[0]).glob("*.py"))
    fused = [name for name in names if hasattr(importlib.import_module(f"examples.{name}"), "with_fuse")]
    assert fused == list(EXAMPLES)


@pytest.mark.parametrize("how, which", FUSED_CASES)
def test_results_and_gradients_are_finite(how, which, device):
    written = launch_fused(how, which, device)
    assert len(written) > 1 and all(tensor.isfinite().all() for tensor in written)


@pytest.mark.gpu_build
@pytest.mark.parametrize("how, which", [case for case in FUSED_CASES if case[0] != "chosen"])
def test_both_passes_have_the_schedule(how, which):
    function, inputs = function_and_inputs(how, which, "cpu")

    def train(*inputs):
        sum(result.sum() for result in tree_leaves(function(*inputs))).backward()

    with schedule(how):
        kernels = [step.kernel for step in explain_on(H100, train, *inputs).steps]
    assert sum(kernel.startswith(f"glass_fused_{how}") for kernel in kernels) >= 2, kernels
