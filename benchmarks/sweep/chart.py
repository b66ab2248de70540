"""Draws time over the floor against n, a panel for each operator."""

import math
from collections import defaultdict
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from benchmarks.case import Case
from benchmarks.report import SERIES
from benchmarks.results import Result, Run
from benchmarks.sweep.findings import loses

_COLUMNS = 4


def draw_chart(run: Run, path: Path) -> None:
    curves = defaultdict(list)
    for result in run.results:
        if result.axis == "n":
            curves[Case.parse(result.case).operator].append(result)
    if not curves:
        raise ValueError("the chart needs points of the axis n")

    columns = min(len(curves), _COLUMNS)
    rows = math.ceil(len(curves) / columns)
    figure = Figure(figsize=(max(3.4 * columns, 8), 1.2 + 2.4 * rows), layout="constrained")
    for index, (operator, results) in enumerate(curves.items(), start=1):
        panel = figure.add_subplot(rows, columns, index, title=operator, xlabel="n")
        _draw_panel(panel, results)
    figure.suptitle(f"{run.environment.device}, PyTorch {run.environment.torch_version}: n x n, float32")
    figure.supylabel("time over the memory floor (lower is better)", fontsize="medium")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=120)


def _draw_panel(panel: Axes, results: list[Result]) -> None:
    panel.axhline(1, color="black", linewidth=0.8)
    for name in "eager", "glass":
        label, color, _ = SERIES[name]
        panel.plot(*_curve(results, name), color=color, linewidth=1.2, label=label)
    losses = _curve(list(filter(loses, results)), "glass")
    panel.plot(*losses, "o", color="#d55e00", markersize=3, label="glass loses")
    panel.set_xscale("log", base=2)
    panel.set_yscale("log", base=2)
    for axis in panel.xaxis, panel.yaxis:
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
    panel.grid(color="#e6e6e6")


def _curve(results: list[Result], name: str) -> tuple[list[int], list[float]]:
    orders = [Case.parse(result.case).dims[0] for result in results]
    return orders, [result.floors_taken(name) for result in results]
