"""A product that goes to cuBLAS is right whatever PyTorch's settings are. Small integers sum exactly."""

import itertools

import pytest
import torch

import glass_torch as glass
from tests.support.optable.harness import for_each, matmul_precision, over, temporarily

pytestmark = pytest.mark.cuda

settings = torch.backends.cuda.matmul


def integers(*shape, dtype):
    return torch.randint(-3, 4, shape, device="cuda").to(dtype)


def blas_library(name):
    choose = torch.backends.cuda.preferred_blas_library
    return temporarily(choose, choose, name)


def assert_exact(A, B):
    assert torch.equal(glass.matmul(A, B), (A.double() @ B.double()).to(A.dtype))


@over("dtype", [torch.float16, torch.bfloat16])
def test_every_term_of_a_long_16_bit_sum_counts_once(dtype):
    """On an H100 or an H200, cuBLAS drops the last terms at most of these lengths, for some shape."""

    def check(problem):
        k, (m, n), (by_columns, by_rows) = problem
        # Rows padded to 16 bytes let cuBLAS take its aligned kernels at any k.
        A = integers(k, m, dtype=dtype).T if by_columns else integers(m, k + -k % 8, dtype=dtype)[:, :k]
        B = integers(k, n, dtype=dtype) if by_rows else integers(n, k + -k % 8, dtype=dtype)[:, :k].T
        assert_exact(A, B)

    inner = [129, 3073, 4034, 4096, 4097, 5001, 6145, 10_561, 16_385, 65_543, 65_544]
    shapes = [(1024, 40), (40, 1024), (128, 128), (512, 8)]
    for_each(itertools.product(inner, shapes, itertools.product([False, True], repeat=2)), check)


@over("dtype", [torch.float16, torch.bfloat16])
def test_a_shared_matrix_gets_every_term_of_its_gradient(dtype):
    A, x, grad = (integers(*shape, dtype=dtype) for shape in [(1024, 40), (4097, 1024), (4097, 40)])
    (actual,) = torch.autograd.grad(glass.gemv(A.requires_grad_(), x, transpose=True), A, grad)
    assert torch.equal(actual, (x.double().T @ grad.double()).to(dtype))


@over("library", ["cublas", "cublaslt"])
@over(
    "name, value, dtype",
    [
        ("allow_fp16_accumulation", True, torch.float16),
        *[
            ("allow_fp16_reduced_precision_reduction", each, torch.float16)
            for each in (False, (False, False))
        ],
        *[
            ("allow_bf16_reduced_precision_reduction", each, torch.bfloat16)
            for each in (False, (False, False))
        ],
    ],
)
def test_16_bit_sums_stay_in_float32(name, value, dtype, library, monkeypatch):
    monkeypatch.setattr(settings, name, value)
    with blas_library(library):
        for batch, k in itertools.product([(), (4,)], [128, 1000]):
            # The partial sums are odd and large, so 16 bits cannot hold them.
            assert_exact(integers(*batch, 128, k, dtype=dtype) + 9, integers(*batch, k, 128, dtype=dtype) + 9)


@over("library", ["cublas", "cublaslt"])
def test_only_matmul_follows_the_tf32_setting(library):
    A, x = integers(128, 128, dtype=torch.float32).tril(), integers(256, 128, dtype=torch.float32) + 4099
    expected = (x.double() @ A.double().T).float()
    with blas_library(library), matmul_precision("high"):
        assert torch.equal(glass.gemv(A, x), expected)
        assert torch.equal(glass.trmv(A, x), expected)
