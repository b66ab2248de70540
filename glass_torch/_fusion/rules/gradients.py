"""The private operators that our derivatives call. csrc/ops/ says what each is for."""

from glass_torch._fusion.draft import Value
from glass_torch._fusion.rules.linalg import cholesky_solve, gemv, inv, matmul, on_matrices, ours, trsm
from glass_torch._fusion.rules.movement import tril, triu
from glass_torch._fusion.rules.reductions import sum_of


@ours("_scale")
def _scale(source: Value, beta: float) -> Value:
    return source * beta if beta != 0 else source.zeros(source.shape)


@ours("_product")
def _product(A: Value, B: Value, alpha: float, summed: int, keep: int) -> Value:
    """``summed`` has a bit for each batch dimension, from the innermost. ``keep`` is a Triangle."""
    product = matmul(A, B, alpha=alpha)
    if dims := [-3 - bit for bit in range(product.rank - 2) if summed >> bit & 1]:
        product = sum_of(product, dims, keepdim=True)
    if keep == 0:
        return product
    return tril(product, -(keep == 3)) if keep in (1, 3) else triu(product, keep == 4)


@ours("_ger_gradients")
def _ger_gradients(G: Value, x: Value, y: Value, alpha: float) -> tuple[Value, Value]:
    G = G.expand((G + x.unsqueeze(-1) + y.unsqueeze(-2)).shape)
    return gemv(G, y, alpha=alpha), gemv(G, x, alpha=alpha, transpose=True)


@ours("_cholesky_gradient")
def _cholesky_gradient(L: Value, G: Value) -> Value:
    half = matmul(tril(L).mT, tril(G), alpha=0.5)
    return trsm(L, trsm(L, tril(half) + tril(half, -1).mT, transpose=True), left=False)


@ours("_factor_gradient")
def _factor_gradient(L: Value, P: Value, Q: Value) -> Value:
    outer = matmul(P, Q.mT)
    return tril(matmul(outer + outer.mT, tril(L), alpha=-1))


@ours("_solve_gradients")
def _solve_gradients(L: Value, X: Value, G: Value) -> tuple[Value, Value]:
    P = cholesky_solve(G.expand((G + X).shape), L)
    return P, _factor_gradient(L, P, X)


@ours("_sandwich")
def _sandwich(X: Value, M: Value) -> Value:
    return matmul(X, matmul(M, X), alpha=-1)


@ours("_det_gradient")
def _det_gradient(A: Value, weight: Value | None, of_logarithm: bool) -> Value:
    gradient = inv(A).mT if of_logarithm else on_matrices("cofactors", A)[0]
    return gradient if weight is None else gradient * weight.unsqueeze(-1).unsqueeze(-1)


@ours("_solve_skew")
def _solve_skew(H: Value, C: Value) -> Value:
    return on_matrices("solve_skew", H, C)[0]
