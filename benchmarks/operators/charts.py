"""Draws the time over the memory floor, for the usual cases and for the sweep."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from benchmarks.harness.results import Result, Run
from benchmarks.operators.report import LABELS

# The colour and marker of each implementation, in the order of drawing.
_STYLES = {
    "eager": ("#8a8a8a", "s"),
    "compiled": ("#e69f00", "^"),
    "mv": ("#009e73", "D"),
    "cublas": ("#cc79a7", "v"),
    "glass": ("#0057b8", "o"),
}
_AXIS_LABEL = "time over the memory floor (lower is better)"
_SWEEP_COLUMNS = 4


def draw_cases(run: Run, path: Path) -> None:
    """A row for each case and a mark for each implementation, in two panels so that it fits a screen."""
    results = [result for result in run.results if result.floor_us and result.times_us]
    rows = (len(results) + 1) // 2
    figure = Figure(figsize=(12, 1.5 + 0.17 * rows), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True)
    for panel, cases in zip(panels, (results[:rows], results[rows:]), strict=True):
        panel.axvline(1, color="black", linewidth=0.8)
        for name, (color, marker) in _STYLES.items():
            if any(name in result.times_us for result in results):
                ratios, label = [result.over_floor(name) for result in cases], LABELS.get(name, name)
                panel.scatter(ratios, range(len(cases)), 20, color, marker=marker, label=label, zorder=2)
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter("{x:g}")
        panel.set_xlabel(_AXIS_LABEL)
        panel.set_yticks(range(len(cases)), [str(result.case) for result in cases], fontsize=8)
        panel.set_ylim(rows - 0.5, -0.5)
    _save(figure, run, path)


def draw_sweep(run: Run, loses: Callable[[Result], bool], path: Path) -> None:
    """A panel for each operator, with the time over the floor against n."""
    if not (operators := dict.fromkeys(result.case.name for result in run.group("n"))):
        raise ValueError("the chart needs points of the axis n")
    columns = min(len(operators), _SWEEP_COLUMNS)
    rows = math.ceil(len(operators) / columns)
    figure = Figure(figsize=(max(3.4 * columns, 8), 1.2 + 2.4 * rows), layout="constrained")
    for index, operator in enumerate(operators, start=1):
        panel = figure.add_subplot(rows, columns, index, title=operator, xlabel="n")
        results = [result for result in run.group("n") if result.case.name == operator]
        panel.axhline(1, color="black", linewidth=0.8)
        for name in "eager", "glass":
            _plot(panel, results, name, color=_STYLES[name][0], linewidth=1.2, label=LABELS.get(name, name))
        losses = list(filter(loses, results))
        _plot(panel, losses, "glass", marker="o", ms=3, linewidth=0, color="#d55e00", label="glass loses")
        panel.loglog(base=2)
        for axis in panel.xaxis, panel.yaxis:
            axis.set_major_formatter("{x:,.10g}")
            axis.set_minor_formatter(NullFormatter())
    figure.supylabel(_AXIS_LABEL, fontsize="medium")
    _save(figure, run, path, ": n x n, float32")


def _plot(panel: Axes, results: list[Result], name: str, **style: Any) -> None:
    panel.plot([each.case.dims[0] for each in results], [each.over_floor(name) for each in results], **style)


def _save(figure: Figure, run: Run, path: Path, subject: str = "") -> None:
    for panel in figure.axes:
        panel.grid(color="#e6e6e6")
    figure.suptitle(f"{run.environment.device}, PyTorch {run.environment.versions['PyTorch']}{subject}")
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(_STYLES), frameon=False)
    figure.savefig(path, dpi=120)
