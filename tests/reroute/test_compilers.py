"""accelerate() changes nothing that is compiled, exported or traced, and the backend's rewrite is sound."""

from functools import partial

import pytest
import torch
from torch import linalg
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from glass_torch import accelerate
from tests.reroute.support import LARGE, assert_same_call, draw, eager, rewritten_graph, solve
from tests.support.optable.harness import over

pytestmark = pytest.mark.usefixtures("fresh_compiler")


class Model(torch.nn.Module):
    def forward(self, A, x):
        return torch.einsum("bij,bj->bi", solve(linalg.cholesky(A), A @ A[:1]), x)


def operands_of_model():
    return tuple(draw([(5, 3, 3), (5, 3)], "cpu"))


RECORDERS = {
    "export": lambda *operands: torch.export.export(Model(), operands).graph_module.code,
    "decomposed export": lambda *operands: (
        torch.export.export(Model(), operands).run_decompositions().graph_module.code
    ),
    "make_fx": lambda *operands: make_fx(Model())(*operands).code,
    "jit.trace": lambda *operands: torch.jit.trace(Model(), operands).code,
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@over("name", RECORDERS)
def test_a_recorded_program_is_the_same(name, every_shape):
    if name == "jit.trace" and not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no tracer")
    assert eager(RECORDERS[name])(*operands_of_model()) == RECORDERS[name](*operands_of_model())


@over("backend", ["eager", "aot_eager", "inductor"])
def test_a_whole_graph_inside_a_block_and_around_one(backend, every_shape):
    def with_block(A, x):
        with accelerate():
            return Model()(A, x)

    compile_ = partial(torch.compile, backend=backend, fullgraph=True)
    for function in eager(compile_(Model())), compile_(eager(Model().forward)), compile_(with_block):
        assert_same_call(function, Model(), operands_of_model())


def test_a_decorated_generator_compiles_whole():
    @accelerate()
    def powers(A):
        yield A
        yield A @ A

    (A,) = draw([(5, 3, 3)], "cpu")
    compiled = torch.compile(lambda A: sum(power for power in powers(A)), backend="eager", fullgraph=True)
    assert_close(compiled(A), A + A @ A)


def _branch(a, b):
    total = a + b
    if total.sum() > 0:
        total = total * b
    return total - a


def _break_in_a_block(a, b):
    with accelerate():
        total = a + b
        if total.sum() > 0:
            total = total * b
        return total - a


@over("backend", ["eager", "aot_eager"])
def test_a_graph_break_keeps_each_operation_and_closes_the_block(backend, log):
    compile_ = partial(torch.compile, backend=backend)
    for function in compile_(_break_in_a_block), compile_(eager(_branch)), eager(compile_(_branch)):
        assert [function(torch.tensor([a]), torch.tensor([2.0])).item() for a in (3.0, -5.0, 3.0)] == [
            7,
            2,
            7,
        ]
        torch.eye(2) @ torch.eye(2)
        assert log.take() == []


def test_a_dispatch_mode_sees_pytorchs_operators():
    (A,) = draw([(LARGE, 3, 3)], "cpu")
    with accelerate(), FlopCounterMode(display=False) as counter:
        A @ A
    assert counter.get_total_flops() == 2 * 27 * LARGE


def test_one_graph_serves_batches_on_both_sides_of_a_threshold(device, log):
    def function(A, x):
        return torch.baddbmm(x[:, None], solve(linalg.cholesky(A), A), A) @ x[..., None]

    compiled = rewritten_graph(function, dynamic=True)
    for batch in 5, LARGE, 2:
        with torch._dynamo.config.patch(error_on_recompile=True):
            assert_same_call(compiled, function, draw([(batch, 3, 3), (batch, 3)], device))
    log.assert_all_rerouted()


def test_the_bodies_of_higher_order_operators_are_rewritten(log):
    function = partial(checkpoint, lambda A, B: (A @ B).sin(), use_reentrant=False)
    assert_same_call(rewritten_graph(function), function, draw([(LARGE, 3, 3)] * 2, "cpu"))
    log.assert_all_rerouted()


def test_a_graph_leaves_alone_what_is_later_reshaped_in_place(log, every_shape):
    def function(A, x):
        column = x[:, None].clone()
        return A @ column, column.squeeze_(-1)

    operands = draw([(5, 3, 3), (3,)], "cpu")
    assert_close(rewritten_graph(function)(*operands), function(*operands))
    log.assert_declined("reshaped in place")


def test_a_graph_leaves_alone_a_size_that_depends_on_data(log):
    def function(A):
        chosen = A[A[:, 0, 1] > 0.5]
        return chosen @ chosen

    (A,) = draw([(9, 3, 3)], "cpu")
    assert_close(rewritten_graph(function)(A), function(A))
    log.assert_declined("depends on data")


@pytest.mark.skipif(torch.version.cuda is None, reason="needs PyTorch for CUDA, but no GPU")
def test_a_traced_svd_has_the_strides_of_cusolver():
    with FakeTensorMode():
        U, _, Vh = torch.ops.glass._svd_as_torch(torch.empty(5, 3, 4, device="cuda"), True)
    assert (U.stride(), Vh.stride()) == ((9, 1, 3), (16, 4, 1))


def test_inductor_expects_the_strides_that_svd_gives(device, every_shape):
    (A,) = draw([(5, 3, 3)], device)
    U, S, Vh = torch.compile(lambda A: linalg.svd(A), backend="glass")(A)
    assert_close(U * S.unsqueeze(-2) @ Vh, A)
    assert Vh.stride() == linalg.svd(A).Vh.stride()
