"""Walks a quadruped's 13 links, velocities down and forces up, and fits their drag to measured forces.

Below the trunk, the hips, thighs and shanks of the four legs are the tree's three levels. Each level has its
own buffer: under autograd a call copies the buffer that it writes.
"""

import functools

import torch
from torch import Tensor

import glass_torch as glass

N = 6  # the length of a spatial velocity or force
LEVELS, LEGS = 3, 4
PARENTS = [[0, 0, 0, 0], [0, 1, 2, 3], [0, 1, 2, 3]]  # as places in the level above

transform = functools.partial(glass.gemv_segmented, m=N, n=N, row_major=True)


def with_glass(
    drag: Tensor, transforms: Tensor, rates: Tensor, trunk: Tensor, axes: Tensor, offsets: Tensor
) -> Tensor:
    """The force on the trunk and the 12 joint torques, when each link feels a drag on its velocity."""
    drags, joints = drag.split([N] + [LEGS * N] * LEVELS), axes.unbind()
    X, (block, link, *parents) = transforms.flatten(2).unbind(), offsets.unbind()
    v, forces = trunk, [drags[0] * trunk]
    for level, rate in enumerate(rates.unbind()):  # v[link] = X @ v[parent] + rate * axis[link]
        axis = joints[level]
        v = transform(X[level], v, torch.empty_like(axis), block, parents[level], link, axis, link, rate)
        forces.append(drags[level + 1] * v)

    for level in reversed(range(LEVELS)):  # f[parent] += X.mT @ f[link]
        above, f = forces[level : level + 2]
        forces[level] = transform(
            X[level], f, above, block, link, parents[level], transpose=True, accumulate=True
        )
    torques = [
        glass.gemv(axis.view(LEGS, 1, N), f.view(-1, LEGS, N)).squeeze(-1)
        for axis, f in zip(joints, forces[1:], strict=True)
    ]
    return torch.cat([forces[0], *torques], -1)


def with_torch(
    drag: Tensor, transforms: Tensor, rates: Tensor, trunk: Tensor, axes: Tensor, offsets: Tensor
) -> Tensor:
    """The legs are alike, so a level is one batched product and needs no offsets."""
    drags, joints = (tensor.view(LEVELS, LEGS, N, 1).unbind() for tensor in (drag[N:], axes))
    X, v, forces = transforms.unbind(), trunk[:, None, :, None], []
    for level, rate in enumerate(rates[..., None, None].unbind()):
        v = X[level] @ v + rate * joints[level]
        forces.append(drags[level] * v)

    for level in range(LEVELS - 1, 0, -1):
        forces[level - 1] = forces[level - 1] + X[level].mT @ forces[level]
    on_trunk = drag[:N] * trunk + (X[0].mT @ forces[0]).sum((1, -1))
    torques = [(axis * f).sum((-2, -1)) for axis, f in zip(joints, forces, strict=True)]
    return torch.cat([on_trunk, *torques], -1)


def _one_robot(
    drag: Tensor, transforms: Tensor, rates: Tensor, trunk: Tensor, axes: Tensor, offsets: Tensor
) -> Tensor:
    return with_glass(drag, transforms[:, None], rates[:, None], trunk[None], axes, offsets)[0]


# The segment operators can be fused as they are, because their offsets become constants.
with_fuse = glass.fuse(_one_robot, in_dims=(None, 1, 1, 0, None, None))


def make_inputs(robots: int) -> tuple[Tensor, ...]:
    """The robots share drag, axes and tree. The state has gradients, as when planning through the model."""
    links = 1 + LEVELS * LEGS
    drag = torch.ones(links * N, requires_grad=True)
    transforms = (torch.randn(LEVELS, robots, LEGS, N, N) / N**0.5).requires_grad_()
    rates = torch.randn(LEVELS, robots, LEGS, requires_grad=True)
    trunk = torch.randn(robots, N, requires_grad=True)
    axes = torch.eye(N)[[0, 1, 1]].repeat(1, LEGS)  # Hips roll, and the rest pitch.
    offsets = N * torch.tensor([range(0, LEGS * N, N), range(LEGS), *PARENTS])  # of X, a link, its parent
    return drag, transforms, rates, trunk, axes, offsets


def main() -> None:
    drag, *robots = make_inputs(1000)
    measured = with_glass(2 * torch.rand_like(drag), *robots).detach()
    optimizer = torch.optim.Adam([drag], lr=0.05)
    for step in range(51):
        optimizer.zero_grad()
        loss = (with_fuse(drag, *robots) - measured).square().mean()
        loss.backward(inputs=[drag])
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step:2}  loss {loss:.4f}")


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    main()
