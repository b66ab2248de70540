"""The table's samples launch every kernel in csrc/, so the other tests check them all."""

import itertools
import re

import pytest
import torch

from tests.support.optable import OPERATORS
from tests.support.optable.harness import cases
from tests.support.optable.kernels import (
    KERNEL_DTYPES,
    SOURCES,
    all_kernels,
    kernels_launched_by,
    never_launched,
)
from tests.support.optable.repeats import large_batches


def test_the_scan_finds_every_kernel_under_a_name_of_its_own():
    sources = [re.sub(r"//[^\n]*", "", path.read_text()) for path in SOURCES.rglob("*.cu*")]
    definitions = sum(len(re.findall(r"__global__(?!\s+void\s+\w+\(\))", source)) for source in sources)
    assert len(all_kernels()) == definitions > 0


@pytest.mark.cuda
@pytest.mark.slow
def test_the_samples_launch_every_kernel():
    launched = set()
    for dtype, op in itertools.product(KERNEL_DTYPES, OPERATORS):
        every_case = itertools.chain(cases(op, op.samples, dtype, "cuda"), large_batches(op, dtype, "cuda"))
        launched.update(*kernels_launched_by(every_case))
        if not (missing := never_launched(launched)):
            break
    torch.cuda.empty_cache()
    assert not missing, f"never launched: {missing}"


def test_every_kernel_first_waits_for_the_one_before_it():
    sources = "\n".join(path.read_text() for path in SOURCES.rglob("*.cu*"))
    first_statements = re.findall(
        r"__global__(?!\s+void\s+\w+\(\))[^{]*\{\s*(?:using [^;]*;\s*)*([^;]*);", sources
    )
    assert first_statements == ["sync_dependent_launch()"] * len(all_kernels())
