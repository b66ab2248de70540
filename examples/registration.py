"""Rigid registration of many small point sets, with weights that learn to ignore the wrong matches."""

import torch
from torch import Tensor

import glass_torch as glass

POINTS, FEATURES = 16, 4


def with_glass(scorer: Tensor, features: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """The rotation that best takes each source to its target. Its gradient holds for symmetric shapes too."""
    covariance = glass.matmul(*weighted_and_centred(scorer, features, source, target))
    # The nearest orthogonal matrix may be a reflection. Mirroring the weakest direction then gives the
    # nearest rotation. That direction has no gradient where it is not used, so its ties do no harm there.
    U, H = glass.polar(covariance)
    weakest = glass.eigh(H).eigenvectors[..., 0]
    is_mirrored = glass.det(U.detach()) < 0
    weakest = weakest * is_mirrored.unsqueeze(-1)
    return glass.ger(U, glass.gemv(U, weakest), weakest, alpha=-2)


def with_torch(scorer: Tensor, features: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """Kabsch's method. Its gradient is NaN where singular values are tied."""
    left, right = weighted_and_centred(scorer, features, source, target)
    U, _, Vh = torch.linalg.svd(left @ right)
    sign = torch.linalg.det((U @ Vh).detach()).sign()
    return torch.cat([U[..., :2], U[..., 2:] * sign[:, None, None]], -1) @ Vh


def weighted_and_centred(
    scorer: Tensor, features: Tensor, source: Tensor, target: Tensor
) -> tuple[Tensor, Tensor]:
    """The two factors of the points' cross-covariance."""
    weights = (features * scorer).sum(-1, keepdim=True).softmax(-2)
    source, target = (points - (weights * points).sum(-2, keepdim=True) for points in (source, target))
    return (weights * target).mT, source


def make_problems(count: int) -> tuple[tuple[Tensor, ...], Tensor]:
    """The inputs and the true rotations. A third of the matches are wrong, as the first feature hints."""
    turn = torch.randn(count, 3, 3)
    rotation = torch.linalg.matrix_exp(turn - turn.mT)
    source, is_wrong = torch.randn(count, POINTS, 3), torch.rand(count, POINTS, 1) < 1 / 3
    target = torch.where(is_wrong, 2 * torch.randn_like(source), source @ rotation.mT) + torch.randn(
        count, 1, 3
    )
    features = torch.randn(count, POINTS, FEATURES)
    features[..., :1] += 4 * is_wrong
    return (torch.zeros(FEATURES, requires_grad=True), features, source, target), rotation


def make_inputs(count: int) -> tuple[Tensor, ...]:
    return make_problems(count)[0]


def main() -> None:
    (scorer, *data), rotation = make_problems(2000)
    optimizer = torch.optim.Adam([scorer], lr=0.05)
    for step in range(41):
        optimizer.zero_grad()
        loss = (with_glass(scorer, *data) - rotation).square().sum((-2, -1)).mean()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step:2}  loss {loss:.3f}")


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    main()
