"""Runs ninja for PyTorch's BuildExtension, which would print every command in full."""

import os
import re
import subprocess

_FINISHED = re.compile(r"(\[\d+/\d+, \d+)\S* s\] .* -c (?:\S*/)?((?:csrc|generated)/\S+) .*")


def run_ninja(build_directory: str, verbose: bool, error_prefix: str) -> None:
    jobs = os.environ.get("MAX_JOBS") or str(len(os.sched_getaffinity(0)))
    environment = os.environ | {"NINJA_STATUS": "[%f/%t, %e s] "}
    with subprocess.Popen(
        ["ninja", "-j", jobs], cwd=build_directory, env=environment, stdout=subprocess.PIPE, text=True
    ) as ninja:
        for line in ninja.stdout or ():
            print(_FINISHED.sub(r"\1 s] compiled \2", line), end="", flush=True)
    if ninja.returncode != 0:
        raise RuntimeError(error_prefix)
