"""Compiles with the backend, and compares the outcome with eager PyTorch's."""

import contextlib
import functools
import warnings
from unittest import mock

import torch
from functorch.compile import make_boxed_func
from torch._inductor import compile_fx
from torch.utils._pytree import tree_leaves

from glass_torch._compile import policy
from glass_torch._compile.regions.members import is_matrix_work
from tests.fusion.support import TOLERANCES, outcome, schedule


class Graphs(list):
    """Those that Inductor would generate code for."""

    @property
    def nodes(self):
        return [node for module in self for node in module.graph.nodes]

    @property
    def programs(self):
        return [node.args[1] for node in self.nodes if node.target is torch.ops.glass.fused.default]

    @property
    def unfused(self):
        """The names of the matrix operations that are left."""
        left = [node for node in self.nodes if node.target is not torch.ops.glass.fused.default]
        return [node.target._opname for node in left if is_matrix_work(node)]


@contextlib.contextmanager
def gpu_prices():
    """The CPU then fuses what a GPU would, and a region that cannot be traced is an error."""
    with mock.patch.dict(policy._PRICES, cpu=policy._PRICES["cuda"]), warnings.catch_warnings():
        warnings.filterwarnings("error", "glass_torch is leaving")
        yield


@contextlib.contextmanager
def without_code_generation():
    """Inductor runs its passes and the partitioner, and then graphs and programs are only interpreted."""
    graphs = Graphs()

    def interpret(module, *_, **__):
        graphs.append(module)
        return make_boxed_func(module.forward)

    compile_graph = functools.partial(compile_fx.compile_fx, inner_compile=interpret)
    real = compile_fx.compile_fx

    def outermost(*args, **kwargs):
        with mock.patch.object(compile_fx, "compile_fx", real):
            return compile_graph(*args, **kwargs)

    with mock.patch.object(compile_fx, "compile_fx", outermost), gpu_prices(), schedule("unfused"):
        yield graphs


def assert_same_outcome(compiled, function, inputs, trains=True, tolerance=None):
    """An error is relative to a tensor's largest element, or to 1. Results have eager's strides."""
    modes = ["reverse"] if trains else []
    given = [[x.clone() for x in inputs] for _ in range(2)]
    expected, actual = outcome(function, given[0], modes), outcome(compiled, given[1], modes)
    assert actual.keys() == expected.keys()
    expected["inputs"], actual["inputs"] = given
    for what in expected:
        for found, reference in zip(tree_leaves(actual[what]), tree_leaves(expected[what]), strict=True):
            scale = max(reference.double().nan_to_num(0, 0, 0).abs().max().item(), 1)
            torch.testing.assert_close(
                found,
                reference,
                rtol=0,
                atol=(tolerance or TOLERANCES.get(reference.dtype, 0)) * scale,
                equal_nan=True,
                msg=lambda text, what=what: f"{what}: {text}",
            )


def check(function, inputs, trains=True, tolerance=None, **settings):
    with without_code_generation() as graphs:
        compiled = torch.compile(function, backend="glass", **settings)
        assert_same_outcome(compiled, function, inputs, trains, tolerance)
    return graphs
