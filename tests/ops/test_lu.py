"""The LU family on hard matrices: singular, badly scaled, ill conditioned, or not finite."""

import math

import pytest
import torch
from torch import linalg
from torch.profiler import ProfilerActivity, profile
from torch.testing import assert_close

import glass_torch as glass
from tests.support.optable.case import Case
from tests.support.optable.harness import over
from tests.support.optable.lu import LU_SOLVE, SOLVE

# One for each of a thread, 16 lanes, 8 lanes, 32 lanes and ATen.
ORDERS = (3, 15, 17, 23, 33)
FLOATS = (torch.float32, torch.float64)


def embedded(rows, n, device, dtype=torch.float32):
    """The matrix in the corner of an identity of order n, which changes no determinant."""
    corner = torch.as_tensor(rows, dtype=dtype)
    return torch.block_diag(corner, torch.eye(max(n - len(corner), 0), dtype=dtype)).to(device)


def diagonal(*values):
    return torch.tensor(values).diag()


def random(*shape, dtype=torch.float64, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)).to(dtype)


def cofactors(A):
    """By their definition, in float64."""
    A, n = A.double().cpu(), len(A)
    others = [[k for k in range(n) if k != i] for i in range(n)]
    minors = torch.stack([A[others[i]][:, others[j]] for i in range(n) for j in range(n)])
    signs = (-1.0) ** (torch.arange(n)[:, None] + torch.arange(n))
    return signs * linalg.det(minors).view(n, n)


@over("n", ORDERS)
def test_the_gradient_of_a_singular_determinant_is_the_cofactors(n, device):
    gradient = torch.func.grad(glass.det)
    expected = torch.zeros(n, n)
    expected[:2, :2] = torch.tensor([[3.0, -1], [-6, 2]])
    # Only ATen's factors are perturbed.
    exactly = {"rtol": 0, "atol": 0 if n <= 32 else 1e-6}
    assert_close(gradient(embedded([[2, 6], [1, 3]], n, device)).cpu(), expected, **exactly)
    assert_close(gradient(embedded(torch.full((3, 3), 2), n, device)).cpu(), torch.zeros(n, n), **exactly)
    assert_close(gradient(torch.zeros(n, n, device=device)).cpu(), torch.zeros(n, n), **exactly)


