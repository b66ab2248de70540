"""The rows of the LU family."""

import torch

from tests.support.optable.bounds import NORMWISE
from tests.support.optable.row import Operator, Refusal, flag_combinations, in_both_layouts
from tests.support.optable.sample import Dense, Dominant, Pivots, Sample
from tests.support.optable.strategies import systems_from
from tests.support.optable.triangular import applied_triangle, outside_triangle

# Either side of where a thread gives way to 16 lanes, those to 8 with several rows each, and those to 32.
EDGE_ORDERS = (5, 10, 11, 14, 15, 17, 22, 23)
# (order, right-hand sides, batch)
RIGHT_HAND_SIDES = [
    *((3, 1, 2001), (3, 300, 3), (6, 2, 2001), (6, 33, 50), (8, 9, 40), (12, 5, 301), (16, 1, 301)),
    *(
        (16, 130, 2),
        (19, 2, 77),
        (24, 3, 40),
        (32, 1, 101),
        (32, 8, 40),
        (32, 70, 3),
        (33, 4, 3),
        (1, 3001, 1),
    ),
]
EMPTY_SYSTEMS = [(0, 3, 2), (3, 0, 2), (70, 0, 1)]


class Shuffled(Dense):
    """A diagonally dominant matrix with its rows in any order, so that pivoting matters but is never close.

    Its diagonal is scaled so that the determinant stays near 1.
    """

    def draw(self, generator):
        rows, cols = self.core
        matrix = Dominant((max(rows, cols),) * 2, batch=self.batch).draw(generator)
        if matrix.numel():
            matrix /= matrix.diagonal(dim1=-2, dim2=-1).abs().log().mean(-1).exp()[..., None, None]
        order = torch.rand(*self.batch, rows, 1, generator=generator).argsort(-2)
        return matrix[..., :rows, :cols].take_along_dim(order, -2).contiguous()


def _product(A, B, left):
    """Unless A is expanded, matmul folds the batch, and A's gradient is one sum too long to be accurate."""
    A = A.expand(*torch.broadcast_shapes(A.shape[:-2], B.shape[:-2]), -1, -1)
    return A @ B if left else B @ A


def _times(A, B, left):
    """It reads B as vectors wherever solve does."""
    if left and (B.dim() == 1 or B.shape == A.shape[:-1]):
        return _product(A, B.unsqueeze(-1), left).squeeze(-1)
    return _product(A, B, left)


def _solve(A, B, left=True):
    return _times(torch.linalg.inv(A), B, left)


def _unfactored(LU, pivots, adjoint):
    batch = torch.broadcast_shapes(LU.shape[:-2], pivots.shape[:-1])
    P, L, U = torch.lu_unpack(LU.expand(*batch, -1, -1).contiguous(), pivots.expand(*batch, -1).contiguous())
    return (P @ L @ U).mT if adjoint else P @ L @ U


def _lu_solve(LU, pivots, B, left=True, adjoint=False):
    return _product(torch.linalg.inv(_unfactored(LU, pivots, adjoint)), B, left)


def _system_solved_by(X, A, B, left=True):
    return {"B": _times(A, X, left)}


def _factored_system_solved_by(X, LU, pivots, B, left=True, adjoint=False):
    return {"B": _product(_unfactored(LU, pivots, adjoint), X, left)}


def _slogdet(A):
    """The pivots' errors add up in a determinant, LAPACK's too, so its residual corrects the reference."""
    sign, logabsdet = torch.linalg.slogdet(A)
    P, L, U = torch.linalg.lu(A.detach())
    residual = (P.mT @ A.detach() - U) - L.tril(-1) @ U
    correction = (torch.linalg.inv(L @ U).mT * residual).sum((-2, -1))
    refined = U.diagonal(0, -2, -1).abs().log().sum(-1) + correction
    return sign, logabsdet + (refined - logabsdet.detach())


def _det(A):
    sign, logabsdet = _slogdet(A.detach())
    det = torch.linalg.det(A)
    # As a factor, the correction reaches the gradient too.
    return det * (sign * logabsdet.exp() / det.detach()).nan_to_num(1, 1, 1)


def _no_failures(A):
    return torch.zeros(A.shape[:-2], dtype=torch.int32)


def _of_one_matrix(name, schema, reference, variants=None, own_groups=None, **row):
    variants = variants or (lambda n, stretch=0: [Sample({"A": Shuffled((n, n))})])
    edges = [sample.batched(67) for n in EDGE_ORDERS for sample in variants(n)]
    (matrix,) = edges[0].operands
    own_groups = {
        "edges": in_both_layouts(edges, matrix),
        "empty": [variants(0)[0].batched(2), variants(0)[-1]],
        **(own_groups or {}),
    }
    return Operator(name, schema, reference, NORMWISE, variants, own_groups, autocast="float32", **row)


