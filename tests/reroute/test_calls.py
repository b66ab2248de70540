"""A rerouted call has PyTorch's values, strides, derivatives and errors, in eager code and in a graph."""

import operator
import random
from functools import partial

import pytest
import torch
from torch import linalg
from torch.distributions import MultivariateNormal
from torch.testing import assert_close

from glass_torch import accelerate
from tests.reroute.support import (
    LARGE,
    assert_same_call,
    draw,
    eager,
    einsum,
    error_of,
    gradients,
    rewritten_graph,
    significant_strides,
    solve,
)
from tests.support.optable.harness import for_each, over

both_ways = pytest.mark.parametrize("way", [eager, rewritten_graph])


def svd_without_signs(A, **options):
    """It keeps the strides of U."""
    U, S, Vh = linalg.svd(A, **options)
    return U[..., : S.shape[-1]].square() * (S * Vh[..., : S.shape[-1], 0].square()).unsqueeze(-2)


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
    "inv": (linalg.inv, (5, 3, 3)),
    "inverse": (lambda A: A.mT.inverse(), (2, 5, 12, 12)),
    "inv_ex": (lambda A: linalg.inv_ex(A).inverse, (5, 3, 3)),
    "solve": (linalg.solve, (5, 3, 3), (5, 3, 2)),
    "solve, vectors": (linalg.solve, (5, 3, 3), (5, 3)),
    "solve, column-major": (lambda A, b: linalg.solve(A.mT, b), (2, 5, 3, 3), (2, 5, 3)),
    "solve, on the right": (partial(linalg.solve, left=False), (5, 12, 12), (1, 2, 12)),
    "solve_ex": (lambda A, B: linalg.solve_ex(A, B).result, (5, 3, 3), (5, 3, 2)),
    "det": (linalg.det, (5, 3, 3)),
    "det, column-major": (lambda A: (A.mT / 12).det(), (5, 12, 12)),
    "slogdet": (lambda A: linalg.slogdet(A).logabsdet, (5, 3, 3)),
    "lu_factor_ex": (lambda A: linalg.lu_factor_ex(A.flip(-2)).LU, (5, 3, 3)),
    "lu_solve": (
        lambda A, B: linalg.lu_solve(*linalg.lu_factor_ex(A.flip(-2))[:2], B, adjoint=True),
        (5, 3, 3),
        (5, 3, 2),
    ),
    "eigh": (lambda A: linalg.eigh(A + A.mT).eigenvectors.square(), (5, 3, 3)),
    "eigvalsh": (lambda A: linalg.eigvalsh(A + A.mT, "U"), (2, 5, 12, 12)),
    "svd": (svd_without_signs, (5, 4, 3)),
    "svd, thin and wide": (partial(svd_without_signs, full_matrices=False), (5, 3, 40)),
    "svdvals": (linalg.svdvals, (5, 3, 4)),
    "qr": (lambda A: linalg.qr(A).Q, (5, 4, 3)),
    "qr, wide": (lambda A: linalg.qr(A, "complete").R, (5, 3, 4)),
}


@both_ways
@over("name", CALLS)
def test_values_strides_and_gradients(name, way, device, log, every_shape):
    function, *shapes = CALLS[name]
    assert_same_call(way(function), function, draw(shapes, device))
    log.assert_all_rerouted()


# A graph leaves these to Inductor.
EAGER_CALLS = {
    "mm": (torch.mm, (5, 3), (3, 4)),
    "mm, tall": (torch.mm, (301, 3), (3, 4)),
    "mm, wide": (lambda A, B: A.mm(B.T), (3, 4), (301, 4)),
    "bmm, long": (lambda A, B: A.bmm(B.mT), (2, 3, 301), (2, 4, 301)),
    "addmm": (partial(torch.addmm, alpha=2, beta=-0.5), (5, 1), (5, 3), (3, 4)),
    "linear": (torch.nn.functional.linear, (2, 70, 3), (4, 3), (4,)),
    "linear, tall": (torch.nn.functional.linear, (20_003, 16), (16, 16), (16,)),
    "addmm, tall and odd": (torch.addmm, (7,), (20_003, 5), (5, 7)),
    "einsum of three": (einsum("bij,bjk,bk->bi"), (5, 3, 4), (5, 4, 2), (5, 2)),
    "solve, one matrix": (linalg.solve, (6, 6), (5, 6, 2)),
    "logdet": (torch.logdet, (5, 3, 3)),
    "lu_factor": (lambda A: linalg.lu_factor(A).LU, (5, 3, 3)),
    "cholesky_inverse": (torch.cholesky_inverse, (5, 3, 3)),
    "pinv": (linalg.pinv, (5, 4, 3)),
    "pinv, symmetric": (lambda A: linalg.pinv(A + A.mT, hermitian=True), (5, 3, 3)),
    "the nuclear norm": (partial(linalg.matrix_norm, ord="nuc"), (5, 3, 4)),
    "tensordot": (torch.tensordot, (5, 3, 2), (3, 2, 4)),
}


