"""The rows of the operators that read one triangle: trmv, trsv, trsm and the Cholesky family."""

import torch

from tests.support.optable.bounds import FACTORISATION, PRODUCT, SUBSTITUTION
from tests.support.optable.products import matvec, shared_matrix_samples
from tests.support.optable.row import Operator, flag_combinations, in_both_layouts
from tests.support.optable.sample import Dense, Dominant, PositiveDefinite, Sample
from tests.support.optable.strategies import systems_from

_TRIANGLE = "*, bool upper=False, bool transpose=False, bool unitriangular=False"
TRIANGLE_FLAGS = flag_combinations("unitriangular", "upper", "transpose")

# (order, right-hand sides, batch)
RIGHT_HAND_SIDES = [
    *((3, 1, 2001), (3, 300, 3), (6, 2, 2001), (6, 33, 50), (12, 5, 301), (16, 1, 301), (16, 130, 2)),
    *((24, 3, 40), (32, 1, 101), (32, 8, 40), (33, 64, 3), (48, 4, 9), (64, 1, 9), (64, 17, 3), (64, 300, 1)),
    *((65, 1, 3), (70, 3, 5), (100, 40, 2), (300, 2, 1), (130, 300, 1)),
    *((68, 17, 241), (97, 150, 28), (128, 70, 59), (127, 12, 342)),
    # On a GPU with little shared memory these do not fit in it, yet have too few columns to be split.
    *((1, 3001, 1), (2, 1801, 1)),
]
EMPTY_SYSTEMS = [(0, 3, 2), (3, 0, 2), (70, 0, 1)]


def applied_triangle(A, upper=False, transpose=False, unitriangular=False):
    """op(tri(A)), and whether that is upper triangular."""
    triangle = A.triu(int(unitriangular)) if upper else A.tril(-int(unitriangular))
    if unitriangular:
        triangle = triangle + torch.eye(A.shape[-1], dtype=A.dtype)
    return (triangle.mT if transpose else triangle), upper != transpose


def outside_triangle(name):
    def unread(upper=False, unitriangular=False, **arguments):
        everything = torch.ones(arguments[name].shape[-2:], dtype=torch.bool)
        return {name: everything.tril(unitriangular - 1) if upper else everything.triu(1 - unitriangular)}

    return unread


def _trsm_reference(A, B, left=True, **flags):
    triangle, upper = applied_triangle(A, **flags)
    return torch.linalg.solve_triangular(triangle, B, upper=upper, left=left)


def _vector_operator(name, matrix, vector, **row):
    def variants(n, stretch=0):
        return [Sample({"A": matrix((n, n)), vector: Dense((n,))}, flags) for flags in TRIANGLE_FLAGS]

    return Operator(
        name,
        schema=f"(Tensor A, Tensor {vector}, {_TRIANGLE}) -> Tensor",
        in_place_schema=f"(Tensor(a!) {vector}, Tensor A, {_TRIANGLE}) -> Tensor(a!)",
        variants=variants,
        own_groups={
            "large_batches": [variants(n)[turn].batched(2203) for turn, n in ((0, 12), (3, 16), (6, 19))],
            "single_300": variants(300),
            "single_1030": [variants(1030)[0], variants(1030)[5]],
            "triangles": in_both_layouts(
                sample.batched(9) for n in (5, 20, 40, 70) for sample in variants(n)
            ),
            "shared": shared_matrix_samples(lambda n, turn: variants(n)[turn % 8]),
            "empty": [variants(0)[0].batched(2), variants(0)[7]],
        },
        unread=outside_triangle("A"),
        thin_sample=lambda n: variants(n)[0],
        **row,
    )


TRMV = _vector_operator(
    "trmv",
    Dense,
    "x",
    reference=lambda A, x, **flags: matvec(applied_triangle(A, **flags)[0], x),
    accuracy=PRODUCT,
)
TRSV = _vector_operator(
    "trsv",
    Dominant,
    "b",
    reference=lambda A, b, **flags: _trsm_reference(A, b.unsqueeze(-1), **flags).squeeze(-1),
    accuracy=SUBSTITUTION,
    autocast="float32",
)


