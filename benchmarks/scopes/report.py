"""Writes the tables of docs/device-headers.md."""

from benchmarks.harness.report import origin, table
from benchmarks.harness.results import Result, Run


def tables(run: Run) -> str:
    return "\n\n".join([origin(run), _table(run, "gemv"), _table(run, "trsv")])


def _table(run: Run, routine: str) -> str:
    """A row for each scope and way of reaching memory, and a column for each size."""
    results = [result for result in run.results if result.case.name == routine]
    names = dict.fromkeys(name for result in results for name in result.times_us)
    first, *sizes = (str(result.case.dims[0]) for result in results)
    rows = ([*name.split(", "), *(_cell(result, name) for result in results)] for name in names)
    return table([f"`{routine}`", "access", f"n = {first}", *sizes], rows, text_columns=2)


def _cell(result: Result, name: str) -> str:
    """The time over the floor, in bold if it is the best at this size."""
    if name not in result.times_us:
        return ""
    ratio, best = f"{result.over_floor(name):.2f}", f"{min(map(result.over_floor, result.times_us)):.2f}"
    return f"**{ratio}**" if ratio == best else ratio


BLOCKS = {"scope tables": tables}
