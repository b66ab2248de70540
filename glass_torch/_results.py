"""Gives the named tuples of operators with several results names that stored data can rely on."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils import _pytree

_Result = TypeVar("_Result", bound=type[Any])


def result_of(operator: str) -> Callable[[_Result], _Result]:
    """Lets exported programs and ``torch.save`` store the decorated named tuple."""

    def register(result: _Result) -> _Result:
        # A pickle stores the class's module, which must not change when a wrapper moves.
        result.__module__ = __name__
        globals()[result.__name__] = result
        torch.serialization.add_safe_globals([result])
        _pytree._register_namedtuple(result, serialized_type_name=f"glass_torch.{operator}")
        return result

    return register
