"""The rows of transpose, gemv, ger and matmul."""

import itertools

import torch
from hypothesis import strategies as st

from tests.support.optable.bounds import EXACT, PRODUCT
from tests.support.optable.row import Operator, Refusal, in_both_layouts
from tests.support.optable.sample import ALPHA, BETA, Dense, Sample
from tests.support.optable.strategies import SCALARS, extent_lists, flag_values

_ALPHA_BETA = "*, Scalar alpha=1, Scalar beta=1"

RECTANGLES = [
    (1, 9),
    (9, 1),
    (2, 5),
    (3, 40),
    (40, 3),
    (8, 24),
    (20, 12),
    (17, 64),
    (64, 5),
    (7, 200),
    (136, 36),
]
LARGE_RECTANGLES = [(300, 520), (515, 259), (16, 4096), (4096, 16), (1, 3001), (3001, 1)]
SKINNY = [(100_003, 3), (5, 70_001), (40_000, 16)]
EMPTY_RECTANGLES = [(0, 3), (3, 0), (0, 0)]


def matvec(A, x, transpose=False):
    return torch.matmul(A.mT if transpose else A, x.unsqueeze(-1)).squeeze(-1)


def _shape_groups(build):
    """The groups of an operator whose work is one m x n matrix."""

    def samples(shapes, *batch):
        return in_both_layouts(build(m, n).batched(*batch) for m, n in shapes)

    return {
        "rectangular": samples(RECTANGLES, 3) + samples(RECTANGLES[:6], 1201),
        "large": samples(LARGE_RECTANGLES) + samples([(70, 600), (1100, 9)], 3),
        "skinny": samples(SKINNY),
        "empty": samples(EMPTY_RECTANGLES, 2),
    }


def transposition(m, n):
    return Sample({"A": Dense((m, n))})


@st.composite
def transpositions(draw):
    return transposition(*draw(extent_lists(2)))


TRANSPOSE = Operator(
    "transpose",
    schema="(Tensor A) -> Tensor",
    reference=lambda A: A.mT,
    accuracy=EXACT,
    variants=lambda n, stretch: [transposition(n, n + stretch)],
    own_groups=_shape_groups(transposition),
    generated=transpositions(),
    autocast="unchanged",
    takes_any_shape=True,
    takes_any_dtype=True,
)


def gemv(m, n, with_y=True, **flags):
    x_length, y_length = (m, n) if flags.get("transpose") else (n, m)
    y = {"y": Dense((y_length,))} if with_y else {}
    return Sample({"A": Dense((m, n)), "x": Dense((x_length,)), **y}, flags)


def _gemv_variants(n, stretch):
    return [
        gemv(n, n + stretch, alpha=ALPHA, beta=BETA),
        gemv(n, n + stretch, with_y=False, transpose=True),
        gemv(n, n + stretch, with_y=False, alpha=ALPHA, beta=BETA),
        gemv(n, n + stretch, transpose=True, alpha=-ALPHA, beta=0),
        gemv(n, n + stretch),
        gemv(n, n + stretch, transpose=True, alpha=2, beta=BETA),
    ]


def _gemv_reference(A, x, y=None, alpha=1, beta=1, transpose=False):
    product = alpha * matvec(A, x, transpose)
    return product if y is None else product + beta * y


def shared_matrix_samples(build, matrix="A"):
    """One matrix for many vectors, and (K, n, n) against (S, K, n). `build(n, turn)` gives the variant."""
    batches = [
        (3, (), (20_011,)),
        (8, (), (4099,)),
        (19, (), (1001,)),
        (32, (), (700,)),
        (64, (), (259,)),
        (130, (), (37,)),
        (6, (300,), (41, 300)),
        (24, (7,), (100, 7)),
        (12, (40, 1), (40, 70)),
        (70, (9,), (23, 9)),
        (16, (), (4101,)),
        (19, (), (4201,)),
        (32, (), (4096,)),
        (12, (3, 1), (3, 4200)),
    ]
    return [build(n, turn).batched(*batch, **{matrix: own}) for turn, (n, own, batch) in enumerate(batches)]


