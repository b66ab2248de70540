"""A sample made concrete: its data, its bounds, and the checks against them."""

import copy
import functools
import math
import zlib

import torch

from tests.support.optable.bounds import ResultBounds, item_magnitude
from tests.support.optable.layouts import place
from tests.support.optable.results import (
    as_results,
    as_tuple,
    floating,
    map_results,
    with_cotangents,
)
from tests.support.optable.sample import uniform

# Names the incoming gradient wherever operands are named. Those of further results get a number.
COTANGENT = "cotangent"


def differentiate(function, arguments, names, cotangent):
    """Returns the results, and the gradient of each named argument."""
    leaves = {name: arguments[name].detach().requires_grad_() for name in names}
    results = function(**{**arguments, **leaves})
    outputs, cotangents = with_cotangents(results, cotangent)
    gradients = torch.autograd.grad(outputs, list(leaves.values()), cotangents, materialize_grads=True)
    return map_results(torch.Tensor.detach, results), dict(zip(names, gradients, strict=True))


def expanding(target, dim):
    """An edit that gives the operand `target` stride 0 along `dim`, if it has such a dimension."""

    def edit(name, tensor):
        applies = name == target and -tensor.dim() <= dim < tensor.dim()
        return tensor.narrow(dim, 0, 1).expand_as(tensor) if applies else tensor

    return edit


def cast(tensor, dtype):
    return tensor.to(dtype) if tensor.is_floating_point() else tensor


