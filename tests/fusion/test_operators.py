"""Each thing that a fused function may use, against torch.vmap."""

import math

import pytest
import torch
from torch import linalg
from torch.nn import functional

import glass_torch as glass
from tests.fusion.support import assert_matches_vmap, draw, schedule
from tests.support.optable.harness import over


def definite(A):
    return A @ A.mT + torch.eye(A.shape[-1], dtype=A.dtype, device=A.device)


def rebuilt(values, vectors):
    return (vectors * values.tanh().unsqueeze(-2)) @ vectors.mT


def methods(names, x, *others):
    return [getattr(x, name)(*others) for name in names.split()]


def pointwise(x, y):
    inside, positive = x.tanh() * 0.9, x.abs() + 0.1
    return (
        methods("neg sign sgn exp expm1 exp2 sin cos atan sinh cosh asinh erf erfc", x),
        methods("sigmoid floor ceil trunc round frac reciprocal square deg2rad", x),
        methods("tan asin acos atanh log1p", inside),
        methods("sqrt rsqrt log log2 log10", positive),
        methods("atan2 hypot fmod remainder copysign maximum minimum logaddexp", x, y),
        [
            (positive + 1).acosh(),
            positive**y,
            2**x,
            x**3,
            x**-2,
            positive**1.7,
            x**0,
            3 - x,
            3 / x,
            x.detach() // y.detach(),
        ],
        [
            x.add(y, alpha=2),
            x.addcmul(x, y, value=3),
            x.addcdiv(x, y),
            x.lerp(y, 0.7),
            x.lerp(y, x),
            x.round(decimals=1),
        ],
    )


def activations(x, y):
    named = [
        functional.relu,
        functional.leaky_relu,
        functional.softplus,
        functional.silu,
        functional.gelu,
        functional.elu,
    ]
    return (
        [each(x) for each in named],
        functional.gelu(x, approximate="tanh"),
        x.clamp(-0.5, 0.5),
        x.clamp(max=y),
    )


def conditions(x, y):
    a, b = x < y, x >= 0.2
    masks = [
        a,
        b,
        x > y,
        x <= y,
        x == x.round(),
        x != y,
        a & b,
        a | b,
        a ^ b,
        ~a,
        x.log().isnan(),
        (x / 0).isinf(),
    ]
    return (
        masks,
        a.any(),
        b.all(-1),
        a.sum(),
        x.where(a, y),
        x.masked_fill(b, 2),
        x * a,
        (3 * x).int(),
        x.isfinite(),
    )


def reductions(A):
    return (
        [
            A.sum(),
            A.sum(0),
            A.mean((0, 1), keepdim=True),
            A.prod(1),
            A.cumsum(0),
            A.cumprod(1),
            A.var(0),
            A.std(),
        ],
        [
            A.amax(),
            A.amin(1),
            A.max(),
            A.max(0),
            A.min(1, keepdim=True),
            A.argmax(),
            A.round().amax(),
            A.trace(),
        ],
        [A.norm(), *(linalg.vector_norm(A, order, 1) for order in (0, 1, 2, 3, math.inf, -math.inf))],
        [linalg.matrix_norm(A, order) for order in ("fro", "nuc", 1, 2)],
        [
            A.logsumexp(0),
            A.softmax(1),
            A.log_softmax(0),
            functional.normalize(A),
            functional.mse_loss(A, A.sin()),
        ],
    )


def kinks(x):
    zero = x - x.detach()
    return (
        zero.norm(),
        zero.abs(),
        zero.relu(),
        zero.amax(),
        zero.maximum(zero * 2),
        zero.clamp(min=-1e-9),
        zero**2,
    )


def movement(A):
    pick = torch.tensor([2, 0, 0], device=A.device)
    return (
        [
            A.T,
            A[1],
            A[:, 1:3],
            A[::2],
            A.flip(0),
            A.T.reshape(-1),
            A[None].expand(2, -1, -1),
            A.diagonal(1),
            *A.split(2, 1),
        ],
        [
            A[[2, 0]],
            A[:, pick],
            A[pick, pick],
            A.index_select(1, pick),
            A.gather(0, pick[None]),
            A.roll(1, 1),
            A.repeat(2, 1),
        ],
        [
            torch.cat([A, A[:0], A[:1]]),
            torch.stack([A, -A], -1),
            A[0].diag_embed(1),
            A[0].diag(),
            A.tril(-1),
            A.triu(),
        ],
        [
            functional.pad(A, (1, -1, 0, 2), value=3.0),
            torch.block_diag(A, A[:1]),
            A.index_add(0, pick, A),
            A.kron(A[:2, :2]),
        ],
    )


