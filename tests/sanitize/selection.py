"""Picks a few small cases for every kernel, by watching what each of the table's cases launches."""

import collections
import functools
import itertools
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import torch

from tests.support.optable import OPERATORS
from tests.support.optable.case import Case
from tests.support.optable.kernels import KERNEL_DTYPES, OURS, kernels_launched_by
from tests.support.optable.repeats import large_batches
from tests.support.optable.spectral import POLAR, SVD, SVDVALS

# Orders just below and above a whole warp or vector load. They always run, under every tool that can.
EDGE_ORDERS = (1, 3, 31, 33)
# Elements in a case's operands. A larger case is picked only for a kernel that no other reaches.
LARGEST_CHEAP_CASE = 300_000
# cuBLAS's 16-bit products on Hopper, which two of compute-sanitizer 13.0's tools cannot follow even in a bare
# torch.bmm: initcheck misses their stores, and racecheck crashes if it is told to watch other kernels only.
UNTRACEABLE = "nvjet"


class Pick(NamedTuple):
    """A case, by its positions in OPERATORS, KERNEL_DTYPES and the operator's candidates."""

    op: int
    dtype: int
    candidate: int


@functools.cache
def _samples(op):
    return [op.variant(n, turn).batched(3) for turn, n in enumerate(EDGE_ORDERS)] + op.samples


def make_case(pick):
    op, dtype = OPERATORS[pick.op], KERNEL_DTYPES[pick.dtype]
    samples = _samples(op)
    if pick.candidate < len(samples):
        return Case(op, samples[pick.candidate], dtype, "cuda")
    return next(itertools.islice(large_batches(op, dtype, "cuda"), pick.candidate - len(samples), None))


def _survey(op_and_dtype):
    """The size and the kernels of each candidate."""
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", ".*Profiler clears events")
    op, dtype = OPERATORS[op_and_dtype[0]], KERNEL_DTYPES[op_and_dtype[1]]
    large = list(large_batches(op, dtype, "cuda"))
    sizes = [sample.numel for sample in _samples(op)] + [case.numel for case in large]
    plain = (Case(op, sample, dtype, "cuda") for sample in _samples(op))
    launched = kernels_launched_by(itertools.chain(plain, large), f"{OURS}|{UNTRACEABLE}")
    torch.cuda.empty_cache()
    return list(zip(sizes, launched, strict=True))


def _reaches_cusolvers_svd(op, size, kernels):
    """initcheck reports a copy to the host that its gesvd makes for each item."""
    return op in (SVD, SVDVALS, POLAR) and size and not any("glass_spectral" in kernel for kernel in kernels)


def select(cases_per_kernel, processes):
    """Returns the picks for every tool, those that reach cuSOLVER's SVD or UNTRACEABLE, and our kernels."""
    jobs = list(itertools.product(range(len(OPERATORS)), range(len(KERNEL_DTYPES))))
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        surveys = list(pool.map(_survey, jobs))

    picks, by_kernel, left_out = set(), collections.defaultdict(list), set()
    beside_libraries = collections.defaultdict(list)
    for job, survey in zip(jobs, surveys, strict=True):
        for candidate, (size, kernels) in enumerate(survey):
            sized = size, Pick(*job, candidate)
            in_cusolver = _reaches_cusolvers_svd(OPERATORS[job[0]], size, kernels)
            if in_cusolver or any(UNTRACEABLE in kernel for kernel in kernels):
                # An order at an edge has a list of its own, so that no smaller case displaces it.
                beside_libraries[job, min(candidate, len(EDGE_ORDERS))].append(sized)
                left_out |= {kernel for kernel in kernels if UNTRACEABLE not in kernel}
                continue
            if candidate < len(EDGE_ORDERS):
                picks.add(sized)
            for kernel in kernels:
                by_kernel[kernel].append(sized)
    assert left_out <= by_kernel.keys(), f"only in untraceable cases: {left_out - by_kernel.keys()}"
    for reaching in map(sorted, by_kernel.values()):
        cheap = [(size, pick) for size, pick in reaching if size <= LARGEST_CHEAP_CASE] or reaching[:1]
        picks.update(cheap[len(cheap) * step // cases_per_kernel] for step in range(cases_per_kernel))
    untraceable = [pick for each in beside_libraries.values() for _, pick in sorted(each)[:cases_per_kernel]]
    return [pick for _, pick in sorted(picks)], untraceable, set(by_kernel)
