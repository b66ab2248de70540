"""How an operator says where DTensor may split it, without importing DTensor.

An operator labels the dimensions of its tensors that are not batch dimensions, as in ``einsum``. It can be
split among devices along any batch dimension, and along any label but ``.``.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

# A call's arguments by name, with a shape for each tensor. One that is None or a default may be absent.
Arguments = Mapping[str, Any]


class Labels(NamedTuple):
    """A tensor argument that is not among ``operands`` is an index list, which every device needs whole."""

    operands: dict[str, str]
    results: list[str]
    # The result is linear in each of these, so a sum over devices that is still pending can wait.
    linear_in: tuple[str, ...] = ()


# Each family adds its operators, and the private ones that its derivatives call. These two serve them all.
SHARDING: dict[str, Labels | Callable[[Arguments], Labels]] = {
    "_scale": Labels({"source": ""}, [""]),
    "_snapshot": Labels({"source": ""}, [""]),
}


def matrix_labels(arguments: Arguments) -> str:
    return "ji" if arguments.get("transpose") else "ij"


def side_labels(arguments: Arguments) -> str:
    """Those of a solve's right-hand sides, and of its solution."""
    return ".j" if arguments.get("left", True) else "i."
