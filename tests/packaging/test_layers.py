"""Includes run one way, and the backends do not see PyTorch."""

import graphlib
import re
from pathlib import Path

import glass_torch

SOURCES = Path(__file__).parents[2] / "csrc"

# Each layer may include itself, the device library and the layers before it.
LAYERS = ["core", "jit", "fusion", "binding", "ops", "reroute"]


def includes(path):
    return re.findall(r'^#include [<"](.*)[>"]', path.read_text(), re.MULTILINE)


def sources():
    return {str(path.relative_to(SOURCES)): path for path in SOURCES.rglob("*.*")}


def include_edges():
    """Pairs of a file and one that it includes, each as the parts of its path."""
    files = sources()
    edges = [(name, target) for name, path in files.items() for target in includes(path) if target in files]
    return [(Path(name).parts, Path(target).parts) for name, target in edges]


def test_a_layer_includes_only_those_before_it():
    edges = include_edges()
    assert len(edges) > 100
    assert [(file, target) for file, target in edges if LAYERS.index(target[0]) > LAYERS.index(file[0])] == []


def test_the_families_of_operators_include_each_other_without_a_cycle():
    families = graphlib.TopologicalSorter()
    for file, target in include_edges():
        if file[0] == target[0] == "ops" and file[1] != target[1]:
            families.add(file[1], target[1])
    # A cycle raises an error that names it.
    assert list(families.static_order())


def test_the_core_and_the_backends_include_neither_pytorch_nor_the_binding():
    files = sources()

    def sees_pytorch(name):
        return name.startswith(("ATen/", "c10/", "torch/", "binding/")) or (
            name in files and any(map(sees_pytorch, includes(files[name])))
        )

    backends = [
        name for name in files if re.search(r"^core/|^fusion/|/cuda/|/cpu|/problem\.h|/select\.", name)
    ]
    assert len(backends) > 50
    assert list(filter(sees_pytorch, backends)) == []


def test_the_device_library_includes_nothing_private():
    headers = list(Path(glass_torch.get_include()).rglob("*.cuh"))
    private = sources()
    assert headers
    assert [name for path in headers for name in includes(path) if name in private] == []
