"""The rows of gemv_segmented and gemv_indexed."""

import torch
from hypothesis import strategies as st

from tests.support.optable.bounds import PRODUCT
from tests.support.optable.products import matvec
from tests.support.optable.row import Operator, Refusal
from tests.support.optable.sample import ALPHA, BETA, Dense, Sample
from tests.support.optable.strategies import (
    COUNTS,
    ELEMENT_BUDGET,
    INDEX_TYPES,
    MOST_EQUAL_TERMS,
    SCALARS,
    extent_lists,
    flag_values,
    generators,
)


def _picks(count, pool, generator):
    """`count` places among `pool`, with repeats; or without a pool, a permutation."""
    if pool is None:
        return torch.randperm(count, generator=generator)
    return torch.randint(pool, (count,), generator=generator)


def _runs(picks, span, spacing):
    """A buffer that ends with its last run, and the offsets of the runs."""
    first, pitch = {
        "packed": (0, span),
        "aligned": (8, span // 8 * 8 + 8),
        "odd": (1, span + 1 + span % 2),
        "overlapping": (0, span // 2 + 1),
    }[spacing]
    offsets = first + picks * pitch
    return Dense((int(offsets.max()) + span if len(picks) else 5,)), offsets


def segmented(m, n, count, spacing="odd", *, matrices=None, inputs=None, outputs=None, scaled=False, **flags):
    """`count` segments that pick from so many `matrices`, `inputs` and `outputs`, or else have their own."""
    generator = torch.Generator().manual_seed(m + 3 * n + count)
    lines, length = (m, n) if flags.get("row_major") else (n, m)
    x_length, y_length = (m, n) if flags.get("transpose") else (n, m)
    may_overlap = flags.get("accumulate") or spacing != "overlapping"
    runs = {
        "A": ((lines - 1) * flags.get("ld", length) + length if m and n else 0, matrices, spacing),
        "x": (x_length, inputs, spacing),
        "y": (y_length, outputs, spacing if may_overlap else "odd"),
        **({"s": (y_length, inputs, spacing)} if scaled else {}),
    }
    operands, indices = {}, {}
    for name, (span, pool, gaps) in runs.items():
        operands[name], offsets = _runs(_picks(count, pool, generator), span, gaps)
        indices[f"{name.lower()}_offsets"] = offsets.to(torch.int32 if (m + count) % 2 else torch.int64)
    if scaled:
        operands["s_scale"] = Dense((count,))
    return Sample(operands, {"m": m, "n": n, **flags}, indices)


def _segmented_variants(m, stretch, count=3):
    n = m + stretch
    return [
        segmented(m, n, count, scaled=True, alpha=ALPHA, beta=BETA),
        segmented(m, n, count, "packed", row_major=True),
        segmented(m, n, count, "overlapping", scaled=True, accumulate=True, outputs=2, alpha=ALPHA),
        segmented(m, n, count, "aligned", transpose=True, ld=m + 4, beta=1),
        segmented(m, n, count, "overlapping", scaled=True, row_major=True, transpose=True, ld=n + 1, beta=0),
        segmented(m, n, count, "packed", transpose=True, accumulate=True, matrices=2, outputs=2),
        segmented(m, n, count, "aligned", row_major=True, accumulate=True, ld=n + 8, alpha=-ALPHA),
    ]


def _positions(
    a_offsets, x_offsets, y_offsets, m, n, s_offsets=None, ld=None, row_major=False, transpose=False
):
    """Where each segment's op(A), x, y and s lie in their buffers."""
    if ld is None:
        ld = n if row_major else m
    i, j = torch.arange(m)[:, None], torch.arange(n)
    matrix = i * ld + j if row_major else i + j * ld
    matrix = matrix.T if transpose else matrix
    rows, columns = (torch.arange(extent) for extent in matrix.shape)
    return {
        "A": a_offsets[:, None, None] + matrix,
        "x": x_offsets[:, None] + columns,
        "y": y_offsets[:, None] + rows,
        **({} if s_offsets is None else {"s": s_offsets[:, None] + rows}),
    }


def _gather(buffer, positions):
    return buffer.index_select(-1, positions.flatten()).reshape(*buffer.shape[:-1], *positions.shape)


def _segmented_reference(A, x, y, s=None, s_scale=None, alpha=1, beta=None, accumulate=False, **geometry):
    at = _positions(**geometry)
    runs = alpha * matvec(_gather(A, at["A"]), _gather(x, at["x"]))
    runs = runs + (beta or 0) * _gather(y, at["y"])
    if s is not None:
        runs = runs + s_scale[..., None] * _gather(s, at["s"])
    written = at["y"].flatten()
    kept = y if accumulate else y.index_fill(-1, written, 0)
    return kept.expand(*runs.shape[:-2], y.shape[-1]).index_add(-1, written, runs.flatten(-2))


def _all_but(length, positions):
    return torch.ones(length, dtype=torch.bool).index_fill(0, positions.flatten(), False)


def _segmented_unread(A, x, y, s=None, s_scale=None, alpha=1, beta=None, accumulate=False, **geometry):
    at = _positions(**geometry)
    buffers = {"A": A, "x": x, "y": y, "s": s}
    unaddressed = {name: _all_but(buffers[name].shape[-1], positions) for name, positions in at.items()}
    return {**unaddressed, "y": ~unaddressed["y"] & (not beta and not accumulate)}


def _in_every_orientation(m, n, count, spacing, **options):
    return [
        segmented(m, n, count, spacing, row_major=row_major, transpose=transpose, **options)
        for row_major in (False, True)
        for transpose in (False, True)
    ]


def _segment_count(draw, m, n):
    return min(draw(COUNTS), ELEMENT_BUDGET // max(m * n, m, n, 1) + 1)


def _colliding(draw, names, count):
    """The operands of which all segments may pick from just a few."""
    return names if count <= MOST_EQUAL_TERMS else [draw(st.sampled_from(names))]


@st.composite
def _drawn_runs(draw, count, span, disjoint, colliding):
    """A buffer, and the offsets of `count` runs of `span` elements in it."""
    generator, unit = draw(generators()), draw(st.sampled_from([1, 2, 8]))
    if disjoint or draw(st.booleans()):
        gaps = torch.randint(draw(st.sampled_from([1, 3])), (count,), generator=generator)
        pitches = -(-span // unit) + gaps
        offsets = unit * (pitches.cumsum(0) - pitches)[torch.randperm(count, generator=generator)]
    else:
        places = draw(st.sampled_from([1, 3] if colliding else [count, count * (span // unit + 1)]))
        offsets = unit * torch.randint(places, (count,), generator=generator)
    length = max(offsets.tolist(), default=0) + span + draw(st.sampled_from([0, 5]))
    return Dense((length,)), offsets.to(draw(INDEX_TYPES))


@st.composite
def segments_by_offset(draw):
    m, n = draw(extent_lists(2))
    count = _segment_count(draw, m, n)
    options = {
        "m": m,
        "n": n,
        "alpha": draw(SCALARS),
        **draw(flag_values("row_major", "transpose", "accumulate")),
    }
    lines, length = (m, n) if options["row_major"] else (n, m)
    if draw(st.booleans()):
        options["ld"] = length + draw(st.sampled_from([1, 0, 2, 8]))
    if not options["accumulate"]:
        options["beta"] = draw(st.none() | SCALARS)
    x_length, y_length = (m, n) if options["transpose"] else (n, m)
    spans = {"A": (lines - 1) * options.get("ld", length) + length if m and n else 0, "x": x_length}
    spans |= dict.fromkeys(draw(st.sampled_from(["y", "ys"])), y_length)

    operands, indices, colliding = {}, {}, _colliding(draw, list(spans), count)
    for name, span in spans.items():
        disjoint = name == "y" and not options["accumulate"]
        operands[name], indices[f"{name.lower()}_offsets"] = draw(
            _drawn_runs(count, span, disjoint, name in colliding)
        )
    if "s" in operands:
        operands["s_scale"] = Dense((count,))
    return Sample(operands, options, indices)


_SEGMENTS = (
    "Tensor a_offsets, Tensor x_offsets, Tensor y_offsets, Tensor? s=None, Tensor? s_offsets=None, "
    "Tensor? s_scale=None, *, int m, int n, int? ld=None, bool row_major=False, bool transpose=False, "
    "Scalar alpha=1, Scalar? beta=None, bool accumulate=False"
)
GEMV_SEGMENTED = Operator(
    "gemv_segmented",
    schema=f"(Tensor A, Tensor x, Tensor y, {_SEGMENTS}) -> Tensor",
    in_place_schema=f"(Tensor(a!) y, Tensor A, Tensor x, {_SEGMENTS}) -> Tensor(a!)",
    reference=_segmented_reference,
    accuracy=PRODUCT,
    variants=_segmented_variants,
    own_groups={
        "many_segments": [
            *_segmented_variants(3, 0, 2003),
            *_segmented_variants(6, 0, 1201),
            *_segmented_variants(16, 4, 131),
            *_segmented_variants(32, 0, 37),
            segmented(6, 6, 7, scaled=True, beta=BETA).batched(701),
            segmented(6, 6, 7, "packed", matrices=3).batched(701, A=()),
        ],
        "large_segments": [
            *_in_every_orientation(16, 4096, 2, "aligned", alpha=ALPHA),
            *_in_every_orientation(4096, 16, 3, "odd", matrices=2, outputs=2, accumulate=True),
            *_in_every_orientation(130, 70, 5, "odd", scaled=True, beta=BETA),
        ],
        "collisions": [
            segmented(3, 3, 10_000, "packed", outputs=1, accumulate=True),
            segmented(3, 2, 10_000, "packed", inputs=1, scaled=True),
            segmented(6, 6, 5003, "overlapping", matrices=4, outputs=9, accumulate=True, scaled=True),
            segmented(32, 24, 301, "aligned", matrices=3, outputs=5, accumulate=True).batched(2, A=()),
            segmented(40, 70, 101, "overlapping", inputs=3, outputs=20, accumulate=True, transpose=True),
        ],
        # The gradient is large enough that each matrix's first writer stores it, with no zero fill before.
        "first_writers": [
            segmented(6, 6, 13, "packed", matrices=11).batched(6001),
            segmented(3, 3, 7, "overlapping").with_operand("A", core=(45,)).batched(47_001),
        ],
        # One row or column, whose elements are `ld` apart in two of the orientations.
        "single_lines": [
            *_in_every_orientation(1, 3, 5, "overlapping", ld=4, scaled=True),
            *_in_every_orientation(3, 1, 5, "packed", ld=4, matrices=2),
        ],
        "empty": [
            *_segmented_variants(3, 1, 0)[:3],
            segmented(3, 0, 4, scaled=True, beta=BETA),
            segmented(3, 0, 4),
            segmented(0, 3, 4),
        ],
    },
    unread=_segmented_unread,
    generated=segments_by_offset(),
    takes_any_shape=True,
    sums_into_shared_outputs=True,
    refusals=[
        Refusal("beta with accumulate", lambda **_: {"accumulate": True}, "beta"),
        Refusal("s without s_offsets", lambda **_: {"s_offsets": None}, "s_offsets"),
        Refusal("s without s_scale", lambda **_: {"s_scale": None}, "s_scale"),
        Refusal("s_offsets without s", lambda **_: {"s": None}, r"\bs\b"),
        Refusal("a short s_scale", lambda s_scale, **_: {"s_scale": s_scale[..., 1:]}, "s_scale"),
        Refusal("a negative m", lambda **_: {"m": -1}, r"\bm\b"),
        Refusal("a negative n", lambda **_: {"n": -1}, r"\bn\b"),
        Refusal("ld below m", lambda m, **_: {"ld": m - 1}, r"\bld\b"),
        Refusal("ld below n", lambda n, **_: {"ld": n - 1, "row_major": True}, r"\bld\b"),
        Refusal("an ld that overflows", lambda **_: {"ld": 2**63 // 3 + 1}, r"\b(ld|A)\b"),
        Refusal("extents that overflow", lambda **_: {"m": 2**32, "n": 2**32}, r"\b(m|n|A|x|y)\b"),
    ],
)


def indexed(m, n, count, *, matrices=None, inputs=None, outputs=None, with_y=False, skips=False, **flags):
    """`count` segments. An operand gets an index if the number of its rows is given."""
    generator = torch.Generator().manual_seed(m + 3 * n + count)
    x_length, y_length = (m, n) if flags.get("transpose") else (n, m)
    operands = {"A": Dense((matrices or count, m, n)), "x": Dense((inputs or count, x_length))}
    if with_y:
        operands["y"] = Dense((outputs or count, y_length))
    elif outputs:
        flags["out_rows"] = outputs
    indices = {}
    for turn, (name, pool) in enumerate({"a_index": matrices, "x_index": inputs, "y_index": outputs}.items()):
        if pool:
            indices[name] = _picks(count, pool, generator).to(torch.int32 if (m + turn) % 3 else torch.int64)
            if skips:
                indices[name][turn::7] = -1
    return Sample(operands, flags, indices)


def _indexed_variants(m, stretch, count=5):
    n, few = m + stretch, count // 2 + 1
    return [
        indexed(m, n, count, matrices=few, inputs=few + 1, outputs=few, with_y=True, alpha=ALPHA),
        indexed(m, n, count),
        indexed(m, n, count, matrices=few, skips=True, transpose=True, alpha=-ALPHA),
        indexed(m, n, count, inputs=few, outputs=few, skips=True),
        indexed(m, n, count, inputs=few, with_y=True, skips=True, transpose=True),
        indexed(m, n, count, matrices=few, inputs=few, outputs=count + 2, skips=True, transpose=True),
    ]


def _live_segments(A, a_index, x_index, y_index):
    """The number of segments, and the three indices of those that are not skipped."""
    indices = (a_index, x_index, y_index)
    count = next((len(index) for index in indices if index is not None), A.shape[-3])
    table = torch.stack([torch.arange(count) if index is None else index.long() for index in indices])
    return count, table[:, (table != -1).all(0)]


def _indexed_reference(A, x, a_index=None, x_index=None, y_index=None, y=None, **flags):
    count, (a_rows, x_rows, y_rows) = _live_segments(A, a_index, x_index, y_index)
    A = flags.get("alpha", 1) * (A.mT if flags.get("transpose") else A)
    if len(a_rows) > 8 * A.shape[-3]:
        # A copy of its matrix for each segment could take gigabytes.
        groups = [a_rows == row for row in range(A.shape[-3])]
        parts = [x[..., x_rows[group], :] @ A[..., row, :, :].mT for row, group in enumerate(groups)]
        products, y_rows = torch.cat(parts, -2), torch.cat([y_rows[group] for group in groups])
    else:
        products = matvec(A.index_select(-3, a_rows), x.index_select(-2, x_rows))
    rows = flags.get("out_rows", count) if y is None else y.shape[-2]
    sums = products.new_zeros(*products.shape[:-2], rows, A.shape[-2]).index_add(-2, y_rows, products)
    return sums if y is None else y + sums


def _indexed_unread(A, x, a_index=None, x_index=None, y_index=None, **_):
    _, (a_rows, x_rows, _) = _live_segments(A, a_index, x_index, y_index)
    return {"A": _all_but(A.shape[-3], a_rows)[:, None, None], "x": _all_but(x.shape[-2], x_rows)[:, None]}


@st.composite
def segments_by_row(draw):
    m, n = draw(extent_lists(2))
    count, generator = _segment_count(draw, m, n), draw(generators())
    options = {"alpha": draw(SCALARS), "transpose": draw(st.booleans())}
    x_length, y_length = (m, n) if options["transpose"] else (n, m)

    names = ["a_index", "x_index", "y_index"]
    rows, indices, colliding = {}, {}, _colliding(draw, names, count)
    for name in names:
        if draw(st.booleans()):
            rows[name] = draw(st.integers(1, 9) if name in colliding else st.integers(count // 4, count + 1))
            least = draw(st.sampled_from([0, -1]))
            picks = torch.randint(least, rows[name], (count,), generator=generator)
            indices[name] = picks.to(draw(INDEX_TYPES))
    unindexed = count + (draw(st.sampled_from([0, 0, 2])) if indices else 0)
    a_rows, x_rows, y_rows = (rows.get(name, unindexed) for name in names)

    operands = {"A": Dense((a_rows, m, n)), "x": Dense((x_rows, x_length))}
    if draw(st.booleans()):
        operands["y"] = Dense((y_rows, y_length))
    elif "y_index" in indices or draw(st.booleans()):
        options["out_rows"] = y_rows
    return Sample(operands, options, indices)


GEMV_INDEXED = Operator(
    "gemv_indexed",
    schema=(
        "(Tensor A, Tensor x, Tensor? a_index=None, Tensor? x_index=None, Tensor? y_index=None, "
        "Tensor? y=None, *, SymInt? out_rows=None, Scalar alpha=1, bool transpose=False) -> Tensor"
    ),
    reference=_indexed_reference,
    accuracy=PRODUCT,
    variants=_indexed_variants,
    own_groups={
        "many_segments": [
            *_indexed_variants(3, 0, 5003),
            *_indexed_variants(6, 0, 1201),
            *_indexed_variants(16, 4, 301),
            *_indexed_variants(32, 0, 67),
        ],
        "adapters": [
            indexed(16, 4096, 67, matrices=4, skips=True),
            indexed(16, 4096, 67, matrices=4, transpose=True),
            indexed(4096, 16, 67, matrices=3, with_y=True, skips=True, alpha=ALPHA),
            indexed(4096, 16, 3, matrices=2, transpose=True),
            indexed(16, 512, 1101, matrices=5),
            indexed(515, 9, 401, matrices=5, inputs=50, outputs=33),
            indexed(64, 64, 2003, matrices=6, inputs=300, outputs=300, skips=True),
        ],
        # Enough work on few enough matrices to be worth grouping the segments by matrix.
        "few_matrices": [
            indexed(64, 64, 8300, matrices=6, skips=True),
            indexed(101, 132, 2600, matrices=3, inputs=90, outputs=70, with_y=True, alpha=ALPHA),
            indexed(37, 604, 1600, matrices=4, transpose=True, with_y=True, skips=True),
            indexed(16, 2064, 1100, matrices=9, inputs=100),
        ],
        "collisions": [
            indexed(3, 3, 10_000, outputs=1),
            indexed(3, 2, 10_000, inputs=1),
            indexed(4, 4, 20_011, matrices=1, inputs=900, outputs=7, with_y=True),
            indexed(6, 6, 5003, matrices=40, inputs=40, outputs=40, skips=True).batched(3, A=()),
            indexed(16, 16, 1001, outputs=4, transpose=True).laid_out("mT", "A"),
        ],
        "first_writers": [
            indexed(32, 32, 2500, matrices=2100, skips=True, alpha=ALPHA),
            indexed(33, 31, 700, matrices=2100, inputs=90, outputs=70, transpose=True),
        ],
        "spare_rows": [
            indexed(3, 4, 5, inputs=2).with_operand("A", core=(7, 3, 4)),
            indexed(3, 4, 5, matrices=2).with_operand("x", core=(7, 4)),
            indexed(3, 4, 5, matrices=2, with_y=True).with_operand("y", core=(7, 3)),
        ],
        "empty": [*_indexed_variants(3, 1, 0), *_indexed_variants(0, 3)[:3], *_indexed_variants(3, -3)[:3]],
    },
    unread=_indexed_unread,
    generated=segments_by_row(),
    sums_into_shared_outputs=True,
    refusals=[
        Refusal("y_index without y or out_rows", lambda **_: {"y": None}, "out_rows"),
        Refusal("a negative out_rows", lambda **_: {"y": None, "out_rows": -1}, "out_rows"),
        Refusal("an out_rows that is not y's", lambda y, **_: {"out_rows": y.shape[-2] + 1}, "out_rows"),
        Refusal("too few matrices for no a_index", lambda **_: {"a_index": None}, r"\bA\b"),
        Refusal("too few rows for no x_index", lambda **_: {"x_index": None}, r"\bx\b"),
        Refusal("too few rows for no y_index", lambda **_: {"y_index": None}, r"\by\b"),
        Refusal("a forgotten transpose", lambda A, **_: {"A": A.mT}, r"\b[xy]\b"),
    ],
)
