"""gemv_segmented_ walks a tree level by level, with x and y in one buffer."""

import pytest
import torch

import glass_torch
from tests.support.optable.harness import over

PARENTS = [None, 0, 0, 1, 1, 2, 5, 5]
LEVELS = [[1, 2], [3, 4, 5], [6, 7]]
N = 6


def walk_in_place(transforms, velocities, axes, rates):
    """velocity[node] = transform[node] @ velocity[parent] + rates[node] * axes[node]"""
    for level in LEVELS:
        nodes, parents = torch.tensor([level, [PARENTS[node] for node in level]], device=axes.device)
        offsets = (nodes * N * N, parents * N, nodes * N)
        glass_torch.gemv_segmented_(
            velocities, transforms, velocities, *offsets, axes, nodes * N, rates[..., nodes], m=N, n=N
        )
    return velocities


def walk(transforms, start, axes, rates):
    return walk_in_place(transforms, start.clone(), axes, rates)


def walk_node_by_node(transforms, start, axes, rates):
    transforms, axes = transforms.unflatten(-1, (-1, N, N)).mT, axes.unflatten(-1, (-1, N))
    velocities = [start[..., :N]]
    for node, parent in list(enumerate(PARENTS))[1:]:
        carried = (transforms[..., node, :, :] @ velocities[parent][..., None])[..., 0]
        velocities.append(carried + rates[..., node, None] * axes[..., node, :])
    return torch.cat(velocities, -1)


def robots(count, device, requires_grad=False):
    """All robots share their joint axes."""
    nodes, generator = len(PARENTS), torch.Generator().manual_seed(count)
    shapes = [(count, nodes * N * N), (count, nodes * N), (nodes * N,), (count, nodes)]
    tensors = (torch.rand(shape, dtype=torch.float64, generator=generator) - 0.5 for shape in shapes)
    return tuple(tensor.to(device).requires_grad_(requires_grad) for tensor in tensors)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-12, atol=1e-12, check_device=False)


@over("count", [1, 1001])
def test_values(count, device):
    assert_close(walk(*robots(count, device)), walk_node_by_node(*robots(count, "cpu")))


@over("compiled", [False, True])
def test_gradients(compiled, device):
    def gradients(function, device):
        inputs = robots(37, device, requires_grad=True)
        return torch.autograd.grad(function(*inputs).sin().sum(), inputs)

    function = torch.compile(walk, backend="aot_eager", fullgraph=True) if compiled else walk
    assert_close(gradients(function, device), gradients(walk_node_by_node, "cpu"))


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_compiler")
def test_gradients_under_inductor_when_the_buffer_is_an_input(device):
    """Backward needs the buffer as each level found it, and the graph overwrites it."""
    compiled = torch.compile(walk_in_place, fullgraph=True)
    transforms, start, axes, rates = inputs = robots(37, device, requires_grad=True)
    velocities = start.clone()
    compiled(transforms, velocities, axes, rates)

    on_cpu = robots(37, "cpu", requires_grad=True)
    expected = walk_node_by_node(*on_cpu)
    assert_close(velocities, expected)
    assert_close(
        torch.autograd.grad(velocities.sin().sum(), inputs), torch.autograd.grad(expected.sin().sum(), on_cpu)
    )


def test_compiled_without_gradients(device):
    compiled = torch.compile(walk, backend="aot_eager", fullgraph=True)
    assert_close(compiled(*robots(37, device)), walk_node_by_node(*robots(37, "cpu")))


def test_derivatives_in_both_modes(device):
    inputs, options = robots(2, device, requires_grad=True), {"fast_mode": True, "nondet_tol": 1e-12}
    assert torch.autograd.gradcheck(walk, inputs, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(walk, inputs, check_fwd_over_rev=True, **options)


def test_vmap(device):
    mapped = torch.func.vmap(walk, in_dims=(0, 0, None, 0))
    assert_close(mapped(*robots(5, device)), walk_node_by_node(*robots(5, "cpu")))


@over("dtype", [torch.float32, torch.bfloat16])
def test_children_add_into_their_parent(dtype, device):
    """The walk back to the root, in small integers, which every type holds exactly."""
    forces = torch.tensor([1, 2, 3, 4, 5, 6], dtype=dtype, device=device)
    transforms = torch.tensor([1, 0, 2, 1, 0, 1, 1, 0], dtype=dtype, device=device)
    offsets = torch.tensor([[0, 4], [2, 4], [0, 0]], device=device)
    glass_torch.gemv_segmented_(
        forces, transforms, forces, *offsets, m=2, n=2, transpose=True, accumulate=True
    )
    assert forces.tolist() == [1 + 3 + 6, 2 + 10 + 5, 3, 4, 5, 6]
