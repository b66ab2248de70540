"""The rows of the spectral family."""

import torch
from hypothesis import strategies as st
from torch import linalg

from tests.support.optable.bounds import NORMWISE, SEPARATED
from tests.support.optable.lu import Shuffled
from tests.support.optable.row import Operator, Refusal, in_both_layouts
from tests.support.optable.sample import Dense, Sample, uniform

# Either side of where a thread gives way to 8, 16 and 32 lanes, in either width and for each task.
EDGE_ORDERS = (5, 9, 10, 11, 13, 17)
TALL_SHAPES = [(2, 1), (64, 1), (9, 8), (20, 3), (64, 2), (64, 3), (33, 7), (40, 16), (64, 32), (65, 3)]
EXTENTS = st.integers(0, 12) | st.integers(1, 34)


def _limited(n):
    """More values could not be told apart in 16 bits, and ATen takes every order above 32 alike."""
    return n if n <= 40 else 33 + n % 8


def _orthogonal(batch, n, generator):
    """Each column has one element that is much the largest, so its sign is never in doubt."""
    turn = uniform((*batch, n, n), generator) * 0.25 / max(n, 1) ** 0.5
    order = torch.rand(*batch, 1, n, generator=generator).argsort(-1)
    signs = uniform((*batch, 1, n), generator).sign()
    return linalg.matrix_exp(turn - turn.mT).take_along_dim(order, -1) * signs


def _spaced(batch, n, generator):
    """From 0.5 to 2, and at least half as far apart as they could be."""
    return 0.5 + 1.5 * (torch.arange(n) + 0.5 + uniform((*batch, n), generator) / 4) / max(n, 1)


class SeparatedValues(Dense):
    """A matrix whose singular values are well apart, so that its singular vectors are well conditioned."""

    def draw(self, generator):
        k = min(self.core)
        U, V = (_orthogonal(self.batch, extent, generator)[..., :k] for extent in self.core)
        return (U * _spaced(self.batch, k, generator).unsqueeze(-2)) @ V.mT


class SeparatedEigenvalues(Dense):
    is_symmetric = True

    def draw(self, generator):
        V = _orthogonal(self.batch, self.core[0], generator)
        A = (V * (2 * _spaced(self.batch, self.core[0], generator) - 2.5).unsqueeze(-2)) @ V.mT
        return (A + A.mT) / 2


def _signs(vectors):
    """That of each column's largest element."""
    if vectors.shape[-1] == 0:
        return 1
    return vectors.detach().gather(-2, vectors.detach().abs().argmax(-2, keepdim=True)).sign()


def _with_signs(vectors, k, signs):
    """One column beyond the first k is unique but for its sign. Several are not, and so get no gradient."""
    extra = vectors[..., k:]
    extra = extra * _signs(extra) if extra.shape[-1] == 1 else extra.detach()
    return torch.cat([vectors[..., :k] * signs, extra], -1)


def _canonical_svd(U, S, Vh):
    k = S.shape[-1]
    signs = _signs(U[..., :k])
    return _with_signs(U, k, signs), S, _with_signs(Vh.mT, k, signs).mT.contiguous()


def _canonical_qr(Q, R):
    """The empty Q of mode "r" has no batch, so R stands in for it."""
    k = min(R.shape[-2:])
    # DTensor would gather the batch to take a diagonal.
    signs = (R.detach()[..., :k, :k] * R.new_ones(k).diag_embed()).sum(-1).sign()
    R = torch.cat([R[..., :k, :] * signs.unsqueeze(-1), R[..., k:, :]], -2)
    return R.clone() if Q.dim() == 1 else _with_signs(Q, k, signs.unsqueeze(-2)), R


def _qr(A, mode="reduced"):
    """PyTorch differentiates only the reduced factors. One further column keeps orthogonal to theirs."""
    Q, R = linalg.qr(A)
    if mode == "r":
        return Q.new_empty(0), R
    if mode == "reduced":
        return Q, R
    return _completed(Q), torch.nn.functional.pad(R, (0, 0, 0, A.shape[-2] - R.shape[-2]))


def _completed(Q):
    extra = linalg.qr(Q.detach(), "complete").Q[..., Q.shape[-1] :]
    extra = extra - Q @ (Q.mT @ extra)
    return torch.cat([Q, extra / extra.norm(dim=-2, keepdim=True)], -1)


def _thin_svd(A):
    """LAPACK's SVD stops 100 roundoffs short. The samples are well conditioned, so eigh does better."""
    if A.shape[-2] < A.shape[-1]:
        V, S, Uh = _thin_svd(A.mT)
        return Uh.mT, S, V.mT
    squares, V = linalg.eigh(A.mT @ A)
    S, V = squares.flip(-1).sqrt(), V.flip(-1)
    return A @ V / S.unsqueeze(-2), S, V.mT


def _svd(A, full_matrices=True):
    U, S, Vh = _thin_svd(A)
    return (_completed(U), S, _completed(Vh.mT).mT) if full_matrices else (U, S, Vh)


def _polar(A):
    U, S, Vh = _thin_svd(A)
    return U @ Vh, Vh.mT @ (S.unsqueeze(-1) * Vh)


def _gram(Q):
    return Q.mT @ Q, torch.eye(Q.shape[-1])


