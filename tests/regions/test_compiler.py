"""Fusing leaves the rest of torch.compile working, and says what it does."""

import logging
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.utils.checkpoint import checkpoint

import glass_torch as glass
from glass_torch._compile import decompositions
from glass_torch._compile.regions.fuse import FuseRegions
from tests.fusion.support import draw
from tests.regions.support import assert_same_outcome, check, gpu_prices, without_code_generation
from tests.support.optable.harness import over

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def model(A, W):
    L = torch.linalg.cholesky_ex(A @ A.mT + torch.eye(3, dtype=A.dtype, device=A.device)).L
    return torch.linalg.solve_triangular(L, (A @ W).tanh(), upper=False)


def inputs(batch=600, **options):
    return draw((batch, 3, 3), (3, 3), **options)


@pytest.mark.slow
def test_inductor_runs_two_kernels_for_any_batch(device):
    compiled = torch.compile(model, backend="glass", fullgraph=True, mode="reduce-overhead")

    def marked(A, W):
        torch._dynamo.mark_dynamic(A, 0)
        result = compiled(A, W)
        assert result.mT.is_contiguous()
        return result.clone()

    with gpu_prices(), torch._dynamo.config.patch(error_on_recompile=True):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            assert_same_outcome(marked, model, inputs(device=device))
        for batch in 600, 600, 37:
            assert_same_outcome(marked, model, inputs(batch, device=device))
    assert "glass::fused" in {event.name for event in profile.events()}


def test_several_batch_dimensions_may_be_dynamic():
    with without_code_generation() as graphs, torch._dynamo.config.patch(error_on_recompile=True):
        compiled = torch.compile(model, backend="glass", fullgraph=True)

        def marked(A, W):
            torch._dynamo.mark_dynamic(A, [0, 1])
            return compiled(A, W)

        for batch in (20, 30), (7, 5):
            assert_same_outcome(marked, model, draw((*batch, 3, 3), (3, 3)))
    assert len(graphs.programs) == 2 and not graphs.unfused


class Counting(CustomGraphPass):
    def __init__(self):
        self.products = []

    def __call__(self, graph):
        self.products.append(sum("matmul" in str(node.target) for node in graph.nodes))

    def uuid(self):
        return "counting"


@over("how", ["options", "config"])
def test_a_pass_of_the_users_runs_first(how):
    users = Counting()
    setting = {"joint_custom_pre_pass": users}
    with torch._inductor.config.patch(setting if how == "config" else {}):
        graphs = check(model, inputs(), options=setting if how == "options" else None)
    assert graphs.programs and users.products[0] > 0


def test_the_caches_key_covers_the_users_pass():
    assert FuseRegions(None).uuid() != FuseRegions(Counting()).uuid() is not None
    assert FuseRegions(lambda graph: None).uuid() is None


CACHED = """
import tests.support.quick_inductor, torch
from torch._dynamo.utils import counters
from tests.regions.support import assert_same_outcome, gpu_prices
from tests.regions.test_compiler import inputs, model
with gpu_prices(), torch.profiler.profile() as profile:
    assert_same_outcome(torch.compile(model, backend="glass"), model, inputs())
print(counters["aot_autograd"]["autograd_cache_hit"], counters["inductor"]["fxgraph_cache_hit"])
assert "glass::fused" in {event.name for event in profile.events()}
"""


