"""Recovers LQR cost weights from an expert's gains. The Riccati pass and its gradient are one CUDA graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

import glass_torch as glass

STATE, CONTROL = 12, 4

T = TypeVar("T")


def with_glass(log_q: Tensor, log_r: Tensor, dynamics: Tensor, actuation: Tensor) -> Tensor:
    """The gains K[t] of the optimal control u = -K[t] x, for x' = dynamics[t] x + actuation[t] u."""
    Q, R = log_q.exp().diag_embed(), log_r.exp().diag_embed()
    P, gains = Q, []
    for A, B in zip(dynamics.unbind()[::-1], actuation.unbind()[::-1], strict=True):
        BP = glass.matmul(B.mT, P)
        G = glass.matmul(BP, A)
        K = glass.solve_spd(glass.matmul(BP, B, R), G)
        P = glass.matmul(G.mT, K, glass.matmul(A.mT, glass.matmul(P, A), Q), alpha=-1)
        gains.append(K)
    return torch.stack(gains[::-1])


def with_torch(log_q: Tensor, log_r: Tensor, dynamics: Tensor, actuation: Tensor) -> Tensor:
    Q, R = log_q.exp().diag_embed(), log_r.exp().diag_embed()
    P, gains = Q, []
    for A, B in zip(dynamics.unbind()[::-1], actuation.unbind()[::-1], strict=True):
        BP = B.mT @ P
        G = BP @ A
        K = torch.linalg.inv_ex(BP @ B + R).inverse @ G  # `inv` would wait for the GPU.
        P = Q + A.mT @ (P @ A) - G.mT @ K
        gains.append(K)
    return torch.stack(gains[::-1])


@glass.fuse(in_dims=(0, 0, 1, 1), out_dims=1)
def with_fuse(log_q: Tensor, log_r: Tensor, dynamics: Tensor, actuation: Tensor) -> Any:
    """The same, written for one problem."""
    Q, R = log_q.exp().diag_embed(), log_r.exp().diag_embed()

    def step(P: Tensor, model: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        A, B = model
        BP = B.mT @ P
        G = BP @ A
        K = glass.solve_spd(BP @ B + R, G)
        return Q + A.mT @ (P @ A) - G.mT @ K, K

    return glass.scan(step, Q, (dynamics, actuation), reverse=True)[1]


def make_inputs(problems: int, horizon: int = 4) -> tuple[Tensor, ...]:
    """Each problem has its own cost weights, and its own linearisation at each step."""
    log_q = torch.zeros(problems, STATE, requires_grad=True)
    log_r = torch.zeros(problems, CONTROL, requires_grad=True)
    dynamics = torch.eye(STATE) + 0.05 * torch.randn(horizon, problems, STATE, STATE)
    return log_q, log_r, dynamics, 0.2 * torch.randn(horizon, problems, STATE, CONTROL)


class Captured(Generic[T]):
    """A function as a CUDA graph. Each call reads the same tensors, and refills one result."""

    def __init__(self, function: Callable[[], T]) -> None:
        self.function = function  # The graph has only the addresses of the tensors that this keeps alive.
        self.graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            function()  # Libraries set themselves up in their first call, which cannot be recorded.
        with torch.cuda.graph(self.graph, stream=stream):
            self.result = function()

    def __call__(self) -> T:
        self.graph.replay()
        return self.result


def main() -> None:
    log_q, log_r, *model = make_inputs(256, horizon=10)
    expert = with_glass(torch.randn_like(log_q), torch.randn_like(log_r), *model)

    def evaluate() -> tuple[Tensor, ...]:
        loss = (with_fuse(log_q, log_r, *model) - expert).square().mean()
        return loss.detach(), *torch.autograd.grad(loss, (log_q, log_r))

    loss_and_gradients = Captured(evaluate) if expert.is_cuda else evaluate
    optimizer = torch.optim.Adam([log_q, log_r], lr=0.1)
    for step in range(51):
        loss, log_q.grad, log_r.grad = loss_and_gradients()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step:2}  loss {loss:.6f}")


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    main()
