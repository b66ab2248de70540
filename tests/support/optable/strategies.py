"""Hypothesis strategies from which the rows draw their shapes, and which add batches and layouts to them."""

import dataclasses
import math

import torch
from hypothesis import assume
from hypothesis import strategies as st

from tests.support.optable.case import Case, expanding
from tests.support.optable.harness import DTYPES
from tests.support.optable.layouts import Strided
from tests.support.optable.sample import ALPHA, BETA, Dense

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
SCALARS = st.sampled_from([1.0, ALPHA, BETA, 0.0, -1.0])
INDEX_TYPES = st.sampled_from([torch.int64, torch.int32])


def sometimes(one_in):
    return st.sampled_from([False] * (one_in - 1) + [True])


def flag_values(*names):
    return st.fixed_dictionaries(dict.fromkeys(names, st.booleans()))


def generators():
    """Long lists come from a seed, because Hypothesis is slow to draw them entry by entry."""
    return st.integers(0, 2**16).map(lambda seed: torch.Generator().manual_seed(seed))


@st.composite
def extent_lists(draw, count):
    if draw(sometimes(6)):
        thin = [draw(st.integers(1, 12)) for _ in range(count - 1)]
        return draw(st.permutations([*thin, draw(LONG_EXTENTS)]))
    return [draw(EXTENTS) for _ in range(count)]


@st.composite
def orders_and_columns(draw):
    if draw(sometimes(6)):
        return draw(st.integers(1, 8)), draw(LONG_EXTENTS)
    return draw(EXTENTS), draw(st.integers(1, 5) | EXTENTS)


def squares(op):
    """The strategy of a row that names none."""
    orders = EXTENTS | st.integers(1, 300)
    return orders.flatmap(lambda n: st.sampled_from(op.variants(n, 0)))


def systems_from(build):
    return orders_and_columns().flatmap(lambda shape: st.sampled_from(build(*shape)))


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
        size_one_stride=random.choice([None, None, 0, 1, 3, 2**33 + 1]),
    )


def in_a_random_layout(case, random):
    tensors = case.inputs | case.sample.indices | case.cotangents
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
    samples = squares(op) if op.generated is None else op.generated
    sample = draw(samples.filter(lambda sample: target is None or target in sample.operands))
    batch = draw(batches(ELEMENT_BUDGET // max(_largest_matrix(sample), 1)))
    operands = {}
    for name, operand in sample.operands.items():
        own = batch if name == target else draw(broadcasting_to(batch))
        operands[name] = dataclasses.replace(operand, batch=own)
    sample = dataclasses.replace(sample, operands=operands)
    assume(op.accepts(sample))

    # Expanded within an item, a solver's matrix would be ill conditioned, and segments would be equal.
    in_core = all(len(index) <= MOST_EQUAL_TERMS for index in sample.indices.values())
    expandable = [
        (name, dim)
        for name, operand in operands.items()
        for dim, size in enumerate(operand.shape if in_core and type(operand) is Dense else operand.batch)
        if size > 1 and name != target
    ]
    edits = [expanding(*draw(st.sampled_from(expandable)))] if expandable and draw(sometimes(4)) else []
    return Case(op, sample, draw(st.sampled_from(DTYPES)), "cpu", *edits)