class Case:
    """`inputs` holds every operand that has a batch, and `names` lists those that have a gradient.

    `edit(name, tensor)` may change each operand and each cotangent after it is drawn.
    """

    def __init__(self, op, sample, dtype, device, edit=lambda name, tensor: tensor):
        self.op, self.sample, self.dtype, self.device = op, sample, dtype, device
        self.names = sample.floating_names
        self.layouts = {name: operand.layout for name, operand in sample.operands.items()}
        self._edit = edit
        # Data differs between samples, or stale memory could hold the right answer.
        seed = zlib.crc32(repr((op.name, sample.operands, sample.flags, dtype)).encode())
        self._generator = torch.Generator().manual_seed(seed)
        self.inputs = {
            name: edit(name, cast(operand.draw(self._generator), dtype))
            for name, operand in sample.operands.items()
        }

    def __repr__(self):
        def describe(name, tensor):
            strides = place(tensor, "meta", self.layouts.get(name, "contiguous")).stride()
            kind = "" if tensor.is_floating_point() else f" {tensor.dtype}"
            return f"{name}={tuple(tensor.shape)}{kind} {self.layouts.get(name, '')} strides {strides}"

        parts = [describe(*item) for item in {**self.inputs, **self.sample.indices}.items()]
        parts += [f"{flag}={value}" for flag, value in self.sample.flags.items()]
        parts += [f"{name} {layout}" for name, layout in self.layouts.items() if name.startswith(COTANGENT)]
        return f"{self.op.name}({', '.join(parts)}) in {self.dtype} on {self.device}"

    def with_layouts(self, **layouts):
        """The same data and bounds, in other layouts."""
        case = copy.copy(self)
        case.bounds, case.cotangents, case.gradient_bounds = (
            self.bounds,
            self.cotangents,
            self.gradient_bounds,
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
        inputs = {name: cast(tensor, torch.float64) for name, tensor in self.inputs.items()}
        return inputs | self.sample.indices | self.sample.flags

    def _majorant_arguments(self):
        inputs = {
            name: self.sample.operands[name].majorant(cast(tensor, torch.float64))
            for name, tensor in self.inputs.items()
        }
        scalars = {name: abs(value) for name, value in self.sample.flags.items() if isinstance(value, float)}
        return inputs | self.sample.indices | self.sample.flags | scalars

    @property
    def _size(self):
        """About the length of the longest sum, forward or backward."""
        return max(max(tensor.shape) for tensor in (self.inputs | self.sample.indices).values())

    @functools.cached_property
    def bounds(self):
        op = self.op
        expected = as_tuple(op.expected(**self.reference_arguments()))
        if op.accuracy.has_majorant:
            magnitudes = as_tuple(op.expected(**self._majorant_arguments()))
        else:
            magnitudes = [item_magnitude(each, len(self.sample.batch)) for each in expected]
        intervals = [
            op.accuracy.of_result(each, magnitude, self.dtype, self._size)
            for each, magnitude in zip(expected, magnitudes, strict=True)
        ]
        return ResultBounds(intervals, op.residuals and self._check_residuals)

    def _check_residuals(self, results, what, items):
        results = [cast(result.detach().cpu(), torch.float64) for result in results]
        for name, (actual, expected) in self.op.residuals(*results, **self.reference_arguments()).items():
            expected = expected.double().expand_as(actual)
            magnitude = item_magnitude(expected, len(self.sample.batch))
            interval = self.op.accuracy.of_residual(expected, magnitude, self.dtype, self._size)
            interval.check(actual.double(), f"{name} of the {what}", items)

    def draw_like(self, shape):
        return uniform(shape, self._generator).to(self.dtype)

    @functools.cached_property
    def cotangents(self):
        """One for each floating result, by name, on the CPU."""
        results = floating(self.bounds.expected)
        names = [COTANGENT, *(f"{COTANGENT} {index}" for index in range(1, len(results)))]
        return {
            name: self._edit(name, self.draw_like(result.shape))
            for name, result in zip(names, results, strict=True)
        }

    def cotangent(self):
        return as_results([self.place(name, tensor) for name, tensor in self.cotangents.items()])

    @functools.cached_property
    def gradient_bounds(self):
        op, cotangents = self.op, tuple(tensor.double() for tensor in self.cotangents.values())
        _, expected = differentiate(op.expected, self.reference_arguments(), self.names, cotangents)
        if op.solved_by and self.dtype.itemsize == 2:
            arguments, rounded = self.reference_arguments(), as_tuple(self.bounds.expected)[0].to(self.dtype)
            moved = arguments | op.solved_by(rounded.double(), **arguments)
            expected |= differentiate(op.expected, moved, self.names[:1], cotangents)[1]
        if op.accuracy.has_majorant:
            positive = tuple(map(torch.abs, cotangents))
            _, magnitude = differentiate(op.expected, self._majorant_arguments(), self.names, positive)
        else:
            magnitude = {name: self._gradient_magnitude(name, expected[name]) for name in self.names}
        return {
            name: op.accuracy.of_gradient(expected[name], magnitude[name], self.dtype, self._size)
            for name in self.names
        }

    def _gradient_magnitude(self, name, gradient):
        """A broadcast operand's gradient is a sum, whose errors of random sign grow as a square root."""
        operand, terms = self.sample.operands[name], math.prod(self.sample.batch)
        if math.prod(operand.core) == 1:
            # It sums over the whole result, and if that cancels, no other element shows the terms' size.
            terms = as_tuple(self.bounds.expected)[0].numel()
        terms /= max(math.prod(operand.batch), 1)
        return item_magnitude(gradient, len(operand.batch)).clamp(min=math.sqrt(terms))

    def check_result(self, results, items=...):
        for result in as_tuple(results):
            assert result.device.type == self.device, f"the result is on {result.device}"
            assert result.is_contiguous(), f"the result has strides {result.stride()}"
        self.bounds.check(results, "result", items)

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
        for tensor in (*floating(result), *gradients.values()):
            tensor.fill_(math.nan)

    def as_function(self, function, arguments):
        """Returns `function` between the floating operands and results alone, and those operands."""

        def of_operands(*tensors):
            operands = {
                name: (tensor + tensor.mT) / 2 if self.sample.operands[name].is_symmetric else tensor
                for name, tensor in zip(self.names, tensors, strict=True)
            }
            return as_results(floating(function(**{**arguments, **operands})))

        return of_operands, tuple(arguments[name] for name in self.names)
