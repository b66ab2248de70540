"""Generates the tables and the chart of docs/performance.md from the JSON of one run."""

import argparse
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks.results import PEERS, TIE, Result, Run

BEGIN, END = "<!-- benchmarks:begin -->", "<!-- benchmarks:end -->"

_PAGE = Path(__file__).resolve().parent.parent / "docs" / "performance.md"

# Label, colour and marker, in the order of drawing.
SERIES = {
    "eager": ("eager PyTorch", "#8a8a8a", "s"),
    "compiled": ("torch.compile", "#e69f00", "^"),
    "mv": ("torch.mv", "#009e73", "D"),
    "cublas": ("cuBLAS", "#cc79a7", "v"),
    "glass": ("glass", "#0057b8", "o"),
}


def render(run: Run, chart: str) -> str:
    """The Markdown that goes between the markers."""
    sections = [
        f"{run.environment}. Measured on {run.environment.date} by `{run.command}`.",
        "\n".join(f"- {sentence}" for sentence in [*run.summary(), *_shortfalls(run)]),
        f"![Time over the memory floor for each case]({chart})",
        "Times are in microseconds. An empty cell is a peer that does not apply, or was not run.",
        markdown_table(
            ["operator", "dtype", "batch", "dims", "floor", "glass", "over floor", "target", *PEERS],
            map(_result_row, run.results),
            text_columns=2,
        ),
    ]
    if run.latencies:
        rows = (
            [row.call, row.mode, *map(format_time, (row.glass_us, row.pytorch_us, row.add_us))]
            for row in run.latencies
        )
        sections += [
            "Small calls, in microseconds a call. `x + x` is the least that any operator costs.",
            markdown_table(["call", "mode", "glass", "PyTorch", "`x + x`"], rows, text_columns=2),
        ]
    return "\n\n".join(section for section in sections if section)


def _shortfalls(run: Run) -> Iterator[str]:
    """The targets that are missed, and where each peer keeps up."""
    if missed := [(result, over) for result in run.results if (over := result.over_target or 0) > 1]:
        cases = (f"`{result.case}` by {over - 1:.{1 if over >= 1.001 else 2}%}" for result, over in missed)
        yield f"Targets missed: {', '.join(cases)}."
    for peer in PEERS:
        speedups = [(result, ratio) for result in run.results if (ratio := result.speedup(peer))]
        if not (close := [(result, ratio) for result, ratio in speedups if ratio < TIE]):
            continue
        operators = Counter(result.case.split()[0] for result, _ in close)
        best, share = min(close, key=lambda pair: pair[1])
        yield (
            f"{SERIES[peer][0]} is within {TIE - 1:.0%} of glass, or ahead, in {len(close)} of its "
            f"{len(speedups)} cases ({', '.join(f'{count} {name}' for name, count in operators.items())}). "
            f"At its best, `{best.case}`, it takes {share:.2f} of glass's time."
        )


def replace_between_markers(page: str, content: str) -> str:
    before, _, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise ValueError(f"the page needs a line {BEGIN} and, after it, a line {END}")
    return f"{before}{BEGIN}\n{content}\n{END}{after}"


def draw_chart(run: Run, path: Path) -> None:
    """A row for each case and a mark for each implementation, in two panels so that it fits a screen."""
    # Imported here because the tables alone do not need it.
    from matplotlib.figure import Figure

    results = [result for result in run.results if result.floor_us and result.times_us]
    rows = (len(results) + 1) // 2
    figure = Figure(figsize=(12, 1.5 + 0.17 * rows), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True)
    for panel, cases in zip(panels, (results[:rows], results[rows:]), strict=True):
        panel.axvline(1, color="black", linewidth=0.8)
        for name, (label, color, marker) in SERIES.items():
            if any(name in result.times_us for result in results):
                ratios = [result.floors_taken(name) for result in cases]
                panel.scatter(ratios, range(len(cases)), 20, color, marker=marker, label=label, zorder=2)
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter("{x:g}")
        panel.set_xlabel("time over the memory floor (lower is better)")
        panel.set_yticks(range(len(cases)), [result.case for result in cases], fontsize=8)
        panel.set_ylim(rows - 0.5, -0.5)
        panel.grid(color="#e6e6e6")
    figure.suptitle(f"{run.environment.device}, PyTorch {run.environment.torch_version}")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=120)


def _result_row(result: Result) -> list[str]:
    operator, dtype, batch, dims, *variants = result.case.split()
    glass, *peers = (
        "failed" if name in result.errors else format_time(result.times_us.get(name))
        for name in ("glass", *PEERS)
    )
    ratios = (
        "" if ratio is None else f"{ratio:.2f}" for ratio in (result.over_floor, result.target_over_floor)
    )
    name = " ".join([operator, *variants])
    return [name, dtype, f"{int(batch):,}", dims, format_time(result.floor_us), glass, *ratios, *peers]


def format_time(microseconds: float | None) -> str:
    if microseconds is None:
        return ""
    return f"{microseconds:,.0f}" if microseconds >= 1000 else f"{microseconds:.1f}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("json", type=Path, help="written by python -m benchmarks --json")
    parser.add_argument("--page", type=Path, default=_PAGE, help="default: docs/performance.md")
    parser.add_argument("--chart", type=Path, help="default: the page's name, with .png")
    arguments = parser.parse_args()
    page: Path = arguments.page
    chart: Path = arguments.chart or page.with_suffix(".png")

    run = Run.load(arguments.json)
    text = replace_between_markers(page.read_text(), render(run, os.path.relpath(chart, page.parent)))
    draw_chart(run, chart)
    page.write_text(text)


if __name__ == "__main__":
    main()
