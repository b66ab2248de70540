"""The spectral family on hard matrices: tied, rank deficient, badly scaled, or not finite."""

import math

import pytest
import torch
from torch import linalg
from torch.func import grad, jacfwd, jacrev
from torch.testing import assert_close

import glass_torch as glass
from tests.support.hard_matrices import errors_of, hard_matrices
from tests.support.optable.bounds import assert_same_bits
from tests.support.optable.harness import over

# One for each of a thread, 16 lanes, 32 lanes and ATen.
ORDERS = (3, 13, 17, 33)
# Enough that the CPU backend takes them at every order.
ITEMS = 19
FLOATS = (torch.float32, torch.float64)
MODES = pytest.mark.parametrize("jacobian", (jacrev, jacfwd))
FUNCTIONS = {
    "eigh": lambda A: tuple(glass.eigh(A)),
    "eigvalsh": lambda A: (glass.eigvalsh(A),),
    "svd": lambda A: tuple(glass.svd(A)),
    "svdvals": lambda A: (glass.svdvals(A),),
    "qr": lambda A: tuple(glass.qr(A)),
    "r": lambda A: (glass.qr(A, "r").R,),
    "polar": lambda A: tuple(glass.polar(A)),
}


def random(*shape, device="cpu"):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).to(device)


def diagonal(*values, device):
    return torch.tensor(values, dtype=torch.float64, device=device).diag()


def finite_differences(function, A, step=1e-6):
    steps = step * torch.eye(A.numel(), dtype=A.dtype, device=A.device).view(-1, *A.shape)
    slopes = [(function(A + each) - function(A - each)) / (2 * step) for each in steps]
    return torch.stack(slopes, -1).unflatten(-1, A.shape)


def assert_derivative(jacobian, function, A):
    assert_close(jacobian(function)(A), finite_differences(function, A), rtol=1e-6, atol=1e-7)


def assert_backward_stable(name, A, device):
    errors, lapacks = errors_of(name, glass, A.to(device)), errors_of(name, linalg, A)
    for error, lapack in zip(errors, lapacks, strict=True):
        assert error <= max(4 * lapack, 10 * min(A.shape[-2:]))


@over("dtype", FLOATS)
@over(
    "name, m, n",
    [
        *((name, n, n) for name in ("eigh", "svd", "qr", "polar") for n in (2, 3, 8, 13, 17, 32, 33)),
        *((name, m, n) for name in ("svd", "qr") for m, n in ((64, 3), (64, 32), (8, 9), (32, 64))),
        ("polar", 64, 3),
    ],
)
def test_backward_stability(name, m, n, dtype, device):
    for kind, A in hard_matrices(ITEMS, m, n, dtype, symmetric=name == "eigh").items():
        try:
            assert_backward_stable(name, A, device)
        except AssertionError as error:
            raise AssertionError(f"{kind}: {error}") from None


@over("dtype", FLOATS)
@over("n", ORDERS)
def test_values_alone_match_lapack_and_are_in_order(n, dtype, device):
    for kind, A in hard_matrices(ITEMS, n, n, dtype, symmetric=True).items():
        eigenvalues, singular_values = glass.eigvalsh(A.to(device)).cpu(), glass.svdvals(A.to(device)).cpu()
        assert (eigenvalues.diff() >= 0).all() and (singular_values.diff() <= 0).all(), kind
        expected = linalg.eigvalsh(A.double())
        slack = 5 * n * torch.finfo(dtype).eps * expected.abs().amax(-1, keepdim=True)
        assert ((eigenvalues - expected).abs() <= slack).all(), kind
        assert ((singular_values - expected.abs().sort(descending=True).values).abs() <= slack).all(), kind


@over("n", ORDERS[:-1])
def test_the_small_values_of_a_graded_matrix_are_accurate_too(n, device):
    grades = torch.logspace(-5, 0, n, dtype=torch.float64)
    B = torch.eye(n) + random(ITEMS, n, n) / (4 * math.sqrt(n))
    columns, both_sides = (B * grades).float(), (grades.unsqueeze(-1) * (B @ B.mT) * grades).float()
    assert_close(
        glass.svd(columns.to(device)).S.cpu(), linalg.svdvals(columns.double()).float(), rtol=1e-5, atol=0
    )
    expected = linalg.svdvals(linalg.cholesky(both_sides.double())).square().flip(-1).float()
    assert_close(glass.eigvalsh(both_sides.to(device)).cpu(), expected, rtol=1e-5, atol=0)


