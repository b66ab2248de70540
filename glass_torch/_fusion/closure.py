"""Finds all that a function can reach, so that a later call can tell whether its trace still holds.

Running the function again would cost more than its kernels do. So each path from the function to a number, a
tensor or another function is recorded once, and is then followed at every call.
"""

import argparse
import array
import collections
import contextvars
import enum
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
_SEQUENCES = (list, tuple, collections.deque)
_MAPPINGS = (dict, types.MappingProxyType)
_MODELS = (
    *(torch.nn.Module, torch.distributions.Distribution, torch.distributions.Transform),
    *(types.SimpleNamespace, argparse.Namespace),
)
# All that matters in these is reached through them, so an equal one may take their place.
_TRANSPARENT = (types.MethodType, functools.partial, MappingView, *_MODELS)
# With these, code can read an attribute that it does not name.
_REFLECTION = {"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}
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


def _value_of(variable: contextvars.ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return LookupError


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


def _is_container(thing: Any) -> bool:
    """Such as a UserDict, whose items may be in any of its attributes."""
    return isinstance(thing, Mapping | Sequence | Set) and hasattr(thing, "__dict__")


def _summary(thing: Any, names: set[str]) -> Any:
    """What must stay equal, apart from all that is reached through it."""
    if isinstance(thing, Tensor):
        return Tensor, thing.requires_grad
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
    if isinstance(thing, type | types.ModuleType | enum.Enum):
        return _Identical(thing)
    if isinstance(thing, types.BuiltinMethodType):
        return thing.__qualname__
    if isinstance(thing, array.array | bytearray):
        return memoryview(thing).format, bytes(thing)
    if type(thing).__module__ == "numpy" and hasattr(thing, "tobytes"):
        return thing.dtype, thing.shape, thing.tobytes()
    if isinstance(thing, _TRANSPARENT) or not _is_library(type(thing).__module__) or _is_container(thing):
        return type(thing)
    return _Identical(thing)


class _Identical:
    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, _Identical) and self.thing is other.thing


def _ways_on(thing: Any, names: set[str]) -> Iterator[Follow]:
    """It adds to ``names`` those of the attributes that the function may read."""
    if isinstance(thing, str):
        names.add(thing)
    if isinstance(thing, Tensor):
        yield from (functools.partial(_own_attribute, name) for name in vars(thing) if name in names)
    elif not isinstance(thing, _PLAIN):
        yield from _ways_to_contents(thing, names)
        yield from _ways_to_attributes(thing, names)


def _ways_to_contents(thing: Any, names: set[str]) -> Iterator[Follow]:
    if isinstance(thing, (*_MAPPINGS, set, frozenset)):
        if isinstance(thing, _MAPPINGS):
            yield from map(operator.itemgetter, thing)
        if not all(_is_library(type(key).__module__) for key in thing):
            yield list
    elif isinstance(thing, _SEQUENCES):
        yield from map(operator.itemgetter, range(len(thing)))
    elif isinstance(thing, MappingView):
        yield list
    elif isinstance(thing, weakref.ref):
        yield operator.methodcaller("__call__")
    elif isinstance(thing, contextvars.ContextVar):
        yield _value_of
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


def _ways_to_attributes(thing: Any, names: set[str]) -> Iterator[Follow]:
    own, ancestry = _attributes(thing), type(thing).__mro__
    is_users = not _is_library(type(thing).__module__)
    # A library's code is not read, so any attribute of a layer that it defines may matter.
    bases = [base for base in ancestry if base not in (object, torch.nn.Module)]
    is_librarys = isinstance(thing, _MODELS) and any(_is_library(base.__module__) for base in bases)
    reads_any = is_librarys or (is_users and not names.isdisjoint(_REFLECTION))

    def matters(name: str) -> bool:
        return name in names or (reads_any and not name.startswith("_")) or _is_container(thing)

    if isinstance(thing, type) and own:
        yield operator.attrgetter("__bases__")
        # Syntax calls these without naming them.
        names.update(
            name for name, each in own.items() if name.endswith("__") and isinstance(each, types.FunctionType)
        )
    elif is_users:
        yield type
        members = (item for base in ancestry for item in vars(base).items())
        slots = [name for name, each in members if isinstance(each, types.MemberDescriptorType)]
        yield from map(operator.attrgetter, filter(matters, slots))
    yield from (functools.partial(_own_attribute, name) for name in filter(matters, own))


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


class Snapshot:
    """All that a function reaches now. Unlike with paths alone, a new tensor counts as a change."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._roots = [function]
        self._paths = Paths(self._roots)
        self._reached = self._paths.follow(self._roots)

    def holds(self) -> bool:
        before, now = self._reached, self._paths.follow(self._roots)
        if before is None or now is None:
            return before is now
        return all(before[path] is now[path] for path in self._paths.tensors.values())
