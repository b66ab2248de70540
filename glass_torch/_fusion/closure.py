"""Finds all that a function can reach, so that a later call can tell whether its trace still holds.

Running the function again would cost more than its kernels do. So each path from the function to a number, a
tensor or another function is recorded once, and is then followed at every call.
"""

import array
import collections
import contextvars
import functools
import operator
import sys
import types
import weakref
from collections.abc import Callable, Iterator, Mapping, MappingView, Sequence, Set
from typing import Any

import torch
from torch import Tensor

# Nothing that matters to a trace changes in these.
_LIBRARIES = {"torch", "glass_torch", "numpy", *sys.stdlib_module_names} - {"__main__"}
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, torch.dtype, torch.device)
_SEQUENCES = (list, tuple, collections.deque, array.array, bytearray)
_MAPPINGS = (dict, types.MappingProxyType)
_MODELS = (torch.nn.Module, torch.distributions.Distribution, types.SimpleNamespace)
_MOST_PATHS = 5000

Follow = Callable[[Any], Any]


def _is_library(module_name: Any) -> bool:
    return str(module_name).partition(".")[0] in _LIBRARIES


def _names_in(code: types.CodeType) -> set[str]:
    """Strings count, because getattr takes them."""
    names = {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}
    return names.union(*(_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType)))


def _cell(index: int, function: Any) -> Any:
    return function.__closure__[index].cell_contents


def _global(name: str, function: Any) -> Any:
    return function.__globals__[name]


def _own_attribute(name: str, holder: Any) -> Any:
    return holder.__dict__[name]


def _imported(name: str, _: Any) -> Any:
    return sys.modules[name]


def _attributes(thing: Any) -> Any:
    """Its own, unless it is one of a library's modules or classes."""
    if isinstance(thing, type | types.ModuleType):
        return (
            {}
            if _is_library(thing.__module__ if isinstance(thing, type) else thing.__name__)
            else vars(thing)
        )
    return getattr(thing, "__dict__", {})


def _summary(thing: Any, names: set[str]) -> Any:
    """What must stay equal, apart from all that is reached through it."""
    if isinstance(thing, Tensor):
        return Tensor
    if isinstance(thing, _PLAIN):
        return type(thing), thing.hex() if isinstance(thing, float) else thing
    # A new attribute may hide one of its class.
    return _identity_of(thing), _attributes(thing).keys() & names


def _identity_of(thing: Any) -> Any:
    if isinstance(thing, types.FunctionType):
        return thing.__code__
    if isinstance(thing, _SEQUENCES):
        return type(thing), len(thing)
    if isinstance(thing, (*_MAPPINGS, set, frozenset)):
        return type(thing), tuple(thing)
    if isinstance(thing, type | types.ModuleType):
        return _Identical(thing)
    if type(thing).__module__ == "numpy" and hasattr(thing, "tobytes"):
        return thing.dtype, thing.shape, thing.tobytes()
    is_open = isinstance(thing, (types.MethodType, functools.partial, *_MODELS))
    return type(thing) if is_open or not _is_library(type(thing).__module__) else _Identical(thing)


class _Identical:
    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, _Identical) and self.thing is other.thing


