"""Times glass beside eager PyTorch, torch.compile, cuBLAS and the memory floor, checking each result first.

The floor is the bytes that a case must move, over the bandwidth of a large copy in the same run.
With nothing selected, every case of benchmarks/cases.csv is run and then, unless --peers is none,
the small calls.
"""

import argparse
import shlex
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import torch
from tqdm import tqdm

from benchmarks.case import DTYPES, VARIANTS, Case, read_targets
from benchmarks.latency import measure_latencies
from benchmarks.measure import describe_environment
from benchmarks.precompile import precompiled
from benchmarks.results import PEERS, Result, Run
from benchmarks.worker import Worker, WorkerError
from benchmarks.workloads import WORKLOADS, workload_of

_CPU_SCALE = 16
_LONGEST_ERROR = 160


def main(argv: list[str]) -> int:
    arguments = _parse(argv)
    device, peers = arguments.device, arguments.peers
    cases = _select_cases(arguments)
    targets = {target.case: target.over_floor for target in read_targets()} if device.type == "cuda" else {}

    with ExitStack() as stack:
        worker = stack.enter_context(closing(Worker(arguments.timeout)))
        if "compiled" in peers:
            stack.enter_context(precompiled(cases, device, worker))
        run = Run(
            shlex.join(["python", "-m", "benchmarks", *argv]), worker.call(describe_environment, device)
        )
        print(run.environment, flush=True)

        width = max((len(str(case)) for case in cases), default=0)
        for case in tqdm(cases, "timing", leave=False, disable=None):
            result = worker.measure(case, device, peers)
            result.target_over_floor = targets.get(case)
            run.results.append(result)
            tqdm.write(_format_result(result, width))
            sys.stdout.flush()
            # After every case, so that a run that is cut short still leaves its figures.
            if arguments.json:
                run.save(arguments.json)

        failed = any("glass" in result.errors for result in run.results)
        if arguments.latency:
            try:
                run.latencies = worker.call(measure_latencies, device)
            except WorkerError as error:
                print(f"small calls FAILED: {error}")
                failed = True

    for row in run.latencies:
        times = f"glass {row.glass_us:6.1f} us  PyTorch {row.pytorch_us:6.1f}  x + x {row.add_us:6.1f}"
        print(f"{row.call} {row.mode:<15}  {times}")
    for sentence in run.summary():
        print(sentence)
    if arguments.json:
        run.save(arguments.json)
    return int(failed)


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=_explain_cases(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--operator", nargs="+", choices=WORKLOADS, metavar="NAME", help="the table's cases of these")
    add("--case", nargs="+", type=_parse_case, default=[], help="cases of your own; see below")
    add("--latency", action="store_true", help="the small calls")
    add("--peers", nargs="+", choices=[*PEERS, "none"], default=PEERS, help="default: all")
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add(
        "--scale", type=int, metavar="N", help=f"shrink the table's cases N times (CPU default: {_CPU_SCALE})"
    )
    add("--timeout", type=float, default=60, metavar="S", help="give a case up after S seconds (60)")
    add("--json", type=Path, metavar="FILE", help="save the run, for python -m benchmarks.report")
    arguments = parser.parse_args(argv)

    if arguments.scale is None:
        arguments.scale = _CPU_SCALE if arguments.device == "cpu" else 1
    if arguments.scale < 1:
        parser.error("--scale must be at least 1")
    arguments.device = torch.device(arguments.device)
    arguments.peers = [peer for peer in arguments.peers if peer != "none"]
    if not (arguments.operator or arguments.case or arguments.latency):
        arguments.operator = list(WORKLOADS)
        arguments.latency = bool(arguments.peers)
    return arguments


def _parse_case(text: str) -> Case:
    try:
        return workload_of(Case.parse(text)).case
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _explain_cases() -> str:
    return "\n".join(
        [
            "A case is 'OPERATOR DTYPE BATCH DIMS [VARIANT ...]', as in 'trsv f32 auto 7x7 upper backward'.",
            f"DTYPE is one of {', '.join(DTYPES)}. BATCH is a number, or auto for 256 MB of matrices.",
            "\noperators and their dims:",
            *(f"  {name:<16} {workload.__doc__}" for name, workload in WORKLOADS.items()),
            "\nvariants:",
            *(f"  {name:<16} {meaning}" for name, meaning in VARIANTS.items()),
        ]
    )


def _select_cases(arguments: argparse.Namespace) -> list[Case]:
    table = [target.case for target in read_targets() if target.case.operator in (arguments.operator or ())]
    return [case.scaled_down(arguments.scale) for case in table] + arguments.case


def _format_result(result: Result, width: int) -> str:
    parts = [f"{result.case:<{width}}"]
    if result.over_floor is not None:
        parts.append(f"{result.times_us['glass']:7.1f} us {result.over_floor:5.2f}x floor")
    if result.over_target is not None:
        parts.append(f"{result.over_target:5.2f}x target")
    parts += [f" {peer} {result.times_us[peer]:.1f}" for peer in PEERS if peer in result.times_us]
    parts += [f" {name} FAILED: {error[:_LONGEST_ERROR]}" for name, error in result.errors.items()]
    return " ".join(parts)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
