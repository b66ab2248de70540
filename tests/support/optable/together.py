"""Several cases as one model, for tests that trace, store or differentiate a whole graph."""

import torch

from tests.support.optable.harness import for_each
from tests.support.optable.results import (
    with_cotangents,
)


class Calls(torch.nn.Module):
    """Maps a list with the tensors of each case to a list of their results."""

    def __init__(self, cases, functions=None):
        super().__init__()
        self.functions = functions or [case.op.__call__ for case in cases]
        self.flags = [case.sample.flags for case in cases]

    def forward(self, tensors):
        return [self.functions[i](**tensors[i], **self.flags[i]) for i in range(len(self.functions))]


def tensors_of(arguments):
    return {name: value for name, value in arguments.items() if isinstance(value, torch.Tensor)}


def leaves(case):
    arguments = case.arguments()
    return arguments | {name: arguments[name].requires_grad_() for name in case.names}


def check_together(calls, results):
    """One backward pass through all the results."""
    outputs, cotangents = zip(
        *(with_cotangents(results[case], case.cotangent()) for case in results), strict=True
    )
    torch.autograd.backward(sum(outputs, ()), sum(cotangents, ()))

    def check(case):
        case.check_result(results[case])
        operands = {name: calls[case][name] for name in case.names}
        case.check_gradients(
            {
                name: torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
                for name, leaf in operands.items()
            }
        )

    for_each(results, check)
