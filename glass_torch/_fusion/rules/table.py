"""The table of rules. A rule takes an operator's arguments, with a Value for each tensor."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

import torch

from glass_torch._fusion.draft import Value

Function = TypeVar("Function", bound=Callable[..., Any])


class Dtype(Enum):
    """How the dtype of a rule's results is found."""

    # PyTorch is asked, with tensors of one element. That also checks the arguments.
    ASKED = auto()
    # That of the operands, which must agree.
    COMMON = auto()


class Typed(NamedTuple):
    """A result with a dtype of its own."""

    value: Value
    dtype: torch.dtype


class Rule(NamedTuple):
    function: Callable[..., Any]
    dtype: Dtype
    # The arguments, by name, that must be constants, and are passed as CPU tensors.
    indices: tuple[str, ...]


# A result that PyTorch returns only to save it. Nothing may read it.
UNAVAILABLE = Value(None, "", (), False)  # type: ignore[arg-type]

RULES: dict[str, Rule] = {}


def rule(names: str, dtype: Dtype, indices: str = "") -> Callable[[Function], Function]:
    """Registers a rule for each of the operators, and for their in-place forms."""

    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names.split(), Rule(function, dtype, tuple(indices.split()))))
        return function

    return register


def define(dtype: Dtype, **functions: Callable[..., Any]) -> None:
    for name, function in functions.items():
        rule(name, dtype)(function)
