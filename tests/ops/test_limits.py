"""Sizes that would overflow a bounds check are refused at once, as is all else that the docs rule out."""

import itertools

import pytest
import torch

import glass_torch
from tests.support.optable.harness import for_each, over

# Each is small again once it is narrowed, or multiplied by another size or by an element's bytes.
HUGE = [2**31, 2**32, 2**32 + 3, 2**61, 2**62, 2**63 // 3 + 1, 2**63 - 1]


def one_segment(device):
    first = torch.zeros(1, dtype=torch.int64, device=device)
    return *(torch.ones(length, device=device) for length in (9, 3, 3)), first, first, first


@over("function", ["gemv_segmented", "gemv_segmented_", "check_segments"])
def test_huge_extents(function, device):
    A, x, y, *offsets = one_segment(device)
    operands = (y, A, x) if function.endswith("_") else (A, x, y)

    def check(options):
        with pytest.raises((RuntimeError, ValueError), match=rf"{function}: .*(\bld\b|addresses)"):
            getattr(glass_torch, function)(*operands, *offsets, **options)
        assert y.tolist() == [1, 1, 1]

    def geometries():
        for size, row_major, transpose in itertools.product(HUGE, (False, True), (False, True)):
            flags = {"row_major": row_major, "transpose": transpose}
            for m, n in [(size, 3), (3, size), (size, size), (size, 0), (0, size)]:
                yield {"m": m, "n": n, **flags}
            yield {"m": 3, "n": 3, "ld": size, **flags}

    for_each(geometries(), check)


def test_a_huge_ld_that_is_never_stepped_over(device):
    A, x, y, *offsets = one_segment(device)
    A = A.repeat(2)[::2].requires_grad_()
    result = glass_torch.gemv_segmented(A, x, y, *offsets, m=3, n=1, ld=HUGE[-1], alpha=2)
    result.sum().backward()
    assert result.tolist() == [2, 2, 2]
    assert A.grad.tolist() == [2] * 3 + [0] * 6


@over("out_rows", [*HUGE[3:], 2**54, -(2**63)])
def test_huge_out_rows(out_rows, device):
    A, x, first = torch.ones(1, 3, 3, device=device), torch.ones(1, 3, device=device), one_segment(device)[-1]
    with pytest.raises(RuntimeError, match=r"overflow|allocate|negative"):
        glass_torch.gemv_indexed(A, x, y_index=first, out_rows=out_rows)


def test_an_outer_product_of_more_than_2_to_the_63_elements(device):
    x = torch.ones(1, device=device).expand(2**32)
    with pytest.raises(RuntimeError, match="overflow"):
        glass_torch.ger(None, x, x)


def test_a_gradient_is_summed_over_at_most_63_batch_dimensions(device):
    def gradient(batch_rank):
        A = torch.ones(2, 2, device=device, requires_grad=True)
        result = glass_torch.gemv(A, torch.ones(3, *[1] * (batch_rank - 1), 2, device=device))
        return torch.autograd.grad(result, A, result.detach())[0]

    assert gradient(63).tolist() == [[6, 6], [6, 6]]
    with pytest.raises(RuntimeError, match="at most 63 batch dimensions"):
        gradient(64)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@over("layout", [torch.strided, torch.jagged])
def test_nested_tensors(layout):
    A = torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(4, 3)], layout=layout)
    with pytest.raises(RuntimeError, match=r"glass.*gemv"):
        glass_torch.gemv(A, torch.ones(3))