@over("name", EAGER_CALLS)
def test_the_products_inside_composites(name, device, log, every_shape):
    function, *shapes = EAGER_CALLS[name]
    assert_same_call(eager(function), function, draw(shapes, device))
    log.assert_all_rerouted()


@over("name", CALLS | EAGER_CALLS)
def test_other_derivatives(name, device, every_shape):
    function, *shapes = (CALLS | EAGER_CALLS)[name]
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
def test_autocast_gives_pytorchs_types(way, device, every_shape):
    def function(A, x):
        with torch.autocast(device, torch.bfloat16):
            column = A @ x[..., None]
            inside = [column, A @ column, A.double().bmm(A.double()), torch.einsum("bij,bj->bi", A, x)]
            inside += [torch.baddbmm(A, A, A), x.mv(x[0]), solve(A, A), linalg.cholesky(A)]
        return *inside, x.mv(x[0]), A @ A

    operands = draw([(5, 3, 3), (5, 3)], device, torch.float32)
    assert_close(way(function)(*operands), function(*operands))


def test_random_einsums_agree_with_pytorch(log, every_shape):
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
    "a solve in 16 bits": (lambda A: solve(A.half(), A.half()), (5, 3, 3)),
    "a factor in 16 bits": (lambda A: linalg.cholesky(A.bfloat16()), (5, 3, 3)),
    "eigenvalues of a rectangle": (linalg.eigh, (5, 3, 4)),
    "an unknown triangle": (partial(linalg.eigh, UPLO="X"), (5, 3, 3)),
    "an unknown mode": (partial(linalg.qr, mode="raw"), (5, 3, 3)),
    "singular values of a vector": (linalg.svdvals, (5,)),
    "an alpha that overflows": (lambda A: torch.baddbmm(*[A.float()] * 3, alpha=1e300), (5, 3, 3)),
    "a complex alpha": (lambda A: torch.baddbmm(A, A, A, alpha=1j), (5, 3, 3)),
}


@over("name", FAULTS)
def test_errors_are_pytorchs(name, device, every_shape):
    function, *shapes = FAULTS[name]
    operands = draw(shapes, device)
    assert error_of(eager(function), operands) == error_of(function, operands) is not None


@both_ways
@pytest.mark.parametrize(
    "function", [linalg.eigh, linalg.eigvalsh, linalg.svd, linalg.svdvals, partial(linalg.qr, mode="r")]
)
def test_every_factor_has_pytorchs_shape_and_strides(function, way, device, log, every_shape):
    (A,) = draw([(5, 3, 3)], device)
    for ours, theirs in zip(way(function)(A), function(A), strict=True):
        assert_close(ours.abs(), theirs.abs())
        assert significant_strides(ours) == significant_strides(theirs)
    log.assert_all_rerouted()


@pytest.mark.parametrize("function", [linalg.eigh, linalg.eigvalsh, linalg.svd, linalg.svdvals, linalg.pinv])
@over("value", [torch.nan, torch.inf])
def test_a_matrix_that_is_not_finite_has_pytorchs_outcome(function, value, device, every_shape):
    (A,) = draw([(5, 3, 3)], device)
    A[2, 1, 0] = value
    error = error_of(function, [A])
    assert error_of(eager(function), [A]) == error
    if error is None:
        assert_close(eager(function)(A), function(A), equal_nan=True)


