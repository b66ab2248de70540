"""Higher derivatives, torch.func, torch.compile, export and CUDA graphs."""

import io
import subprocess
import sys

import pytest
import torch
from torch import func
from torch.testing import assert_close

import glass_torch as glass
from tests.fusion.support import draw, schedule
from tests.support.optable.harness import over


def filtered(W, x, zs):
    """It has shared work, a loop whose carry is saved, and a solve."""
    M = glass.inv(W @ W.mT + torch.eye(4, dtype=W.dtype, device=W.device))
    x, ys = glass.scan(lambda x, z: ((M @ x).sin() + z, x @ z), x, zs)
    return glass.det(x.outer(x) + M) + ys.mean()


IN_DIMS = (None, 0, 1)
FUSED, MAPPED = glass.fuse(filtered, IN_DIMS), torch.vmap(filtered, IN_DIMS)


def inputs(batch=3, steps=3, device="cpu"):
    return [x.requires_grad_() for x in draw((4, 4), (batch, 4), (steps, batch, 4), device=device)]


def with_gradients(function, *operands):
    result = function(*operands)
    return result, torch.autograd.grad(result.square().sum(), operands)


TRANSFORMS = {
    "jacrev": lambda f: func.jacrev(f, (0, 1, 2)),
    "jacfwd": lambda f: func.jacfwd(f, (0, 1, 2)),
    "forward over reverse": lambda f: func.jacfwd(func.jacrev(f, (0, 2)), (0, 1)),
    "reverse over reverse": lambda f: func.jacrev(func.jacrev(f, (0, 2)), (0, 1)),
    "reverse over forward": lambda f: func.jacrev(func.jacfwd(f, 1), 0),
    "forward over forward": lambda f: func.jacfwd(func.jacfwd(f, 1), 0),
    "an ensemble": lambda f: (
        lambda W, *rest: func.vmap(func.grad(lambda W: f(W, *rest).sum()))(torch.stack([W, W.mT]))
    ),
    "functionalize": func.functionalize,
}


@over("name", TRANSFORMS)
def test_torch_func(name):
    with schedule("unfused"):
        assert_close(TRANSFORMS[name](FUSED)(*inputs()), TRANSFORMS[name](MAPPED)(*inputs()))


def test_a_tensor_that_it_closes_over_may_belong_to_a_transform():
    W, x, zs = inputs()

    def loss(mapping, W):
        return mapping(lambda x, zs: filtered(W, x, zs), (0, 1))(x, zs).sum()

    with schedule("unfused"):
        assert_close(
            *(
                func.vmap(func.grad(loss, 1), (None, 0))(f, torch.stack([W, -W.mT]))
                for f in (glass.fuse, torch.vmap)
            )
        )


@pytest.mark.slow
def test_second_derivatives_on_generated_kernels(device):
    with schedule("chosen"):
        assert torch.autograd.gradgradcheck(
            FUSED, inputs(device=device), fast_mode=True, check_fwd_over_rev=True
        )


def test_checkpointing_inference_and_autocast(device):
    operands = inputs(device=device)
    checkpointed = with_gradients(
        lambda *x: torch.utils.checkpoint.checkpoint(FUSED, *x, use_reentrant=False), *operands
    )
    assert_close(checkpointed, with_gradients(MAPPED, *operands))
    with torch.inference_mode(), torch.autocast(device):
        assert_close(FUSED(*operands), checkpointed[0])


