"""Passes ``alpha`` and ``beta`` to an operator, whose schema takes only Python numbers."""

from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling


def call(operator: Any, *args: Any, **kwargs: Any) -> Tensor:
    if is_dynamo_compiling():
        # Dynamo would pass a NumPy scalar as a tensor.
        kwargs = {name: value.item() if _is_numpy(value) else value for name, value in kwargs.items()}
    try:
        return operator(*args, **kwargs)
    except RuntimeError:
        # PyTorch refuses a tensor before our code runs, and only prints the schema.
        for name in "alpha", "beta":
            if isinstance(kwargs.get(name), Tensor):
                raise RuntimeError(
                    f"{operator._schema.name}: expected a 'number' for argument '{name}', but got a tensor; "
                    f"use {name}.item(), or to keep it on the device or train it, multiply an operand by it"
                ) from None
        raise


def _is_numpy(value: object) -> bool:
    return type(value).__module__ == "numpy"
