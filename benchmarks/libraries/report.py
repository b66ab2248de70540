"""Writes the libraries' figures for docs/libraries.md, docs/regions.md and the README."""

import statistics

from benchmarks.harness.report import format_ratio, table, with_origin
from benchmarks.harness.results import Result, Run
from benchmarks.libraries.workloads import WORKLOADS

SIZES = ("large", "small")


def speedups(run: Run) -> str:
    header, rows, means = ["workload", "library"], [], ["**geometric mean**", ""]
    sizes = [size for size in SIZES if run.group(size)]
    for size in sizes:
        header += [f"{size} batch", "Inductor, ms" if _is_compiled(run) else "PyTorch, ms", "speed-up"]
        means += ["", "", f"**{_mean_speedup(run, size):.2f}**"]
    for results in zip(*map(run.group, sizes), strict=True):
        name = results[0].case.name
        rows.append([f"`{name}`", WORKLOADS[name].package])
        for result in results:
            milliseconds = f"{result.times_us[_baseline(result)] / 1000:.2f}"
            rows[-1] += [
                f"{result.case.batch:,}",
                milliseconds,
                format_ratio(result.speedup(_baseline(result))),
            ]
    return table(header, [*rows, means], text_columns=2)


def _is_compiled(run: Run) -> bool:
    return _baseline(run.results[0]) == "inductor"


def _baseline(result: Result) -> str:
    return "inductor" if "inductor" in result.times_us else "eager"


def _mean_speedup(run: Run, size: str) -> float:
    return statistics.geometric_mean(
        each.times_us[_baseline(each)] / each.times_us["glass"] for each in run.group(size)
    )


def _headline(run: Run) -> str:
    if _is_compiled(run) or not all(map(run.group, SIZES)):
        return ""
    large, small = (_mean_speedup(run, size) for size in SIZES)
    return (
        f"A whole program gains less than an operator. Over [{len(run.group('large'))} workloads of public "
        f"libraries](docs/libraries.md), unchanged,\n`accelerate()` is **{large:.2f} times** as fast as "
        f"plain PyTorch at a large batch, and **{small:.2f} times** at a small one."
    )


BLOCKS = {
    "library headline": _headline,
    "library tables": with_origin(lambda run: "" if _is_compiled(run) else speedups(run)),
    "compiled library table": with_origin(lambda run: speedups(run) if _is_compiled(run) else ""),
}
