"""scan, outside fuse and inside it."""

import queue

import pytest
import torch
from torch.nn import functional
from torch.utils._pytree import tree_leaves

import glass_torch as glass
from glass_torch._explain import explain_on
from tests.fusion.support import assert_matches_vmap, draw, program_of, schedule
from tests.support.optable.harness import over
from tests.support.optable.kernels import H100


def decay(xs, reverse=False):
    return glass.scan(
        lambda carry, x: ((carry / 2 + x).tanh(), carry * x), xs.new_zeros(xs.shape[1:]), xs, reverse=reverse
    )


@over("reverse", [False, True])
def test_each_y_is_at_the_place_of_its_x(reverse):
    xs = {"a": torch.tensor([1, 2, 3]), "absent": None}
    total, (ys, nothing) = glass.scan(
        lambda total, x: (total + x["a"], (total, None)), 0, xs, reverse=reverse
    )
    assert (total, ys.tolist(), nothing) == (6, [5, 3, 0] if reverse else [0, 1, 3], None)


@over("xs", [None, torch.tensor(1.0), (torch.ones(2), torch.ones(3)), [1, 2]])
def test_xs_that_are_not_sequences_of_one_length(xs):
    with pytest.raises(ValueError, match="xs"):
        glass.scan(lambda carry, x: (carry, x), 0, xs)


USES = {
    "returned": lambda xs, us: (decay(xs), xs),
    "reduced": lambda xs, us: [
        f(decay(xs, True)[1]) for f in (torch.sum, torch.mean, torch.amax, torch.norm, torch.var)
    ],
    "with another sequence": lambda xs, us: (decay(xs - us[0])[1] - us).square().mean(0),
    "centred": lambda xs, us: decay(xs - xs.mean(0))[1].softmax(0),
    "multiplied": lambda xs, us: (decay(xs @ us[-1].diag())[1].mT @ us, (us[0].diag() @ xs.mT)[[2, 0]]),
    "scanned again": lambda xs, us: decay(decay(decay(xs)[1] * us)[1], True),
    "shifted": lambda xs, us: torch.cat([us[:1], decay(xs[1:] - us[:-1].flip(0))[1], xs[-1:]]),
    "only counted": lambda xs, us: glass.scan(lambda c, _: (c.sin(), c), us[0], xs),
    "swapped": lambda xs, us: glass.scan(
        lambda c, x: ((c[1].flip(0), c[0], c[2] + x.sum()), c[0] * x), (xs[0], us[0], 0.0), xs
    ),
    "nested": lambda xs, us: glass.scan(lambda c, x: (c + decay(x)[0], decay(x * c)[1]), us[0], xs),
}


@over("use", USES)
@over("how", ["unfused", "thread", "tile"])
def test_uses_of_a_sequence(use, how, device):
    device = "cpu" if how == "unfused" else device
    in_dims = (1, None) if how == "tile" else (0, 2)
    xs, us = (
        draw((6, 35, 3), (6, 3), device=device)
        if how == "tile"
        else draw((35, 6, 3), (6, 3, 35), device=device)
    )
    with schedule(how):
        assert_matches_vmap(
            USES[use], [xs, us], in_dims, modes=["reverse"] + ["forward"] * (how == "unfused")
        )


@over("use", USES)
def test_one_program_serves_any_number_of_steps(use):
    with schedule("unfused"):
        programs = {
            program_of(glass.fuse(lambda xs, us: USES[use](xs + us, us)), *draw((2, steps, 3), (2, steps, 3)))
            for steps in (3, 4, 40)
        }
    assert len(programs) == 1


@over("use", ["scanned again", "only counted", "swapped"])
def test_under_the_compiler(use, fresh_compiler):
    fused, inputs = glass.fuse(USES[use]), draw((4, 6, 3), (4, 6, 3))
    with schedule("unfused"):
        actual = torch.compile(fused, backend="eager", fullgraph=True, dynamic=True)(*inputs)
    torch.testing.assert_close(actual, torch.vmap(USES[use])(*inputs))


@over("steps", [0, 1, 2])
def test_the_fewest_steps(steps):
    with schedule("unfused"):
        assert_matches_vmap(lambda xs, x: (decay(xs), xs.sum() + x), draw((4, steps, 3), (4, 3)))


def with_zeros_at(step, device):
    xs, w = (x.abs() + 0.5 for x in draw((35, 6, 3), (3,), device=device))
    xs[:, step] = 0
    return xs, w


@pytest.mark.parametrize(
    "function, step",
    [
        (lambda xs, w: functional.pad(w / decay(xs)[1][2:], (0, 0, 0, 1)), []),
        (lambda xs, w: decay(torch.cat([w / xs[1:], xs[:1]])), 0),
        (lambda xs, w: decay(torch.cat([(w * xs[:-1]).log(), xs[:1]])), -1),
    ],
)
def test_a_shorter_sequence_is_not_differentiated_beyond_its_end(function, step):
    with schedule("unfused"):
        assert_matches_vmap(function, with_zeros_at(step, "cpu"), (0, None), modes=["reverse"])


def delayed_root(carry, x):
    return (carry[1], (carry[0] * x).sqrt()), carry[0]


