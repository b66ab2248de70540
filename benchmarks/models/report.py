"""Generates the tables of docs/examples.md from the JSON of one run."""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

from benchmarks.models.jobs import PASSES, VARIANTS
from benchmarks.report import format_time, markdown_table, replace_between_markers
from benchmarks.results import Environment

PAGE = Path(__file__).resolve().parents[2] / "docs" / "examples.md"

# A column of speed-ups sets the fastest of the second variants against the first.
_SPEEDUPS = {
    "speed-up, eager": ("glass", ["twin", "summed"]),
    "speed-up, compiled": ("glass compiled", ["twin compiled", "summed compiled"]),
}


def render(run: dict[str, Any]) -> str:
    environment = Environment(**run["environment"])
    sections = [f"{environment}. Measured on {environment.date} by `{run['command']}`."]
    for name in reversed(PASSES):
        sections += [f"{name.capitalize()}, in microseconds:", tabulate(run["results"], name)]
    return "\n\n".join(sections)


def tabulate(results: list[dict[str, Any]], pass_name: str) -> str:
    rows = [row for size in ("large", "small") for row in _rows(results, size, pass_name)]
    return markdown_table(["example", "batch", *VARIANTS, *_SPEEDUPS], rows, text_columns=1)


def _rows(results: list[dict[str, Any]], size: str, pass_name: str) -> list[list[str]]:
    """The examples at one size, and the geometric means of the columns that none of them is missing from."""
    rows, speedups = [], []
    for result in (result for result in results if result["size"] == size):
        times = {variant: passes[pass_name] for variant, passes in result["times_us"].items()}
        speedups.append([_speedup(times, ours, theirs) for ours, theirs in _SPEEDUPS.values()])
        cells = ["failed" if name in result["errors"] else format_time(times.get(name)) for name in VARIANTS]
        rows.append([result["example"], f"{result['batch']:,}", *cells, *map(_ratio, speedups[-1])])
    if len(rows) > 1:
        columns = ([ratio for ratio in column if ratio] for column in zip(*speedups, strict=True))
        means = [
            statistics.geometric_mean(column) if len(column) == len(rows) else None for column in columns
        ]
        rows.append(["**geometric mean**", size, *[""] * len(VARIANTS), *map(_ratio, means)])
    return rows


def _speedup(times: dict[str, float], ours: str, theirs: list[str]) -> float | None:
    """None unless all were timed: the one that is missing might have been the fastest."""
    if not {ours, *theirs} <= times.keys():
        return None
    return min(times[name] for name in theirs) / times[ours]


def _ratio(speedup: float | None) -> str:
    return "" if speedup is None else f"{speedup:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models.report", description=__doc__)
    parser.add_argument("json", type=Path, help="written by python -m benchmarks.models --json")
    tables = render(json.loads(parser.parse_args().json.read_text()))
    PAGE.write_text(replace_between_markers(PAGE.read_text(), tables))


if __name__ == "__main__":
    main()
