"""Trains the noise variances of a bank of Kalman filters, each with its own model, by maximum likelihood."""

from __future__ import annotations

import torch
from torch import Tensor

import glass_torch as glass

STATE, MEASUREMENT = 6, 3


def with_glass(log_q: Tensor, log_r: Tensor, F: Tensor, H: Tensor, measurements: Tensor) -> Tensor:
    """Each filter's negative log-likelihood, up to a constant."""
    Q, R = log_q.exp().diag_embed(), log_r.exp().diag_embed()
    x, P = F.new_zeros(STATE), torch.eye(STATE, dtype=F.dtype, device=F.device)
    terms = []
    for z in measurements:
        x = glass.gemv(F, x)
        P = glass.matmul(glass.matmul(F, P), F.mT, Q)

        HP = glass.matmul(H, P)
        L, _ = glass.cholesky_ex(glass.matmul(HP, H.mT, R))
        W = glass.trsm(L, HP)
        error = glass.trsv(L, glass.gemv(H, x, z, alpha=-1))
        x = glass.gemv(W, error, x, transpose=True)
        P = glass.matmul(W.mT, W, P, alpha=-1)
        terms.append(error.square() / 2 + L.diagonal(0, -2, -1).log())
    return torch.stack(terms).sum((0, -1))


def with_torch(log_q: Tensor, log_r: Tensor, F: Tensor, H: Tensor, measurements: Tensor) -> Tensor:
    Q, R = log_q.exp().diag_embed(), log_r.exp().diag_embed()
    x, P = F.new_zeros(STATE, 1), torch.eye(STATE, dtype=F.dtype, device=F.device)
    terms = []
    for z in measurements.unsqueeze(-1):
        x = F @ x
        P = F @ P @ F.mT + Q

        HP = H @ P
        L, _ = torch.linalg.cholesky_ex(HP @ H.mT + R)
        both = torch.linalg.solve_triangular(L, torch.cat([HP, z - H @ x], -1), upper=False)
        W, error = both.split([STATE, 1], -1)
        x = x + W.mT @ error
        P = P - W.mT @ W
        terms.append(error.squeeze(-1).square() / 2 + L.diagonal(0, -2, -1).log())
    return torch.stack(terms).sum((0, -1))


def likelihood(log_q: Tensor, log_r: Tensor, F: Tensor, H: Tensor, measurements: Tensor) -> Tensor:
    """The same for one filter."""
    Q, R = log_q.exp().diag_embed(), log_r.exp().diag_embed()

    def step(estimate: tuple[Tensor, Tensor], z: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
        x, P = F @ estimate[0], F @ estimate[1] @ F.mT + Q
        HP = H @ P
        L = glass.cholesky(HP @ H.mT + R)
        W, error = glass.trsm(L, HP), glass.trsv(L, z - H @ x)
        return (x + error @ W, P - W.mT @ W), error.square() / 2 + L.diagonal().log()

    terms: Tensor = glass.scan(step, (F.new_zeros(STATE), torch.eye(STATE, dtype=F.dtype)), measurements)[1]
    return terms.sum()


with_fuse = glass.fuse(likelihood, in_dims=(0, 0, 0, 0, 1))


def make_inputs(filters: int, steps: int = 4) -> tuple[Tensor, ...]:
    """Measurements with variance 0.25, of states driven with variance 0.04. Training starts from 1."""
    F = 0.7 * torch.eye(STATE) + 0.04 * torch.randn(filters, STATE, STATE)  # stable, so states stay small
    H = torch.randn(filters, MEASUREMENT, STATE) / STATE**0.5
    x, measurements = torch.randn(filters, STATE), []
    for _ in range(steps):
        x = glass.gemv(F, x, 0.2 * torch.randn_like(x))
        measurements.append(glass.gemv(H, x, 0.5 * torch.randn(filters, MEASUREMENT)))
    log_q = torch.zeros(filters, STATE, requires_grad=True)
    log_r = torch.zeros(filters, MEASUREMENT, requires_grad=True)
    return log_q, log_r, F, H, torch.stack(measurements)


def main() -> None:
    log_q, log_r, *data = make_inputs(256, steps=16)
    optimizer = torch.optim.Adam([log_q, log_r], lr=0.1)
    for step in range(51):
        optimizer.zero_grad()
        loss = with_fuse(log_q, log_r, *data).mean()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step:2}  loss {loss:.3f}  mean measurement variance {log_r.exp().mean():.3f}")


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    main()