@st.composite
def gemvs(draw):
    options = {"alpha": draw(SCALARS), "beta": draw(SCALARS), **draw(flag_values("with_y", "transpose"))}
    return gemv(*draw(extent_lists(2)), **options)


GEMV = Operator(
    "gemv",
    schema=f"(Tensor A, Tensor x, Tensor? y=None, {_ALPHA_BETA}, bool transpose=False) -> Tensor",
    in_place_schema=f"(Tensor(a!) y, Tensor A, Tensor x, {_ALPHA_BETA}, bool transpose=False) -> Tensor(a!)",
    reference=_gemv_reference,
    accuracy=PRODUCT,
    variants=_gemv_variants,
    own_groups={
        **_shape_groups(lambda m, n: gemv(m, n, alpha=ALPHA, beta=BETA)),
        "shared": shared_matrix_samples(lambda n, turn: _gemv_variants(n, turn % 2)[turn % 6]),
        "shared_addend": [gemv(9, 14, beta=BETA).batched(2, 4100, A=(2, 1), y=(2, 1))],
        "shared_tall": [gemv(40, 8).batched(6501, A=())],
        "shared_by_few": in_both_layouts([gemv(1100, 1030, alpha=ALPHA, beta=BETA).batched(15, A=())]),
        "shared_and_long": [
            gemv(1, 129, alpha=ALPHA, beta=BETA).batched(16_385, A=()),
            gemv(128, 2, with_y=False).batched(16_385, A=()),
        ],
        "a_few_shared": [
            gemv(8, 8, beta=BETA).batched(3, 1501, A=(3, 1), x=(1501,), y=(3, 1)),
            gemv(4, 12, alpha=ALPHA, transpose=True).batched(2, 1100, A=(2, 1)),
            gemv(3, 3, with_y=False).batched(3, 1027, A=(3, 1)),
            gemv(22, 7, alpha=ALPHA, beta=BETA).batched(2, 1031, A=(2, 1)),
        ],
        "a_strip_for_each_multiprocessor": [
            gemv(m, n, transpose=True) for m, n in [(520, 2000), (515, 3701)]
        ],
    },
    unread=lambda y=None, beta=1, **_: {} if y is None else {"y": beta == 0},
    generated=gemvs(),
    thin_sample=lambda n: gemv(n, n, with_y=False),
    refusals=[
        Refusal("a column for x", lambda A, x, **_: {"A": A[0], "x": x[0, :, None]}, r"\bx\b"),
        Refusal("a forgotten transpose", lambda A, **_: {"A": A.mT}, r"\b[xy]\b"),
        Refusal("a complex alpha", lambda **_: {"alpha": 1j}, "alpha"),
    ],
)


def ger(m, n, with_matrix=True, **flags):
    vectors = {"x": Dense((m,)), "y": Dense((n,))}
    if with_matrix:
        return Sample({"A": Dense((m, n)), **vectors}, flags)
    return Sample(vectors, {"A": None, **flags})


def _ger_reference(A, x, y, alpha=1):
    outer = alpha * torch.matmul(x.unsqueeze(-1), y.unsqueeze(-2))
    return outer if A is None else A + outer


@st.composite
def gers(draw):
    return ger(*draw(extent_lists(2)), with_matrix=draw(st.booleans()), alpha=draw(SCALARS))


GER = Operator(
    "ger",
    schema="(Tensor? A, Tensor x, Tensor y, *, Scalar alpha=1) -> Tensor",
    in_place_schema="(Tensor(a!) A, Tensor x, Tensor y, *, Scalar alpha=1) -> Tensor(a!)",
    reference=_ger_reference,
    accuracy=PRODUCT,
    variants=lambda n, stretch: [
        ger(n, n + stretch, alpha=ALPHA),
        ger(n, n + stretch),
        ger(n, n + stretch, with_matrix=False, alpha=-ALPHA),
    ],
    own_groups={
        **_shape_groups(lambda m, n: ger(m, n, alpha=ALPHA)),
        # Rows that are whole 16-byte vectors, for which one kernel finds both gradients.
        "packed_rows": [
            ger(m, n, alpha=ALPHA).batched(3) for m, n in [(16, 32), (33, 40), (70, 136), (259, 264)]
        ],
    },
    generated=gers(),
)


