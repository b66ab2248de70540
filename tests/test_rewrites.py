"""A rerouted call has PyTorch's values, strides, derivatives and errors, in eager code and in a graph."""

import functools
import logging
import operator
import random
import threading
from unittest import mock

import pytest
import torch
from optable.harness import for_each, over
from torch.distributions import MultivariateNormal
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from glass_torch import accelerate
from glass_torch._rewrites import Judge

linalg = torch.linalg
partial = functools.partial

# Enough items for every threshold.
LARGE = 2**16


class Log:
    def __init__(self, caplog):
        self._caplog = caplog

    def take(self):
        messages = [r.getMessage() for r in self._caplog.records if r.name == "glass_torch.rewrites"]
        self._caplog.clear()
        return messages

    def assert_all_rerouted(self):
        messages = self.take()
        assert messages
        assert [message for message in messages if not message.endswith(": rerouted")] == []

    def assert_declined(self, reason):
        messages = self.take()
        assert messages
        assert all("left to PyTorch" in message and reason in message for message in messages), messages


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.DEBUG, "glass_torch.rewrites")
    return Log(caplog)


@pytest.fixture
def no_thresholds():
    with mock.patch.object(Judge, "require", lambda *_: None):
        yield


def rewritten_graph(function, **options):
    """The backend's rewrite, without the time that Inductor takes."""
    from glass_torch._backend import rewrite_graph

    def backend(module, inputs):
        rewrite_graph(module)
        return torch._dynamo.lookup_backend("aot_eager")(module, inputs)

    torch.compiler.reset()
    return torch.compile(lambda *operands: function(*operands), backend=backend, fullgraph=True, **options)


def eager(function):
    return accelerate()(function)


both_ways = pytest.mark.parametrize("way", [eager, rewritten_graph])


def draw(shapes, device, dtype=torch.float64):
    """Square matrices are dense and not symmetric, and each triangle is that of a positive-definite one."""
    generator = torch.Generator().manual_seed(0)
    tensors = [torch.rand(shape, generator=generator, dtype=torch.float64) for shape in shapes]
    for tensor in tensors:
        if tensor.dim() > 1 and tensor.shape[-1] == tensor.shape[-2]:
            tensor.diagonal(0, -2, -1).add_(tensor.shape[-1])
    return [tensor.to(device, dtype) for tensor in tensors]


def significant_strides(tensor):
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


def gradients(function, operands, create_graph=False):
    result = function(*operands)
    (cotangent,) = draw([result.shape], result.device, result.dtype)
    return result, *torch.autograd.grad(result, operands, cotangent, create_graph=create_graph)


def assert_same_call(actual, expected, operands, **tolerances):
    leaves = [operand.detach().requires_grad_() for operand in operands]
    ours, theirs = gradients(actual, leaves), gradients(expected, leaves)
    assert_close(ours, theirs, **(tolerances or {"rtol": 1e-11, "atol": 1e-11}))
    assert significant_strides(ours[0]) == significant_strides(theirs[0])


def einsum(equation):
    return lambda A, B: torch.einsum(equation, A, B)


def solve(A, B, upper=False, **flags):
    return linalg.solve_triangular(A, B, upper=upper, **flags)