_CHECK = "bool check_errors=False"

INV = _of_one_matrix("inv", "(Tensor A) -> Tensor", torch.linalg.inv, waits_for_device=True)
INV_EX = _of_one_matrix(
    "inv_ex", f"(Tensor A, *, {_CHECK}) -> (Tensor inverse, Tensor info)", torch.linalg.inv_ex
)
DET = _of_one_matrix("det", "(Tensor A) -> Tensor", _det)
SLOGDET = _of_one_matrix("slogdet", "(Tensor A) -> (Tensor sign, Tensor logabsdet)", _slogdet)
CHOLESKY_INVERSE = _of_one_matrix(
    "cholesky_inverse",
    "(Tensor L, bool upper=False) -> Tensor",
    lambda L, upper=False: torch.linalg.inv((T := applied_triangle(L, upper, transpose=upper)[0]) @ T.mT),
    lambda n, stretch=0: [Sample({"L": Dominant((n, n))}, flags) for flags in flag_combinations("upper")],
    unread=outside_triangle("L"),
)


def _lu_factor(name, schema, **row):
    rectangles = [Sample({"A": Shuffled(shape)}).batched(3) for shape in ((2, 5), (5, 2), (40, 3), (1, 4))]
    return _of_one_matrix(
        name,
        schema,
        getattr(torch.linalg, name),
        own_groups={"rectangles": rectangles},
        takes_any_shape=True,
        **row,
    )


LU_FACTOR = _lu_factor(
    "lu_factor", "(Tensor A, *, bool pivot=True) -> (Tensor LU, Tensor pivots)", waits_for_device=True
)
LU_FACTOR_EX = _lu_factor(
    "lu_factor_ex", f"(Tensor A, *, bool pivot=True, {_CHECK}) -> (Tensor LU, Tensor pivots, Tensor info)"
)


def _solver(name, schema, reference, systems, extra=(), **row):
    def in_turn(shapes):
        for turn, (n, k, count) in enumerate(shapes):
            variants = systems(n, k)
            yield variants[turn % len(variants)].batched(count)

    own_groups = {
        "right_hand_sides": in_both_layouts(in_turn(RIGHT_HAND_SIDES), "B"),
        "edges": [*in_turn((n, k, 67) for n in EDGE_ORDERS for k in (1, 2, n)), *extra],
        "empty": list(in_turn(EMPTY_SYSTEMS)),
    }
    return Operator(
        name,
        schema,
        reference,
        NORMWISE,
        lambda n, stretch: systems(n, n + stretch),
        own_groups,
        generated=systems_from(systems),
        thin_sample=lambda n: systems(n, 2)[0],
        autocast="float32",
        **row,
    )


def _right_hand_sides(n, k, left):
    return Dense((n, k) if left else (k, n))


def general_systems(n, k):
    return [
        Sample({"A": Shuffled((n, n)), "B": _right_hand_sides(n, k, left)}, {"left": left})
        for left in (True, False)
    ]


def _is_unambiguous(sample):
    """solve reads a B of the shape A.shape[:-1] as vectors, which it refuses unless `left` is true."""
    return sample.flags["left"] or sample.operands["B"].shape != sample.operands["A"].shape[:-1]


def lu_systems(n, k):
    return [
        Sample(
            {"LU": Dominant((n, n)), "pivots": Pivots((n,)), "B": _right_hand_sides(n, k, left)},
            {"left": left, "adjoint": adjoint},
        )
        for adjoint in (False, True)
        for left in (True, False)
    ]


_VECTORS = [
    Sample({"A": Shuffled((n, n)), "B": Dense((n,))}).batched(5, B=batch)
    for n in (3, 5, 19)
    for batch in ((5,), ())
]

SOLVE = _solver(
    "solve",
    "(Tensor A, Tensor B, *, bool left=True) -> Tensor",
    _solve,
    general_systems,
    _VECTORS,
    solved_by=_system_solved_by,
    accepts=_is_unambiguous,
    waits_for_device=True,
)
SOLVE_EX = _solver(
    "solve_ex",
    f"(Tensor A, Tensor B, *, bool left=True, {_CHECK}) -> (Tensor result, Tensor info)",
    lambda A, B, left=True: (_solve(A, B, left), _no_failures(A)),
    general_systems,
    _VECTORS,
    solved_by=_system_solved_by,
    accepts=_is_unambiguous,
)
LU_SOLVE = _solver(
    "lu_solve",
    "(Tensor LU, Tensor pivots, Tensor B, *, bool left=True, bool adjoint=False) -> Tensor",
    _lu_solve,
    lu_systems,
    solved_by=_factored_system_solved_by,
    refusals=[
        Refusal(
            "int64 pivots",
            lambda pivots, **_: {"pivots": pivots.long()},
            r"must be int32; use pivots\.int\(\)",
        )
    ],
)
