"""Random functions of one item, whose values stay near unit size and whose matrices stay well conditioned."""

import random

import torch

import glass_torch as glass

DTYPES = [torch.float64] * 4 + [torch.float32] * 4 + [torch.float16, torch.bfloat16]


def _eye(A):
    return torch.eye(*A.shape[-2:], dtype=A.dtype, device=A.device)


def _small(A):
    return A.tanh() / (2 * max(A.shape[-2:]))


def _dominant(A):
    """Its rows are reversed, so that pivoting matters."""
    return (_small(A) + _eye(A)).flip(-2)


def _definite(A):
    return _small(A + A.mT) + _eye(A)


def _separated(A):
    """Its singular values are well apart, and its singular vectors' signs are never in doubt."""
    steps = torch.arange(1, A.shape[-1] + 1, dtype=A.dtype, device=A.device)
    return (_small(A) / 4 + _eye(A) * steps) / A.shape[-1]


def _written(x):
    y = x.clone()
    y[..., 0] = x[..., -1] * 2
    y[..., -1].mul_(0.5)
    return y


def _product(factors):
    return factors[0] @ factors[1].tanh()


SMOOTH = [
    torch.sin,
    torch.tanh,
    lambda x: x.sigmoid().log(),
    lambda x: (x * x + 1).sqrt(),
    lambda x: (-x.square()).exp(),
    lambda x: 1 / (2 + x.cos()),
    lambda x: 0.5 - x * 0.75,
    lambda x: x - x.detach() / 2,
]
# In a narrower type, rounding could move a value across a kink.
KINKED = [torch.abs, torch.relu, lambda x: x.clamp(-0.3, 0.4), lambda x: torch.where(x > 0.1, x, x * x / 4)]
OF_PAIRS = [
    lambda x, y: (x + y) / 2,
    lambda x, y: x * y.tanh(),
    lambda x, y: x - y / 2,
    lambda x, y: x / (2 + y.sin()),
]
ALONG = [
    lambda x, dim: x.mean(dim),
    lambda x, dim: x.sum(dim, keepdim=True) / 4,
    lambda x, dim: x.logsumexp(dim) / 2,
    lambda x, dim: x.softmax(dim),
    lambda x, dim: x.flip(dim),
    lambda x, dim: x.select(dim, -1),
    lambda x, dim: x.movedim(dim, 0),
    lambda x, dim: x.narrow(dim, x.shape[dim] // 3, x.shape[dim] - x.shape[dim] // 3),
    lambda x, dim: x.roll(1, dim),
    lambda x, dim: x.index_select(dim, torch.tensor([0, x.shape[dim] - 1, 0], device=x.device)),
    lambda x, dim: torch.stack([x, x.cos()], dim),
    lambda x, dim: torch.cat([x.narrow(dim, 0, 1), x], dim),
    lambda x, dim: _written(x.movedim(dim, -1)),
    lambda x, dim: x.flatten(dim),
]
OF_MATRICES = [
    lambda A: A.mT,
    lambda A: A.tril(),
    lambda A: A.triu(1),
    lambda A: A.diagonal(0, -2, -1).diag_embed(),
    lambda A: A @ A.mT / A.shape[-1],
    lambda A: _product(glass.qr(_separated(A))),
    lambda A: glass.svdvals(_separated(A)),
    lambda A: (lambda U, S, Vh: (U * S.exp().unsqueeze(-2)) @ Vh)(*glass.svd(_separated(A), False)),
    lambda A: _product(glass.polar(_separated(A if A.shape[-2] >= A.shape[-1] else A.mT))),
]
# With a right-hand side.
OF_SYSTEMS = [
    lambda A, B: glass.trsm(_definite(A), B),
    lambda A, B: torch.linalg.solve_triangular(_definite(A), B, upper=True, unitriangular=True),
    lambda A, B: glass.cholesky_solve(B, glass.cholesky(_definite(A))),
    lambda A, B: glass.solve_spd(_definite(A), B),
    lambda A, B: glass.solve(_dominant(A)[None], B[None, None])[0, 0],
    lambda A, B: glass.lu_solve(*glass.lu_factor(_dominant(A)), B, adjoint=True),
    lambda A, B: glass.inv(_dominant(A)) @ B,
    lambda A, B: glass.det(_dominant(A))[..., None, None] * B,
    lambda A, B: glass.slogdet(_dominant(A)).logabsdet[..., None, None] + B,
    lambda A, B: (lambda w, V: (V * w.exp().unsqueeze(-2)) @ V.mT @ B)(*glass.eigh(_separated(A + A.mT))),
]


class Block:
    """Each operation takes some of the values so far, and adds one."""

    def __init__(self, rng, shapes, count, has_kinks):
        self.rng, self.operations = rng, []
        self.shapes = list(shapes)
        unary = SMOOTH + KINKED * has_kinks
        while len(self.operations) < count:
            i, j = (
                rng.randrange(max(len(self.shapes) - 4 * recent, 0) * recent, len(self.shapes))
                for recent in (1, 0)
            )
            self._add(self._draw(self.shapes[i], self.shapes[j], unary), i, j)

    def _draw(self, shape, other, unary):
        rng = self.rng
        kind = rng.choice(
            ["unary", "pair", "pair", "along", "along", "matrix", "product", "product", "system"]
        )
        if kind == "pair":
            return rng.choice(OF_PAIRS)
        if kind == "product":
            flips = rng.random() < 0.5 and len(other) > 1
            return lambda x, y: x @ (y.mT if flips else y) / x.shape[-1]
        if kind == "along" and shape:
            function, dim = rng.choice(ALONG), rng.randrange(len(shape))
            return lambda x, _: function(x, dim)
        if kind == "system" and len(shape) > 1:
            function, n = rng.choice(OF_SYSTEMS), min(shape[-2:])
            return lambda A, B: function(A[..., :n, :n], (B if other[-2:-1] == (n,) else A[..., :n, :]).sin())
        function = rng.choice(OF_MATRICES if kind == "matrix" and len(shape) > 1 else unary)
        return lambda x, _: function(x)

    def _add(self, function, i, j):
        operands = [torch.rand(self.shapes[k], dtype=torch.float64) for k in (i, j)]
        try:
            shape = tuple(function(*operands).shape)
        except (RuntimeError, IndexError):
            return
        if len(shape) <= 3 and max(shape, default=1) <= 32 and torch.Size(shape).numel() <= 1024:
            self.operations.append((function, i, j))
            self.shapes.append(shape)

    def __call__(self, values):
        values = list(values)
        for function, i, j in self.operations:
            values.append(function(values[i], values[j]))
        return values


def _mixed_into(carry, value):
    return (carry / 2 + (value if value.shape == carry.shape else value.mean())).tanh()


AFTER_SCAN = [
    lambda ys: ys,
    lambda ys: ys.sum(0) / 4,
    lambda ys: ys.sin().mean(),
    lambda ys: ys[-1] - ys[0],
    lambda ys: ys[1:] * ys[:-1].flip(0),
    lambda ys: torch.cat([ys, ys[-1:]]),
    lambda ys: ys.logsumexp(0),
    lambda ys: glass.scan(lambda c, y: (_mixed_into(c, y), c * y), ys[0] * 0, ys, reverse=True)[1],
]


class RandomProgram:
    def __init__(self, seed, largest=32, is_short=False):
        """A short program has one or two operations on two operands, and one in a step if it has a scan."""
        rng = self.rng = random.Random(seed)
        self.seed, self.dtype = seed, rng.choice(DTYPES)
        most = min(rng.choice([3, 4, 6, 6, 8, 12, 17, 32]), largest)
        sizes = [rng.randint(1, most), rng.randint(2, most), most]

        def shape():
            core = tuple(rng.choice(sizes) for _ in range(rng.choice([0, 1, 1, 2, 2, 2, 2])))
            return (rng.randint(1, 3), *core) if most <= 8 and rng.random() < 0.2 else core

        self.shapes = [shape() for _ in range(2 if is_short else rng.randint(2, 4))]
        has_kinks, self.result_count = self.dtype == torch.float64, 1 if is_short else 2
        self.before = Block(rng, self.shapes, rng.randint(*(1, 2) if is_short else (2, 6)), has_kinks)
        self.step = None
        if rng.random() < (0.1 if is_short else 0.5):
            self.carried, self.reverse = rng.randrange(len(self.before.shapes)), rng.random() < 0.5
            x = shape()
            shapes = [*self.before.shapes, self.before.shapes[self.carried], x]
            self.step = Block(rng, shapes, 1 if is_short else rng.randint(1, 4), has_kinks)
            self.after_scan = rng.choice(AFTER_SCAN)
            self.shapes = [*self.shapes, (rng.randint(2, 6), *x)]
        self.in_dims = tuple(
            None if index and rng.random() < 0.3 else rng.randint(0, len(each))
            for index, each in enumerate(self.shapes)
        )
        self.out_dims, self.batch = rng.choice([0, 0, -1]), rng.choice([1, 2, 5, 33, 35, 64])

    def __call__(self, *inputs):
        if self.step is None:
            return self.before(inputs)[-self.result_count :]
        outer = self.before(inputs[:-1])

        def step(carry, x):
            values = self.step([*outer, carry, x])
            return _mixed_into(carry, values[-1] + x.mean()), values[-2] * carry.mean()

        carry, ys = glass.scan(step, outer[self.carried], inputs[-1], reverse=self.reverse)
        return outer[-1], carry, self.after_scan(ys)

    def inputs(self, device):
        """Some are laid out in another order, with gaps, or misaligned."""
        rng, generator = random.Random(self.seed), torch.Generator().manual_seed(self.seed)
        tensors = []
        for item, dim in zip(self.shapes, self.in_dims, strict=True):
            shape = item if dim is None else (*item[:dim], self.batch, *item[dim:])
            values = torch.randn(shape, generator=generator, dtype=torch.float64)
            order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.3 else range(len(shape))
            gaps = [rng.choice([0, 0, 0, 0, 1, 4]) for _ in shape]
            room = torch.empty_permuted(
                [n + gap for n, gap in zip(shape, gaps, strict=True)],
                tuple(order),
                dtype=self.dtype,
                device=device,
            )
            tensors.append(room.fill_(torch.nan)[tuple(slice(gap, None) for gap in gaps)].copy_(values))
        return tensors
