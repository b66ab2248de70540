"""Fits the noise variances of Kalman smoothers over 1,000 steps to the true states."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import glass_torch as glass

STATE, MEASUREMENT = 6, 3

Estimate = tuple[Tensor, Tensor]


def smooth(
    log_q: Tensor,
    log_r: Tensor,
    F: Tensor,
    H: Tensor,
    measurements: Tensor,
    times: Callable[[Tensor, Tensor], Tensor],
    solve: Callable[[Tensor, Tensor], Tensor],
) -> Any:
    """The Rauch-Tung-Striebel estimate of each state. It serves one smoother or a batch of them."""
    Q, R = log_q.exp().diag_embed(), log_r.exp().diag_embed()

    def filter_step(predicted: Estimate, z: Tensor) -> tuple[Estimate, Estimate]:
        x, P = predicted
        HP = times(H, P)
        K = solve(times(HP, H.mT) + R, HP).mT
        x, P = x + times(K, z.unsqueeze(-1) - times(H, x)), P - times(K, HP)
        FP = times(F, P)
        next_x, next_P = times(F, x), times(FP, F.mT) + Q
        # Rounding would make P less symmetric at each step.
        next_P = (next_P + next_P.mT) / 2
        gain = solve(next_P, FP).mT
        return (next_x, next_P), (gain, x - times(gain, next_x))

    def smoother_step(later: Tensor, filtered: Estimate) -> tuple[Tensor, Tensor]:
        gain, offset = filtered
        x = offset + times(gain, later)
        return x, x.squeeze(-1)

    (last, _), filtered = glass.scan(filter_step, (torch.zeros_like(F[..., :1]), Q), measurements)
    return glass.scan(smoother_step, last, filtered, reverse=True)[1]


def with_glass(*inputs: Tensor) -> Any:
    return smooth(*inputs, times=glass.matmul, solve=glass.solve_spd)  # type: ignore[misc]


def with_torch(*inputs: Tensor) -> Any:
    return smooth(*inputs, times=torch.matmul, solve=lambda A, B: torch.linalg.solve_ex(A, B).result)  # type: ignore[misc]


with_fuse = glass.fuse(with_glass, in_dims=(0, 0, 0, 0, 1), out_dims=1)


def simulate(smoothers: int, steps: int) -> tuple[Tensor, ...]:
    """Measurements with variance 0.25, of states driven with variance 0.04, and those states."""
    F = 0.7 * torch.eye(STATE) + 0.04 * torch.randn(smoothers, STATE, STATE)
    H = torch.randn(smoothers, MEASUREMENT, STATE) / STATE**0.5
    noise = 0.2 * torch.randn(steps, smoothers, STATE)
    _, states = glass.scan(lambda x, push: (glass.gemv(F, x, push),) * 2, noise[0], noise)
    return F, H, glass.gemv(H, states, 0.5 * torch.randn(steps, smoothers, MEASUREMENT)), states


def make_inputs(smoothers: int, steps: int = 1000) -> tuple[Tensor, ...]:
    log_q = torch.zeros(smoothers, STATE, requires_grad=True)
    log_r = torch.zeros(smoothers, MEASUREMENT, requires_grad=True)
    return log_q, log_r, *simulate(smoothers, steps)[:-1]


def main() -> None:
    *data, states = simulate(16, steps=1000)
    log_q, log_r = (torch.zeros(16, size, requires_grad=True) for size in (STATE, MEASUREMENT))
    optimizer = torch.optim.Adam([log_q, log_r], lr=0.1)
    for step in range(51):
        optimizer.zero_grad()
        loss = (with_fuse(log_q, log_r, *data) - states).square().mean()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step:2}  loss {loss:.4f}")


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    main()