def matmul(m, k, n, with_addend=True, **flags):
    addend = {"C": Dense((m, n))} if with_addend else {}
    return Sample({"A": Dense((m, k)), "B": Dense((k, n)), **addend}, flags)


def _matmul_variants(n, stretch):
    extents = (n, n + stretch, n + 2 * stretch)
    return [
        matmul(*extents, alpha=ALPHA, beta=BETA),
        matmul(*extents, with_addend=False),
        matmul(*extents, alpha=-ALPHA, beta=0).laid_out("mT", "B"),
        matmul(*extents).laid_out("mT", "B", "C"),
    ]


def _matmul_reference(A, B, C=None, alpha=1, beta=1):
    product = alpha * torch.linalg.matmul(A, B)
    return product if C is None else product + beta * C


def _matmuls(extents, *batch, addends=(True, False), **exceptions):
    """Each of `extents` in all four combinations of transposition."""
    samples = (
        matmul(*mkn, with_addend=with_addend, alpha=ALPHA, beta=BETA).batched(*batch, **exceptions)
        for mkn, with_addend in zip(extents, itertools.cycle(addends))
    )
    return in_both_layouts(in_both_layouts(samples), "B")


@st.composite
def matmuls(draw):
    return matmul(*draw(extent_lists(3)), draw(st.booleans()), alpha=draw(SCALARS), beta=draw(SCALARS))


MATMUL = Operator(
    "matmul",
    schema=f"(Tensor A, Tensor B, Tensor? C=None, {_ALPHA_BETA}) -> Tensor",
    reference=_matmul_reference,
    accuracy=PRODUCT,
    variants=_matmul_variants,
    own_groups={
        "aligned": _matmuls(
            [(4, 12, 8), (8, 8, 24), (16, 16, 16), (16, 64, 32), (40, 24, 56), (64, 48, 64)], 11
        ),
        "ragged": _matmuls([(2, 3, 5), (6, 13, 3), (17, 9, 33), (31, 63, 18), (16, 15, 16), (63, 2, 64)], 11),
        "vectors": _matmuls([(1, 7, 9), (9, 7, 1), (9, 1, 7), (1, 64, 1), (100, 70, 1)], 5),
        "many": _matmuls([(3, 6, 2)], 5003)
        + _matmuls([(16, 16, 8), (12, 20, 9), (28, 12, 24), (31, 9, 19), (32, 8, 36)], 401),
        "large": _matmuls([(65, 8, 8), (8, 300, 8), (5, 3, 200), (72, 136, 96)], 2),
        "skinny": _matmuls([(20_003, 3, 3), (5, 14_001, 2)]),
        "one_long_side": _matmuls([(9001, 16, 16), (8, 24, 9003)])
        + _matmuls([(72, 3, 8), (16, 8, 333), (1027, 24, 24), (7, 4, 257), (8, 8, 200)], 260)
        + _matmuls([(300, 12, 7)], 3, 2, B=(2,)),
        "staged_inner": _matmuls([(3, 200, 3), (16, 256, 16), (8, 72, 32), (64, 65, 4)], 33, 2, B=(2,)),
        "long_inner": _matmuls([(8, 5003, 8), (3, 777, 32), (32, 1100, 29), (17, 65, 2)], 3, addends=[False])
        + _matmuls([(8, 5003, 8)], 3, addends=[False], A=()),
        "shared": _matmuls([(6, 6, 6)], 1501, A=(), C=())
        + _matmuls([(16, 32, 16)], 30, 5, B=(5,))
        + _matmuls([(16, 16, 24)], 3, 5, A=(5,))
        + _matmuls([(48, 40, 3)], 101, A=())
        + _matmuls([(70, 9, 40), (33, 70, 66)], 3, A=()),
        "empty": [
            matmul(*mkn, beta=BETA).batched(2) for mkn in [(0, 3, 4), (3, 0, 4), (3, 4, 0), (70, 0, 70)]
        ],
    },
    unread=lambda C=None, beta=1, **_: {} if C is None else {"C": beta == 0},
    generated=matmuls(),
    thin_sample=lambda n: matmul(n, n, 2, with_addend=False),
)
