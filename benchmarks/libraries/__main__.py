"""Times steps of public libraries outside accelerate() and inside it, checking the results first.

The libraries are an optional extra: pip install --no-build-isolation ".[libraries]"
"""

import argparse
import sys
from importlib import metadata
from pathlib import Path

import torch

from benchmarks.libraries.measure import measure, profile
from benchmarks.libraries.report import SIZES, render
from benchmarks.libraries.workloads import WORKLOADS, Step
from benchmarks.runs import record_run


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.libraries", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--workload", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="default: all")
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--profile", action="store_true", help="list the slowest operators at the large batch")
    add("--json", type=Path, metavar="FILE", help="save the run, for python -m benchmarks.libraries.report")
    arguments = parser.parse_args(argv)
    device = torch.device(arguments.device)
    try:
        versions = {name: metadata.version(WORKLOADS[name].package) for name in arguments.workload}
    except metadata.PackageNotFoundError as error:
        parser.error(f'{error.name} is not installed: pip install --no-build-isolation ".[libraries]"')

    def build(name: str, size: str) -> Step:
        torch.manual_seed(0)
        return WORKLOADS[name].build(WORKLOADS[name].batch(size, device), device)

    results = []
    for name, version in versions.items():
        workload = WORKLOADS[name]
        times = {
            size: {"batch": workload.batch(size, device), "times_us": measure(build(name, size), device)}
            for size in SIZES
        }
        results.append({"workload": name, "library": f"{workload.package} {version}", **times})
    run = record_run("benchmarks.libraries", argv, device, results, arguments.json)
    print(render(run), flush=True)

    # Last, because a process launches kernels more slowly once the profiler has run in it.
    for name in arguments.workload if arguments.profile else ():
        print(f"\n{name}\n{profile(build(name, 'large'), device)}")


if __name__ == "__main__":
    main(sys.argv[1:])