class Model(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.W = torch.nn.Parameter(draw((4, 4), device=device)[0])

    def forward(self, x, zs, mapping=glass.fuse):
        return mapping(lambda x, zs: filtered(self.W * 2, x, zs), (0, 1))(x.cos(), zs) * 2


@over("backend", ["eager", "aot_eager", "inductor"])
def test_one_graph_serves_all_batches_and_steps(backend, device, fresh_compiler):
    model = Model(device)
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for batch, steps in (3, 5), (7, 9):
            _, x, zs = inputs(batch, steps, device)
            with torch.profiler.profile() as profile:
                actual = with_gradients(lambda W, *rest: compiled(*rest), model.W, x, zs)
            assert_close(actual, with_gradients(lambda W, *rest: model(*rest, torch.vmap), model.W, x, zs))
            assert "glass::fused" in {event.name for event in profile.events()}


def test_compiled_with_a_number_of_steps_that_is_used_as_a_number(fresh_compiler):
    fused = glass.fuse(lambda xs: glass.scan(lambda c, x: (c + x / len(xs), None), 0.0, xs)[0])
    compiled = torch.compile(lambda xs: fused(xs), backend="aot_eager", fullgraph=True, dynamic=True)
    with schedule("unfused"):
        for xs in draw((3, 5), (3, 7)):
            assert_close(compiled(xs), xs.mean(1))


def test_a_graph_break_inside_the_function(fresh_compiler):
    fused = glass.fuse(lambda x: torch._dynamo.graph_break() or x.sum())
    with schedule("unfused"):
        assert_close(
            torch.compile(lambda x: fused(x + 1), backend="aot_eager")(torch.ones(2, 3)),
            torch.full((2,), 6.0),
        )


def test_indices_that_the_compiler_hides(fresh_compiler):
    order = torch.tensor([1, 0])
    with pytest.warns(UserWarning, match="hides the values"):
        result = torch.compile(
            lambda x: glass.fuse(lambda x: x[order])(x), backend="aot_eager", fullgraph=True
        )(torch.eye(2))
    assert result.tolist() == [[0, 1], [1, 0]]


def test_compiled_autograd(fresh_compiler):
    operands = inputs()
    with schedule("unfused"):
        loss = FUSED(*operands).square().sum()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager", fullgraph=True)):
            loss.backward()
    assert_close(tuple(x.grad for x in operands), with_gradients(MAPPED, *operands)[1])


def exported(device):
    batch, steps = torch.export.Dim("batch"), torch.export.Dim("steps")
    operands = tuple(x.detach() for x in inputs(3, 5, device)[1:])
    return torch.export.export(Model(device), operands, dynamic_shapes=({0: batch}, {0: steps, 1: batch}))


def test_an_exported_program_is_one_call_with_gradients(device):
    file = io.BytesIO()
    torch.export.save(exported(device), file)
    loaded = torch.export.load(io.BytesIO(file.getvalue()))
    assert len(loaded.graph.find_nodes(op="call_function", target=torch.ops.glass.fused.default)) == 1
    operands, model = inputs(6, 8, device)[1:], Model(device)
    assert_close(
        with_gradients(loaded.module(), *operands),
        with_gradients(lambda *x: model(*x, torch.vmap), *operands),
    )


@pytest.mark.slow
def test_a_package_runs_in_a_new_process(device, tmp_path, fresh_compiler):
    package = torch._inductor.aoti_compile_and_package(
        exported(device), package_path=str(tmp_path / "model.pt2")
    )
    operands = [x.detach() for x in inputs(6, 8, device)[1:]]
    torch.save((operands, Model(device)(*operands, torch.vmap)), tmp_path / "case.pt")
    script = """if True:
        import sys, torch._inductor.codecache, glass_torch
        operands, expected = torch.load(sys.argv[2])
        torch.testing.assert_close(torch._inductor.aoti_load_package(sys.argv[1])(*operands), expected)
    """
    subprocess.run([sys.executable, "-c", script, package, tmp_path / "case.pt"], check=True)


@pytest.mark.cuda
def test_a_captured_graph_follows_its_inputs_and_never_waits():
    operands, graph, stream = inputs(100, 5, "cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    # Its first call is inside the capture.
    fused = glass.fuse(lambda *x: filtered(*x) * 3, IN_DIMS)
    with torch.cuda.graph(graph, stream=stream):
        actual = with_gradients(fused, *operands)
    for x in operands:
        x.detach().mul_(0.5)
    graph.replay()
    assert_close(
        actual, with_gradients(lambda *x: MAPPED(*x) * 3, *(x.detach().requires_grad_() for x in operands))
    )
