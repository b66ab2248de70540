"""Walks a quadruped's 13 links, velocities down and forces up, and fits their drag to measured forces.

Link 0 is the trunk. The hips, thighs and shanks of the four legs are the tree's three levels.
"""

import torch
from torch import Tensor

import glass_torch as glass

N = 6  # the length of a spatial velocity or force
LEVELS, LEGS = 3, 4
PARENTS = [[0, 0, 0, 0], [1, 2, 3, 4], [5, 6, 7, 8]]
LINKS = [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, 12]]


def with_glass(
    drag: Tensor, transforms: Tensor, rates: Tensor, trunk: Tensor, axes: Tensor, offsets: Tensor
) -> Tensor:
    """The force on the trunk and the 12 joint torques, when each link feels a drag on its velocity."""
    levels = list(zip(transforms.flatten(2), rates, offsets, strict=True))
    v = torch.nn.functional.pad(trunk, (0, LEVELS * LEGS * N))
    for X, rate, (block, parent, link) in levels:  # v[link] = X @ v[parent] + rate * axes[link]
        v = glass.gemv_segmented(X, v, v, block, parent, link, axes, link, rate, m=N, n=N, row_major=True)

    f = drag * v
    for X, _, (block, parent, link) in reversed(levels):  # f[parent] += X.mT @ f[link]
        f = glass.gemv_segmented(
            X, f, f, block, link, parent, m=N, n=N, row_major=True, transpose=True, accumulate=True
        )
    torques = (axes * f).unflatten(-1, (-1, N)).sum(-1)
    return torch.cat([f[:, :N], torques[:, 1:]], -1)


def with_torch(
    drag: Tensor, transforms: Tensor, rates: Tensor, trunk: Tensor, axes: Tensor, offsets: Tensor
) -> Tensor:
    """The legs are alike, so a level is one batched product and needs no offsets."""
    drags, joints = (tensor[N:].view(LEVELS, LEGS, N, 1).unbind() for tensor in (drag, axes))
    X, v, forces = transforms.unbind(), trunk[:, None, :, None], []
    for level, rate in enumerate(rates[..., None, None]):
        v = X[level] @ v + rate * joints[level]
        forces.append(drags[level] * v)

    for level in range(LEVELS - 1, 0, -1):
        forces[level - 1] = forces[level - 1] + X[level].mT @ forces[level]
    on_trunk = drag[:N] * trunk + (X[0].mT @ forces[0]).sum((1, -1))
    torques = [(axis * f).sum((-2, -1)) for axis, f in zip(joints, forces, strict=True)]
    return torch.cat([on_trunk, *torques], -1)


def make_inputs(robots: int) -> tuple[Tensor, ...]:
    """The robots share drag, axes and tree. The state has gradients, as when planning through the model."""
    links = 1 + LEVELS * LEGS
    drag = torch.ones(links * N, requires_grad=True)
    transforms = (torch.randn(LEVELS, robots, LEGS, N, N) / N**0.5).requires_grad_()
    rates = torch.randn(LEVELS, robots, LEGS, requires_grad=True)
    trunk = torch.randn(robots, N, requires_grad=True)
    axes = torch.eye(N)[[0] * (1 + LEGS) + [1] * (2 * LEGS)].flatten()  # Hips roll, and the rest pitch.
    blocks = [[N * leg for leg in range(LEGS)]] * LEVELS
    offsets = N * torch.tensor(list(zip(blocks, PARENTS, LINKS, strict=True)))
    return drag, transforms, rates, trunk, axes, offsets


def main() -> None:
    drag, *robots = make_inputs(1000)
    measured = with_glass(2 * torch.rand_like(drag), *robots).detach()
    optimizer = torch.optim.Adam([drag], lr=0.05)
    for step in range(51):
        optimizer.zero_grad()
        loss = (with_glass(drag, *robots) - measured).square().mean()
        loss.backward(inputs=[drag])
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step:2}  loss {loss:.4f}")


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    main()
