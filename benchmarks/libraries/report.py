"""Generates the tables of docs/libraries.md from the JSON of a run on each device."""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

from benchmarks.report import markdown_table, replace_between_markers
from benchmarks.results import Environment

PAGE = Path(__file__).resolve().parents[2] / "docs" / "libraries.md"
SIZES = ("large", "small")


def speedup(result: dict[str, Any], size: str) -> float:
    times = result[size]["times_us"]
    return times["pytorch"] / times["glass"]


def mean_speedup(run: dict[str, Any], size: str) -> float:
    return statistics.geometric_mean(speedup(result, size) for result in run["results"])


def render(run: dict[str, Any]) -> str:
    header, rows, means = ["workload", "library"], [], ["**geometric mean**", ""]
    for size in SIZES:
        header += [f"{size} batch", "PyTorch, ms", "speed-up"]
        means += ["", "", f"**{mean_speedup(run, size):.2f}**"]
    for result in run["results"]:
        rows.append([f"`{result['workload']}`", result["library"]])
        for size in SIZES:
            milliseconds = result[size]["times_us"]["pytorch"] / 1000
            rows[-1] += [f"{result[size]['batch']:,}", f"{milliseconds:.2f}", f"{speedup(result, size):.2f}"]
    environment = Environment(**run["environment"])
    origin = f"{environment}. Measured on {environment.date} by `{run['command']}`."
    return f"{origin}\n\n{markdown_table(header, [*rows, means], text_columns=2)}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.libraries.report", description=__doc__)
    parser.add_argument("json", nargs="+", type=Path, help="written by python -m benchmarks.libraries --json")
    tables = [render(json.loads(path.read_text())) for path in parser.parse_args().json]
    PAGE.write_text(replace_between_markers(PAGE.read_text(), "\n\n".join(tables)))


if __name__ == "__main__":
    main()
