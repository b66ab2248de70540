"""Times the scopes of the device headers, and writes the tables of docs/device-headers.md."""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
INCLUDE = ROOT / "glass_torch" / "include"
PAGE = ROOT / "docs" / "device-headers.md"
TABLES = re.compile(r"(?<=<!-- scope tables -->\n).*(?=<!-- end of scope tables -->)", re.DOTALL)


def build(arch: str) -> Path:
    """Compiles the benchmark, unless build/scopes/ holds it for these sources and this architecture."""
    sources = [*sorted(INCLUDE.rglob("*.cuh")), *sorted(HERE.glob("*.cu*"))]
    key = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    program = ROOT / "build" / "scopes" / f"{arch}-{key}"
    if not program.exists():
        shutil.rmtree(program.parent, ignore_errors=True)
        program.parent.mkdir(parents=True)
        nvcc = shutil.which("nvcc") or f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin/nvcc"
        flags = ["-std=c++17", "-O2", f"-arch={arch}", f"-I{INCLUDE}"]
        subprocess.run([nvcc, *flags, str(HERE / "main.cu"), "-o", str(program)], check=True)
    return program


def table(routine: str, results: list[dict[str, Any]]) -> str:
    """A row for each scope and way of reaching memory, with the best time of each size in bold."""
    rows: dict[tuple[str, str], dict[int, float]] = {}
    for result in results:
        if result["routine"] == routine:
            ratio = round(result["microseconds"] / result["floor_microseconds"], 2)
            rows.setdefault((result["scope"], result["access"]), {})[result["n"]] = ratio
    sizes = sorted({n for row in rows.values() for n in row})
    best = {n: min(row[n] for row in rows.values() if n in row) for n in sizes}

    def cell(row: dict[int, float], n: int) -> str:
        if n not in row:
            return ""
        return f"**{row[n]:.2f}**" if row[n] == best[n] else f"{row[n]:.2f}"

    lines = [[f"`{routine}`", "access", f"n = {sizes[0]}", *map(str, sizes[1:])]]
    lines.append(["---", "---", *["---:"] * len(sizes)])
    lines += [[*labels, *(cell(row, n) for n in sizes)] for labels, row in rows.items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def render(run: dict[str, Any]) -> str:
    """The run as Markdown. A time is worthless if its result was wrong, so that ends the program."""
    if wrong := [result for result in run["results"] if not result["correct"]]:
        sys.exit("Wrong results:\n" + "\n".join(map(str, wrong)))
    machine = f"{run['device']}, CUDA {run['cuda']}, copying at {run['terabytes_per_second']:.2f} TB/s.\n"
    return "\n".join([machine, table("gemv", run["results"]), table("trsv", run["results"])])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scopes", description=__doc__)
    parser.add_argument(
        "action", choices=["build", "run", "docs"], help="compile only, measure, or write the tables"
    )
    parser.add_argument("--arch", default="native", help="nvcc's -arch, such as sm_90")
    parser.add_argument(
        "--json", type=Path, default=HERE / "results.json", help="written by run, read by docs"
    )
    arguments = parser.parse_args()

    if arguments.action == "build":
        print(build(arguments.arch))
    elif arguments.action == "run":
        output = subprocess.run([build(arguments.arch)], stdout=subprocess.PIPE, text=True, check=True).stdout
        arguments.json.write_text(output)
        print(render(json.loads(output)))
    else:
        tables = render(json.loads(arguments.json.read_text()))
        PAGE.write_text(TABLES.sub(lambda _: tables, PAGE.read_text()))


if __name__ == "__main__":
    main()
