"""The line of JSON that each question prints for a point. Scripts read these, so keys may only be added."""

from collections.abc import Sequence
from typing import Any

from benchmarks.harness.results import Result

Line = dict[str, Any]


def _times(result: Result, **renamed: str) -> Line:
    """A variant that failed has its error in place of its time."""
    outcomes = {name: round(time, 2) for name, time in result.times_us.items()} | result.errors
    return {f"{renamed.get(name, name)}_us": outcome for name, outcome in outcomes.items()}


def of_rerouting(result: Result) -> Line:
    case = result.case
    point = {"form": case.name, "dtype": case.dtype, "n": case.dims[0], "batch": case.batch}
    flags = {"backward": case.backward, "rerouted": result.group == "rerouted"}
    return point | flags | _times(result, eager="pytorch")


def of_overhead(result: Result) -> Line:
    return {"call": result.case.name} | _times(result, before="outside")


def of_fusion(result: Result, variants: Sequence[str]) -> Line:
    """A variant that --seconds left out has a null time."""
    case = result.case
    operator, model = case.name.split()
    point = {"operator": operator, "model": model, "dtype": case.dtype, "size": case.shape}
    untimed = {f"{variant}_us": None for variant in variants}
    return point | {"backward": case.backward} | untimed | _times(result)
