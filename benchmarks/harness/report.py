"""Rewrites the figures in README.md and docs/ from the stored runs in benchmarks/results/.

A page holds a generated block between the lines <!-- NAME --> and <!-- end of NAME -->. Each suite's
report.py maps the names of its blocks to the functions that write them, in BLOCKS.
"""

import argparse
import importlib
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from benchmarks.harness.results import STORED, Result, Run

ROOT = STORED.parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLISHED_SUITES = ("operators", "models", "libraries", "scopes")


def stored_runs() -> list[Run]:
    """The GPU's runs come before the CPU's."""
    runs = [Run.load(path) for path in sorted(STORED.glob("*.json"))]
    return sorted(runs, key=lambda run: run.environment.cuda_version is None)


def updated(page: Path, runs: Sequence[Run]) -> str:
    """The text of ``page``, with the blocks of the suites of ``runs`` rewritten."""
    text = page.read_text()
    for suite in {run.suite for run in runs}:
        for name, write in importlib.import_module(f"benchmarks.{suite}.report").BLOCKS.items():
            before, begin, rest = text.partition(f"<!-- {name} -->\n")
            if begin:
                after = rest[rest.index(f"<!-- end of {name} -->") :]
                # The docs show every run that a block has text for, but the README quotes only the first.
                parts = [part for run in runs if run.suite == suite and (part := write(run))]
                shown = "\n\n".join(parts[: 1 if page.name == "README.md" else None])
                text = f"{before}{begin}{shown}\n{after}" if shown else text
    return text


def origin(run: Run) -> str:
    date = f" on {run.environment.date}" if run.environment.date else ""
    return f"{run.environment}. Measured{date} by `{re.sub(r' --json [^ ]+', '', run.command)}`."


def with_origin(write: Callable[[Run], str]) -> Callable[[Run], str]:
    """Puts the run's origin above a block, unless that is empty."""
    return lambda run: (text := write(run)) and f"{origin(run)}\n\n{text}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def time_cell(result: Result, name: str) -> str:
    return "failed" if name in result.errors else format_time(result.times_us.get(name))


def format_time(microseconds: float | None) -> str:
    if microseconds is None:
        return ""
    return f"{microseconds:,.0f}" if microseconds >= 1000 else f"{microseconds:.1f}"


def format_ratio(ratio: float | None) -> str:
    """Empty for None and for NaN."""
    return f"{ratio:.2f}" if ratio and ratio > 0 else ""


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    add = parser.add_argument
    add("json", nargs="*", type=Path, help="runs to show instead of their suites' stored runs")
    add("--page", type=Path, help="rewrite only this page, and put the operators' chart beside it")
    add("--chart", type=Path, help="where to put the operators' chart; default: docs/performance.png")
    arguments = parser.parse_args(argv)

    runs = [Run.load(path) for path in arguments.json] or stored_runs()
    if any(run.suite not in PUBLISHED_SUITES for run in runs):
        parser.error(f"the pages show only runs of these suites: {', '.join(PUBLISHED_SUITES)}")
    for page in [arguments.page] if arguments.page else PAGES:
        if (text := updated(page, runs)) != page.read_text():
            page.write_text(text)
            print(f"rewrote {page}")
    if operators := [run for run in runs if run.suite == "operators"]:
        # Imported here because only charts need matplotlib.
        from benchmarks.operators.charts import draw_cases

        beside = (arguments.page or ROOT / "docs" / "performance.md").with_suffix(".png")
        draw_cases(operators[0], arguments.chart or beside)
