"""Fits a Gaussian mixture with full covariances, held as Cholesky factors, by gradient descent."""

import math

import torch
from torch import Tensor

import glass_torch as glass

COMPONENTS, DIMENSIONS = 16, 8


def with_glass(logits: Tensor, means: Tensor, factors: Tensor, points: Tensor) -> Tensor:
    """Each point's log-likelihood. The factors are few and the points many, so it inverts each factor."""
    L, log_weights = unpack(logits, factors)
    W = glass.trsm(L, torch.eye(DIMENSIONS, dtype=L.dtype, device=L.device))
    whitened = glass.gemv(W[:, None], points, glass.gemv(W, means, alpha=-1)[:, None])
    exponents = glass.gemv(whitened[..., None, :], whitened, alpha=-0.5).squeeze(-1)
    return (log_weights[:, None] + exponents).logsumexp(0)


def with_torch(logits: Tensor, means: Tensor, factors: Tensor, points: Tensor) -> Tensor:
    """With the inverses stacked, one matrix product whitens every point for every component."""
    L, log_weights = unpack(logits, factors)
    W = torch.linalg.solve_triangular(L, torch.eye(DIMENSIONS, dtype=L.dtype, device=L.device), upper=False)
    whitened = (points @ W.flatten(0, 1).mT).unflatten(-1, means.shape) - (W @ means[..., None]).squeeze(-1)
    return (log_weights - whitened.square().sum(-1) / 2).logsumexp(-1)


@glass.fuse(in_dims=(None, None, None, 0))
def with_fuse(logits: Tensor, means: Tensor, factors: Tensor, point: Tensor) -> Tensor:
    """The same for one point. What does not depend on it, such as the inverses, is computed once."""
    L, log_weights = unpack(logits, factors)
    W = glass.trsm(L, torch.eye(DIMENSIONS, dtype=L.dtype))
    whitened = W @ point - glass.gemv(W, means)
    return (log_weights - whitened.square().sum(-1) / 2).logsumexp(0)


def unpack(logits: Tensor, factors: Tensor) -> tuple[Tensor, Tensor]:
    """The Cholesky factors, and the log of each component's weight times its density at its mean."""
    log_scales = factors.diagonal(0, -2, -1)
    L = factors.tril(-1) + log_scales.exp().diag_embed()
    return L, logits.log_softmax(0) - log_scales.sum(-1) - DIMENSIONS / 2 * math.log(2 * math.pi)


def make_inputs(count: int) -> tuple[Tensor, ...]:
    """Points from a random mixture, and a start near its means."""
    centres = 2 * torch.randn(COMPONENTS, DIMENSIONS)
    shapes = torch.randn(COMPONENTS, DIMENSIONS, DIMENSIONS) / DIMENSIONS**0.5
    labels = torch.randint(COMPONENTS, (count,))
    points = glass.gemv_indexed(shapes, torch.randn(count, DIMENSIONS), labels, y=centres[labels])
    logits = torch.zeros(COMPONENTS, requires_grad=True)
    means = (centres + torch.randn_like(centres)).requires_grad_()
    return logits, means, (0.1 * torch.randn_like(shapes)).requires_grad_(), points


def main() -> None:
    *parameters, points = make_inputs(4000)
    logits, means, factors = parameters
    optimizer = torch.optim.Adam(parameters, lr=0.05)
    for step in range(51):
        optimizer.zero_grad()
        loss = -with_fuse(logits, means, factors, points).mean()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step:2}  loss {loss:.3f}")


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    main()
