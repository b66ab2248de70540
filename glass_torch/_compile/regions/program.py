"""Traces a piece's operations on one item, which gives the program that replaces them."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from glass_torch._compile.regions.members import Member, memory_order
from glass_torch._compile.regions.nodes import Call, aten, call_of, example_of, root_of
from glass_torch._compile.regions.places import Place, Signature, fit
from glass_torch._compile.regions.reads import Read, Reader, literal_of, narrowest
from glass_torch._compile.regions.signatures import SIZED, permutation_labels
from glass_torch._fusion.tracer import Tracer, on_new_thread


class Output(NamedTuple):
    value: Node
    # The kernel writes the value with its dimensions in this order, and the batch at this place among them.
    order: list[int]
    place: Place


class Items:
    """What each value is for one item."""

    def __init__(self, reader: Reader) -> None:
        self.tracer = Tracer(is_limited=False)
        self._reader = reader
        self._items: dict[Read, Tensor] = {}

    def define(self, read: Read, tensor: Tensor) -> None:
        """The tensor has the item's elements in order, in any shape."""
        self._items[read] = self.reshaped(tensor, read.place.item_shape)

    def compute(self, members: Iterable[Member]) -> None:
        for member in members:
            results = self._run(member.call, member.reads, member.places[-1])
            for result in member.results:
                item = results if isinstance(results, Tensor) else results[result.value.args[1]]
                assert item.shape == result.place.item_shape, f"{member.node} has the wrong shape"
                self._items[result] = item

    def __getitem__(self, read: Read) -> Tensor:
        if read not in self._items:
            call, sources = call_of(read.value), self._reader.sources(read)
            assert call is not None and sources is not None
            signature = self._reader.signature(read.value)
            if (literal := literal_of(read.value)) is not None:
                self._items[read] = self.tracer.constant(literal.cpu())
            elif signature is not None and signature.labels is None:
                self._items[read] = self.reshaped(self[sources[0]], read.place.item_shape)
            else:
                self._items[read] = self._run(call, sources, read.place)
        return self._items[read]

    def _run(self, call: Call, reads: Sequence[Read], result: Place) -> Any:
        """An item has its tensor's rank, so arguments that name dimensions hold for it too."""
        args = call.args
        if call.name in SIZED:
            args = (*args[: len(reads)], result.item_shape, *args[len(reads) + 1 :])
        items = (self[read] for read in reads)
        args, kwargs = map_arg((args, call.kwargs), lambda _: next(items))
        return self.call(call.operator, *args, **kwargs)

    def call(self, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.tracer.call_operator(operator, args, kwargs)

    def reshaped(self, item: Tensor, shape: Any) -> Tensor:
        if item.shape == shape:
            return item
        dense = self.call(aten.clone.default, item, memory_format=torch.contiguous_format)
        reshaped: Tensor = self.call(aten.view.default, dense, shape)
        return reshaped


class Program:
    def __init__(self, reader: Reader, members: Sequence[Member], outputs: Sequence[Read]) -> None:
        self._reader, self._members = reader, members
        self.inputs = self._choose_inputs()
        self.outputs = list(map(_laid_out, outputs))
        # A kernel learns the batch's size from its inputs. They all lack it if the batch comes from `expand`.
        can_run = outputs and not all(read.place.is_shared for read in self.inputs)
        self.text = on_new_thread(self._trace, outputs) if can_run else None

    def _choose_inputs(self) -> list[Read]:
        """A tensor that is read through several views is an input itself, if those cover most of it."""
        made = {result.value for member in self._members for result in member.results}
        parts: dict[Read, dict[Read, None]] = collections.defaultdict(dict)
        for read in (read for member in self._members for read in member.reads):
            if root_of(read.value) not in made and not self._reader.is_constant(read):
                chain = self._reader.chain(read)
                parts[chain[-1]][narrowest(chain)] = None
        inputs: list[Read] = []
        for whole, views in parts.items():
            is_covered = (
                len(views) > 1
                and 4 * sum(each.place.item_size for each in views) >= 3 * whole.place.item_size
            )
            inputs += [whole] if is_covered else views
        return inputs

    def _trace(self, outputs: Sequence[Read]) -> str:
        items = Items(self._reader)
        tracer = items.tracer
        for read in self.inputs:
            shape, batch_axis = read.place.split()
            items.define(read, tracer.argument(shape, example_of(read.value).dtype, batch_axis))
        items.compute(self._members)
        for read, (value, order, place) in zip(outputs, self.outputs, strict=True):
            shape, batch_axis = place.split()
            item = items.reshaped(items.call(aten.permute.default, items[read], order), shape)
            tracer.draft.output(tracer.read(item), example_of(value).dtype, batch_axis)
        return tracer.draft.finish()


def _laid_out(read: Read) -> Output:
    """In the order of the value's own memory, unless the batch's dimensions are not together there."""
    order, shape = memory_order(example_of(read.value)), read.place.shape
    permute = Signature((shape, tuple(shape[dim] for dim in order)), permutation_labels(order), operands=1)
    places = fit(permute, 0, read.place)
    return Output(read.value, order, places[1]) if places else Output(read.value, sorted(order), read.place)
