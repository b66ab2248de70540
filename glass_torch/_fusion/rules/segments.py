"""The segment operators. With constant offsets, each is a gather, a batched product and a scatter."""

from typing import Any

import torch
from torch import Tensor

from glass_torch._fusion.draft import Value, broadcast_shapes
from glass_torch._fusion.rules.linalg import blend, gemv
from glass_torch._fusion.rules.movement import gather, scatter
from glass_torch._fusion.rules.table import Dtype, rule


def _checked_shape(operator: Any, arguments: dict[str, Any]) -> tuple[int, ...]:
    """The CPU backend checks every offset, and that the writes are disjoint."""
    zeros = {name: torch.zeros(x.shape) if isinstance(x, Value) else x for name, x in arguments.items()}
    return tuple(operator(**zeros).shape)


def _runs(starts: Tensor, length: int) -> Tensor:
    return starts.long()[:, None] + torch.arange(length)


def _write_runs(y: Value, runs: Value, positions: Tensor, accumulate: bool) -> Value:
    batch = broadcast_shapes([y.shape[:-1], runs.shape[:-2]])
    return scatter(
        y.expand(batch + y.shape[-1:]), runs.expand(batch + runs.shape[-2:]), positions, accumulate
    )


@rule("glass.gemv_segmented", Dtype.COMMON, indices="a_offsets x_offsets y_offsets s_offsets")
def _gemv_segmented(**given: Any) -> Value:
    _checked_shape(torch.ops.glass.gemv_segmented, given)
    m, n, transpose = given["m"], given["n"], given.get("transpose", False)
    ld = given.get("ld") or (n if given.get("row_major") else m)
    row_step, column_step = (ld, 1) if given.get("row_major") else (1, ld)
    within = row_step * torch.arange(m)[:, None] + column_step * torch.arange(n)
    A = gather(given["A"], given["a_offsets"].long()[:, None, None] + within)
    x = gather(given["x"], _runs(given["x_offsets"], m if transpose else n))
    runs, written = (
        gemv(A, x, alpha=given.get("alpha", 1), transpose=transpose),
        _runs(given["y_offsets"], n if transpose else m),
    )
    if given.get("beta"):
        runs = blend(runs, gather(given["y"], written), beta=given["beta"])
    if given.get("s") is not None:
        runs += given["s_scale"].unsqueeze(-1) * gather(
            given["s"], _runs(given["s_offsets"], written.shape[1])
        )
    return _write_runs(given["y"], runs, written, given.get("accumulate", False))


@rule("glass.gemv_indexed", Dtype.COMMON, indices="a_index x_index y_index")
def _gemv_indexed(**given: Any) -> Value:
    shape = _checked_shape(torch.ops.glass.gemv_indexed, given)
    A, x, y = given["A"], given["x"], given.get("y")
    y = A.zeros(shape) if y is None else y.expand(shape)
    lists = [given.get(name) for name in ("a_index", "x_index", "y_index")]
    count = next((len(each) for each in lists if each is not None), A.shape[-3])
    indices = torch.stack([torch.arange(count) if each is None else each.long() for each in lists])
    of_A, of_x, of_y = indices[:, (indices >= 0).all(0)]
    if len(of_A) == 0:
        return y

    def rows(operand: Value, index: Tensor, core_rank: int) -> tuple[Value, Tensor]:
        places = torch.arange(torch.Size(operand.shape[-core_rank:]).numel())
        return operand.reshape(*operand.shape[:-core_rank], len(places)), places.view(
            operand.shape[-core_rank:]
        )[index]

    flags = {key: given[key] for key in ("alpha", "transpose") if key in given}
    runs = gemv(gather(*rows(A, of_A, 3)), gather(*rows(x, of_x, 2)), **flags)
    flat, written = rows(y, of_y, 2)
    return _write_runs(flat, runs, written, accumulate=True).reshape(*shape)
