"""Hypothesis strategies for samples of every operator, in any shape and layout."""

import dataclasses
import math

import torch
from hypothesis import strategies as st

from tests.support.optable import products, triangular
from tests.support.optable.case import COTANGENT, Case, expanding
from tests.support.optable.harness import DTYPES
from tests.support.optable.layouts import Strided
from tests.support.optable.sample import Dense, Sample

# Elements in the operands of one sample, about.
ELEMENT_BUDGET = 120_000

# The bounds count on rounding errors of random sign, which a long sum of equal terms does not have. So among
# more segments than this, only one operand may be the same for most of them.
MOST_EQUAL_TERMS = 8

# Multiples of 4 and 8 are rare among integers, and take the kernels' wide paths.
EXTENTS = st.one_of(
    st.sampled_from([1, 1, 2, 3, 0]),
    st.integers(1, 9),
    st.integers(1, 8).map(lambda eighths: 8 * eighths),
    st.integers(1, 35).map(lambda quarters: 4 * quarters),
    st.integers(10, 66),
    st.integers(2, 140),
)
LONG_EXTENTS = st.integers(300, 9000) | st.integers(20, 560).map(lambda packs: 16 * packs)
COUNTS = st.one_of(st.integers(1, 6), st.integers(0, 40), st.integers(41, 3000))
SCALARS = st.sampled_from([1.0, products.ALPHA, products.BETA, 0.0, -1.0])
INDEX_TYPES = st.sampled_from([torch.int64, torch.int32])


def sometimes(one_in):
    return st.sampled_from([False] * (one_in - 1) + [True])


def flags(*names):
    return st.fixed_dictionaries(dict.fromkeys(names, st.booleans()))


def generators():
    """Long lists come from a seed, because Hypothesis is slow to draw them entry by entry."""
    return st.integers(0, 2**16).map(lambda seed: torch.Generator().manual_seed(seed))


@st.composite
def extents(draw, count):
    if draw(sometimes(6)):
        thin = [draw(st.integers(1, 12)) for _ in range(count - 1)]
        return draw(st.permutations([*thin, draw(LONG_EXTENTS)]))
    return [draw(EXTENTS) for _ in range(count)]


@st.composite
def orders_and_columns(draw):
    if draw(sometimes(6)):
        return draw(st.integers(1, 8)), draw(LONG_EXTENTS)
    return draw(EXTENTS), draw(st.integers(1, 5) | EXTENTS)


@st.composite
def transpositions(draw):
    return products.transposition(*draw(extents(2)))


@st.composite
def gemvs(draw):
    options = {"alpha": draw(SCALARS), "beta": draw(SCALARS), **draw(flags("with_y", "transpose"))}
    return products.gemv(*draw(extents(2)), **options)


@st.composite
def gers(draw):
    return products.ger(*draw(extents(2)), with_matrix=draw(st.booleans()), alpha=draw(SCALARS))


@st.composite
def matmuls(draw):
    return products.matmul(*draw(extents(3)), draw(st.booleans()), alpha=draw(SCALARS), beta=draw(SCALARS))


def squares(op):
    orders = EXTENTS | st.integers(1, 300)
    return orders.flatmap(lambda n: st.sampled_from(op.variants(n, 0)))


def systems(build):
    return orders_and_columns().flatmap(lambda shape: st.sampled_from(build(*shape)))


