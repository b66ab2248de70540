"""A new user's likely mistakes, and the fix that each error message must suggest."""

import re

import pytest
import torch
from torch import ones

import glass_torch as glass

A, x, y = ones(5, 3, 4), ones(5, 4), ones(5, 3)
L, B = torch.eye(3).repeat(5, 1, 1), ones(5, 3, 2)
first = torch.tensor([0])


def segmented(matrix=None, offsets=first):
    buffer = A[0].flatten() if matrix is None else matrix
    return glass.gemv_segmented(buffer, x[0], y[0], offsets, first, first, m=3, n=4)


SLIPS = {
    "a column for a vector": (lambda: glass.gemv(A, x[..., None]), "use x.squeeze(-1)"),
    "a column for a right-hand side": (lambda: glass.trsv(L, y[..., None]), "use b.squeeze(-1)"),
    "a vector for a matrix": (lambda: glass.matmul(A, x[0]), "unsqueeze(-1) makes a vector a column"),
    "vectors for matrices": (lambda: glass.solve_spd(L, y), "if it holds vectors, use B.unsqueeze(-1)"),
    "vectors for oblong matrices": (lambda: glass.matmul(A, x), "if it holds vectors, use B.unsqueeze(-1)"),
    "columns for a list of vectors": (lambda: glass.gemv_indexed(A, x[..., None]), "use x.squeeze(-1)"),
    "a bias": (lambda: glass.matmul(L, B, ones(2)), "use C.expand("),
    "a bias as a row": (lambda: glass.matmul(L, B, ones(1, 2)), "use C.expand("),
    "a bias as a column": (lambda: glass.matmul(L, B, ones(3, 1)), "(B has shape [5, 3, 2]); only batch"),
    "a forgotten transpose": (lambda: glass.gemv(A, y), "would suit the transpose of A"),
    "mixed dtypes": (lambda: glass.gemv(A, x.double()), "use x.to(A.dtype)"),
    "an integer matrix": (lambda: glass.gemv(A.long(), x), "use A.float()"),
    "a complex matrix": (lambda: glass.cholesky(L.cfloat()), "only transpose takes complex numbers"),
    "a sparse matrix": (lambda: glass.gemv(A.to_sparse(), x), "use A.to_dense()"),
    "the vector first": (lambda: glass.gemv(x[0], A[0]), "are A and x swapped?"),
    "the right-hand side first": (lambda: glass.trsv(y, L), "are A and b swapped?"),
    "the factor first": (lambda: glass.cholesky_solve(L, B), "are L and B swapped?"),
    "the target last": (lambda: glass.gemv_(A, x, y), "are A and y swapped?"),
    "the matrix last": (lambda: glass.ger(y, x, A), "are A and y swapped?"),
    "offsets on another device": (lambda: segmented(offsets=first.to("meta")), "use a_offsets.to(A.device)"),
    "floating offsets": (lambda: segmented(offsets=first.float()), "use a_offsets.long()"),
    "a mask for an index": (lambda: glass.gemv_indexed(A, x, first == 0), "use a_index.nonzero().flatten()"),
    "matrices for a flat buffer": (lambda: segmented(A[0]), "that the buffer is flat"),
    "a tensor for alpha": (lambda: glass.gemv(A, x, alpha=ones(())), "use alpha.item()"),
    "a tensor for beta": (lambda: glass.matmul(L, B, B, beta=ones(())), "use beta.item()"),
    "a tensor for ger's alpha": (lambda: glass.ger(A, y, x, alpha=ones(())), "multiply an operand by it"),
}


@pytest.mark.parametrize("slip", SLIPS)
def test_the_message_says_what_to_change(slip):
    call, cure = SLIPS[slip]
    with pytest.raises(RuntimeError, match=f"^glass::.*{re.escape(cure)}"):
        call()
