"""The stored form of a run of the models or of the libraries."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from benchmarks.measure import describe_environment


def record_run(
    module: str, argv: Sequence[str], device: torch.device, results: Sequence[Any], path: Path | None
) -> dict[str, Any]:
    """Returns the results with their command and environment, and saves that to ``path`` if there is one."""
    run = {
        "command": shlex.join(["python", "-m", module, *argv]),
        "environment": asdict(describe_environment(device)),
        "results": results,
    }
    if path:
        path.write_text(json.dumps(run, indent=1) + "\n")
    return run
