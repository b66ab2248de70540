"""What a run measures, and its JSON form."""

import json
import math
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

PEERS = ("eager", "compiled", "mv", "cublas")
# What takes less than this multiple of another's time is not clearly behind it.
TIE = 1.05


@dataclass
class Result:
    """One case. ``times_us`` and ``errors`` are keyed by ``glass`` or the name of a peer."""

    case: str
    floor_us: float | None = None
    target_over_floor: float | None = None
    times_us: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    axis: str | None = None  # of the sweep

    @property
    def over_floor(self) -> float | None:
        if self.floor_us is None or "glass" not in self.times_us:
            return None
        return self.times_us["glass"] / self.floor_us

    @property
    def over_target(self) -> float | None:
        if self.over_floor is None or self.target_over_floor is None:
            return None
        return self.over_floor / self.target_over_floor

    def floors_taken(self, name: str) -> float:
        """Any implementation's time over the floor, for charts: NaN, which is not drawn, if it has none."""
        return self.times_us.get(name, math.nan) / (self.floor_us or math.nan)

    def speedup(self, *peers: str) -> float | None:
        """How many times faster glass is than the fastest of ``peers``."""
        times = [self.times_us[peer] for peer in peers if peer in self.times_us]
        return min(times) / self.times_us["glass"] if times and "glass" in self.times_us else None


@dataclass
class Latency:
    """One small call, beside PyTorch's way to make it."""

    call: str
    mode: str
    glass_us: float
    pytorch_us: float
    add_us: float


@dataclass
class Environment:
    device: str
    bandwidth_bytes_per_s: float
    threads: int
    glass_version: str
    torch_version: str
    cuda_version: str | None
    python_version: str
    date: str

    def __str__(self) -> str:
        runtime = f"CUDA {self.cuda_version}" if self.cuda_version else f"{self.threads} threads"
        return (
            f"{self.device}, copying at {self.bandwidth_bytes_per_s / 1e9:.0f} GB/s; glass_torch "
            f"{self.glass_version}, PyTorch {self.torch_version}, {runtime}, Python {self.python_version}"
        )


@dataclass
class Run:
    command: str
    environment: Environment
    results: list[Result] = field(default_factory=list)
    latencies: list[Latency] = field(default_factory=list)

    def save(self, path: Path) -> None:
        # By renaming, so that a run that is killed here keeps what it saved before.
        draft = path.with_name(f"{path.name}.part")
        draft.write_text(json.dumps(asdict(self), indent=1) + "\n")
        draft.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Run":
        data = json.loads(path.read_text())
        return cls(
            data["command"],
            Environment(**data["environment"]),
            [Result(**result) for result in data["results"]],
            [Latency(**latency) for latency in data["latencies"]],
        )

    def summary(self) -> list[str]:
        """The run in a few sentences."""
        sentences = []
        if failed := sum("glass" in result.errors for result in self.results):
            sentences.append(f"glass failed in {failed} of {len(self.results)} cases.")
        if ratios := [ratio for result in self.results if (ratio := result.over_target) is not None]:
            met, near = (sum(ratio <= limit for ratio in ratios) for limit in (1, 1.25))
            sentences.append(f"Of {len(ratios)} targets, {met} are met and {near} are met to within 25%.")
        for name, peers in ("eager PyTorch", ["eager"]), ("the best peer of each case", PEERS):
            if speedups := [ratio for result in self.results if (ratio := result.speedup(*peers))]:
                sentences.append(
                    f"Against {name}, glass runs at {statistics.geometric_mean(speedups):.2f} times the "
                    f"speed (geometric mean of {len(speedups)} cases), and is over {TIE - 1:.0%} slower in "
                    f"{sum(speedup < 1 / TIE for speedup in speedups)}."
                )
        return sentences
