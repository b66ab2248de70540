"""The fused examples in JAX: each is a function of one item, under ``vmap`` and ``jit``."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

# Other processes share the GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular
from torch import Tensor

jax.config.update("jax_default_matmul_precision", "highest")


def _solve_spd(A: Any, B: Any) -> Any:
    return cho_solve((jnp.linalg.cholesky(A), True), B)


def _kalman(log_q: Any, log_r: Any, F: Any, H: Any, measurements: Any) -> Any:
    Q, R = jnp.diag(jnp.exp(log_q)), jnp.diag(jnp.exp(log_r))

    def step(estimate: Any, z: Any) -> Any:
        x, P = F @ estimate[0], F @ estimate[1] @ F.T + Q
        L = jnp.linalg.cholesky(H @ P @ H.T + R)
        both = solve_triangular(L, jnp.column_stack([H @ P, z - H @ x]), lower=True)
        W, error = both[:, :-1], both[:, -1]
        return (x + error @ W, P - W.T @ W), (error**2 / 2 + jnp.log(jnp.diagonal(L))).sum()

    return jax.lax.scan(step, (jnp.zeros(len(F)), jnp.eye(len(F))), measurements)[1].sum()


def _smoother(log_q: Any, log_r: Any, F: Any, H: Any, measurements: Any) -> Any:
    Q, R = jnp.diag(jnp.exp(log_q)), jnp.diag(jnp.exp(log_r))

    def filter_step(predicted: Any, z: Any) -> Any:
        x, P = predicted
        K = _solve_spd(H @ P @ H.T + R, H @ P).T
        x, P = x + K @ (z - H @ x), P - K @ (H @ P)
        next_P = F @ P @ F.T + Q
        next_P = (next_P + next_P.T) / 2
        gain = _solve_spd(next_P, F @ P).T
        return (F @ x, next_P), (gain, x - gain @ (F @ x))

    (last, _), filtered = jax.lax.scan(filter_step, (jnp.zeros(len(F)), Q), measurements)
    return jax.lax.scan(lambda x, each: (each[1] + each[0] @ x,) * 2, last, filtered, reverse=True)[1]


def _lqr(log_q: Any, log_r: Any, dynamics: Any, actuation: Any) -> Any:
    Q, R = jnp.diag(jnp.exp(log_q)), jnp.diag(jnp.exp(log_r))

    def step(P: Any, model: Any) -> Any:
        A, B = model
        G = B.T @ P @ A
        K = _solve_spd(B.T @ P @ B + R, G)
        return Q + A.T @ (P @ A) - G.T @ K, K

    return jax.lax.scan(step, Q, (dynamics, actuation), reverse=True)[1]


def _quadruped(drag: Any, transforms: Any, rates: Any, trunk: Any, axes: Any, _: Any) -> Any:
    n = len(trunk)
    drags, joints = (each.reshape(*rates.shape, n) for each in (drag[n:], axes))
    v, forces = trunk[None], []
    for X, rate, joint, weights in zip(transforms, rates, joints, drags, strict=True):
        v = (X * v[:, None]).sum(-1) + rate[:, None] * joint
        forces.append(weights * v)
    for level in range(len(forces) - 1, 0, -1):
        forces[level - 1] += (transforms[level] * forces[level][..., None]).sum(-2)
    on_trunk = drag[:n] * trunk + (transforms[0] * forces[0][..., None]).sum((0, 1))
    return jnp.concatenate([on_trunk, (joints * jnp.stack(forces)).sum(-1).ravel()])


def _gaussian_mixture(logits: Any, means: Any, factors: Any, point: Any) -> Any:
    n = len(point)
    log_scales, identity = jnp.diagonal(factors, 0, -2, -1), jnp.broadcast_to(jnp.eye(n), factors.shape)
    W = solve_triangular(
        jnp.tril(factors, -1) + jnp.exp(log_scales)[..., None] * identity, identity, lower=True
    )
    whitened = W @ point - (W * means[:, None]).sum(-1)
    log_weights = jax.nn.log_softmax(logits) - log_scales.sum(-1) - n / 2 * math.log(2 * math.pi)
    return jax.nn.logsumexp(log_weights - (whitened**2).sum(-1) / 2)


_FORMS = {
    "kalman": jax.vmap(_kalman, (0, 0, 0, 0, 1)),
    "smoother": jax.vmap(_smoother, (0, 0, 0, 0, 1), 1),
    "lqr": jax.vmap(_lqr, (0, 0, 1, 1), 1),
    "quadruped": jax.vmap(_quadruped, (None, 1, 1, 0, None, None)),
    "gaussian_mixture": jax.vmap(_gaussian_mixture, (None, None, None, 0)),
}


def passes(name: str, inputs: Sequence[Tensor], cotangent: Tensor) -> list[Callable[[], Any]]:
    """The forward pass, and both passes. Each waits for its results, because JAX has its own stream."""
    *arrays, weights = (jax.dlpack.from_dlpack(tensor.detach()) for tensor in (*inputs, cotangent))
    trained = [index for index, tensor in enumerate(inputs) if tensor.requires_grad]

    def with_gradients(weights: Any, *arrays: Any) -> list[Any]:
        def of_trained(*values: Any) -> Any:
            return _FORMS[name](*(dict(enumerate(arrays)) | dict(zip(trained, values, strict=True))).values())

        result, pull_back = jax.vjp(of_trained, *(arrays[index] for index in trained))
        return [result, *pull_back(weights)]

    forward, both = jax.jit(_FORMS[name]), jax.jit(with_gradients)
    return [
        lambda: jax.block_until_ready(forward(*arrays)),
        lambda: jax.block_until_ready(both(weights, *arrays)),
    ]