@over("n", (1, 2, *ORDERS))
def test_cofactors_with_a_zero_column_anywhere_or_a_repeated_row(n, device):
    matrices = random(n + 1, n, n) / math.sqrt(n) + torch.eye(n).roll(1, 0)
    for j in range(n):
        matrices[j, :, j] = 0
    matrices[n, 0] = matrices[n, -1]
    actual = torch.vmap(torch.func.grad(glass.det))(matrices.to(device)).cpu()
    for index in {0, n // 2, n - 1, n}:
        expected = cofactors(matrices[index])
        assert_close(actual[index], expected, rtol=0, atol=1e-11 * expected.abs().max().item())


@over(
    "values",
    [(1e-41, 1.0, 2.0), (1e30, 1e30, 1e-30, 1e-30), (1e-15, 1e-15, 1e-15), (1e25, 0.0), (1e18, 1e18, 1e18)],
)
def test_cofactors_are_right_where_the_determinant_or_the_inverse_is_out_of_range(values, device):
    A = diagonal(*values).to(device)
    assert_close(torch.func.grad(glass.det)(A).cpu(), cofactors(A).float(), rtol=1e-6, atol=1e-44)


@over("n", (4, 8, *ORDERS[1:], 40))
@over("pivot", (0.0, 1e-13, 1e-3))
@over("dtype", FLOATS)
def test_cofactors_where_many_small_pivots_compound(n, pivot, dtype, device):
    A = (pivot * torch.eye(n) + torch.ones(n - 1).diag(1)).to(dtype)
    powers = torch.arange(n) - torch.arange(n)[:, None] + n - 1
    expected = (A[0, 0].double() ** powers * (-1.0) ** (powers + n - 1)).tril().to(dtype)
    assert_close(torch.func.grad(glass.det)(A.to(device)).cpu(), expected, rtol=1e-5, atol=1e-30)


@over("n", ORDERS)
def test_cofactors_of_a_graded_matrix(n, device):
    gradient = torch.func.grad(glass.det)
    expected = torch.zeros(n, n)
    expected[1, 1] = 1e16
    # Above order 32 the matrix is moved by a rounding error of float64, and its cofactors with it.
    moved = 0 if n <= 32 else 1e16 * torch.finfo(torch.float64).eps
    assert_close(gradient(embedded([[1e16, 0], [0, 0]], n, device)).cpu(), expected, rtol=1e-6, atol=moved)
    tiny = embedded([[1e-200, 0], [0, 1e-200]], n, device, torch.float64)
    assert gradient(tiny)[0, 0].item() == pytest.approx(1e-200, rel=1e-14, abs=0)


@pytest.mark.parametrize("outer", (torch.func.jacfwd, torch.func.jacrev))
@pytest.mark.parametrize("inner", (torch.func.jacfwd, torch.func.jacrev))
@over("t", (0.5, -1.0))
def test_the_second_derivative_of_a_determinant(outer, inner, t, device):
    def determinant(t):
        return glass.det(torch.stack([t + 1, t + 2]).diag())

    assert outer(inner(determinant))(torch.tensor(t, device=device)).item() == pytest.approx(2)


@over("n", ORDERS)
def test_a_determinant_neither_cancels_nor_overflows(n, device):
    assert glass.det(embedded(10000 * torch.ones(3, 3) + torch.eye(3), n, device)).item() == pytest.approx(
        30001, 1e-3
    )
    for values, expected in [
        ((1e30, 1e30, 1e-30), 1e30),
        ((1e-30, -1e-30, 1e30), -1e-30),
        ((1e30, 1e30, 0.0), 0),
    ]:
        assert glass.det(embedded(diagonal(*values), n, device)).item() == pytest.approx(
            expected, rel=1e-6, abs=0
        )
    doubles = torch.tensor([1e200, 1e200, 1e-300], dtype=torch.float64).diag()
    assert glass.det(embedded(doubles, n, device, torch.float64)).item() == pytest.approx(1e100, 1e-12)
    sign, logarithm = glass.slogdet(-1e25 * torch.eye(n, device=device))
    assert (sign.item(), logarithm.item()) == ((-1) ** n, pytest.approx(n * math.log(1e25), 1e-6))


@over("n", ORDERS[:-1])
def test_a_subnormal_pivot_is_not_zero(n, device):
    A = embedded([[1e-41, 0, 0], [1e-41, 1, 0], [0, 0, 2]], n, device)
    LU, _, info = glass.lu_factor_ex(A)
    assert info == 0 and LU.isfinite().all() and LU[1, 0] == 1
    assert_close(glass.solve(A, A[:, 0]), torch.eye(n, device=device)[0])
    assert_close(glass.solve(A, A), torch.eye(n, device=device))


@over("n", ORDERS)
def test_a_singular_item(n, device):
    A = torch.stack([torch.eye(n, device=device), embedded(torch.full((3, 3), 2), n, device)])
    LU, _, info = glass.lu_factor_ex(A)
    assert LU.isfinite().all()
    for reported in info, glass.inv_ex(A).info, glass.solve_ex(A, A).info, glass.solve_ex(A, A[..., :0]).info:
        assert reported.tolist() == [0, 2]
    assert glass.det(A).tolist() == [1, 0]
    assert [each.tolist() for each in glass.slogdet(A)] == [[1, 0], [0, -math.inf]]
    calls = [
        glass.inv,
        glass.lu_factor,
        lambda A: glass.solve(A, A),
        lambda A: glass.inv_ex(A, check_errors=True),
    ]
    for call in *calls, lambda A: glass.solve_ex(A, A, check_errors=True):
        with pytest.raises(linalg.LinAlgError, match="batch item 1 of A is singular: pivot 2 "):
            call(A)


@over("n", ORDERS[:-1])
def test_equal_rows_cancel_exactly(n, device):
    A = random(100, n, n, dtype=torch.float32).to(device)
    A[:, 0] = A[:, -1]
    assert glass.inv_ex(A).info.all() and not glass.det(A).any()


@over("n", ORDERS)
@over("bad", (math.nan, math.inf))
def test_an_element_that_is_not_finite_spoils_its_item_alone(n, bad, device):
    good = (torch.eye(n) * 2).expand(5, n, n).to(device)
    A = good.clone()
    A[1, -1, 0], A[2, -1, -1], A[3] = bad, bad, bad
    LU, pivots, _ = glass.lu_factor_ex(A)
    assert ((pivots >= 1) & (pivots <= n)).all()
    ones, identity = torch.ones(5, n, device=device), glass.lu_factor(good).pivots
    results = [glass.inv(A), glass.det(A), *glass.slogdet(A), glass.solve(A, ones), glass.solve(A, good)]
    for result in LU, *results, glass.cholesky_inverse(A), glass.lu_solve(A, identity, good):
        assert result[1:4].isnan().all() and result[::4].isfinite().all()
    for columns in 1, n:
        X = glass.solve(good, A[..., -columns:])
        assert X[2, :, -1].isnan().all() and X[2, :, :-1].isfinite().all()


@over("n", ORDERS)
def test_pivots_are_lapacks_even_at_ties(n, device):
    """Each column's largest magnitude appears twice, and elimination keeps the numbers exact."""
    generator = torch.Generator().manual_seed(n)
    L = torch.eye(n) + torch.eye(n).roll(1, 0).tril()
    A = torch.stack([L[torch.randperm(n, generator=generator)] for _ in range(20)])
    assert_close(
        tuple(each.cpu() for each in glass.lu_factor(A.to(device))),
        tuple(linalg.lu_factor(A)),
        rtol=0,
        atol=0,
    )


@over("n", ORDERS[:-1])
def test_without_pivoting(n, device):
    A = (random(7, n, n) / n + torch.eye(n) + 2 * torch.eye(n).roll(1, 0).tril() * (torch.arange(n) == 0)).to(
        device
    )
    LU, pivots = glass.lu_factor(A, pivot=False)
    assert (pivots.cpu() == torch.arange(1, n + 1)).all()
    assert_close((LU.tril(-1) + torch.eye(n, device=device)) @ LU.triu(), A)


@over("n", ORDERS)
def test_given_pivots_may_name_any_row(n, device):
    LU, B = random(n, n) / n + torch.eye(n), random(n, 3)
    pivots = torch.randint(1, n + 1, (n,), dtype=torch.int32, generator=torch.Generator().manual_seed(0))
    for adjoint in False, True:
        actual = glass.lu_solve(LU.to(device), pivots.to(device), B.to(device), adjoint=adjoint)
        assert_close(actual.cpu(), linalg.lu_solve(LU, pivots, B, adjoint=adjoint))


@over("n", (3, 33))
@over("pivot", (0, 34))
def test_a_pivot_out_of_range_is_refused_on_the_cpu(n, pivot):
    with pytest.raises(IndexError, match=f"glass::lu_solve: .*must be from 1 to {n}"):
        glass.lu_solve(torch.eye(n), torch.full((n,), pivot, dtype=torch.int32), torch.eye(n))


@over("shape", [(3, 3), (3,), (1, 3, 3), (3, 3, 3), (3, 1)])
def test_b_is_read_as_pytorch_reads_it(shape, device):
    A, B = (random(3, 3, 3) + 3 * torch.eye(3)).to(device), random(*shape, seed=1).to(device)
    assert_close(glass.solve(A, B), linalg.solve(A, B))
    assert_close(tuple(glass.solve_ex(A[0], B)), tuple(linalg.solve_ex(A[0], B)))
    As, Bs = torch.stack([A, A.mT, 2 * A]), torch.stack([B, -B, 2 * B])
    for in_dims, operands in [
        ((0, 0), (As, Bs)),
        ((0, None), (As, B)),
        ((None, 0), (A, Bs)),
        ((0, None), (A, B)),
    ]:
        samples = [
            [each if dim is None else each[i] for dim, each in zip(in_dims, operands, strict=True)]
            for i in range(3)
        ]
        assert_close(
            torch.vmap(glass.solve, in_dims)(*operands),
            torch.stack([linalg.solve(*each) for each in samples]),
        )


@over("n", ORDERS)
def test_the_inverse_of_a_cholesky_factor_is_exactly_symmetric(n, device):
    X = glass.cholesky_inverse((random(9, n, n, dtype=torch.float32) / n + torch.eye(n)).to(device))
    assert torch.equal(X, X.mT)


@over("op", (SOLVE, LU_SOLVE))
@over("k", (624, 3904))
def test_a_gradient_of_order_one_whose_sum_over_right_hand_sides_cancels(op, k, device):
    """In a batch this large, some of the sums are near zero."""
    Case(op, op.variants(1, k - 1)[0].batched(500), torch.float32, device).check_forward_and_backward()


def backward_error(A, X, B):
    A, X, B = (each.double().cpu() for each in (A, X, B))
    return (linalg.matrix_norm(A @ X - B) / linalg.matrix_norm(A) / linalg.matrix_norm(X)).max().item()


@over("n", (2, 3, 6, 8, 12, 19, 32))
@over("dtype", FLOATS)
@over("scale", (1e-25, 1, 1e25))
def test_residuals_are_those_of_lapack(n, dtype, scale, device):
    U, V = (linalg.qr(random(200, n, n, seed=seed)).Q for seed in (0, 1))
    spectrum = torch.logspace(0, -6 if dtype == torch.float32 else -13, n, dtype=torch.float64)
    A = (scale * U * spectrum @ V).to(dtype)
    identity, B = torch.eye(n, dtype=dtype), (A.double() @ random(200, n, 1, seed=2)).to(dtype)
    floor = n * torch.finfo(dtype).eps / 2
    for right, ours in [(B, glass.solve(A.to(device), B.to(device))), (identity, glass.inv(A.to(device)))]:
        assert backward_error(A, ours, right) <= max(
            4 * backward_error(A, linalg.solve(A, right), right), floor
        )
    P, L, U = torch.lu_unpack(*(each.cpu() for each in glass.lu_factor(A.to(device))))
    assert backward_error(P @ L, U, A) <= floor


@pytest.mark.cuda
def test_a_larger_batch_in_aten_is_not_permuted_in_more_parts():
    """Each part costs several launches, which would take longer than the factorisation."""

    def calls(batch):
        A = linalg.qr(random(batch, 48, 48)).Q.cuda()
        with profile(activities=[ProfilerActivity.CPU]) as recording:
            inverse = glass.inv_ex(A).inverse
        assert_close(inverse, A.mT)
        return sum(event.name == "aten::lu_unpack" for event in recording.events())

    assert calls(2000) == calls(2) > 0
