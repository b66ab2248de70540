"""Measures what rerouting and the lowering for Inductor gain, and what accelerate() costs.

It prints one line of JSON for each point. Times are in microseconds.

rerouting  a call outside accelerate() and inside it, by the wall clock; a call that the table would leave
           to PyTorch is forced through our operator
overhead   what accelerate() adds to a call that stays with PyTorch
fusion     compiled models whose product is opaque, lowered for Inductor to fuse, or plain PyTorch
"""

import json
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.harness.command import Command, describe
from benchmarks.harness.results import Result
from benchmarks.rewrites import fusion, lines, rerouting

_DTYPES = ["f32", "f64", "bf16", "f16"]


def main(argv: list[str]) -> None:
    command = Command("rewrites", __doc__)
    add = command.add_argument
    add("question", choices=["rerouting", "overhead", "fusion"])
    add("--dtype", nargs="+", choices=_DTYPES, default=_DTYPES)
    add("--only", nargs="+", default=[""], metavar="TEXT", help="the cases whose name contains TEXT")
    add("--rerouted", action="store_true", help="only the points that the table lets through")
    add("--variant", nargs="+", choices=fusion.VARIANTS, default=["glass", "opaque", "sum"], help="of fusion")
    add("--processes", type=int, help="that compile the models of fusion; default: one for each core")
    add("--seconds", type=float, default=math.inf, help="after which no more models are compiled")
    arguments = command.parse(argv)
    device = arguments.device

    def is_wanted(name: str) -> bool:
        return any(text in name for text in arguments.only)

    line_of: Callable[[Result], lines.Line]
    if arguments.question == "rerouting":
        forms = list(filter(is_wanted, rerouting.FORMS))
        results = rerouting.measure(device, forms, arguments.dtype, arguments.rerouted)
        line_of = lines.of_rerouting
    elif arguments.question == "overhead":
        results = rerouting.measure_overhead(device)
        line_of = lines.of_overhead
    else:
        cases = [case for case in fusion.CASES if case.dtype in arguments.dtype and is_wanted(case.name)]
        results = fusion.measure(device, cases, arguments.variant, arguments.processes, arguments.seconds)
        line_of = partial(lines.of_fusion, variants=arguments.variant)

    def printed() -> Iterator[Result]:
        for result in results:
            print(json.dumps(line_of(result)), flush=True)
            yield result

    command.record(describe(device), printed(), quiet=True)


if __name__ == "__main__":
    main(sys.argv[1:])
