"""The code that Inductor gets in place of a small product means what the operator does."""

import math
from unittest import mock

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import glass_torch as glass
from glass_torch._compile import decompositions
from tests.support.optable.case import Case
from tests.support.optable.harness import DTYPES, cases, for_each, over
from tests.support.optable.products import GEMV, GER, MATMUL, TRANSPOSE
from tests.support.optable.triangular import TRMV, TRSM

PRODUCTS = [GEMV, GER, TRMV, MATMUL]


class Lowered(TorchDispatchMode):
    """Runs the decompositions where Inductor applies them, below autograd, and without its compile time."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = decompositions.DECOMPOSITIONS.get(func, func)(*args, **(kwargs or {}))
        return func(*args, **(kwargs or {})) if result is NotImplemented else result


@pytest.fixture
def always_lowered():
    with mock.patch.multiple(
        decompositions, **dict.fromkeys(["lowers", "lowers_copy", "lowers_ger_gradients"], lambda *_: True)
    ):
        yield


@over("dtype", DTYPES)
@over("op", [*PRODUCTS, TRANSPOSE, TRSM])
def test_values_and_gradients(op, dtype, always_lowered):
    """The gradient of a solve has the products that keep one triangle."""
    samples = [*op.groups["flags"], *op.groups["broadcast"][:5], *op.groups["few_small"], *op.groups["empty"]]
    with Lowered():
        for_each(cases(op, samples, dtype, "cpu"), Case.check_forward_and_backward)


def test_an_infinity_does_not_meet_the_unread_triangle(always_lowered):
    with Lowered():
        assert glass.trmv(torch.ones(2, 2), torch.tensor([1, math.inf])).tolist() == [1, math.inf]


def operators_left(function, *shapes, device, dtype=torch.float32):
    """Those of ours that Inductor would call."""
    import torch._inductor.compile_fx
    from torch._inductor.decomposition import select_decomp_table

    with FakeTensorMode():
        operands = [torch.empty(shape, device=device, dtype=dtype) for shape in shapes]
        module = make_fx(function, select_decomp_table())(*operands)
    return [str(node.target) for node in module.graph.nodes if str(node.target).startswith("glass")]


def test_what_is_lowered_on_a_gpu():
    def is_lowered(function, *shapes):
        return not operators_left(function, *shapes, device="cuda")

    assert is_lowered(lambda A, x: glass.gemv(A, x), (99, 32, 32), (99, 32))
    assert is_lowered(lambda A, B: glass.matmul(A, B), (99, 6, 6), (99, 6, 6))
    assert is_lowered(lambda A, B: glass.matmul(A, B), (99, 64, 6), (99, 6, 64))
    assert is_lowered(lambda A: glass.transpose(A), (99, 6, 6))
    assert is_lowered(lambda A, x: glass.gemv(A.relu().mT, x), (9, 200, 200), (9, 200))
    assert not is_lowered(lambda A, x: glass.gemv(A.mT, x), (9, 200, 200), (9, 200))
    assert not is_lowered(lambda A, B: glass.matmul(A, B), (99, 16, 16), (99, 16, 16))
    assert not is_lowered(lambda A, x: glass.gemv(A, x), (32, 32), (99, 32))
    assert not is_lowered(lambda A, x: glass.gemv(A.expand(99, -1, -1), x), (32, 32), (99, 32))
    assert is_lowered(lambda A, x: glass.gemv(A, x), (5, 1, 8, 8), (5, 99, 8))
    assert not is_lowered(lambda A, x: glass.gemv(A, x), (5, 1, 8, 8), (99, 8))


@over("dtype", DTYPES)
def test_what_is_lowered_on_a_cpu_with_avx2(dtype):
    def is_lowered(n):
        return not operators_left(lambda A: glass.matmul(A, A), (99, n, n), device="cpu", dtype=dtype)

    with mock.patch(
        "glass_torch._compile.policy.pick_vec_isa",
        return_value=mock.Mock(bit_width=lambda: 256),
    ):
        lowered = list(filter(is_lowered, (3, 4, 6, 8, 16)))
    assert lowered == {torch.float32: [8], torch.float64: [4, 8]}.get(dtype, [])


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_compiler")
def test_inductor_fuses_forward_and_backward_and_keeps_a_dynamic_batch(device, always_lowered):
    def model(A, x):
        y = glass.trmv(A, glass.gemv(A.tril(), x.tanh()))
        return glass.gemv_(y, glass.ger(None, x, x), y.clone(), beta=2)

    compiled = torch.compile(model, fullgraph=True)
    for batch in 5, 77:
        A, x = (torch.rand(batch, *shape, device=device, dtype=torch.float64) for shape in [(3, 3), (3,)])
        leaves = [(A + torch.full_like(A, math.nan).triu(1)).requires_grad_(), x.requires_grad_()]
        for leaf in leaves:
            torch._dynamo.mark_dynamic(leaf, 0)
        expected = model(*leaves)
        with torch._dynamo.config.patch(error_on_recompile=True):
            actual = compiled(*leaves)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            gradients = torch.autograd.grad(compiled(*leaves).sum(), leaves)
        torch.testing.assert_close(
            (actual, gradients), (expected, torch.autograd.grad(expected.sum(), leaves))
        )
    assert not [event.name for event in profile.events() if event.name.startswith("glass::")]


def test_export_keeps_the_operator(always_lowered):
    import torch._inductor.compile_fx

    class Model(torch.nn.Module):
        def forward(self, A, x):
            return glass.gemv(A, x)

    program = torch.export.export(Model(), (torch.ones(5, 3, 3), torch.ones(5, 3))).run_decompositions()
    assert "torch.ops.glass.gemv" in program.graph_module.code
