"""A sample made concrete: its data, its bounds, and the checks against them."""

import copy
import functools
import math
import zlib

import torch

from tests.support.optable.layouts import place
from tests.support.optable.sample import PositiveDefinite, uniform

# Stands for the incoming gradient wherever operands are named.
COTANGENT = "cotangent"


def differentiate(function, arguments, names, cotangent):
    """Returns the result, and the gradient of each named argument."""
    leaves = {name: arguments[name].detach().requires_grad_() for name in names}
    result = function(**{**arguments, **leaves})
    gradients = torch.autograd.grad(result, list(leaves.values()), cotangent, materialize_grads=True)
    return result.detach(), dict(zip(names, gradients, strict=True))


def expanding(target, dim):
    """An edit that gives the operand `target` stride 0 along `dim`."""
    return lambda name, tensor: tensor.narrow(dim, 0, 1).expand_as(tensor) if name == target else tensor


class Case:
    """`edit(name, tensor)` may change each operand, and the cotangent, after it is drawn."""

    def __init__(self, op, sample, dtype, device, edit=lambda name, tensor: tensor):
        self.op, self.sample, self.dtype, self.device = op, sample, dtype, device
        self.names = list(sample.operands)
        self.layouts = {name: operand.layout for name, operand in sample.operands.items()}
        self._edit = edit
        # Data differs between samples, or stale memory could hold the right answer.
        seed = zlib.crc32(repr((op.name, sample.operands, sample.flags, dtype)).encode())
        self._generator = torch.Generator().manual_seed(seed)
        self.inputs = {
            name: edit(name, operand.draw(self._generator).to(dtype))
            for name, operand in sample.operands.items()
        }

    def __repr__(self):
        def describe(name, tensor):
            strides = place(tensor, "meta", self.layouts.get(name, "contiguous")).stride()
            kind = "" if tensor.is_floating_point() else f" {tensor.dtype}"
            return f"{name}={tuple(tensor.shape)}{kind} {self.layouts.get(name, '')} strides {strides}"

        parts = [describe(*item) for item in {**self.inputs, **self.sample.indices}.items()]
        parts += [f"{flag}={value}" for flag, value in self.sample.flags.items()]
        if COTANGENT in self.layouts:
            parts.append(f"{COTANGENT} {self.layouts[COTANGENT]}")
        return f"{self.op.name}({', '.join(parts)}) in {self.dtype} on {self.device}"

    def with_layouts(self, **layouts):
        """The same data and bounds, in other layouts."""
        case = copy.copy(self)
        case.gradient_bounds, case.bounds, case._cotangent = (
            self.gradient_bounds,
            self.bounds,
            self._cotangent,
        )
        case.layouts = {**self.layouts, **layouts}
        return case

    def place(self, name, tensor, guard=None):
        return place(tensor, self.device, self.layouts.get(name, "contiguous"), guard)

    def arguments(self, poison=True):
        """Fresh arguments on the device. With `poison`, whatever must not be read is NaN."""
        tensors = {**self.inputs, **self.sample.indices}
        if poison:
            for name, mask in self.op.unread(**tensors, **self.sample.flags).items():
                if 0 not in tensors[name].stride():
                    tensors[name] = tensors[name].masked_fill(torch.as_tensor(mask), math.nan)
        return {name: self.place(name, tensor) for name, tensor in tensors.items()} | self.sample.flags

    def reference_arguments(self):
        inputs = {name: tensor.double() for name, tensor in self.inputs.items()}
        return inputs | self.sample.indices | self.sample.flags

    def _majorant_arguments(self):
        inputs = {
            name: self.sample.operands[name].majorant(tensor.double()) for name, tensor in self.inputs.items()
        }
        scalars = {name: abs(value) for name, value in self.sample.flags.items() if isinstance(value, float)}
        return inputs | self.sample.indices | self.sample.flags | scalars

    @property
    def _size(self):
        """About the length of the longest sum, forward or backward."""
        return max(max(tensor.shape) for tensor in (self.inputs | self.sample.indices).values())

    @functools.cached_property
    def bounds(self):
        expected = self.op.reference(**self.reference_arguments())
        magnitude = self.op.reference(**self._majorant_arguments())
        return self.op.accuracy.of_result(expected, magnitude, self.dtype, self._size)

    def draw_like(self, shape):
        return uniform(shape, self._generator).to(self.dtype)

    @functools.cached_property
    def _cotangent(self):
        shape = self.bounds.expected.shape
        return self._edit(COTANGENT, self.draw_like(shape))

    def cotangent(self):
        return self.place(COTANGENT, self._cotangent)

    @functools.cached_property
    def gradient_bounds(self):
        reference, cotangent = self.op.reference, self._cotangent.double()
        _, expected = differentiate(reference, self.reference_arguments(), self.names, cotangent)
        _, magnitude = differentiate(reference, self._majorant_arguments(), self.names, cotangent.abs())
        return {
            name: self.op.accuracy.of_gradient(expected[name], magnitude[name], self.dtype, self._size)
            for name in self.names
        }

    def check_result(self, result, items=...):
        assert result.device.type == self.device, f"the result is on {result.device}"
        assert result.is_contiguous(), f"the result has strides {result.stride()}"
        self.bounds.check(result, "result", items)

    def check_gradients(self, gradients, items=...):
        for name, gradient in gradients.items():
            self.gradient_bounds[name].check(gradient, f"gradient of {name}", items)

    def check_forward(self):
        self.check_result(self.op(**self.arguments()))

    def differentiate(self, names=None):
        return differentiate(self.op, self.arguments(), names or self.names, self.cotangent())

    def check_forward_and_backward(self, names=None):
        result, gradients = self.differentiate(names)
        self.check_result(result)
        self.check_gradients(gradients)
        # The allocator hands this memory to the next call, which may have the same answer.
        for tensor in (result, *gradients.values()):
            tensor.fill_(math.nan)

    def as_function(self, function, arguments):
        """Returns `function` of the floating operands alone, and their values in `arguments`.

        A positive-definite operand is symmetrised first: only symmetric changes to it have a meaning.
        """

        def of_operands(*tensors):
            operands = {
                name: (tensor + tensor.mT) / 2
                if isinstance(self.sample.operands[name], PositiveDefinite)
                else tensor
                for name, tensor in zip(self.names, tensors, strict=True)
            }
            return function(**{**arguments, **operands})

        return of_operands, tuple(arguments[name] for name in self.names)
