"""PyTorch's own samples give the same outcome inside accelerate() as outside, as they are and repeated."""

import contextlib
import functools
from unittest import mock

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten, tree_unflatten

from glass_torch import _reroute
from tests.reroute.support import eager, error_of, significant_strides
from tests.support.optable.harness import for_each, over

COPIES = 1031


def stack(tensor):
    """Copies along a new first dimension, each with the tensor's strides and its own scale."""
    if tensor.numel() == 0 or 0 in tensor.stride():
        return tensor.expand(COPIES, *tensor.shape)
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    copies = tensor.new_empty_strided((COPIES, *tensor.shape), (span, *tensor.stride()))
    scales = torch.linspace(1, 1.5, COPIES, dtype=tensor.dtype, device=tensor.device)
    return copies.copy_(scales.view(-1, *[1] * tensor.dim()) * tensor)


def as_they_are(function, tensors):
    return function, tensors


def mapped(function, tensors):
    return torch.vmap(function), [stack(tensor) for tensor in tensors]


def batched(function, tensors):
    """The operand of most dimensions gains one, and the others broadcast."""
    largest = max(tensors, key=torch.Tensor.dim)
    return function, [stack(each) if each is largest and each.dim() > 1 else each for each in tensors]


def lengthened(function, tensors):
    """For operators of a fixed rank: whatever has the left factor's first dimension is repeated along it."""
    *addend, left, right = tensors

    def repeat(tensor):
        return stack(tensor).flatten(0, 1)

    addend = [repeat(C) if C.dim() == left.dim() and len(C) == len(left) else C for C in addend]
    return function, [*addend, repeat(left), repeat(right) if right.dim() == 3 else right]


REPETITIONS = {
    **dict.fromkeys(["mv", "mm", "bmm", "addmm", "baddbmm"], lengthened),
    **dict.fromkeys(["matmul", "__rmatmul__", "linalg.solve_triangular", "cholesky_solve"], batched),
    **dict.fromkeys(["linalg.cholesky", "linalg.cholesky_ex"], batched),
    **dict.fromkeys(
        ["linalg.inv", "linalg.inv_ex", "linalg.det", "linalg.slogdet", "cholesky_inverse"], batched
    ),
    **dict.fromkeys(["linalg.solve", "linalg.solve_ex", "linalg.lu_factor", "linalg.lu_factor_ex"], batched),
    "linalg.lu_solve": as_they_are,
    # These reach the operators above, forward or backward.
    **dict.fromkeys(["einsum", "tensordot", "linalg.multi_dot", "nn.functional.linear"], mapped),
    **dict.fromkeys(["linalg.matrix_power", "linalg.qr", "logdet"], batched),
    # These do not depend on the signs of eigenvectors or singular vectors.
    **dict.fromkeys(["linalg.eigvalsh", "linalg.svdvals", "linalg.pinv", "linalg.matrix_rank"], as_they_are),
}


@functools.cache
def op_infos():
    pytest.importorskip("expecttest", reason="PyTorch's samples import it; it is in the test extra")
    # Importing PyTorch's tests would otherwise freeze its flags for all of ours.
    with mock.patch("torch.backends.disable_global_flags"):
        from torch.testing._internal.common_methods_invocations import op_db
    return {op.name: op for op in op_db if not op.variant_test_name}


def as_function(op, sample):
    """Returns the call as a function of its tensors, and those tensors."""
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))

    def function(*tensors):
        remaining = iter(tensors)
        filled = [next(remaining) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        first, args, kwargs = tree_unflatten(filled, structure)
        return op(first, *args, **kwargs)

    return function, [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def outcome(function, tensors, orders):
    """The results, and the derivatives of each order of an arbitrary function of them."""
    leaves = [tensor.detach().requires_grad_(orders > 0 and tensor.is_floating_point()) for tensor in tensors]
    levels = [tree_flatten(function(*leaves))[0]]
    for _ in range(orders):
        terms = [each.square().add(1).log().sum() for each in levels[-1] if each.requires_grad]
        if terms:
            levels.append(
                torch.autograd.grad(
                    sum(terms),
                    [leaf for leaf in leaves if leaf.requires_grad],
                    create_graph=True,
                    materialize_grads=True,
                )
            )
    return levels


def assert_same_outcome(function, tensors, orders, tolerance):
    try:
        expected = outcome(function, tensors, orders)
    except RuntimeError:
        assert error_of(eager(outcome), (function, tensors, orders)) == error_of(
            outcome, (function, tensors, orders)
        )
        return
    actual = eager(outcome)(function, tensors, orders)
    for order, levels in enumerate(zip(actual, expected, strict=True)):
        for ours, theirs in zip(*levels, strict=True):
            scale = theirs.nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0
            assert_close(ours, theirs, rtol=0, atol=tolerance * max(scale, 1), equal_nan=True)
            # A second derivative is a sum, whose strides are those of whichever term comes first.
            if order < 2 and theirs.numel() > 0:
                assert significant_strides(ours) == significant_strides(theirs)


# The derivatives that are compared, and the tolerance relative to a tensor's largest element.
PRECISIONS = {torch.float64: (2, 1e-9), torch.float32: (0, 1e-4), torch.bfloat16: (0, 2e-2)}


@pytest.mark.slow
@over("name", REPETITIONS)
def test_samples(name, device, log):
    op = op_infos()[name]

    def check(problem):
        sample, dtype, repeat = problem
        function, tensors = repeat(*as_function(op, sample))
        # Small samples would otherwise all be left to PyTorch.
        with _reroute.ignoring_table() if repeat is as_they_are else contextlib.nullcontext():
            assert_same_outcome(function, tensors, *PRECISIONS[dtype])

    for repeat in as_they_are, REPETITIONS[name]:
        torch.manual_seed(0)
        dtypes = [dtype for dtype in PRECISIONS if op.supports_dtype(dtype, device)]
        samples = [(sample, dtype) for dtype in dtypes for sample in op.sample_inputs(device, dtype)]
        if repeat is not as_they_are:
            # Some operators have hundreds of samples that are nearly alike.
            samples = samples[:: len(samples) // 50 + 1]
        for_each(((sample, dtype, repeat) for sample, dtype in samples), check)
    assert log.take_rerouted()
