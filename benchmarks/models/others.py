"""Models with other sizes and operations than the examples'. Each function serves one item or a batch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import glass_torch as glass


class Model:
    """Has the names that an example's module has."""

    def __init__(
        self,
        function: Callable[..., Tensor],
        make_inputs: Callable[[int], tuple[Tensor, ...]],
        large_batch: int,
        in_dims: Any = 0,
    ) -> None:
        self.make_inputs, self.large_batch = make_inputs, large_batch
        # The reference runs in chunks, because PyTorch's eigh takes 0.5 MB for each item on a GPU.
        self.with_torch = torch.vmap(function, in_dims, chunk_size=4096)
        self.with_glass = glass.accelerate()(function)
        self.with_fuse = glass.fuse(function, in_dims)


def _leaf(*shape: int, scale: float = 1, around: Tensor | float = 0) -> Tensor:
    return (around + scale * torch.randn(shape)).requires_grad_()


def _eye(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _matrix(*rows: list[Tensor]) -> Tensor:
    return torch.stack([torch.stack(row, -1) for row in rows], -2)


def _cholesky(A: Tensor) -> Tensor:
    return torch.linalg.cholesky_ex(A).L


def _whiten(L: Tensor, B: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(L, B, upper=False)


def _log_det(L: Tensor) -> Tensor:
    return L.diagonal(0, -2, -1).log().sum(-1)


def splat(quaternion: Tensor, log_scales: Tensor, centre: Tensor, camera: Tensor) -> Tensor:
    """The inverse covariance of a 3-D Gaussian's image."""
    w, x, y, z = (quaternion / quaternion.norm(dim=-1, keepdim=True)).unbind(-1)
    R = _eye(camera) + 2 * _matrix(
        [-y * y - z * z, x * y - w * z, x * z + w * y],
        [x * y + w * z, -x * x - z * z, y * z - w * x],
        [x * z - w * y, y * z + w * x, -x * x - y * y],
    )
    u, v, depth = (centre @ camera.mT).unbind(-1)
    near = 1 / (8 + depth)
    J = _matrix([near, 0 * u, -u * near**2], [0 * v, near, -v * near**2])
    root = J @ camera @ (R * log_scales.exp().unsqueeze(-2))
    covariance = root @ root.mT
    return torch.linalg.inv_ex(covariance + 0.3 * _eye(covariance)).inverse


def elasticity(deformed: Tensor, rest: Tensor) -> Tensor:
    """The corotated energy of a tetrahedron, from its edges."""
    F = deformed @ torch.linalg.inv_ex(rest).inverse
    return (F - glass.polar(F)[0]).square().sum((-2, -1)) + (torch.linalg.det(F) - 1).square()


def kinematics(angles: Tensor, links: Tensor) -> Tensor:
    """The pose of the hand of an arm with seven joints."""
    pose = _eye(links)
    for angle, link in zip(angles.unbind(-1), links.unbind(), strict=True):
        c, s, zero, one = angle.cos(), angle.sin(), torch.zeros_like(angle), torch.ones_like(angle)
        turn = _matrix([c, -s, zero, zero], [s, c, zero, zero], [zero, zero, one, zero], [zero] * 3 + [one])
        pose = pose @ link @ turn
    return pose


def gauss_newton(J: Tensor, residuals: Tensor) -> Tensor:
    """A damped step for six parameters, with Cauchy weights on 20 residuals."""
    weighted = (J / (1 + residuals.square()).unsqueeze(-1)).mT
    return torch.linalg.solve_ex(weighted @ J + _eye(J), weighted @ residuals.unsqueeze(-1)).result


def geodesic(first: Tensor, second: Tensor) -> Tensor:
    """The squared affine-invariant distance between two covariances of order 4, from their roots."""
    ratio = _whiten(_cholesky(first @ first.mT + _eye(first)), second)
    return torch.linalg.eigvalsh(ratio @ ratio.mT + _eye(ratio)).log().square().sum(-1)


def gaussian_process(log_lengths: Tensor, points: Tensor, values: Tensor) -> Tensor:
    """The marginal likelihood of 12 points in the plane."""
    scaled = points / log_lengths.exp().unsqueeze(-2)
    K = (-(scaled.unsqueeze(-2) - scaled.unsqueeze(-3)).square().sum(-1) / 2).exp()
    L = _cholesky(K + 0.5 * _eye(K))
    return _whiten(L, values.unsqueeze(-1)).square().sum((-2, -1)) / 2 + _log_det(L)


def divergence(first: Tensor, second: Tensor, gap: Tensor) -> Tensor:
    """The Kullback-Leibler divergence between Gaussians of dimension 16, up to a constant."""
    L, M = (_cholesky(root @ root.mT + _eye(root)) for root in (first, second))
    both = _whiten(M, torch.cat([L, gap.unsqueeze(-1)], -1))
    return both.square().sum((-2, -1)) / 2 + _log_det(M) - _log_det(L)


def hidden_markov(transitions: Tensor, emissions: Tensor) -> Tensor:
    """The log-likelihood of 32 observations of 8 states."""
    A = transitions.softmax(-1)

    def step(belief: Tensor, emission: Tensor) -> tuple[Tensor, Tensor]:
        joint = (belief @ A) * emission.exp()
        evidence = joint.sum(-1, keepdim=True)
        return joint / evidence, evidence.log()

    return glass.scan(step, torch.ones_like(emissions[0]) / 8, emissions)[1].sum((0, -1))


def tracker(log_noise: Tensor, start: Tensor, sightings: Tensor) -> Tensor:
    """The last position from an extended Kalman filter of range and bearing: state 4, 16 steps."""
    identity = _eye(start)
    F, noise = identity + 0.1 * identity.roll(2, 1).triu(), log_noise.exp()

    def step(estimate: tuple[Tensor, Tensor], z: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
        state, P = F @ estimate[0], F @ estimate[1] @ F.mT + noise[..., :4].diag_embed()
        x, y = state[..., 0, 0] + 20, state[..., 1, 0]
        r, zero = (x * x + y * y).sqrt(), torch.zeros_like(x)
        H = _matrix([x / r, y / r, zero, zero], [-y / r**2, x / r**2, zero, zero])
        K = P @ H.mT @ torch.linalg.inv_ex(H @ P @ H.mT + noise[..., 4:].diag_embed()).inverse
        state = state + K @ (z - torch.stack([r - 20, y.atan2(x)], -1)).unsqueeze(-1)
        return (state, P - K @ H @ P), state

    return glass.scan(step, (start.unsqueeze(-1), torch.ones_like(start).diag_embed()), sightings)[0][0]


MODELS = {
    "splat": Model(
        splat,
        lambda n: (_leaf(n, 4, around=2), _leaf(n, 3, scale=0.3), _leaf(n, 3), torch.eye(3).roll(1, 0)),
        2**21,
        (0, 0, 0, None),
    ),
    "elasticity": Model(
        elasticity,
        lambda n: (
            _leaf(n, 3, 3, scale=0.05, around=torch.eye(3)),
            torch.eye(3) + 0.05 * torch.randn(n, 3, 3),
        ),
        2**21,
    ),
    "kinematics": Model(
        kinematics, lambda n: (_leaf(n, 7), _leaf(7, 4, 4, scale=0.1, around=torch.eye(4))), 2**20, (0, None)
    ),
    "gauss_newton": Model(gauss_newton, lambda n: (_leaf(n, 20, 6), _leaf(n, 20)), 2**19),
    "geodesic": Model(geodesic, lambda n: (_leaf(n, 4, 4), _leaf(n, 4, 4)), 2**20),
    "gaussian_process": Model(
        gaussian_process, lambda n: (_leaf(n, 2, scale=0.1), torch.randn(n, 12, 2), torch.randn(n, 12)), 2**18
    ),
    "divergence": Model(
        divergence,
        lambda n: (_leaf(n, 16, 16, scale=0.25), _leaf(n, 16, 16, scale=0.25), _leaf(n, 16)),
        2**17,
    ),
    "hidden_markov": Model(hidden_markov, lambda n: (_leaf(8, 8), _leaf(32, n, 8)), 2**19, (None, 1)),
    "tracker": Model(
        tracker, lambda n: (_leaf(n, 6, scale=0.1), _leaf(n, 4), torch.randn(16, n, 2)), 2**19, (0, 0, 1)
    ),
}
