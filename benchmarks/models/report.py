"""Writes the tables of docs/examples.md, docs/fusion.md and docs/regions.md, and the README's figure."""

import math
import statistics
from collections.abc import Sequence

from benchmarks.harness.report import format_ratio, main, table, time_cell, with_origin
from benchmarks.harness.results import Result, Run
from benchmarks.models.jobs import VARIANTS

_OURS = "baseline by our backend"
_WITH_OPERATORS = [name for name in VARIANTS if name not in ("fused", "jax", _OURS)]
_BY_INDUCTOR = ("baseline compiled", "summed compiled")

# Each column of speed-ups compares one variant of glass with the faster of two baselines.
_SPEEDUPS = {
    "speed-up, eager": ("glass", "baseline", "summed"),
    "speed-up, compiled": ("glass compiled", *_BY_INDUCTOR),
}


def _having(run: Run, variants: Sequence[str], backward: bool = True) -> list[Result]:
    """The results that have any of these variants, with the large batches first."""
    results = [each for size in ("large", "small") for each in run.group(size)]
    return [
        each
        for each in results
        if each.case.backward == backward and set(variants) & {*each.times_us, *each.errors}
    ]


def _speedup(result: Result, ours: str, *baselines: str) -> float:
    """NaN unless all were timed, because a missing baseline might have been the fastest."""
    if not {ours, *baselines} <= result.times_us.keys():
        return math.nan
    return min(result.times_us[name] for name in baselines) / result.times_us[ours]


def _start_of_row(result: Result) -> list[str]:
    return [result.case.name, f"{result.case.batch:,}"]


def operator_tables(run: Run) -> str:
    sections = []
    for title, backward in ("Forward and backward", True), ("Forward", False):
        results = _having(run, _WITH_OPERATORS[1:], backward)
        rows = [
            row
            for size in ("large", "small")
            for row in _rows_with_means([each for each in results if each.group == size])
        ]
        header = ["example", "batch", *_WITH_OPERATORS, *_SPEEDUPS]
        sections += [f"{title}, in microseconds:", table(header, rows, 1)] if rows else []
    return "\n\n".join(sections)


def _rows_with_means(results: list[Result]) -> list[list[str]]:
    """A row for each example, and one with the geometric mean of each column that has no gap."""
    rows, speedups = [], []
    for result in results:
        speedups.append([_speedup(result, *names) for names in _SPEEDUPS.values()])
        times = [time_cell(result, name) for name in _WITH_OPERATORS]
        rows.append([*_start_of_row(result), *times, *map(format_ratio, speedups[-1])])
    if len(rows) > 1:
        means = [math.prod(column) ** (1 / len(column)) for column in zip(*speedups, strict=True)]
        gaps = [""] * len(_WITH_OPERATORS)
        rows.append(["**geometric mean**", str(result.group), *gaps, *map(format_ratio, means)])
    return rows


def fused_table(run: Run) -> str:
    rows = [
        [
            *_start_of_row(both),
            *(time_cell(result, "fused") for result in (forward, both)),
            *(format_ratio(_speedup(both, "fused", peer)) for peer in ("glass", "jax")),
        ]
        for forward, both in zip(_having(run, ["fused"], False), _having(run, ["fused"]), strict=True)
    ]
    header = ["model", "batch", "forward, us", "with backward, us", "times our operators", "times JAX"]
    return table(header, rows, 1) if rows else ""


def backend_table(run: Run) -> str:
    rows = [
        [
            *_start_of_row(result),
            time_cell(result, _OURS),
            *(
                format_ratio(_speedup(result, _OURS, *peers))
                for peers in (_BY_INDUCTOR[:1], _BY_INDUCTOR, ["fused"])
            ),
        ]
        for result in _having(run, [_OURS])
    ]
    header = ["example", "batch", "us", "times Inductor", "times Inductor's best form", "times `fuse`"]
    return table(header, rows, 1) if rows else ""


def tables(run: Run) -> str:
    return "\n\n".join(filter(None, (write(run) for write in (operator_tables, fused_table, backend_table))))


def _headline(run: Run) -> str:
    results = [each for each in _having(run, ["fused"]) if each.group == "large"]
    gains = [_speedup(each, "fused", "glass") for each in results]
    over_eager = [
        _speedup(each, "fused", "baseline", "summed") for each in results if "baseline" in each.times_us
    ]
    if not over_eager or any(map(math.isnan, gains + over_eager)):
        return ""
    return (
        f"Over [{len(results)} models](docs/fusion.md#speed), forward and backward at a large batch, a fused "
        f"function is **{statistics.geometric_mean(gains):.1f} times** as fast as\nthe same function on our "
        f"operators, from {min(gains):.1f} to {max(gains):.0f} times. The {len(over_eager)} that are also "
        f"written in plain PyTorch are **{statistics.geometric_mean(over_eager):.1f} times** as fast\n"
        "as their best eager form."
    )


BLOCKS = {
    "model tables": with_origin(operator_tables),
    "fused table": with_origin(fused_table),
    "backend table": with_origin(backend_table),
    "fused headline": _headline,
}

if __name__ == "__main__":
    main()