def _segment_count(draw, m, n):
    return min(draw(COUNTS), ELEMENT_BUDGET // max(m * n, m, n, 1) + 1)


def _crowded(draw, names, count):
    """The operands of which all segments may pick from just a few."""
    return names if count <= MOST_EQUAL_TERMS else [draw(st.sampled_from(names))]


@st.composite
def _runs(draw, count, span, disjoint, crowded):
    """A buffer, and the offsets of `count` runs of `span` elements in it."""
    generator, unit = draw(generators()), draw(st.sampled_from([1, 2, 8]))
    if disjoint or draw(st.booleans()):
        gaps = torch.randint(draw(st.sampled_from([1, 3])), (count,), generator=generator)
        pitches = -(-span // unit) + gaps
        offsets = unit * (pitches.cumsum(0) - pitches)[torch.randperm(count, generator=generator)]
    else:
        places = draw(st.sampled_from([1, 3] if crowded else [count, count * (span // unit + 1)]))
        offsets = unit * torch.randint(places, (count,), generator=generator)
    length = max(offsets.tolist(), default=0) + span + draw(st.sampled_from([0, 5]))
    return Dense((length,)), offsets.to(draw(INDEX_TYPES))


@st.composite
def segments_by_offset(draw):
    m, n = draw(extents(2))
    count = _segment_count(draw, m, n)
    options = {"m": m, "n": n, "alpha": draw(SCALARS), **draw(flags("row_major", "transpose", "accumulate"))}
    lines, length = (m, n) if options["row_major"] else (n, m)
    if draw(st.booleans()):
        options["ld"] = length + draw(st.sampled_from([1, 0, 2, 8]))
    if not options["accumulate"]:
        options["beta"] = draw(st.none() | SCALARS)
    x_length, y_length = (m, n) if options["transpose"] else (n, m)
    spans = {"A": (lines - 1) * options.get("ld", length) + length if m and n else 0, "x": x_length}
    spans |= dict.fromkeys(draw(st.sampled_from(["y", "ys"])), y_length)

    operands, indices, crowded = {}, {}, _crowded(draw, list(spans), count)
    for name, span in spans.items():
        disjoint = name == "y" and not options["accumulate"]
        operands[name], indices[f"{name.lower()}_offsets"] = draw(
            _runs(count, span, disjoint, name in crowded)
        )
    if "s" in operands:
        operands["s_scale"] = Dense((count,))
    return Sample(operands, options, indices)


@st.composite
def segments_by_row(draw):
    m, n = draw(extents(2))
    count, generator = _segment_count(draw, m, n), draw(generators())
    options = {"alpha": draw(SCALARS), "transpose": draw(st.booleans())}
    x_length, y_length = (m, n) if options["transpose"] else (n, m)

    names = ["a_index", "x_index", "y_index"]
    rows, indices, crowded = {}, {}, _crowded(draw, names, count)
    for name in names:
        if draw(st.booleans()):
            rows[name] = draw(st.integers(1, 9) if name in crowded else st.integers(count // 4, count + 1))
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


UNBATCHED = {
    "transpose": transpositions(),
    "gemv": gemvs(),
    "ger": gers(),
    "matmul": matmuls(),
    "trmv": squares(triangular.TRMV),
    "trsv": squares(triangular.TRSV),
    "cholesky": squares(triangular.CHOLESKY),
    "cholesky_ex": squares(triangular.CHOLESKY_EX),
    "trsm": systems(triangular.triangular_systems),
    "cholesky_solve": systems(triangular.factored_systems),
    "solve_spd": systems(triangular.positive_definite_systems),
    "gemv_segmented": segments_by_offset(),
    "gemv_indexed": segments_by_row(),
}


@st.composite
def batches(draw, most_items):
    """One dimension may be long."""
    rank = draw(st.sampled_from([1, 0, 1, 2, 2, 3, 4, 8]))
    sizes = []
    for dim in range(rank):
        size = draw(COUNTS if dim == 0 and rank < 8 else st.sampled_from([2, 1, 3, 5]))
        sizes.append(min(size, max(most_items // max(math.prod(sizes), 1), 2 if dim == 0 else 1)))
    return tuple(draw(st.permutations(sizes)))


@st.composite
def broadcasting_to(draw, batch):
    if not draw(sometimes(3)):
        return batch
    kept = batch[draw(st.integers(0, len(batch))) :]
    return tuple(1 if draw(st.booleans()) else size for size in kept)


def random_layout(random, rank):
    """Mostly close to a dense layout, where the fast paths have their edges."""
    order = list(reversed(range(rank)))
    if random.random() < 1 / 5:
        random.shuffle(order)
    elif random.random() < 1 / 3:
        order[:2] = reversed(order[:2])
    gaps = [0] * rank
    if random.random() < 1 / 3:
        gaps[:3] = (random.choice([0, 8, 1, 2, 4, 3]) for _ in gaps[:3])
    return Strided(
        tuple(order),
        tuple(gaps),
        step=random.choice([1] * 8 + [2, 3]),
        offset=random.choice([0] * 7 + [1, 2, 3, 4, 7]),
        idle_stride=random.choice([None, None, 0, 1, 3, 2**33 + 1]),
    )


def in_a_random_layout(case, random):
    tensors = case.inputs | case.sample.indices | {COTANGENT: case.bounds.expected}
    return case.with_layouts(**{name: random_layout(random, each.dim()) for name, each in tensors.items()})


def _largest_matrix(sample):
    """An outer product has far more elements than its operands."""
    if "x" in sample.operands and sample.flags.get("A", ...) is None:
        return math.prod(operand.core[0] for operand in sample.operands.values())
    return max(math.prod(operand.core) for operand in sample.operands.values())


@st.composite
def generated_cases(draw, op, in_place=False):
    """On the CPU. With `in_place`, the variant's target is given and can hold the result."""
    target = op.target if in_place else None
    sample = draw(UNBATCHED[op.name].filter(lambda sample: target is None or target in sample.operands))
    batch = draw(batches(ELEMENT_BUDGET // max(_largest_matrix(sample), 1)))
    operands = {}
    for name, operand in sample.operands.items():
        own = batch if name == target else draw(broadcasting_to(batch))
        operands[name] = dataclasses.replace(operand, batch=own)

    # Expanded within an item, a solver's matrix would be ill conditioned, and segments would be equal.
    in_core = all(len(index) <= MOST_EQUAL_TERMS for index in sample.indices.values())
    expandable = [
        (name, dim)
        for name, operand in operands.items()
        for dim, size in enumerate(operand.shape if in_core and type(operand) is Dense else operand.batch)
        if size > 1 and name != target
    ]
    edits = [expanding(*draw(st.sampled_from(expandable)))] if expandable and draw(sometimes(4)) else []
    sample = dataclasses.replace(sample, operands=operands)
    return Case(op, sample, draw(st.sampled_from(DTYPES)), "cpu", *edits)
