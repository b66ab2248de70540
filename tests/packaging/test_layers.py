"""Includes run one way, and the backends do not see PyTorch."""

import re
from pathlib import Path

import glass_torch

SOURCES = Path(__file__).parents[2] / "csrc"

# Each part may include itself, the device library and the parts before it.
ORDER = [
    "core",
    "binding",
    "ops/transpose",
    "ops/product",
    "ops/triangular",
    "ops/segmented",
    "ops/cholesky",
    "reroute",
]


def includes(path):
    return re.findall(r'^#include [<"](.*)[>"]', path.read_text(), re.MULTILINE)


def rank(name):
    (position,) = (position for position, part in enumerate(ORDER) if name.startswith(f"{part}/"))
    return position


def sources():
    return {str(path.relative_to(SOURCES)): path for path in SOURCES.rglob("*.*")}


def test_a_part_includes_only_those_before_it():
    files = sources()
    edges = [(name, target) for name, path in files.items() for target in includes(path) if target in files]
    assert len(edges) > 100
    assert [(name, target) for name, target in edges if rank(target) > rank(name)] == []


def test_the_core_and_the_backends_include_neither_pytorch_nor_the_binding():
    files = sources()

    def sees_pytorch(name):
        return name.startswith(("ATen/", "c10/", "torch/", "binding/")) or (
            name in files and any(map(sees_pytorch, includes(files[name])))
        )

    backends = [name for name in files if re.search(r"^core/|/cuda/|/cpu|/problem\.h|/routing\.h", name)]
    assert len(backends) > 50
    assert list(filter(sees_pytorch, backends)) == []


def test_the_device_library_includes_nothing_private():
    headers = list(Path(glass_torch.get_include()).rglob("*.cuh"))
    private = sources()
    assert headers
    assert [name for path in headers for name in includes(path) if name in private] == []
