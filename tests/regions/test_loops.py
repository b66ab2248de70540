"""A Python loop is cut into pieces that recur, and a scan of batched tensors stays a loop."""

import pytest
import torch

import glass_torch as glass
from tests.fusion.support import draw
from tests.regions.support import assert_same_outcome, check, without_code_generation
from tests.support.optable.harness import over

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def test_the_steps_of_an_unrolled_loop_share_their_kernels():
    def function(A, x):
        for _ in range(200):
            x = glass.gemv(A, x).tanh() + x / 2
        return x

    programs = check(function, [draw((99, 3, 3))[0] / 8, *draw((99, 3))]).programs
    assert len(programs) >= 14 and len(set(programs)) <= 6


def filtered(F, H, zs, reverse=False):
    def step(estimate, z):
        x, P = F @ estimate[0], F @ estimate[1] @ F.mT / 4 + torch.eye(3, dtype=F.dtype)
        S = H @ P @ H.mT + torch.eye(2, dtype=F.dtype)
        gain, error = torch.linalg.solve(S, H @ P).mT, z[..., None] - H @ x
        y = {"term": torch.linalg.cholesky(S).diagonal(0, -2, -1).log().sum(-1), "error": error, "none": None}
        return ((x + gain @ error).tanh(), P - gain @ H @ P), y

    init = zs.new_zeros(3, 1), torch.eye(3, dtype=F.dtype)
    (x, P), ys = glass.scan(step, init, zs, reverse=reverse)
    return x, P, ys["term"], ys["error"]


def loops_in(graphs):
    return [program for program in graphs.programs if "= scan" in program]


@pytest.mark.parametrize("batch, reverse", [((40,), False), ((5, 8), True)])
def test_a_scan_is_a_loop_in_a_kernel(batch, reverse):
    inputs = draw((*batch, 3, 3), (2, 3), (30, *batch, 2))
    graphs = check(lambda *given: filtered(*given, reverse), inputs, fullgraph=True)
    assert len(loops_in(graphs)) == 2 and len(graphs.programs) < 10


def test_its_steps_and_batch_may_be_dynamic():
    with without_code_generation() as graphs, torch._dynamo.config.patch(error_on_recompile=True):
        compiled = torch.compile(filtered, backend="glass", fullgraph=True)

        def marked(F, H, zs):
            torch._dynamo.mark_dynamic(F, 0)
            torch._dynamo.maybe_mark_dynamic(zs, [0, 1])
            return compiled(F, H, zs)

        for steps, batch in (12, 40), (31, 45):
            assert_same_outcome(marked, filtered, draw((batch, 3, 3), (2, 3), (steps, batch, 2)))
    assert len(loops_in(graphs)) == 2


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient


def written(state, x, W):
    state = state.clone()
    state[:, 0] += x[:, 1]
    return state.tanh() @ W


def partly_without_gradient(state, x, W):
    with torch.no_grad():
        fixed = state.sin()
    return fixed @ W + x


FUSED_STEPS = {
    "pointwise": lambda state, x, W: 0.9 * state + x * W[0].exp(),
    "a kink": lambda state, x, W: state @ W / 4 + (x - x).norm(dim=-1, keepdim=True) + x.relu(),
    "writes": written,
}
UNROLLED_STEPS = {
    "a mean over the batch": lambda state, x, W: (state - state.mean(0)) @ W / 4 + x,
    "a sum over the batch": lambda state, x, W: (state + state.sum(0)).tanh() @ W + x,
    "moved items": lambda state, x, W: state.roll(1, 0) @ W / 4 + x,
    "detach": lambda state, x, W: state.detach() @ W / 4 + x,
    "detach_": lambda state, x, W: state.sin().detach_() @ W / 4 + x,
    "data": lambda state, x, W: state.data @ W / 4 + x,
    "no_grad": partly_without_gradient,
    "a function": lambda state, x, W: Doubled.apply(state) @ W / 4 + x,
    "cholesky_solve": lambda state, x, W: torch.cholesky_solve((state + x).mT, W.exp() + 2).mT,
}


@over("name", FUSED_STEPS | UNROLLED_STEPS)
def test_a_scan_is_unrolled_unless_its_step_works_item_by_item(name):
    def function(xs, W):
        update = (FUSED_STEPS | UNROLLED_STEPS)[name]
        return glass.scan(lambda state, x: (update(state, x, W), state), xs[0], xs)

    graphs = check(function, draw((6, 3000, 3), (3, 3)), fullgraph=True)
    assert bool(loops_in(graphs)) == (name in FUSED_STEPS)


@over("where", ["x", "a late carry", "the ys"])
def test_a_function_keeps_its_backward_method(where):
    def function(xs):
        def step(carry, x):
            y = Doubled.apply(carry[1]) if where == "a late carry" else carry[0]
            return (carry[0] / 2 + (Doubled.apply(x) if where == "x" else x), carry[0]), y

        return Doubled.apply(glass.scan(step, (xs.new_zeros(3), xs.new_zeros(3)), xs)[1])

    assert_same_outcome(torch.compile(function, backend="aot_eager"), function, draw((7, 3)))


def test_the_last_carry_keeps_its_strides_and_a_y_may_need_no_product():
    def function(xs, W):
        last, ys = glass.scan(lambda state, x: ((state @ W / 4 + x).mT, state.square().sum(-1)), xs[0], xs)
        return last.mT.view(-1), ys

    assert loops_in(check(function, draw((6, 3000, 3, 3), (3, 3)), trains=False, fullgraph=True))


def test_a_step_may_write_into_an_outer_tensor():
    def function(xs, total):
        return glass.scan(lambda state, x: (state * 0.5 + total.add_(x), None), xs[0], xs)[0]

    assert not loops_in(check(function, draw((7, 4, 3), (4, 3)), trains=False))


def test_a_late_failure_raises_where_it_does_with_inductor():
    def function(xs):
        return glass.scan(lambda total, x: (total + torch.linalg.inv(x), None), xs[0], xs)[0]

    def raises(backend):
        torch.compiler.reset()
        try:
            torch.compile(function, backend=backend, fullgraph=True)(xs)
        except torch.linalg.LinAlgError:
            return True
        return False

    (xs,) = draw((6, 40, 3, 3))
    xs[4, 7] = 0
    with without_code_generation() as graphs:
        assert raises("glass") == raises("inductor")
    assert loops_in(graphs)


def test_a_carry_may_be_shared():
    def function(xs, W):
        def step(carry, x):
            return ((carry[0] @ carry[1] + x).tanh(), carry[1].sin() @ W), carry[1].sum()

        return glass.scan(step, (xs[0], W), xs)

    assert loops_in(check(function, draw((7, 3000, 3), (3, 3)), fullgraph=True))


@over("backend", ["glass", "aot_eager"])
def test_a_step_that_changes_python_state_still_runs_every_time(backend):
    def function(xs):
        seen = []

        def step(state, x):
            seen.append(x)
            return state * 0.5 + x * len(seen), state

        return *glass.scan(step, xs[0], xs), seen[-1]

    with without_code_generation():
        assert_same_outcome(torch.compile(function, backend=backend), function, draw((7, 4, 3)))


def test_a_carry_that_counts_or_grows_is_unrolled():
    def function(xs):
        counted = glass.scan(lambda count, x: (count + 1, x * count), 0, xs)[1]
        return counted, glass.scan(lambda joined, x: (torch.cat([joined, x]), None), xs[0], xs)[0]

    assert not loops_in(check(function, draw((9, 4, 3)), fullgraph=True))