@over("n", (2, *ORDERS))
@over("name", ("svd", "qr", "polar"))
def test_matrices_that_have_broken_other_libraries(name, n, device):
    corners = [[[0, -3], [3, 0]], [[0, 3], [0, 4]], [[0, 1], [3, 2]], [[3, 0], [0, -2]], [[1, 1e-4], [0, 1]]]
    matrices = [torch.block_diag(torch.tensor(corner), torch.eye(n - 2)).float() for corner in corners]
    A = torch.stack([*matrices, torch.zeros(n, n)]).repeat(3, 1, 1)
    assert_backward_stable(name, A, device)
    assert (glass.svd(A.to(device)).S >= 0).all()


@over("name", ("eigh", "svd", "qr"))
@over("n", ORDERS)
@over("scale", (1e-41, 1e-37, 1e37))
def test_the_ends_of_the_range(name, n, scale, device):
    A = random(ITEMS, n, n)
    A = ((A + A.mT) / math.sqrt(n) * scale).float().to(device)
    # Moving the exponent of a subnormal number is exact.
    power = 2.0 ** round(math.log2(scale))
    for result, moved in zip(FUNCTIONS[name](A), FUNCTIONS[name]((A.double() / power).float()), strict=True):
        is_orthogonal = result.abs().max() > 0.1 and result.abs().max() < 2
        expected = moved if is_orthogonal else (moved.double() * power).float()
        tolerance = 1e-2 if scale < 1e-38 else 1e-5
        assert_close(result, expected, rtol=0, atol=tolerance * expected.abs().max().item())


@over("n", ORDERS)
def test_a_diagonal_matrix_is_decomposed_exactly(n, device):
    identity = torch.eye(n, device=device).expand(ITEMS, n, n)
    for results in (
        glass.eigh(identity)[1:],
        glass.svd(identity)[::2],
        glass.qr(identity),
        glass.polar(identity),
    ):
        assert all(torch.equal(result, identity) for result in results)


@over("n", ORDERS[:-1])
def test_our_kernels_do_not_round_the_values_of_a_diagonal_matrix(n, device):
    values = torch.logspace(-9, 9, n, device=device).expand(ITEMS, n)
    assert torch.equal(glass.eigvalsh(values.flip(-1).diag_embed()), values)