@both_ways
def test_the_logarithm_of_the_identity_keeps_pytorchs_nan_gradient(way, device, every_shape):
    def logarithm(A):
        values, vectors = linalg.eigh(A)
        return (vectors * values.log().unsqueeze(-2)) @ vectors.mT

    identity = torch.eye(2, device=device).repeat(5, 1, 1).requires_grad_()
    assert gradients(way(logarithm), [identity])[1].isnan().all()


def test_ranks_at_a_batch_that_cusolver_refuses(device, log):
    ranks = torch.arange(70_000, device=device) % 4
    (A,) = draw([(len(ranks), 3, 3)], device)
    A = A * (torch.arange(3, device=device) < ranks[:, None, None])
    with accelerate():
        assert torch.equal(linalg.matrix_rank(A), ranks)
        assert torch.equal(linalg.matrix_rank(A.mT @ A, hermitian=True), ranks)
    assert {"linalg.svdvals", "linalg.eigvalsh"} <= set(log.take_rerouted())


@over("name", ["not definite", "not definite, checked"])
def test_a_graph_fails_as_pytorchs_does(name, device, every_shape):
    """PyTorch 2.11 drops cholesky's check from a graph, and keeps that of cholesky_ex."""
    function, *shapes = FAULTS[name]
    operands = draw(shapes, device)
    expected = error_of(torch.compile(function, backend="aot_eager"), operands)
    assert error_of(rewritten_graph(function), operands) == expected


@both_ways
def test_a_failed_factor_that_is_masked_out_has_pytorchs_gradient(way, every_shape):
    """On CUDA, PyTorch leaves NaN in it too."""

    def function(A):
        L, info = linalg.cholesky_ex(A)
        return L.where(info[:, None, None] == 0, 0) + info[:, None, None]

    (A,) = draw([(5, 3, 3)], "cpu")
    A[2, 1, 1] = -1
    assert_same_call(way(function), function, [A])


@over("shapes", [((LARGE, 4, 4), (LARGE, 4), ()), ((8, 16, 16), (8, 16), (LARGE // 4,))])
def test_multivariate_normal(shapes, device, log):
    def function(root, mean):
        torch.manual_seed(0)
        normal = MultivariateNormal(mean, root + root.mT, validate_args=True)
        return normal.log_prob(2 * normal.rsample(shapes[2]))

    assert_same_call(eager(function), function, draw(shapes[:2], device), rtol=1e-9, atol=1e-9)
    # On the CPU, a few matrices with many samples are not worth rerouting.
    solvers = set() if shapes[2] and device == "cpu" else {"linalg.cholesky_ex", "linalg.solve_triangular"}
    assert set(log.take_rerouted()) >= {"matmul", *solvers}


def test_a_result_is_no_view(every_shape):
    """A view that was made under no_grad cannot be modified outside it."""
    (A,) = draw([(5, 3, 3)], "cpu")
    with accelerate():
        assert not any(result._is_view() for result in (A @ A, solve(A, A), linalg.cholesky(A)))


def test_a_broadcast_operand_is_not_copied(device):
    A, x = draw([(64, 8, 8), (1024, 64, 8, 1)], device)
    with accelerate(), torch.profiler.profile(profile_memory=True) as profile:
        result = A @ x
    usage = "self_cpu_memory_usage" if device == "cpu" else "self_device_memory_usage"
    assert sum(max(getattr(event, usage), 0) for event in profile.events()) == result.nbytes


def test_an_operand_may_be_overwritten_where_pytorch_saves_a_copy(device, every_shape):
    def function(A, B):
        scratch = A.clone()
        result = scratch @ B
        scratch.zero_()
        return result

    assert_same_call(eager(function), function, draw([(5, 3, 4), (2, 1, 4, 2)], device))


@over("batch", [(5,), (2, 5)])
def test_an_operands_data_may_be_replaced_before_backward(batch, device, every_shape):
    def function(A, B):
        weight = torch.nn.Parameter(B.detach().clone())
        result = A @ weight + B
        weight.data = weight.data - 1
        return result

    assert_same_call(eager(function), function, draw([(*batch, 3, 3)] * 2, device))


def test_a_subclass_stays_one(log, every_shape):
    class Subclass(torch.Tensor):
        pass

    (A,) = draw([(5, 3, 3)], "cpu")
    assert type(eager(torch.matmul)(A.as_subclass(Subclass), A)) is Subclass
    log.assert_all_rerouted()
