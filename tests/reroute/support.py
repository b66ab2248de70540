"""The two ways to reroute a function, and how its results are compared with PyTorch's."""

import torch
from torch.testing import assert_close

from glass_torch import accelerate

# Enough items for every row of the table.
LARGE = 2**16


def eager(function):
    return accelerate()(function)


def rewritten_graph(function, **options):
    """The backend's rewrite, without the time that Inductor takes."""
    from glass_torch._compile.backend import rewrite_graph

    def backend(module, inputs):
        rewrite_graph(module)
        return torch._dynamo.lookup_backend("aot_eager")(module, inputs)

    torch.compiler.reset()
    return torch.compile(lambda *operands: function(*operands), backend=backend, fullgraph=True, **options)


def draw(shapes, device, dtype=torch.float64):
    """Square matrices are dense and not symmetric, and each triangle is that of a positive-definite one."""
    generator = torch.Generator().manual_seed(0)
    tensors = [torch.rand(shape, generator=generator, dtype=torch.float64) for shape in shapes]
    for tensor in tensors:
        if tensor.dim() > 1 and tensor.shape[-1] == tensor.shape[-2]:
            tensor.diagonal(0, -2, -1).add_(tensor.shape[-1])
    return [tensor.to(device, dtype) for tensor in tensors]


def significant_strides(tensor):
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


def gradients(function, operands, create_graph=False):
    result = function(*operands)
    (cotangent,) = draw([result.shape], result.device, result.dtype)
    return result, *torch.autograd.grad(result, operands, cotangent, create_graph=create_graph)


def assert_same_call(actual, expected, operands, **tolerances):
    leaves = [operand.detach().requires_grad_() for operand in operands]
    ours, theirs = gradients(actual, leaves), gradients(expected, leaves)
    assert_close(ours, theirs, **(tolerances or {"rtol": 1e-11, "atol": 1e-11}))
    assert significant_strides(ours[0]) == significant_strides(theirs[0])


def error_of(function, operands):
    try:
        function(*operands)
    except (RuntimeError, TypeError, IndexError, ValueError) as error:
        return type(error), str(error)
    return None


def einsum(equation):
    return lambda *operands: torch.einsum(equation, *operands)


def solve(A, B, upper=False, **flags):
    return torch.linalg.solve_triangular(A, B, upper=upper, **flags)