CALLS = {
    "@": (lambda A, B: A @ B, (5, 3, 4), (5, 4, 2)),
    "matmul, broadcast": (torch.matmul, (5, 3, 4), (2, 1, 4, 1)),
    "matmul, one matrix on the left": (linalg.matmul, (3, 4), (5, 4, 2)),
    "matmul, one matrix on the right": (lambda A, B: A.matmul(other=B), (5, 3, 4), (4, 2)),
    "matmul, a vector on the left": (operator.matmul, (3,), (5, 3, 4)),
    "matmul, a vector on the right": (operator.matmul, (5, 3, 4), (4,)),
    "mv": (torch.mv, (5, 3), (3,)),
    "bmm": (lambda A, B: A.mT.bmm(B), (5, 4, 3), (5, 4, 2)),
    "baddbmm": (partial(torch.baddbmm, alpha=2, beta=-0.5), (5, 3, 2), (5, 3, 4), (5, 4, 2)),
    "baddbmm, a bias": (lambda C, A, B: C.baddbmm(A, B), (2,), (5, 3, 4), (5, 4, 2)),
    "baddbmm, beta=0": (
        lambda C, A, B: torch.baddbmm(C + torch.nan, A, B, beta=0),
        *[(5, 1, 2), (5, 3, 4), (5, 4, 2)],
    ),
    "einsum, vectors": (einsum("...ji,...j->...i"), (2, 5, 3, 4), (5, 3)),
    "einsum, matrices": (lambda A, B: torch.einsum("bij,bkj->kbi", [A, B]), (5, 3, 4), (5, 2, 4)),
    "solve_triangular": (solve, (5, 3, 3), (2, 1, 3, 2)),
    "solve_triangular, flags": (
        partial(solve, upper=True, left=False, unitriangular=True),
        (3, 3),
        (5, 2, 3),
    ),
    "cholesky": (linalg.cholesky, (5, 3, 3)),
    "cholesky, upper": (partial(linalg.cholesky, upper=True), (2, 5, 3, 3)),
    "cholesky_ex": (lambda A: linalg.cholesky_ex(A).L + linalg.cholesky_ex(A).info[0], (5, 3, 3)),
    "cholesky_solve": (torch.cholesky_solve, (5, 3, 2), (5, 3, 3)),
    "cholesky_solve, upper": (lambda B, L: B.cholesky_solve(L, True), (2, 5, 3, 2), (5, 3, 3)),
}


@both_ways
@over("name", CALLS)
def test_values_strides_and_gradients(name, way, device, log, no_thresholds):
    function, *shapes = CALLS[name]
    assert_same_call(way(function), function, draw(shapes, device))
    log.assert_all_rerouted()


@over("name", CALLS)
def test_other_derivatives(name, device, no_thresholds):
    function, *shapes = CALLS[name]
    operands = tuple(operand.requires_grad_() for operand in draw(shapes, device))

    def derivatives(function):
        _, *first = gradients(function, operands, create_graph=True)
        second = torch.autograd.grad(
            sum(each.sin().sum() for each in first), operands, materialize_grads=True
        )
        tangent = torch.func.jvp(function, operands, tuple(operand.cos() for operand in operands))
        mapped = torch.vmap(function)(*(torch.stack([operand, 2 * operand]) for operand in operands))
        return second, tangent, mapped

    assert_close(derivatives(eager(function)), derivatives(function), rtol=1e-10, atol=1e-10)


@both_ways
def test_autocast_gives_pytorchs_types(way, device):
    def function(A, x):
        with torch.autocast(device, torch.bfloat16):
            column = A @ x[..., None]
            inside = [column, A @ column, A.double().bmm(A.double()), torch.einsum("bij,bj->bi", A, x)]
            inside += [torch.baddbmm(A, A, A), x.mv(x[0]), solve(A, A), linalg.cholesky(A)]
        return *inside, x.mv(x[0]), A @ A

    operands = draw([(5, 3, 3), (5, 3)], device, torch.float32)
    with mock.patch.object(Judge, "require", lambda *_: None):
        assert_close(way(function)(*operands), function(*operands))


def test_random_einsums_agree_with_pytorch(log, no_thresholds):
    generator = random.Random(0)

    def draw_einsum():
        terms = [[*generator.sample("abcD.", generator.randint(0, 3)), "j"] for _ in range(2)]
        output = sorted({*terms[0], *terms[1]} - {"j" if generator.random() < 0.9 else "a"})
        for labels in *terms, output:
            generator.shuffle(labels)
        sizes = {"a": [2], "b": [3], "c": [2], "D": [4], "j": [3], ".": [2, 3]}
        shapes = [
            [size if generator.random() < 0.85 else 1 for label in term for size in sizes[label]]
            for term in terms
        ]
        equation = ",".join(map("".join, terms)) + generator.choice(["", *[" -> " + "".join(output)] * 3])
        return equation.replace(".", "..."), shapes

    def check(problem):
        function = einsum(problem[0])
        assert_same_call(eager(function), function, draw(problem[1], "cpu"))

    for_each((draw_einsum() for _ in range(1000)), check)
    assert sum(message.endswith("rerouted") for message in log.take()) > 250


