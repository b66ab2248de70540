"""Writes the tables of docs/examples.md."""

import math

from benchmarks.harness.report import format_ratio, main, origin, table, time_cell
from benchmarks.harness.results import Result, Run
from benchmarks.models.jobs import EXAMPLES, VARIANTS

_LONG = {name for name, example in EXAMPLES.items() if example.steps}

# Each column of speed-ups compares one variant of glass with the faster of two baselines.
_SPEEDUPS = {
    "speed-up, eager": ("glass", "baseline", "summed"),
    "speed-up, compiled": ("glass compiled", "baseline compiled", "summed compiled"),
}


def tables(run: Run) -> str:
    sections = []
    variants = [
        name for name in VARIANTS if any(name in (*each.times_us, *each.errors) for each in run.results)
    ]
    for title, backward in ("Forward and backward", True), ("Forward", False):
        rows = []
        for size in "large", "small":
            rows += _rows(
                [result for result in run.group(size) if result.case.backward == backward], variants
            )
        sections += [
            f"{title}, in microseconds:",
            table(["example", "batch", *variants, *_SPEEDUPS], rows, 1),
        ]
    return "\n\n".join(sections)


def _rows(results: list[Result], variants: list[str]) -> list[list[str]]:
    """A row for each example, and one with the short examples' geometric mean in each column with no gap."""
    rows, speedups = [], []
    for result in results:
        speedups.append([_speedup(result, *names) for names in _SPEEDUPS.values()])
        times = [time_cell(result, name) for name in variants]
        rows.append([result.case.name, f"{result.case.batch:,}", *times, *map(format_ratio, speedups[-1])])
    if len(rows) > 1:
        short = [row for row, result in zip(speedups, results, strict=True) if result.case.name not in _LONG]
        means = [
            format_ratio(math.prod(column) ** (1 / len(column)))
            for column in zip(*short or speedups, strict=True)
        ]
        rows.append(["**geometric mean**", str(result.group), *[""] * len(variants), *means])
    return rows


def _speedup(result: Result, ours: str, *baselines: str) -> float:
    """NaN unless all were timed, because a missing baseline might have been the fastest."""
    if not {ours, *baselines} <= result.times_us.keys():
        return math.nan
    return min(result.times_us[name] for name in baselines) / result.times_us[ours]


BLOCKS = {"model tables": lambda run: f"{origin(run)}\n\n{tables(run)}"}

if __name__ == "__main__":
    main()