def writes(A):
    M = A.new_zeros(3, 4)
    M[:, 1] = A[0, :3]
    row = M[1]
    row += A[2]
    M[0, 0] = 2
    M.diagonal().mul_(A[1, :3])
    M[[2, 0], [3, 3]] = A[1, :2]
    before = M.clone()
    M[2].zero_()
    M.T[:2].sin_()
    return M, row, before, A.clone().tril_()


def products(A, B, x):
    return (
        [
            A @ B,
            A @ x,
            x @ B,
            x @ x,
            A.mm(B),
            A.mv(x),
            x.outer(x),
            torch.addmm(A[:, :2], A, B, alpha=2, beta=3),
        ],
        [
            torch.stack([A, -A]) @ B,
            functional.linear(x, A, A[:, 0]),
            linalg.cross(A[:, 0], A[:, 1]),
            torch.tensordot(A, B, 1),
        ],
        [torch.einsum("ij,jk,j->ki", A, B, x), torch.einsum("ii", A[:, :3]), torch.einsum("...j,...j", A, x)],
        [
            torch.einsum("ij,ij->", A, A),
            torch.einsum("i,j", x, x),
            torch.einsum("aij,ajk->ik", A[None], B[None]),
        ],
        [
            glass.gemv(A, x, A[:, 0], alpha=2, beta=-1),
            glass.ger(B, x, x[:2]),
            glass.transpose(A),
            glass.matmul(A, B),
        ],
        [glass.gemv_(A[:, 0].clone(), A, x), glass.gemv(A, x, A[:, 0].detach() * math.nan, beta=0)],
    )


def triangular(A, B):
    A = definite(A)
    flags = [
        {},
        {"upper": True},
        {"transpose": True, "unitriangular": True},
        {"upper": True, "transpose": True},
    ]
    return (
        [
            [glass.trsm(A, B, **each), glass.trmv(A, B[:, 0], **each), glass.trsv(A, B[:, 0], **each)]
            for each in flags
        ],
        [
            glass.trsm(A, B.mT, left=False),
            linalg.solve_triangular(A, B, upper=False),
            glass.trsv_(B[:, 0].clone(), A),
        ],
    )


def positive_definite(A, B):
    A = definite(A)
    L, U = linalg.cholesky(A), glass.cholesky_ex(A, upper=True)
    return (
        L,
        U,
        torch.cholesky_solve(B, L),
        glass.cholesky_solve(B, U.L, upper=True),
        glass.cholesky_inverse(L),
        glass.solve_spd(A, B),
    )


def general(A, B):
    A = A + 3 * torch.eye(len(A), dtype=A.dtype, device=A.device).flip(0)
    LU, pivots = glass.lu_factor(A)
    return (
        [
            linalg.solve(A, B),
            linalg.solve_ex(A, B[:, 0]),
            glass.solve(A, B.mT, left=False),
            linalg.inv(A),
            glass.inv_ex(A),
        ],
        [linalg.det(A), glass.det(A), linalg.slogdet(A), LU, pivots, glass.lu_solve(LU, pivots, B)],
        [glass.lu_solve(LU, pivots, B.mT, left=False, adjoint=adjoint) for adjoint in (False, True)],
    )


def spectral(A, B):
    U, S, Vh = linalg.svd(B, full_matrices=False)
    full = glass.svd(B).U[:, 2:]
    return (
        [
            glass.eigh(A + A.mT),
            rebuilt(*linalg.eigh(definite(A), "U")),
            linalg.eigvalsh(definite(A)),
            glass.svd(A),
        ],
        [(U * S.sqrt()) @ Vh, full @ full.mT, glass.svd(B.mT, False), glass.svdvals(B)],
    )


def orthogonal(A, B):
    return (
        linalg.qr(A),
        glass.qr(B),
        glass.qr(B.mT),
        glass.qr(B, "complete"),
        glass.qr(A, "r").R,
        glass.polar(A),
        glass.polar(B),
    )