FAULTS = {
    "sizes": (torch.matmul, (5, 3, 4), (5, 3, 2)),
    "batches": (torch.matmul, (5, 3, 4), (2, 4, 2)),
    "a scalar": (torch.matmul, (5, 3, 4), ()),
    "dtypes": (lambda A: A @ A.float(), (5, 3, 3)),
    "bmm does not broadcast": (torch.bmm, (5, 3, 3), (1, 3, 3)),
    "bmm of two batch dimensions": (torch.bmm, (2, 5, 3, 3), (2, 5, 3, 3)),
    "mv of a batch": (torch.mv, (5, 3, 3), (3,)),
    "an addend that is too large": (torch.baddbmm, (2, 5, 3, 3), (5, 3, 3), (5, 3, 3)),
    "an unknown label": (einsum("bij,bj->bk"), (5, 3, 3), (5, 3)),
    "a repeated label": (einsum("bij,bj->bii"), (5, 3, 3), (5, 3)),
    "a label that is no letter": (einsum("1ij,1j->1i"), (5, 3, 3), (5, 3)),
    "two ellipses": (einsum("...i...j,...j->...i"), (5, 3, 3), (5, 3)),
    "too few labels": (einsum("ij,bj->bi"), (5, 3, 3), (5, 3)),
    "a vector to solve for": (solve, (5, 3, 3), (3,)),
    "a flag that is no bool": (partial(solve, upper=1), (5, 3, 3), (5, 3, 1)),
    "not square": (linalg.cholesky, (5, 3, 4)),
    "not definite": (lambda A: linalg.cholesky(A - 3 * A.flip(0)), (5, 3, 3)),
    "not definite, checked": (lambda A: linalg.cholesky_ex(-A, check_errors=True), (5, 3, 3)),
    "a solve in 16 bits": (lambda A: solve(A.half(), A.half()), (LARGE, 3, 3)),
    "a factor in 16 bits": (lambda A: linalg.cholesky(A.bfloat16()), (LARGE, 3, 3)),
}


def error_of(function, operands):
    try:
        function(*operands)
    except (RuntimeError, TypeError) as error:
        return type(error), str(error)
    return None


@over("name", FAULTS)
def test_errors_are_pytorchs(name, device, request):
    function, *shapes = FAULTS[name]
    if "16 bits" not in name:
        request.getfixturevalue("no_thresholds")
    operands = draw(shapes, device)
    assert error_of(eager(function), operands) == error_of(function, operands) is not None


@over("name", ["not definite", "not definite, checked"])
def test_a_graph_fails_as_pytorchs_does(name, device, no_thresholds):
    """PyTorch 2.11 drops cholesky's check from a graph, and keeps that of cholesky_ex."""
    function, *shapes = FAULTS[name]
    operands = draw(shapes, device)
    expected = error_of(torch.compile(function, backend="aot_eager"), operands)
    assert error_of(rewritten_graph(function), operands) == expected


@both_ways
def test_a_failed_factor_that_is_masked_out_has_pytorchs_gradient(way, no_thresholds):
    """On CUDA, PyTorch leaves NaN in it too."""

    def function(A):
        L, info = linalg.cholesky_ex(A)
        return L.where(info[:, None, None] == 0, 0) + info[:, None, None]

    (A,) = draw([(5, 3, 3)], "cpu")
    A[2, 1, 1] = -1
    assert_same_call(way(function), function, [A])


class Subclass(torch.Tensor):
    pass