@over("dtype", FLOATS)
@over("n", ORDERS)
def test_equal_columns_before_others(n, dtype, device):
    """What the reflections leave of the equal columns shrinks at each step, until its squares underflow."""
    A = random(ITEMS, n, n)
    A[..., : 2 * n // 3] = A[:, :1, :1].clone()
    for name in "qr", "svd":
        assert_backward_stable(name, A.to(dtype), device)
    R = glass.qr(A.to(device, dtype), "r").R.cpu().double()
    assert_close(R.mT @ R, A.mT @ A, rtol=0, atol=10 * n * torch.finfo(dtype).eps * (A.mT @ A).max().item())
    assert_backward_stable("eigh", (A.tril() + A.tril(-1).mT).to(dtype), device)


@over("m, n", [(n, n) for n in ORDERS] + [(7, 3), (3, 7), (40, 20), (20, 40), (70, 2)])
def test_the_signs_follow_the_rule(m, n, device):
    def assert_rule(vectors):
        is_large = vectors.abs() >= 0.99 * vectors.abs().amax(-2, keepdim=True)
        assert (vectors.gather(-2, is_large.int().argmax(-2, keepdim=True)) > 0).all()

    A = random(ITEMS, m, n, device=device)
    U, _, Vh = glass.svd(A, full_matrices=False)
    assert_rule(U if m < n else Vh.mT)
    assert_rule(glass.eigh(A @ A.mT).eigenvectors)
    for mode in "reduced", "complete", "r":
        assert_close(tuple(glass.qr(A, mode)), tuple(linalg.qr(A.cpu(), mode)), check_device=False)


@over("dtype", FLOATS)
def test_rounding_does_not_choose_a_sign(dtype, device):
    A = torch.tensor([[2.0, 1], [1, 2]], dtype=dtype, device=device) * torch.arange(
        1, 99, device=device
    ).view(-1, 1, 1)
    assert (glass.eigh(A).eigenvectors[:, 0] > 0).all() and (glass.svd(A).Vh[..., 0] > 0).all()


@over("name", FUNCTIONS)
@over("n", (2, *ORDERS))
@over("value", (math.nan, math.inf))
def test_an_element_that_is_not_finite_spoils_its_item_and_no_other(name, n, value, device):
    A = random(ITEMS, n, n, device=device).float()
    clean = FUNCTIONS[name](A)
    A[1, 0, 0] = A[4, -1, 0] = A[5, -1, -1] = value
    is_spoilt = ~A.isfinite().all(-1).all(-1)
    for result, expected in zip(FUNCTIONS[name](A), clean, strict=True):
        assert result[is_spoilt].isnan().all()
        assert_close(result[~is_spoilt], expected[~is_spoilt])


@over("name", FUNCTIONS)
@over("n", ORDERS[:-1])
def test_an_items_bits_do_not_depend_on_how_long_its_neighbours_iterate(name, n, device):
    kinds = hard_matrices(1, n, n, torch.float32, symmetric=True) | {"tied": -torch.eye(n)[None]}
    together = FUNCTIONS[name](torch.cat(list(kinds.values())).to(device))
    for index, (kind, A) in enumerate(kinds.items()):
        alone = FUNCTIONS[name](A.expand(len(kinds), n, n).to(device))
        assert_same_bits(tuple(each[index] for each in together), tuple(each[0] for each in alone), kind)


@over("n, count", [(3, 70_000), (33, 4100)])
def test_a_batch_that_cusolver_refuses(n, count, device):
    scales = torch.arange(1.0, count + 1, device=device).unsqueeze(-1)
    expected = scales * torch.arange(n, device=device)
    assert_close(glass.eigh(expected.flip(-1).diag_embed()).eigenvalues, expected)


@over("shape", [(2, 3, 0), (0, 3), (0, 4, 2), (0, 0)])
def test_empty_matrices_have_pytorchs_factors(shape, device):
    A = torch.ones(shape, device=device)
    for ours, pytorchs in (glass.svd(A), linalg.svd(A)), (glass.qr(A, "complete"), linalg.qr(A, "complete")):
        assert [each.shape for each in ours] == [each.shape for each in pytorchs]
        assert torch.equal(ours[0], torch.eye(shape[-2], device=device).expand_as(ours[0]))


def test_the_q_of_mode_r_is_empty_under_vmap_too(device):
    A = random(4, 5, 3, 2, device=device)
    assert glass.qr(A, "r").Q.shape == (0,)
    assert torch.vmap(lambda A: glass.qr(A, "r").Q)(A).shape == (4, 0)


@MODES
def test_a_tie_among_unused_eigenvectors(jacobian, device):
    weights = random(3, device=device)

    def loss(A):
        values, vectors = glass.eigh(A + A.mT)
        return vectors[:, -1] @ weights + values[-1] + values[:2].sum()

    assert_derivative(jacobian, loss, diagonal(1, 1, 4, device=device))


@MODES
@over("values", [(4, 1, 1), (4, 0, 0)])
@over("m, n", [(3, 3), (5, 3), (3, 4)])
@over("full_matrices", (False, True))
def test_a_tie_among_unused_singular_vectors(jacobian, values, m, n, full_matrices, device):
    weights = random(m + n, device=device)

    def loss(A):
        U, S, Vh = glass.svd(A, full_matrices)
        return torch.cat([U[:, 0], Vh[0]]) @ weights + S[0]

    A = torch.zeros(m, n, dtype=torch.float64, device=device)
    A[:3, :3] = diagonal(*values, device=device)
    assert_derivative(jacobian, loss, A)


def test_a_tie_among_used_vectors_gives_nan_rather_than_a_wrong_gradient(device):
    def root(A):
        values, vectors = glass.eigh(A)
        return ((vectors * values.sqrt()) @ vectors.mT).sum()

    assert grad(root)(diagonal(1, 1, 4, device=device)).isnan().any()
    assert grad(lambda A: glass.svd(A).U.sum())(diagonal(1, 1, 4, device=device)).isnan().any()


@MODES
@pytest.mark.parametrize("inner", (jacrev, jacfwd))
@over("name, index", [("eigh", 0), ("eigvalsh", 0), ("svd", 1), ("svdvals", 0)])
def test_a_hessian_at_a_tie_is_nan_rather_than_wrong(name, index, inner, jacobian, device):
    """At its minimum this energy sends the vectors a gradient of zero, although it uses them."""

    def energy(A):
        return (FUNCTIONS[name](A)[index] - 1).square().sum()

    identity = diagonal(1, 1, device=device)
    assert not inner(energy)(identity).any()
    assert jacobian(inner(energy))(identity)[0, 1, 0, 1].isnan()


@over("name", FUNCTIONS)
@over("m", (3, 4))
def test_an_item_of_zeros_that_the_loss_ignores(name, m, device):
    A = random(2, 3 if "eig" in name else m, 3, device=device)
    A[1] = 0
    gradient = grad(lambda A: sum(result[0].sum() for result in FUNCTIONS[name](A)))(A)
    assert gradient[0].isfinite().all() and not gradient[1].any()


@MODES
def test_the_columns_of_q_before_a_dependent_one(jacobian, device):
    A = torch.tensor([[1, 0], [2, 0], [2, 0]], dtype=torch.float64, device=device)
    assert_derivative(jacobian, lambda A: glass.qr(A).Q[:, 0], A)


@MODES
def test_the_null_space_of_a_wide_matrix(jacobian, device):
    def projector(A):
        basis = glass.svd(A).Vh[2:]
        return basis.mT @ basis

    assert_derivative(jacobian, projector, random(2, 5, device=device))


@MODES
def test_the_null_vector_of_a_singular_matrix(jacobian, device):
    A = random(4, 3, device=device) @ random(3, 4, device=device)
    assert_derivative(jacobian, lambda A: glass.svd(A).Vh[-1], A)


@MODES
def test_every_column_of_a_complete_q(jacobian, device):
    assert_derivative(jacobian, lambda A: glass.qr(A, "complete").Q, random(5, 2, device=device))
    triangular = torch.eye(4, 2, dtype=torch.float64, device=device)
    assert grad(lambda A: glass.qr(A, "complete").Q[:, :2].sum())(triangular).isfinite().all()


@MODES
@over("m", (3, 5))
def test_polar_at_a_rotation_and_at_the_identity(jacobian, m, device):
    def factors(A):
        return torch.cat(glass.polar(A))

    for A in linalg.qr(random(m, 3, device=device)).Q, torch.eye(m, 3, dtype=torch.float64, device=device):
        assert_derivative(jacobian, factors, A)
        for inner in jacrev, jacfwd:
            assert_derivative(jacobian, inner(factors), A)


def test_polar_of_a_matrix_that_lacks_one_rank_has_a_finite_gradient(device):
    A, weights = diagonal(2, 1, 0, device=device), random(3, 3, device=device)

    def loss(A):
        U = glass.polar(A).U
        return (U[:, :2] * weights[:, :2]).sum()

    nearby = A + diagonal(0, 0, 1e-12, device=device)
    assert_close(grad(loss)(A), grad(loss)(nearby))


@over("name", ("eigh", "svd", "polar", "qr"))
@over("scale", (1e-25, 1e25))
def test_gradients_at_any_scale(name, scale, device):
    def loss(A):
        return (FUNCTIONS[name](A + A.mT)[name == "eigh"] * random(3, 3, device=device).float()).sum()

    A = random(3, 3, device=device).float()
    assert_close(grad(loss)(A * scale) * scale, grad(loss)(A), rtol=1e-4, atol=1e-5)


def test_a_16_bit_gradient_does_not_divide_by_rounded_gaps(device):
    A = torch.tensor([[1, 2**-10], [2**-10, 1]], dtype=torch.bfloat16, device=device)
    assert glass.eigvalsh(A).diff().item() == 0
    gradient = grad(lambda A: glass.eigh(A).eigenvectors[0, 0])
    assert_close(gradient(A), gradient(A.float()).bfloat16())
