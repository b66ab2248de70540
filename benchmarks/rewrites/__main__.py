"""Measures the rewrites, and prints one line of JSON for each point. Times are in microseconds.

rerouting  a call outside accelerate() and inside it, by the wall clock; one that the table would leave
           to PyTorch is forced through our operator
overhead   what accelerate() adds to a call that stays with PyTorch
fusion     compiled models whose product is opaque, lowered for Inductor to fuse, or plain PyTorch
"""

import argparse
import itertools
import json
import math
import os

import torch

from benchmarks.rewrites import fusion, rerouting
from benchmarks.rewrites.calls import DTYPES


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.rewrites", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("question", choices=["rerouting", "overhead", "fusion"])
    add("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--dtype", nargs="+", choices=DTYPES, default=list(DTYPES))
    add(
        "--only",
        nargs="+",
        default=[""],
        metavar="TEXT",
        help="forms, or 'operator model', that contain TEXT",
    )
    add("--rerouted", action="store_true", help="only the points that the table lets through")
    add("--variant", nargs="+", choices=fusion.VARIANTS, default=["glass", "opaque", "sum"], help="of fusion")
    add("--processes", type=int, default=min(len(os.sched_getaffinity(0)), 16), help="that compile")
    add("--seconds", type=float, default=math.inf, help="after which no more models are compiled")
    arguments = parser.parse_args()
    device = torch.device(arguments.device)

    def is_wanted(name: str) -> bool:
        return any(text in name for text in arguments.only)

    if arguments.question == "rerouting":
        points = rerouting.measure(
            device, list(filter(is_wanted, rerouting.FORMS)), arguments.dtype, arguments.rerouted
        )
    elif arguments.question == "overhead":
        points = rerouting.measure_overhead(device)
    else:
        cases = [
            c for c in fusion.CASES if c.dtype in arguments.dtype and is_wanted(f"{c.operator} {c.model}")
        ]
        points = fusion.measure(
            device, list(itertools.product(cases, arguments.variant)), arguments.processes, arguments.seconds
        )
    for point in points:
        rounded = {
            key: round(value, 2) if isinstance(value, float) else value for key, value in point.items()
        }
        print(json.dumps(rounded), flush=True)


if __name__ == "__main__":
    main()
