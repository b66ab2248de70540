"""The table's samples launch every kernel in the library, so the other tests check them all."""

import itertools
import re
from pathlib import Path

import pytest
import torch

from glass_torch._explain import kernel_names, limits_of, short_name
from tests.support.optable import OPERATORS
from tests.support.optable.harness import cases, over
from tests.support.optable.kernels import (
    H100,
    KERNEL_DTYPES,
    kernels_launched_by,
    kernels_planned_for,
    never_launched,
)
from tests.support.optable.repeats import large_batches


@pytest.mark.gpu_build
def test_an_instance_that_is_never_launched_is_noticed():
    others = {name for name in kernel_names() if "ByTensorCores" not in name}
    assert never_launched(others) == ["matmul_staged_kernel<T, ByTensorCores>"]


@pytest.mark.gpu_build
@pytest.mark.slow
def test_the_samples_launch_every_kernel():
    planned = set()
    for dtype, op in itertools.product(KERNEL_DTYPES, OPERATORS):
        for case in itertools.chain(cases(op, op.samples, dtype, "meta"), large_batches(op, dtype, "meta")):
            planned.update(kernels_planned_for(case, H100))
        if not (missing := never_launched(planned)):
            break
    assert planned and not missing, f"never launched: {missing}"


@pytest.mark.cuda
@over("op", OPERATORS)
def test_the_kernels_that_run_are_those_that_are_explained(op):
    limits = limits_of(torch.device("cuda", torch.cuda.current_device()))
    real, meta = (list(cases(op, op.samples[::3], torch.float32, device)) for device in ("cuda", "meta"))
    for case, launched in zip(meta, kernels_launched_by(real), strict=True):
        assert set(map(short_name, launched)) == set(kernels_planned_for(case, limits)), case


def test_every_kernel_first_waits_for_the_one_before_it():
    sources = "\n".join(path.read_text() for path in Path(__file__).parents[2].glob("csrc/**/*.cu*"))
    sources = sources.replace("\\\n", "")  # Generated kernels are defined by a macro of several lines.
    # A kernel that is compiled at run time is written as a string, and only calls its family's run_ function.
    kernel = r'(?<!C\\" )__global__(?!\s+void\s+\w+\(\))|GLASS_DEVICE void run_\w+\(const \w+Arguments&'
    first_statements = re.findall(rf"(?:{kernel})[^{{]*\{{\s*(?:using [^;]*;\s*)*([^;]*);", sources)
    assert set(first_statements) == {"sync_dependent_launch()"}
