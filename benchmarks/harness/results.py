"""The result format of every suite, in memory and as JSON."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmarks.harness.case import Case
from benchmarks.harness.upgrade import Json, upgraded

STORED = Path(__file__).resolve().parents[1] / "results"
# Two times within this ratio of each other count as a tie.
TIE = 1.05


@dataclass
class Result:
    """One case. ``times_us`` and ``errors`` are keyed by implementation, such as ``glass`` or ``eager``."""

    case: Case
    group: str | None = None  # The part of its suite that the case belongs to, such as an axis of the sweep.
    floor_us: float | None = None
    target_over_floor: float | None = None
    times_us: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    def over_floor(self, name: str = "glass") -> float:
        """NaN if the time or the floor is missing, so that a chart leaves the point out."""
        return self.times_us.get(name, math.nan) / (self.floor_us or math.nan)

    def over_target(self) -> float:
        return self.over_floor() / (self.target_over_floor or math.nan)

    def speedup(self, *peers: str) -> float | None:
        """How many times as fast glass is as the fastest of the ``peers`` that were timed."""
        times = [self.times_us[peer] for peer in peers if peer in self.times_us]
        return min(times) / self.times_us["glass"] if times and "glass" in self.times_us else None

    def __str__(self) -> str:
        ratios = {"floor": self.over_floor(), "target": self.over_target()}
        parts = [f"{self.case}, {self.group}" if self.group else str(self.case)]
        parts += [f"{ratio:.2f}x {name}" for name, ratio in ratios.items() if not math.isnan(ratio)]
        parts += [f"{name} {time:.1f} us" for name, time in self.times_us.items()]
        parts += [f"{name} FAILED: {error[:160]}" for name, error in self.errors.items()]
        return "  ".join([parts[0].ljust(42), *parts[1:]])


@dataclass
class Environment:
    device: str
    cuda_version: str | None
    bandwidth_bytes_per_s: float | None = None  # of a large copy, in the suites that have a floor
    threads: int | None = None
    versions: dict[str, str] = field(default_factory=dict)
    date: str | None = None

    def __str__(self) -> str:
        parts = [self.device, f"CUDA {self.cuda_version}" if self.cuda_version else f"{self.threads} threads"]
        if self.bandwidth_bytes_per_s:
            parts.append(f"copying at {self.bandwidth_bytes_per_s / 1e9:.0f} GB/s")
        return ", ".join([*parts, *(f"{name} {version}" for name, version in self.versions.items())])


@dataclass
class Run:
    suite: str
    command: str
    environment: Environment
    results: list[Result] = field(default_factory=list)

    def group(self, name: str | None) -> list[Result]:
        return [result for result in self.results if result.group == name]

    def failures(self) -> int:
        return sum("glass" in result.errors for result in self.results)

    def save(self, path: Path) -> None:
        results = [vars(result) | {"case": str(result.case)} for result in self.results]
        data = vars(self) | {"environment": asdict(self.environment), "results": results}
        # The file is replaced by renaming, so that a run that is killed here keeps what it saved before.
        draft = path.with_name(f"{path.name}.part")
        draft.write_text(json.dumps(data, indent=1) + "\n")
        draft.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Run":
        data = json.loads(path.read_text())
        return cls.from_json(data if "suite" in data else upgraded(data))

    @classmethod
    def from_json(cls, data: Json) -> "Run":
        results = [Result(**result | {"case": Case.parse(result["case"])}) for result in data["results"]]
        return cls(data["suite"], data["command"], Environment(**data["environment"]), results)
