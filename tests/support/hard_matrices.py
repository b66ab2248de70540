"""Matrices on which spectral decompositions go wrong, and the errors of a decomposition."""

import torch
from torch import linalg

from tests.support.optable.bounds import unit_roundoff

# The largest condition numbers at which backward stability is promised.
CONDITION = {torch.float32: 1e6, torch.float64: 1e13}


def _normal(generator, *shape):
    return torch.randn(shape, dtype=torch.float64, generator=generator)


def hard_matrices(count, m, n, dtype, symmetric=False):
    """By kind, on the CPU."""
    generator, k = torch.Generator().manual_seed(m + 100 * n), min(m, n)
    steps, condition = torch.linspace(0, 1, k, dtype=torch.float64), CONDITION[dtype]

    def with_values(values):
        U, V = (linalg.qr(_normal(generator, count, extent, k)).Q for extent in (m, n))
        if symmetric:
            return (U * values * _normal(generator, count, 1, k).add(0.5).sign()) @ U.mT
        return (U * values) @ V.mT

    def grades(extent):
        return condition ** -torch.linspace(0, 1, extent, dtype=torch.float64)

    noise = _normal(generator, count, m, n)
    rows = grades(m).unsqueeze(-1)
    matrices = {
        "random": noise,
        "ill conditioned": with_values(condition**-steps),
        "graded rows": noise * ((rows * rows.mT).sqrt() if symmetric else rows),
        "graded columns": noise * ((rows * rows.mT).sqrt().flip(0, 1) if symmetric else grades(n).flip(0)),
        "clustered": with_values(1 + steps * 8 * torch.finfo(dtype).eps),
        "repeated": with_values(1 + steps.round()),
        "rank deficient": with_values(steps.lt(0.5).double()),
        "equal elements": noise[:, :1, :1].expand_as(noise),
        "nearly diagonal": torch.eye(m, n) + noise * torch.finfo(dtype).eps ** 0.5,
        "small integers": noise.round(),
        "tiny": noise * 1e-25,
        "huge": noise * 1e25,
    }
    return {kind: ((A + A.mT) / 2 if symmetric else A).to(dtype) for kind, A in matrices.items()}


def factors_of(name, library, A):
    """Returns the factors whose product should be A, and those that should have orthonormal columns."""
    if name == "eigh":
        values, V = (result.double() for result in library.eigh(A))
        return [V * values.unsqueeze(-2), V.mT], [V]
    if name == "qr":
        Q, R = (result.double() for result in library.qr(A, "complete"))
        return [Q, R], [Q]
    if name == "polar" and library is not linalg:
        U, H = (result.double() for result in library.polar(A))
        return [U, H], [U]
    U, S, Vh = library.svd(A)
    k = S.shape[-1]
    if name == "polar":
        U, H = (U[..., :k] @ Vh).double(), (Vh.mT @ (S.unsqueeze(-1) * Vh)).double()
        return [U, H], [U]
    return [U[..., :k].double() * S.unsqueeze(-2), Vh[..., :k, :].double()], [U.double(), Vh.mT.double()]


def errors_of(name, library, A):
    """The batch's worst relative residual and loss of orthogonality, as 2-norms in roundoffs."""
    (left, right), orthogonal = factors_of(name, library, A)

    def norms(matrices):
        assert matrices.isfinite().all()
        return linalg.matrix_norm(matrices.cpu(), 2)

    residual = norms(left @ right - A) / norms(A.double()).clamp(min=torch.finfo(torch.float64).tiny)
    loss = max(norms(Q.mT @ Q - torch.eye(Q.shape[-1], device=Q.device)).max() for Q in orthogonal)
    return residual.max().item() / unit_roundoff(A.dtype), loss.item() / unit_roundoff(A.dtype)