def _ways_on(thing: Any, names: set[str]) -> Iterator[Follow]:
    """It adds to ``names`` those of the attributes that the function may read."""
    if isinstance(thing, str):
        names.add(thing)
    if isinstance(thing, (Tensor, *_PLAIN)):
        return
    if isinstance(thing, _MAPPINGS):
        yield from map(operator.itemgetter, thing)
    elif isinstance(thing, _SEQUENCES):
        yield from map(operator.itemgetter, range(len(thing)))
    elif isinstance(thing, MappingView):
        yield list
    elif isinstance(thing, weakref.ref):
        yield operator.methodcaller("__call__")
    elif isinstance(thing, contextvars.ContextVar):
        yield operator.methodcaller("get", None)
    elif isinstance(thing, types.BuiltinMethodType):
        yield operator.attrgetter("__self__")
    elif isinstance(thing, types.FunctionType):
        yield from _ways_from_function(thing, names)
    elif isinstance(thing, types.MethodType):
        yield from map(operator.attrgetter, ("__func__", "__self__"))
    elif isinstance(thing, functools.partial):
        yield from map(operator.attrgetter, ("func", "args", "keywords"))
    elif isinstance(thing, property | staticmethod | classmethod):
        yield operator.attrgetter("fget" if isinstance(thing, property) else "__func__")

    own = _attributes(thing)
    if isinstance(thing, type) and own:
        yield operator.attrgetter("__bases__")
        # Syntax calls these without naming them.
        names.update(
            name for name, each in own.items() if name.endswith("__") and isinstance(each, types.FunctionType)
        )
    elif not _is_library(type(thing).__module__):
        yield type
        yield from map(operator.attrgetter, sorted(names.intersection(getattr(type(thing), "__slots__", ()))))
    # A library's code is not read, so any attribute of a layer that it defines may matter.
    bases = [base for base in type(thing).__mro__ if base not in (object, torch.nn.Module)]
    is_librarys = isinstance(thing, _MODELS) and any(_is_library(base.__module__) for base in bases)
    wanted = [name for name in own if name in names or (is_librarys and not name.startswith("_"))]
    # The same goes for a container such as a UserDict, whose items may be in any attribute.
    if isinstance(thing, Mapping | Sequence | Set):
        wanted = list(own)
    yield from (functools.partial(_own_attribute, name) for name in wanted)


def _ways_from_function(function: types.FunctionType, names: set[str]) -> Iterator[Follow]:
    yield from (functools.partial(_cell, index) for index in range(len(function.__closure__ or ())))
    yield from (
        operator.attrgetter(name) for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)
    )
    if _is_library(function.__globals__.get("__name__")):
        return
    names |= (own := _names_in(function.__code__))
    yield from (functools.partial(_global, name) for name in sorted(own & function.__globals__.keys()))
    imported = (name for name in sorted(own & sys.modules.keys()) if not _is_library(name))
    yield from (functools.partial(_imported, name) for name in imported)


class Paths:
    def __init__(self, roots: Sequence[Any]) -> None:
        names = {
            "forward",
            "training",
            "_parameters",
            "_buffers",
            "_modules",
            "_forward_hooks",
            "_forward_pre_hooks",
        }
        self._names, known = names, 0
        while known != len(names):
            known = len(names)
            self._walk(roots, names)

    def _walk(self, roots: Sequence[Any], names: set[str]) -> None:
        # Each step starts from an earlier one. One that meets an object again notes where it first was.
        self._steps: list[tuple[int, Follow, Any, int]] = []
        self.tensors: dict[int, int] = {}
        reached, first_at = [roots], {id(roots): 0}
        for index, thing in enumerate(reached):
            self.is_complete = len(reached) <= _MOST_PATHS
            if not self.is_complete:
                return
            for follow in list(_ways_on(thing, names)) if first_at[id(thing)] == index else ():
                try:
                    found = follow(thing)
                except (AttributeError, ValueError):
                    continue
                first = first_at.setdefault(id(found), len(reached))
                self._steps.append(
                    (
                        index,
                        follow,
                        _summary(found, self._names),
                        len(reached) if isinstance(found, _PLAIN) else first,
                    )
                )
                if isinstance(found, Tensor):
                    self.tensors[id(found)] = first
                reached.append(found)

    def follow(self, roots: Sequence[Any]) -> list[Any] | None:
        """Returns what each path leads to, or None if anything but a tensor has changed."""
        reached: list[Any] = [roots]
        try:
            for start, follow, summary, first in self._steps:
                reached.append(found := follow(reached[start]))
                if found is not reached[first] or _summary(found, self._names) != summary:
                    return None
        except (AttributeError, LookupError, ValueError):
            return None
        return reached
