"""Random batched programs. Some steps work item by item, and others mix the items or change their order."""

import random

import torch
from torch.nn import functional

import glass_torch as glass

# Each takes two batches of square matrices of one shape and a shared matrix, and returns such a batch.
STEPS = {}


def step(function):
    STEPS[function.__name__] = function
    return function


def _identity(x):
    return torch.eye(x.shape[-1], dtype=x.dtype, device=x.device)


def _definite(x):
    return x @ x.mT / x.shape[-1] + _identity(x)


def _regular(x):
    return x.tanh() + (x.shape[-1] + 1) * _identity(x)


STEPS.update(
    product=lambda x, y, W: (x @ y).tanh(),
    transposes=lambda x, y, W: (x.mT @ y.mT.contiguous()).sin(),
    shared_right=lambda x, y, W: (x @ W).tanh(),
    shared_left=lambda x, y, W: (W.exp().sin() @ x).tanh(),
    linear=lambda x, y, W: functional.gelu(functional.linear(x, W, W[0])),
    einsum=lambda x, y, W: torch.einsum("...ij,jk,...lk->...li", x, W, y).tanh(),
    vectors=lambda x, y, W: (x @ y[..., 0, :, None]).sin() * y,
    our_products=lambda x, y, W: glass.ger(x, glass.gemv(y, x[..., 0], W[1], beta=-2), W[0]).tanh(),
    addend=lambda x, y, W: glass.matmul(x, W, y, alpha=0.25, beta=0.5),
    triangles=lambda x, y, W: (
        x.tril() @ y.triu(1) / 4 + glass.trmv(x, y[..., 0], upper=True)[..., None].sin()
    ),
    cholesky=lambda x, y, W: torch.linalg.cholesky_ex(_definite(x)).L,
    solve_triangular=lambda x, y, W: torch.linalg.solve_triangular(_regular(x).triu(), y, upper=True),
    shared_triangle=lambda x, y, W: glass.trsm(_regular(W), x, transpose=True),
    cholesky_solve=lambda x, y, W: glass.cholesky_solve(y, glass.cholesky_ex(_definite(x))[0]),
    solve=lambda x, y, W: glass.solve_ex(_regular(x), y)[0],
    inverse=lambda x, y, W: glass.inv_ex(_regular(x))[0] + y,
    determinants=lambda x, y, W: (
        (glass.det(x).tanh() + glass.slogdet(_regular(y))[1])[..., None, None].sin() * y
    ),
    polar=lambda x, y, W: glass.polar(_regular(x))[0],
    pointwise=lambda x, y, W: torch.where(x > y, x.sigmoid(), y.abs().clamp(max=0.7)) - W,
    softmax=lambda x, y, W: x.softmax(-2) + y.logsumexp(-1, keepdim=True).sin(),
    norms=lambda x, y, W: x / (1 + y.norm(dim=-1, keepdim=True)) + y.mean((-2, -1), keepdim=True),
    extremes=lambda x, y, W: x.amax(-1, keepdim=True).sin() - y.cumsum(-2).tanh(),
    diagonals=lambda x, y, W: x.diagonal(0, -2, -1).diag_embed() + y.flip(-1),
    cat=lambda x, y, W: torch.cat([x[..., 1:], y[..., :1]], -1),
    stack=lambda x, y, W: (torch.stack([x, y, x * y]) @ x).sum(0).tanh(),
    unbind=lambda x, y, W: torch.stack([a * b for a, b in zip(x.unbind(-1), y.unbind(-2), strict=True)], -2),
    split=lambda x, y, W: torch.cat(x.split(1, -2)[::-1], -2) + functional.pad(y, (1, -1)),
    indices=lambda x, y, W: x[..., [1, 0, *range(2, x.shape[-1])], :] + y.roll(1, -1),
    flattened=lambda x, y, W: torch.bmm(x.flatten(0, -3), y.flatten(0, -3)).view(x.shape).tanh(),
    rows=lambda x, y, W: (x.flatten(0, -2) @ W).sin().view(x.shape),
    batch_last=lambda x, y, W: (x.movedim(0, -1) * y.movedim(0, -1).cos()).movedim(-1, 0),
    batch_swapped=lambda x, y, W: (x.transpose(0, -3) @ y.transpose(0, -3)).transpose(0, -3).tanh(),
    one_swapped=lambda x, y, W: (
        (x.transpose(0, -3) @ y.reshape(x.transpose(0, -3).shape)).reshape(x.shape).tanh()
    ),
    one_of_many=lambda x, y, W: (x[:, None] @ y[None, :2]).sin().sum(1) + (x[:2, None] * y).sum(0),
    part_of_batch=lambda x, y, W: (x @ y[:1]).tanh() + y[..., :1, :, :],
    batch_sum=lambda x, y, W: x @ (y.mT @ x).sum(0).sin() / 4,
    batch_mean=lambda x, y, W: x - y.mean(0),
    batch_moved=lambda x, y, W: (x @ y.roll(1, 0).flip(0)).tanh(),
    batch_joined=lambda x, y, W: (torch.cat([x, y]) @ W)[1 : len(x) + 1].tanh(),
    scrambled=lambda x, y, W: x.transpose(0, -1).reshape(x.shape) @ y / 4,
    unfusable=lambda x, y, W: x.sort(-1).values * y.cos(),
    detached=lambda x, y, W: (x @ y.detach()).tanh(),
)


@step
def writes(x, y, W):
    result = x.clone()
    result[..., 0, :] = y[..., 1]
    result[..., 1:, 1].mul_(2).add_(W[1:, 0])
    result.diagonal(0, -2, -1).sub_(1)
    return result


@step
def writes_some_items(x, y, W):
    result = x @ y / 4
    result[1] = W
    result[..., [0], [1]] += y[..., 0, :1]
    return result


@step
def graph_break(x, y, W):
    x = x @ y / 4
    torch._dynamo.graph_break()
    return x.tanh()


class RandomProgram:
    def __init__(self, seed):
        generator = random.Random(seed)
        self.seed, self.order = seed, generator.choice([2, 3, 4, 6])
        self.batch = generator.choice([(40,), (600,), (5, 8), (150, 4), (3, 200), (2, 3, 6), (36, 1)])
        self.is_dynamic, self.trains = generator.random() < 0.25, generator.random() < 0.75
        self.steps = [
            (generator.choice(list(STEPS)), count - 1, generator.randrange(count))
            for count in range(2, generator.randint(4, 8))
        ]
        self.returned = generator.randrange(2, len(self.steps) + 2)
        self.is_transposed = generator.random() < 0.3

    def __repr__(self):
        return repr(vars(self))

    def inputs(self, device):
        generator = torch.Generator().manual_seed(self.seed)
        shapes = [(*self.batch, self.order, self.order)] * 2 + [(self.order, self.order)]
        x, y, W = (
            torch.randn(shape, generator=generator, dtype=torch.float64).to(device) for shape in shapes
        )
        return x, y.transpose(0, -1).contiguous().transpose(0, -1) if self.is_transposed else y, W

    def __call__(self, x, y, W):
        values = [x, y]
        for name, first, second in self.steps:
            values.append(STEPS[name](values[first], values[second], W))
        if not self.trains:
            x.mul_(2)
        return values[-1] @ y, values[self.returned].mT
