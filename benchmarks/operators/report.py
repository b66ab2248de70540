"""Writes the operators' figures for docs/performance.md and the README."""

import statistics
from collections.abc import Sequence

from benchmarks.harness.report import format_ratio, format_time, table, time_cell, with_origin
from benchmarks.harness.results import TIE, Result, Run
from benchmarks.operators.measure import PEERS

LABELS = {"eager": "eager PyTorch", "compiled": "torch.compile", "mv": "torch.mv", "cublas": "cuBLAS"}

_README_CASES = {
    "gemv f32 1777777 6x6": "gemv",
    "segmented f32 136752 6x6x13": "gemv_segmented",
    "trsv f32 1777777 6x6": "trsv",
    "matmul f32 1777777 6x6": "matmul",
    "cholesky f32 1777777 6x6": "cholesky_ex",
}


def _speedups(run: Run, peers: Sequence[str]) -> list[tuple[float, Result]]:
    return [(ratio, result) for result in run.group(None) if (ratio := result.speedup(*peers))]


def summary(run: Run) -> str:
    """How glass compares with each peer and with the targets."""
    rows, sentences = [], []
    for label, peers in [*((LABELS[peer], [peer]) for peer in PEERS), ("the fastest in each case", PEERS)]:
        if pairs := _speedups(run, peers):
            ratios = [ratio for ratio, _ in pairs]
            lowest, result = min(pairs, key=lambda pair: pair[0])
            losses = sum(ratio < 1 / TIE for ratio in ratios)
            counts = len(ratios), sum(ratio < TIE for ratio in ratios) - losses, losses
            mean = statistics.geometric_mean(ratios)
            rows.append([label, f"{mean:.2f}", *map(str, counts), f"{lowest:.2f}, in `{result.case}`"])
    if failures := run.failures():
        sentences.append(f"glass failed in {failures} of {len(run.results)} cases.")
    if targets := [result for result in run.results if result.target_over_floor]:
        met = sum(result.over_target() <= 1 for result in targets)
        sentences.append(f"glass meets {met} of its {len(targets)} targets.")
        for result in targets:
            if result.over_target() > 1:
                sentences.append(f"It misses `{result.case}` by {result.over_target() - 1:.2%}.")
    header = ["peer", "mean speed-up", "cases", "ties", "losses", "lowest speed-up"]
    return "\n\n".join(filter(None, [table(header, rows, 1) if rows else "", "\n".join(sentences)]))


def _cases(run: Run) -> str:
    rows = []
    for result in run.group(None):
        case, ratios = result.case, map(format_ratio, [result.over_floor(), result.target_over_floor])
        rows.append([" ".join([case.name, *case.variants]), case.dtype, f"{case.batch:,}", case.shape])
        rows[-1] += [format_time(result.floor_us), time_cell(result, "glass"), *ratios]
        rows[-1] += [time_cell(result, peer) for peer in PEERS]
    header = ["operator", "dtype", "batch", "dims", "floor", "glass", "over floor", "target", *PEERS]
    return table(header, rows, text_columns=2)


def _small_calls(run: Run) -> str:
    rows = [
        [result.case.name, result.group, *(time_cell(result, name) for name in ("glass", "eager", "x + x"))]
        for result in run.results
        if result.group
    ]
    return table(["operator", "mode", "glass", "PyTorch", "`x + x`"], rows, text_columns=2)


def _headline(run: Run) -> str:
    if not (eager := _speedups(run, ["eager"])):
        return "This run timed no case in eager PyTorch."
    over_eager, over_best = (
        statistics.geometric_mean(ratio for ratio, _ in pairs) for pairs in (eager, _speedups(run, PEERS))
    )
    rows = []
    for result in run.group(None):
        if name := _README_CASES.get(str(result.case)):
            times = result.times_us.get("glass"), result.floor_us, *map(result.times_us.get, PEERS[:2])
            rows.append([f"`{name}`", *(f"{time:,.0f} us" if time else "" for time in times)])
    header = ["1.8 million float32 matrices of 6 x 6", "glass", "memory floor", "eager PyTorch"]
    return (
        f"On one {run.environment.device}, over [{len(eager)} benchmark cases](docs/performance.md), glass\n"
        f"is **{over_eager:.1f} times** as fast as eager PyTorch and **{over_best:.1f} times** as fast as "
        "the best of eager,\n`torch.compile` and cuBLAS in each case (geometric means).\n\n"
    ) + table([*header, "`torch.compile`"], rows, text_columns=1)


BLOCKS = {
    "operator headline": _headline,
    "operator summary": with_origin(summary),
    "operator cases": _cases,
    "small calls": _small_calls,
}