def _eigh_residuals(values, V, A, UPLO="L"):
    return {
        "V @ diag(values) @ V.mT": ((V * values.unsqueeze(-2)) @ V.mT, A),
        "V.mT @ V": _gram(V),
        "the eigenvalues": (values, linalg.eigvalsh(A)),
    }


def _svd_residuals(U, S, Vh, A, full_matrices=True):
    k = S.shape[-1]
    return {
        "U @ diag(S) @ Vh": ((U[..., :k] * S.unsqueeze(-2)) @ Vh[..., :k, :], A),
        "U.mT @ U": _gram(U),
        "Vh @ Vh.mT": _gram(Vh.mT),
        "the singular values": (S, linalg.svdvals(A)),
    }


def _qr_residuals(Q, R, A, mode="reduced"):
    triangle = {"R": (R, _canonical_qr(*_qr(A, mode))[1])}
    return triangle if mode == "r" else triangle | {"Q @ R": (Q @ R, A), "Q.mT @ Q": _gram(Q)}


def _of_symmetric(name, returns, **row):
    def variants(n, stretch=0):
        return [Sample({"A": SeparatedEigenvalues((_limited(n),) * 2)}, {"UPLO": UPLO}) for UPLO in "LU"]

    def unread(A, UPLO="L"):
        above = torch.ones(A.shape[-2:], dtype=torch.bool).triu(1)
        return {"A": above if UPLO == "L" else above.mT}

    return Operator(
        name,
        f'(Tensor A, str UPLO="L") -> {returns}',
        lambda A, UPLO="L": getattr(linalg, name)(A, UPLO),
        SEPARATED,
        variants,
        {
            "edges": in_both_layouts(variants(n)[n % 2].batched(67) for n in EDGE_ORDERS),
            "empty": [variants(0)[0].batched(2), variants(0)[1]],
        },
        unread=unread,
        autocast="float32",
        waits_in_aten=True,
        refusals=[
            Refusal("an unknown triangle", lambda **_: {"UPLO": "X"}, "UPLO is 'X', but must be 'L' or 'U'")
        ],
        **row,
    )


EIGH = _of_symmetric(
    "eigh",
    "(Tensor eigenvalues, Tensor eigenvectors)",
    canonical=lambda values, V: (values, V * _signs(V)),
    residuals=_eigh_residuals,
)
EIGVALSH = _of_symmetric("eigvalsh", "Tensor")


def _of_rectangles(name, schema, reference, accuracy, operand, options=({},), takes_wide=True, **row):
    def samples(m, n):
        shapes = [(m, n), (n, m)] if takes_wide and m != n else [(m, n)]
        return [Sample({"A": operand(shape)}, flags) for shape in shapes for flags in options]

    def in_turn(shapes):
        for turn, shape in enumerate(shapes):
            for step, sample in enumerate(samples(*shape)):
                yield sample.batched(35).laid_out("mT" if (turn + step) % 2 else "contiguous")

    shapes = st.tuples(EXTENTS, EXTENTS | st.integers(35, 66)).map(lambda pair: sorted(pair, reverse=True))
    return Operator(
        name,
        schema,
        reference,
        accuracy,
        lambda n, stretch: samples(_limited(n) + stretch, _limited(n)),
        {
            "edges": list(in_turn((n, n) for n in EDGE_ORDERS)),
            "rectangles": list(in_turn(TALL_SHAPES)),
            "empty": [*in_turn([(3, 0), (0, 0)]), samples(2, 0)[0]],
        },
        generated=shapes.flatmap(lambda shape: st.sampled_from(samples(*shape))),
        autocast="float32",
        waits_in_aten=True,
        takes_any_shape=takes_wide,
        **row,
    )


_DRIVER = "*, str? driver=None"
_UNKNOWN_DRIVER = Refusal(
    "an unknown driver", lambda **_: {"driver": "qr"}, "driver is 'qr', but must be None"
)

SVD = _of_rectangles(
    "svd",
    f"(Tensor A, bool full_matrices=True, {_DRIVER}) -> (Tensor U, Tensor S, Tensor Vh)",
    _svd,
    SEPARATED,
    SeparatedValues,
    [{"full_matrices": False}, {"full_matrices": True}],
    canonical=_canonical_svd,
    residuals=_svd_residuals,
    refusals=[_UNKNOWN_DRIVER],
)
SVDVALS = _of_rectangles(
    "svdvals",
    f"(Tensor A, {_DRIVER}) -> Tensor",
    linalg.svdvals,
    SEPARATED,
    SeparatedValues,
    refusals=[_UNKNOWN_DRIVER],
)
QR = _of_rectangles(
    "qr",
    '(Tensor A, str mode="reduced") -> (Tensor Q, Tensor R)',
    _qr,
    NORMWISE,
    Shuffled,
    [{"mode": mode} for mode in ("reduced", "r", "complete")],
    canonical=_canonical_qr,
    residuals=_qr_residuals,
    refusals=[
        Refusal("an unknown mode", lambda **_: {"mode": "raw"}, "mode is 'raw', but must be 'reduced'")
    ],
)
POLAR = _of_rectangles(
    "polar",
    "(Tensor A) -> (Tensor U, Tensor H)",
    _polar,
    SEPARATED,
    SeparatedValues,
    takes_wide=False,
    refusals=[Refusal("a wide matrix", lambda A: {"A": A.mT}, "must be square or tall")],
)
