"""What the suites' commands share: the common flags, and the recording of a run."""

import argparse
import datetime
import platform
import re
import shlex
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import torch
from tqdm import tqdm

import glass_torch
from benchmarks.harness.results import Environment, Result, Run

# Saving thousands of results takes longer than measuring one.
_SAVE_INTERVAL_S = 3


class Command(argparse.ArgumentParser):
    """Parses a suite's command line, which has --device and --json, and then records its run."""

    def __init__(self, suite: str, description: str | None, epilog: str | None = None) -> None:
        program = "python -m benchmarks" + ("" if suite == "operators" else f".{suite}")
        super().__init__(program, None, description, epilog, [], argparse.RawDescriptionHelpFormatter)
        self.suite = suite
        default = "cuda" if torch.cuda.is_available() else "cpu"
        self.add_argument("--device", choices=["cpu", "cuda"], default=default)
        self.add_argument("--json", type=Path, metavar="FILE", help="save the run while it is in progress")

    def parse(self, argv: list[str]) -> argparse.Namespace:
        self._line = f"{self.prog} {shlex.join(argv)}".strip()
        self._arguments = self.parse_args(argv)
        self._arguments.device = torch.device(self._arguments.device)
        return self._arguments

    def record(self, environment: Environment, results: Iterable[Result], quiet: bool = False) -> Run:
        """Prints and saves the results as they arrive, so that a run that is cut short keeps them."""
        run, path, next_save = Run(self.suite, self._line, environment), self._arguments.json, 0.0
        if not quiet:
            print(environment, flush=True)
        try:
            for result in results:
                run.results.append(result)
                if not quiet:
                    tqdm.write(str(result))
                    sys.stdout.flush()
                if path and time.monotonic() >= next_save:
                    run.save(path)
                    next_save = time.monotonic() + _SAVE_INTERVAL_S
        finally:
            if path:
                run.save(path)
        return run


def describe(device: torch.device, bandwidth_bytes_per_s: float | None = None) -> Environment:
    on_gpu = device.type == "cuda"
    return Environment(
        torch.cuda.get_device_name(device) if on_gpu else _processor_name(),
        torch.version.cuda if on_gpu else None,
        bandwidth_bytes_per_s,
        torch.get_num_threads(),
        {
            "glass_torch": glass_torch.__version__,
            "PyTorch": str(torch.__version__),
            "Python": platform.python_version(),
        },
        datetime.date.today().isoformat(),
    )


def _processor_name() -> str:
    match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return match[1] if match else platform.machine()
