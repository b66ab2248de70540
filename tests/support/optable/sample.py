"""Descriptions of arguments. They hold no floating-point data, so the table is cheap to build."""

import dataclasses
import math
from dataclasses import dataclass, field

import torch

# Neither is exact in any binary type, so rounding one too early shows.
ALPHA, BETA = 0.7, -1.3


def uniform(shape, generator):
    return torch.empty(shape, dtype=torch.float64).uniform_(-1, 1, generator=generator)


@dataclass(frozen=True)
class Dense:
    """A floating operand of shape `(*batch, *core)`, uniform in (-1, 1)."""

    core: tuple
    layout: str = "contiguous"
    batch: tuple = ()

    is_floating = True
    # Only symmetric changes to such an operand have a meaning, so derivatives are taken along those.
    is_symmetric = False

    @property
    def shape(self):
        return (*self.batch, *self.core)

    def draw(self, generator):
        return uniform(self.shape, generator)

    def majorant(self, tensor):
        """A stand-in with which the reference adds its terms' magnitudes. The bounds scale with that sum."""
        return tensor.abs()


class Dominant(Dense):
    """A diagonally dominant matrix: well conditioned in either triangle, with a unit diagonal too."""

    def draw(self, generator):
        matrix = uniform(self.shape, generator)
        diagonal = matrix.diagonal(dim1=-2, dim2=-1)
        pivots = diagonal + diagonal.sign()
        matrix /= max(self.core[-1], 1)
        diagonal.copy_(pivots)
        return matrix

    def majorant(self, tensor):
        """The comparison matrix, whose inverse bounds that of `tensor` element by element."""
        comparison = tensor.abs().neg_()
        comparison.diagonal(dim1=-2, dim2=-1).neg_()
        return comparison


class PositiveDefinite(Dominant):
    is_symmetric = True

    def draw(self, generator):
        matrix = super().draw(generator)
        matrix.diagonal(dim1=-2, dim2=-1).abs_()
        return (matrix + matrix.mT) / 2


class Pivots(Dense):
    """LAPACK's row exchanges. Like any operand they have a batch and a layout, but they stay int32."""

    is_floating = False

    def draw(self, generator):
        """Row i is exchanged with one of rows i to n, counted from 1."""
        rows = torch.arange(self.core[-1])
        steps = torch.randint(2**30, self.shape, generator=generator) % (len(rows) - rows)
        return (1 + rows + steps).int()


@dataclass(frozen=True)
class Sample:
    """One call's arguments, by their names in the schema. The whole batch shares the lists in `indices`."""

    operands: dict
    flags: dict = field(default_factory=dict)
    indices: dict = field(default_factory=dict)

    @property
    def batch(self):
        return tuple(torch.broadcast_shapes(*(operand.batch for operand in self.operands.values())))

    @property
    def floating_names(self):
        return [name for name, operand in self.operands.items() if operand.is_floating]

    @property
    def numel(self):
        return sum(math.prod(operand.shape) for operand in self.operands.values())

    def with_operand(self, name, **changes):
        changed = dataclasses.replace(self.operands[name], **changes)
        return dataclasses.replace(self, operands={**self.operands, name: changed})

    def with_flags(self, **flags):
        return dataclasses.replace(self, flags={**self.flags, **flags})

    def batched(self, *batch, **exceptions):
        """Gives every operand the dimensions `batch`, or those that `exceptions` has under its name."""
        operands = {
            name: dataclasses.replace(operand, batch=exceptions.get(name, batch))
            for name, operand in self.operands.items()
        }
        return dataclasses.replace(self, operands=operands)

    def laid_out(self, layout, *names):
        """Gives the named operands, by default all, one of `LAYOUTS`."""
        sample = self
        for name in names or self.operands:
            sample = sample.with_operand(name, layout=layout)
        return sample