# Each has an infinite derivative where PyTorch takes none, given these steps of zeros.
IDLE_CARRIES = {
    "the last is unused": (lambda xs, w: glass.scan(lambda c, x: ((c * x).sqrt(), c), w, xs)[1], -1),
    "the last two are unused": (lambda xs, w: glass.scan(delayed_root, (w, w), xs)[1], [-2, -1]),
    "only the last is used": (lambda xs, w: glass.scan(lambda c, x: ((w * x).sqrt(), None), w, xs)[0], 2),
    "the first is constant": (
        lambda xs, w: glass.scan(lambda c, x: (c.sqrt() + w * x, c), xs.new_zeros(3), xs, reverse=True),
        [],
    ),
    "the first two are constant": (
        lambda xs, w: glass.scan(lambda c, x: ((c[1], c[0].sqrt() + x), w), (xs.new_zeros(3),) * 2, xs),
        [],
    ),
}


@over("case", IDLE_CARRIES)
@over("how", ["unfused", "thread", "tile"])
def test_a_carry_is_not_differentiated_where_it_is_unused_or_constant(case, how, device):
    function, step = IDLE_CARRIES[case]
    inputs = with_zeros_at(step, "cpu" if how == "unfused" else device)
    with schedule(how):
        assert_matches_vmap(function, inputs, (0, None), modes=["reverse" if step else "forward"])


@over("case", IDLE_CARRIES)
def test_second_derivatives_of_such_carries(case):
    xs, w = with_zeros_at([], "cpu")
    fused = glass.fuse(IDLE_CARRIES[case][0], (0, None))

    def outputs(w):
        return tuple(tree_leaves(fused(xs[:2] * w, w)))

    with schedule("unfused"):
        assert torch.autograd.gradgradcheck(outputs, w.requires_grad_(), fast_mode=True)


def test_steps_that_are_also_the_rows_of_a_factorisation_are_unrolled():
    def function(xs):
        return decay(xs)[1] @ glass.qr(xs).R, decay(xs[::2])

    with schedule("unfused"):
        assert_matches_vmap(function, draw((4, 5, 3)))
        with pytest.raises(RuntimeError, match="A scan was unrolled"):
            glass.fuse(lambda xs: decay(xs[::2]))(*draw((4, 2000, 3)))


def test_the_number_of_steps_may_be_used_as_a_number():
    def function(x, xs):
        times = torch.arange(len(xs), device=x.device)
        return glass.scan(lambda c, pair: (c + pair[0] * pair[1] / len(xs), None), x, (times, xs))[0]

    with schedule("unfused"):
        for steps in 3, 50:
            assert_matches_vmap(function, draw((4, 3), (4, steps, 3)))


def test_a_long_sum_is_accurate(device):
    xs = torch.full((2, 1_000_000), 0.1, device=device)
    total = glass.fuse(lambda xs: glass.scan(lambda c, x: (c, x), 0.0, xs)[1].sum())(xs)
    torch.testing.assert_close(total, xs.double().sum(1).float(), rtol=1e-6, atol=0)


def test_only_the_carry_is_saved():
    xs, saved = draw((4, 50, 3))[0].requires_grad_(), []
    with schedule("unfused"), torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.shape), id):
        glass.fuse(lambda xs: decay(xs.sin())[1].exp().sum())(xs)
    assert saved == [(4, 50, 3), (50, 4, 3)]


@pytest.mark.gpu_build
def test_a_smoother_is_one_kernel():
    plan = explain_on(H100, glass.fuse(USES["scanned again"]), *draw((64, 1000, 3), (64, 1000, 3)))
    assert [step.kernel for step in plan.steps] == ["glass_fused_thread_kernel"]


def leaks(xs):
    seen = queue.SimpleQueue()
    glass.scan(lambda c, x: (seen.put(x) or c, None), xs[0], xs)
    return seen.get() * 2


def remembers_a_tensor(xs):
    previous = xs[0]

    def step(total, x):
        nonlocal previous
        difference, previous = x - previous, x
        return total + difference.square(), None

    return glass.scan(step, xs[0], xs)[0]


def counts_its_steps(xs):
    seen = []
    return glass.scan(lambda c, x: (seen.append(None) or c + len(seen), None), xs[0], xs)[0]


@pytest.mark.parametrize("function", [remembers_a_tensor, counts_its_steps])
@pytest.mark.parametrize("compiled", [False, True])
def test_state_outside_the_carry_is_refused(function, compiled, fresh_compiler):
    fused = glass.fuse(function)
    with pytest.raises(RuntimeError, match="keep that state in the carry"):
        (torch.compile(fused, backend="eager") if compiled else fused)(*draw((4, 5, 3)))


@pytest.mark.parametrize(
    "function, message",
    [
        (
            lambda xs: glass.scan(lambda c, x: (c + x, None), 0.0, xs),
            r"a carry of shape \[\] becomes one of shape \[3\]",
        ),
        (
            lambda xs: glass.scan(lambda c, x: (c.float(), None), xs[0], xs),
            "a carry of torch.float64 becomes",
        ),
        (lambda xs: glass.scan(lambda c, x: (c.add_(x), None), xs[0].clone(), xs), "a step's carry; clone"),
        (leaks, "used outside it"),
    ],
)
def test_steps_that_cannot_be_a_loop(function, message):
    with pytest.raises(RuntimeError, match=message):
        glass.fuse(function)(*draw((4, 5, 3)))
