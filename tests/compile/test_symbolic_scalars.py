"""An alpha or beta that changes between calls, or comes from a size, is right under every compiler."""

import io

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import glass_torch as glass
from tests.support.optable.harness import over

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def caches_on(tmp_path, monkeypatch):
    """A stale value comes from the caches, so these tests keep them, and start them empty."""
    from tests.support import quick_inductor  # noqa: F401

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    torch.compiler.reset()


def every_operator(A, x, y, alpha, beta):
    n = x.size(-1)
    first, rows = torch.zeros(1, dtype=torch.long, device=x.device), torch.arange(2, device=x.device)
    segments = dict(m=n, n=n, alpha=alpha, beta=beta)
    return [
        glass.gemv(A, x, y, alpha=alpha, beta=beta),
        glass.gemv_(x.clone(), A, x, alpha=alpha, beta=beta),
        glass.ger(A, x, x, alpha=alpha),
        glass.matmul(A, A[0], y.expand(n, n), alpha=alpha, beta=beta),
        glass.gemv_segmented(A.flatten(1), x, y, first, first, first, **segments),
        glass.gemv_indexed(A, x, rows, rows.flip(0), alpha=alpha),
    ]


def operands(batch, n, device):
    generator = torch.Generator().manual_seed(batch)
    tensors = [torch.randn(shape, generator=generator) for shape in [(batch, n, n), (batch, n), (n,)]]
    return [tensor.to(device).requires_grad_() for tensor in tensors]


def assert_same(compiled, function, tensors, *numbers):
    def outcome(function):
        results = function(*tensors, *numbers)
        return results, torch.autograd.grad(sum(result.sum() for result in results), tensors)

    assert_close(outcome(compiled), outcome(function), rtol=1e-4, atol=1e-4)


# Inductor lowers the products of order 8 on both devices, and none of order 67.
@over("n, backend", [(8, "inductor"), (67, "inductor"), (3, "aot_eager")])
def test_a_changing_float(n, backend, device):
    def step(A, x, y, dt):
        return every_operator(A, x * dt, y, dt / 2, dt - 6)

    compiled, (A, x, y) = torch.compile(step, backend=backend, fullgraph=True), operands(5, n, device)
    for turn, dt in enumerate([2.0, 4.0, 7.0, 8.0, 6.0]):
        with torch._dynamo.config.patch(error_on_recompile=turn > 1 and backend == "inductor"):
            # When beta is 0, y is not read.
            assert_same(compiled, step, [A, x, y * torch.nan if dt == 6 else y * 1], dt)


def test_a_float_that_only_the_operator_takes(device):
    def step(A, x, y, alpha, beta):
        return [glass.gemv(A, x, y, alpha=alpha, beta=beta)]

    compiled = torch.compile(step, fullgraph=True)
    for numbers in [(1, 1), (2, 0), (3, 1), (0.5, 0.25), (0.1, 0.25), (0.7, 3.0)]:
        assert_same(compiled, step, operands(5, 3, device), *numbers)


@over("backend", ["inductor", "glass"])
def test_a_float_mixed_with_a_size(backend, device):
    """PyTorch cannot redo this arithmetic on tensors, so it compiles for each value."""

    def step(A, x, y, rate):
        column = x[..., None]
        scaled = torch.baddbmm(column * rate, A, column, alpha=rate)
        return [glass.gemv(A, x, y, alpha=rate, beta=rate * (1 / x.shape[0])), scaled]

    compiled = torch.compile(step, backend=backend, dynamic=True)
    for rate in 0.1, 0.7, 0.3:
        assert_same(compiled, step, operands(5, 3, device), rate)


def test_a_numpy_scalar(device):
    def step(A, x, y, beta):
        return [glass.gemv(A, x, y, alpha=1 / np.sqrt(x.shape[1]), beta=beta)]

    compiled = torch.compile(step, backend="aot_eager")
    for beta in np.arange(3.0):
        assert_same(compiled, step, operands(5, 3, device), beta)


class Mean(torch.nn.Module):
    def forward(self, A, x, y):
        return every_operator(A, x, y, 1 / x.shape[0], x.shape[0] - 7)


@over("n", [8, 67])
def test_numbers_from_the_batch_size(n, device):
    compiled = torch.compile(Mean(), fullgraph=True)
    for turn, batch in enumerate([5, 4, 7, 9]):
        with torch._dynamo.config.patch(error_on_recompile=turn > 1):
            assert_same(compiled, Mean(), operands(batch, n, device))


@over("strict", [False, True])
def test_export_keeps_the_batch_dynamic(strict, device, tmp_path):
    def inputs(batch):
        return tuple(tensor.detach() for tensor in operands(batch, 3, device))

    batch = {0: torch.export.Dim("batch", min=2, max=1000)}
    program = torch.export.export(Mean(), inputs(5), dynamic_shapes=(batch, batch, None), strict=strict)
    torch.export.save(program, file := io.BytesIO())
    runners = [torch.export.load(file).module()]
    if not strict:
        package = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "mean.pt2"))
        runners.append(torch._inductor.aoti_load_package(package))
    for run in runners:
        for size in 7, 11:
            assert_close(run(*inputs(size)), Mean()(*inputs(size)))


@pytest.mark.cuda
def test_a_cuda_graph_does_not_keep_the_number():
    def step(A, x, dt):
        return glass.gemv(A, x * dt, alpha=dt / 2)

    compiled = torch.compile(step, mode="reduce-overhead")
    A, x, _ = (tensor.detach() for tensor in operands(5, 67, "cuda"))
    for dt in map(float, range(2, 9)):
        assert_close(compiled(A, x, dt), step(A, x, dt))
