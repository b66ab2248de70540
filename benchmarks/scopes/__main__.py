"""Times the scopes of the device headers, and writes the tables of docs/device-headers.md."""

import argparse
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.harness import report
from benchmarks.harness.results import STORED, Run
from benchmarks.harness.upgrade import of_scopes
from benchmarks.scopes.report import tables

HERE = Path(__file__).parent
INCLUDE = report.ROOT / "glass_torch" / "include"


def build(arch: str) -> Path:
    """Compiles the benchmark, unless build/scopes/ holds it for these sources and this architecture."""
    sources = [*sorted(INCLUDE.rglob("*.cuh")), *sorted(HERE.glob("*.cu*"))]
    key = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    program = report.ROOT / "build" / "scopes" / f"{arch}-{key}"
    if not program.exists():
        shutil.rmtree(program.parent, ignore_errors=True)
        program.parent.mkdir(parents=True)
        nvcc = shutil.which("nvcc") or f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin/nvcc"
        flags = ["-std=c++17", "-O2", f"-arch={arch}", f"-I{INCLUDE}"]
        subprocess.run([nvcc, *flags, str(HERE / "main.cu"), "-o", str(program)], check=True)
    return program


def as_run(output: dict[str, Any], command: str) -> Run:
    """Converts what main.cu prints. One wrong result ends the program, so that no time is published."""
    if wrong := [row for row in output["results"] if not row["correct"]]:
        sys.exit("Wrong results:\n" + "\n".join(map(str, wrong)))
    return Run.from_json(of_scopes(output, command))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scopes", description=__doc__)
    add = parser.add_argument
    add("action", choices=["build", "run", "docs"], help="compile only, measure, or write the tables")
    add("--arch", default="native", help="nvcc's -arch, such as sm_90")
    add("--json", type=Path, default=STORED / "scopes-gpu.json", help="written by run, read by docs")
    arguments = parser.parse_args()

    if arguments.action == "build":
        print(build(arguments.arch))
    elif arguments.action == "run":
        output = subprocess.run([build(arguments.arch)], stdout=subprocess.PIPE, text=True, check=True).stdout
        run = as_run(json.loads(output), f"{parser.prog} {shlex.join(sys.argv[1:])}")
        run.save(arguments.json)
        print(tables(run))
    else:
        report.main([str(arguments.json)])


if __name__ == "__main__":
    main()