def _system_solver(name, systems, matrix, **row):
    """`systems(n, k)` gives every variant of order n with k right-hand sides."""

    def in_turn(shapes):
        for turn, (n, k, count) in enumerate(shapes):
            variants = systems(n, k)
            yield variants[5 * turn % len(variants)].batched(count)

    def shared(n, turn):
        variants = systems(n, 1 + turn % 3)
        return variants[3 * turn % len(variants)]

    return Operator(
        name,
        variants=lambda n, stretch: systems(n, n + stretch),
        own_groups={
            "right_hand_sides": in_both_layouts(in_turn(RIGHT_HAND_SIDES), "B"),
            "shared": shared_matrix_samples(shared, matrix),
            "empty": list(in_turn(EMPTY_SYSTEMS)),
        },
        unread=outside_triangle(matrix),
        generated=systems_from(systems),
        thin_sample=lambda n: systems(n, 2)[0],
        autocast="float32",
        **row,
    )


def triangular_systems(n, k):
    return [
        Sample({"A": Dominant((n, n)), "B": Dense((n, k) if left else (k, n))}, {**flags, "left": left})
        for left in (True, False)
        for flags in TRIANGLE_FLAGS
    ]


def factored_systems(n, k):
    return [
        Sample({"L": Dominant((n, n)), "B": Dense((n, k))}, flags) for flags in flag_combinations("upper")
    ]


def positive_definite_systems(n, k):
    return [Sample({"A": PositiveDefinite((n, n)), "B": Dense((n, k))})]


def _solve_spd_reference(A, B):
    # With fewer dimensions than A, torch.linalg.solve could take B for a batch of vectors.
    batch = torch.broadcast_shapes(A.shape[:-2], B.shape[:-2])
    return torch.linalg.solve(A, B.expand(*batch, *B.shape[-2:]).unsqueeze(0).unsqueeze(0))[0, 0]


TRSM = _system_solver(
    "trsm",
    triangular_systems,
    "A",
    schema=f"(Tensor A, Tensor B, {_TRIANGLE}, bool left=True) -> Tensor",
    reference=_trsm_reference,
    accuracy=SUBSTITUTION,
)
CHOLESKY_SOLVE = _system_solver(
    "cholesky_solve",
    factored_systems,
    "L",
    schema="(Tensor B, Tensor L, *, bool upper=False) -> Tensor",
    reference=lambda B, L, upper=False: torch.cholesky_solve(B, applied_triangle(L, upper)[0], upper=upper),
    accuracy=FACTORISATION,
)
SOLVE_SPD = _system_solver(
    "solve_spd",
    positive_definite_systems,
    "A",
    schema="(Tensor A, Tensor B) -> Tensor",
    reference=_solve_spd_reference,
    accuracy=FACTORISATION,
)


def _factorisation(name, **row):
    def variants(n, stretch=0):
        return [Sample({"A": PositiveDefinite((n, n))}, flags) for flags in flag_combinations("upper")]

    return Operator(
        name,
        reference=lambda A, upper=False: getattr(torch.linalg, name)(A, upper=upper),
        accuracy=FACTORISATION,
        variants=variants,
        own_groups={
            "triangles": in_both_layouts(
                sample.batched(9) for n in (5, 20, 22, 40, 51, 70) for sample in variants(n)
            ),
            # The largest that fit an H100's shared memory, in float64, padded float32 and 16 bits.
            "on_chip": in_both_layouts(variants(n)[n % 2].batched(2) for n in (167, 235, 238)),
            "empty": [variants(0)[0].batched(2), variants(0)[1]],
        },
        unread=outside_triangle("A"),
        autocast="float32",
        **row,
    )


CHOLESKY = _factorisation(
    "cholesky", schema="(Tensor A, *, bool upper=False) -> Tensor", waits_for_device=True
)
CHOLESKY_EX = _factorisation(
    "cholesky_ex", schema="(Tensor A, *, bool upper=False) -> (Tensor L, Tensor info)"
)