@pytest.mark.slow
def test_a_new_process_starts_from_both_caches(tmp_path):
    environment = os.environ | {
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    command = [sys.executable, "-c", CACHED]
    assert [subprocess.check_output(command, env=environment, text=True) for _ in range(2)] == [
        "0 0\n",
        "1 2\n",
    ]


def test_checkpointing_saves_only_the_inputs():
    def function(A, W):
        return checkpoint(lambda A: model(model(A, W), W), A, use_reentrant=False).sin()

    graphs = check(function, inputs())
    saved = graphs[0].graph.output_node().args[0][1:]
    assert graphs.programs and sum(node.op != "placeholder" for node in saved) <= 1


def test_autocast():
    def function(A, W):
        with torch.autocast("cpu"):
            return ((A @ W).tanh() @ A).softmax(-1)

    assert check(function, inputs(dtype=torch.float32), tolerance=3e-2).programs


@over("when", ["in the graph", "with a gradient", "afterwards"])
def test_what_is_overwritten_is_not_read_again_in_backward(when):
    def function(A, state):
        shown = A @ A
        result = ((shown + 1).sin() @ (state + 1).sin()).tanh() @ A
        if when != "afterwards":
            state.add_(1)
        return result, shown

    def overwriting(call):
        def run(A, start):
            state = start.clone() if when == "with a gradient" else start.detach().clone()
            result, shown = call(A, state)
            shown.data.zero_()
            state.data.zero_()
            return result

        return run

    with without_code_generation() as graphs:
        compiled = torch.compile(function, backend="glass")
        assert_same_outcome(overwriting(compiled), overwriting(function), draw((600, 3, 3), (600, 3, 3)))
    assert graphs.programs and not graphs.unfused


EXTREMES = {
    "amax": lambda y: y.amax(-1),
    "a wider amax": lambda y: y.float().amax(-1),
    "a norm": lambda y: torch.linalg.vector_norm(y, torch.inf, -1),
    "a wider norm": lambda y: torch.linalg.vector_norm(y, torch.inf, -1, dtype=torch.float32),
    "logsumexp": lambda y: y.logsumexp(-1),
}


@over("name", EXTREMES)
@pytest.mark.parametrize("is_shift_saved", [False, True])
def test_the_backward_pass_finds_a_rounded_extreme(name, is_shift_saved):
    def function(A, shift):
        return EXTREMES[name]((A @ A.mT).sin() @ A * 1e5 + shift), shift.sin() if is_shift_saved else None

    A, shift = (x.requires_grad_() for x in draw((3000, 3, 3), (3000, 3, 3), dtype=torch.bfloat16))
    with without_code_generation() as graphs:
        torch.compile(function, backend="glass")(A, shift)[0].sum().backward()
    # Near ties go either way, so only the total is known. Tied exponents each count in full.
    total = shift.grad.abs().sum(-1)
    assert graphs.programs and total.min() > 0.5 and total.max() < 3.1


def test_forward_mode_may_multiply_by_a_zero_tensor():
    def function(x, W):
        return torch.vmap(torch.func.jacfwd(lambda v: (W @ v).tanh() @ W))(x)

    operands = draw((3000, 3), (3, 3))
    try:
        torch.compile(function, backend="eager")(*operands)
    except torch._dynamo.exc.TorchDynamoException:
        pytest.skip("this PyTorch cannot trace it with any backend")
    assert check(function, operands, trains=False).programs


def test_random_draws_keep_their_order():
    def function(A, W):
        first = torch.rand_like((A @ W).sin() @ A)
        return (A @ W @ A + torch.rand_like(A)) @ A + first

    def seeded(call):
        return lambda *given: (torch.manual_seed(0), call(*given))[1]

    with without_code_generation() as graphs:
        compiled = torch.compile(function, backend="glass", options={"fallback_random": True})
        assert_same_outcome(seeded(compiled), seeded(function), inputs())
    assert graphs.programs


@pytest.mark.parametrize(
    "factor", [torch.linalg.cholesky, torch.linalg.inv, glass.cholesky, torch.linalg.eigvalsh]
)
def test_a_failure_raises_where_it_does_with_inductor(factor):
    def raises(backend):
        torch.compiler.reset()
        compiled = torch.compile(lambda A: factor(A @ A.mT).sin() * 2, backend=backend)
        try:
            compiled(A)
        except torch.linalg.LinAlgError:
            return True
        return False

    A = inputs()[0]
    A[7] = torch.nan if factor is torch.linalg.eigvalsh else 0
    with without_code_generation():
        assert raises("glass") >= raises("inductor")
        assert raises("glass") or factor in (torch.linalg.cholesky, torch.linalg.inv)


def test_a_failed_factor_stays_pytorchs_where_info_is_read():
    A = inputs()[0]
    A[7, 1] = 0
    check(
        lambda A: torch.linalg.cholesky_ex(A @ A.mT - 1e-3 * torch.eye(3)), [A], trains=False, tolerance=1e-6
    )


def test_a_region_that_cannot_be_generated_runs_unfused_with_one_warning():
    with (
        without_code_generation() as graphs,
        mock.patch("glass_torch._fusion.draft.Draft.finish", side_effect=RuntimeError("it broke")),
        pytest.warns(UserWarning, match="unfused, because.*it broke") as caught,
    ):
        assert_same_outcome(torch.compile(model, backend="glass"), model, inputs())
    assert sum("unfused" in str(each.message) for each in caught) == 1 and not graphs.programs


def test_what_gains_nothing_is_left_and_the_log_says_why(caplog):
    def function(A, W, large):
        return (
            (A.sin() * W).sum(-1),
            A.cos().sort().values @ W,
            large @ large @ large,
            model(large[:, :3, :3], W),
        )

    with caplog.at_level(logging.DEBUG, "glass_torch.rewrites"):
        graphs = check(function, [*inputs(), *draw((40, 40, 40))], trains=False)
    assert len(graphs.programs) == 1 and len(graphs.unfused) == 3
    for verdict in (
        ": fused: one kernel moves",
        ": not fused: one kernel moves",
        ": not fused: it is not small",
    ):
        assert verdict in caplog.text


def test_a_long_product_is_fused_if_it_has_little_work():
    def function(x, W):
        return (x @ W).unflatten(-1, (-1, 8)).square().sum(-1).logsumexp(-1)

    assert not check(function, draw((9000, 8), (8, 72))).unfused
    torch.compiler.reset()
    assert not check(function, draw((9000, 8), (8, 512))).programs


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_shared_product_is_left_if_keeping_its_result_would_need_a_tile(is_kept):
    def function(x, W, v):
        matrices = (x @ W).unflatten(-1, (16, 16))
        return glass.gemv(matrices, v), *([matrices] if is_kept else [])

    graphs = check(function, draw((20_000, 8), (8, 256), (20_000, 16), dtype=torch.float32), trains=False)
    assert bool(graphs.programs) != is_kept


def test_a_solve_with_shared_triangles_is_fused_along_its_columns(caplog):
    def function(L, means, x):
        whitened = glass.trsm(L / 8, (x[:, None] - means).permute(1, 2, 0), unitriangular=True)
        return whitened.square().sum(1).logsumexp(0)

    with caplog.at_level(logging.INFO, "glass_torch.rewrites"):
        check(function, draw((16, 8, 8), (16, 8), (50_000, 8), dtype=torch.float32))
    assert caplog.text.count("on 50000 items: fused") == 2


def test_a_product_that_is_not_fused_is_still_lowered():
    def function(A, x):
        return glass.gemv(A, x.sin(), x, beta=2).tanh(), glass.transpose(A)

    with (
        mock.patch.multiple(decompositions, lowers=lambda *_: True, lowers_copy=lambda _: True),
        mock.patch("glass_torch._compile.policy._LEAST_GAIN", 1),
    ):
        graphs = check(function, draw((600, 3, 3), (600, 3)))
    assert not [node for node in graphs.nodes if str(node.target).startswith("glass")]


def test_a_batch_of_copies_is_left_without_a_warning():
    def function(W):
        A = W.expand(3000, 3, 3)
        return ((A @ A).tanh() @ A).sin()

    assert not check(function, draw((3, 3)), trains=False).programs


def test_a_sum_of_type_bool_stays_outside():
    def function(A):
        return ((A @ A).tanh() @ A > 6).sum(0, dtype=torch.bool)

    assert check(function, draw((3000, 3, 3)), trains=False).programs