DECLINED = {
    "complex64": lambda A: A.cfloat() @ A.cfloat(),
    "sparse": lambda A: A[0].to_sparse() @ A[0],
    "out=": lambda A: torch.bmm(A, A, out=torch.empty_like(A)),
    "Subclass": lambda A: (A.as_subclass(Subclass) @ A).as_subclass(torch.Tensor),
    "empty": lambda A: A[:0] @ A[:0],
    "alpha is 0": lambda A: torch.baddbmm(A, A, A, alpha=0),
    "no faster": lambda A: A.view(-1, 192, 192) @ A.view(-1, 192, 192),
    "too small": lambda A: A[:2] @ A[:2],
    "no batch": lambda A: A[0] @ A[0],
    "two operands": lambda A: torch.einsum("bii->b", A),
}


@over("reason", DECLINED)
def test_the_log_says_why_a_call_is_left_alone(reason, device, log):
    (A,) = draw([(LARGE, 3, 3)], device, torch.float32)
    assert torch.equal(eager(DECLINED[reason])(A), DECLINED[reason](A))
    log.assert_declined(reason)


@over("shapes", [((LARGE, 4, 4), (LARGE, 4), ()), ((8, 16, 16), (8, 16), (LARGE // 4,))])
def test_multivariate_normal(shapes, device, log):
    def function(root, mean):
        torch.manual_seed(0)
        normal = MultivariateNormal(mean, root + root.mT, validate_args=True)
        return normal.log_prob(2 * normal.rsample(shapes[2]))

    assert_same_call(eager(function), function, draw(shapes[:2], device), rtol=1e-9, atol=1e-9)
    rerouted = {message.partition("(")[0] for message in log.take() if message.endswith("rerouted")}
    factorisations = set() if shapes[2] else {"linalg.cholesky", "linalg.cholesky_ex"}
    assert rerouted >= {"matmul", "linalg.solve_triangular", *factorisations}


def test_accelerate_is_scoped_and_nests(log):
    (A,) = draw([(LARGE, 3, 3)], "cpu")

    def logged(call=lambda: (A @ A, A[:2] @ A[:2])):
        call()
        return len(log.take())

    with accelerate():
        with accelerate():
            assert logged() == 2
        assert logged() == 2
        thread = threading.Thread(target=lambda: A @ A)
        assert logged(lambda: (thread.start(), thread.join())) == 0
    with pytest.raises(ZeroDivisionError):
        eager(lambda: 1 / 0)()
    assert logged() == 0


def test_a_result_is_no_view(no_thresholds):
    """A view that was made under no_grad cannot be modified outside it."""
    (A,) = draw([(5, 3, 3)], "cpu")
    with accelerate():
        assert not any(result._is_view() for result in (A @ A, solve(A, A), linalg.cholesky(A)))


@over("reentrant", [False, True])
def test_a_checkpoint_recomputed_outside_accelerate_has_the_right_gradients(reentrant, device):
    """PyTorch's bmm saves its operands in the opposite order, and a checkpoint pairs them by order."""
    operands = draw([(LARGE, 3, 3), (LARGE, 3, 3)], device)
    ours, theirs = ([operand.clone().requires_grad_() for operand in operands] for _ in range(2))
    eager(checkpoint)(torch.bmm, *ours, use_reentrant=reentrant).sum().backward()
    torch.bmm(*theirs).sum().backward()
    assert_close([leaf.grad for leaf in ours], [leaf.grad for leaf in theirs])


def test_a_dispatch_mode_sees_pytorchs_operators():
    (A,) = draw([(LARGE, 3, 3)], "cpu")
    with accelerate(), FlopCounterMode(display=False) as counter:
        A @ A
    assert counter.get_total_flops() == 2 * 27 * LARGE


def test_accelerate_does_not_disturb_the_compiler(log):
    (A,) = draw([(LARGE, 3, 3)], "cpu")
    compile_ = partial(torch.compile, backend="aot_eager", fullgraph=True)
    assert_close(eager(compile_(lambda A: A @ A))(A), A @ A)
    assert_close(compile_(eager(lambda A: A @ A))(A), A @ A)
    assert not any(message.endswith("rerouted") for message in log.take())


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


def test_a_graph_leaves_alone_what_is_later_reshaped_in_place(log, no_thresholds):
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