def segments(A, x, y):
    def on(*numbers):
        return torch.tensor(numbers, device=A.device)

    plain = (A, x, y, on(0, 6, 3), on(0, 4, 1))
    return (
        glass.gemv_segmented(*plain, on(5, 0, 2), m=2, n=3, beta=2),
        glass.gemv_segmented(
            *plain, on(0, 2, 4), x, on(1, 1, 0), x[:3], m=2, n=3, ld=4, row_major=True, alpha=3
        ),
        glass.gemv_segmented(*plain, on(1, 0, 1), m=2, n=3, transpose=True, accumulate=True),
        glass.gemv_indexed(
            A.view(4, 2, 2), x.view(4, 2), on(3, -1, 0, 0), None, on(1, 0, 1, 2), y.view(4, 2)
        ),
        glass.gemv_indexed(A.view(4, 2, 2), x.view(4, 2), transpose=True),
    )


def transforms(x):
    def motion(x):
        return torch.stack([x[0] * x[1].cos(), x[2].tanh(), x.square().sum()])

    return torch.func.jacrev(motion)(x), torch.func.jacfwd(motion)(x), torch.vmap(torch.sin)(x)


CASES = {
    pointwise: [(3,), (3,)],
    activations: [(3,), (3,)],
    conditions: [(2, 3), (3,)],
    reductions: [(3, 4)],
    kinks: [(3,)],
    movement: [(3, 4)],
    writes: [(3, 4)],
    products: [(3, 4), (4, 2), (4,)],
    segments: [(16,), (8,), (8,)],
    transforms: [(3,)],
}
FACTORISATIONS = [triangular, positive_definite, general, spectral, orthogonal]


def check(function, shapes, device, **options):
    assert_matches_vmap(function, draw(*((5, *shape) for shape in shapes), device=device), **options)


@pytest.mark.parametrize("function", [*CASES, *FACTORISATIONS])
def test_unfused(function):
    with schedule("unfused"):
        # PyTorch cannot nest jacfwd inside forward mode.
        modes = ["reverse"] + ["forward"] * (function is not transforms)
        check(function, CASES.get(function, [(4, 4), (4, 2)]), "cpu", modes=modes)


@pytest.mark.parametrize("function", [*CASES, *FACTORISATIONS])
def test_generated(function, device):
    with schedule("chosen"):
        check(function, CASES.get(function, [(4, 4), (4, 2)]), device, modes=["reverse"])


@pytest.mark.parametrize("function", FACTORISATIONS)
@over("n", [9, 32])
def test_lanes_factor_together(function, n, device):
    if (function, n, device) == (spectral, 32, "cpu"):
        pytest.skip("host threads take half a minute over its shuffles")
    with schedule("tile"):
        inputs = draw((2, n, n), (2, n, 2), device=device)
        assert_matches_vmap(function, [x / n**0.5 for x in inputs], modes=["reverse"] * (n < 32))


@over("how", ["thread", "tile"])
def test_a_failed_factorisation_spoils_its_own_item(how, device):
    def factors(A):
        return (
            linalg.cholesky(A),
            linalg.inv(A),
            glass.solve_spd(A, A),
            glass.cholesky_ex(A).info,
            glass.inv_ex(A).info,
        )

    A = torch.eye(8, device=device).repeat(3, 1, 1)
    A[1, 2, 2] = 0
    with schedule(how):
        *results, first, second = glass.fuse(factors)(A)
    assert first.tolist() == second.tolist() == [0, 3, 0]
    assert all(result[1].isnan().all() and torch.equal(result[::2], A[::2]) for result in results)


def test_derivatives_where_pytorchs_are_wrong(device):
    def gradient(function, *rows):
        A = torch.tensor([rows], dtype=torch.float64, device=device)
        with schedule("chosen"):
            return torch.func.grad(lambda A: glass.fuse(function)(A).sum())(A)[0]

    assert gradient(linalg.det, [2, 6], [1, 3]).tolist() == [[3, -1], [-6, 2]]
    assert gradient(lambda A: glass.polar(A).U[0, 1], [1, 0], [0, 1]).tolist() == [[0, 0.5], [-0.5, 0]]
    tied = [1, 0, 0], [0, 1, 0], [0, 0, 4]
    assert gradient(lambda A: glass.eigh(A).eigenvectors[:, -1], *tied).isfinite().all()
    assert gradient(lambda A: rebuilt(*glass.eigh(A)), *tied).isnan().any()
