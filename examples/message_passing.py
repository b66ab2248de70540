"""Trains an edge-conditioned graph convolution: each edge's attributes make its message's matrix."""

import torch
from torch import Tensor
from torch.nn.functional import linear

import glass_torch as glass

CHANNELS, ATTRIBUTES, DEGREE = 16, 8, 8


def with_glass(
    edge_weight: Tensor, root_weight: Tensor, x: Tensor, attributes: Tensor, edges: Tensor
) -> Tensor:
    """The nodes' new features."""
    source, target = edges
    matrices = linear(attributes, edge_weight).view(-1, CHANNELS, CHANNELS)
    return glass.gemv_indexed(matrices, x, None, source, target, linear(x, root_weight)).tanh()


def with_torch(
    edge_weight: Tensor, root_weight: Tensor, x: Tensor, attributes: Tensor, edges: Tensor
) -> Tensor:
    source, target = edges
    matrices = linear(attributes, edge_weight).view(-1, CHANNELS, CHANNELS)
    messages = (matrices @ x.index_select(0, source).unsqueeze(-1)).squeeze(-1)
    return linear(x, root_weight).index_add_(0, target, messages).tanh()


def make_inputs(edge_count: int) -> tuple[Tensor, ...]:
    """A random graph. Its features have gradients, as they do in any layer but the first."""
    nodes = edge_count // DEGREE
    edge_weight = (
        torch.randn(CHANNELS**2, ATTRIBUTES) / (CHANNELS * ATTRIBUTES * DEGREE) ** 0.5
    ).requires_grad_()
    root_weight = (torch.randn(CHANNELS, CHANNELS) / CHANNELS**0.5).requires_grad_()
    x = torch.randn(nodes, CHANNELS, requires_grad=True)
    return (
        edge_weight,
        root_weight,
        x,
        torch.randn(edge_count, ATTRIBUTES),
        torch.randint(nodes, (2, edge_count)),
    )


def main() -> None:
    edge_weight, root_weight, *graph = make_inputs(8000)
    wanted = with_glass(-edge_weight, root_weight.mT, *graph).detach()
    optimizer = torch.optim.Adam([edge_weight, root_weight], lr=0.02)
    for step in range(51):
        optimizer.zero_grad()
        loss = (with_glass(edge_weight, root_weight, *graph) - wanted).square().mean()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step:2}  loss {loss:.4f}")


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    main()
