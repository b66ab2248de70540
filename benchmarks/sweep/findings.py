"""Tells where glass fails or loses in a sweep."""

from collections.abc import Iterator, Sequence

from benchmarks.results import TIE, Result

# This must be exceeded as well as TIE, which of a small call is noise.
_MARGIN_US = 1.0


def loses(result: Result) -> bool:
    if not {"glass", "eager"} <= result.times_us.keys():
        return False
    glass, eager = result.times_us["glass"], result.times_us["eager"]
    return glass > max(eager * TIE, eager + _MARGIN_US)


def findings(results: Sequence[Result]) -> Iterator[str]:
    """A line for each loss, the worst first, then for each failure, and then the totals."""
    losses = sorted(filter(loses, results), key=lambda result: result.speedup("eager") or 0)
    width = max((len(result.case) for result in losses), default=0)
    for result in losses:
        glass, eager = result.times_us["glass"], result.times_us["eager"]
        times = f"glass {glass:8.1f} us  eager {eager:8.1f} us  {glass / eager:5.2f}x"
        yield f"{result.axis:<10} {result.case:<{width}}  {times}"
    for result in results:
        for name, error in result.errors.items():
            yield f"{result.axis:<10} {result.case}  {name} FAILED: {error}"

    failed, unopposed = (sum(name in result.errors for result in results) for name in ("glass", "eager"))
    yield (
        f"Of {len(results)} points, glass is more than {TIE - 1:.0%} and {_MARGIN_US:g} us behind "
        f"eager PyTorch at {len(losses)} and fails at {failed}. Eager PyTorch fails at {unopposed}."
    )
