"""Switches rerouting on for a block, a function or the whole process."""

import functools
import inspect
import types
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any, TypeVar, cast

from torch.compiler import is_dynamo_compiling

from glass_torch import _reroute

_Function = TypeVar("_Function", bound=Callable[..., Any])


def enable() -> None:
    """Does what :class:`accelerate` does, for every thread of the process, until :func:`disable`."""
    _reroute.set_on_everywhere(True)


def disable() -> None:
    """Undoes :func:`enable`. It has no effect on an :class:`accelerate` block."""
    _reroute.set_on_everywhere(False)


class accelerate:
    """Sends PyTorch's small products, solves and factorisations to glass, where that is faster.

    Use it as ``with accelerate():`` or as the decorator ``@accelerate()``. It nests, and holds for the
    current thread, for a backward pass started inside it, and for the backward pass of whatever ran inside
    it. A decorated generator or coroutine is accelerated while it runs, and its caller is not. The logger
    ``glass_torch.rewrites`` says what was rerouted. For compiled code use ``torch.compile(backend="glass")``.
    """

    # Dynamo cannot trace the switch, and a graph does not depend on it.
    def __enter__(self) -> None:
        if not is_dynamo_compiling():
            _reroute.enter_block()

    def __exit__(self, *exception: object) -> None:
        if not is_dynamo_compiling():
            _reroute.leave_block()

    def __call__(self, function: _Function) -> _Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            # Dynamo cannot break a graph inside a `with` block of ours, so none is opened while it traces.
            if is_dynamo_compiling():
                return function(*args, **kwargs)
            with self:
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            generator = function(*args, **kwargs)
            return (yield from generator if is_dynamo_compiling() else _step_through(generator))

        async def wait(*args: Any, **kwargs: Any) -> Any:
            return await _await(function(*args, **kwargs))

        async def generate_and_wait(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            generator = function(*args, **kwargs)
            step = generator.asend(None)
            while True:
                try:
                    value = await _await(step)
                except StopAsyncIteration:
                    return
                try:
                    step = generator.asend((yield value))
                except BaseException as error:
                    step = generator.athrow(error)

        wrapper: Callable[..., Any] = call
        if inspect.isgeneratorfunction(function):
            flags = function.__code__.co_flags if inspect.isfunction(function) else 0
            wrapper = types.coroutine(generate) if flags & inspect.CO_ITERABLE_COROUTINE else generate
        elif inspect.iscoroutinefunction(function):
            wrapper = wait
        elif inspect.isasyncgenfunction(function):
            wrapper = generate_and_wait
        return cast(_Function, functools.wraps(function)(wrapper))


def _step_through(generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Like ``yield from`` inside a block, but while the generator is paused, all of its blocks are closed."""
    resume: Callable[[Any], Any] = generator.send
    argument: Any = None
    blocks = 1
    while True:
        callers_blocks = _reroute.count_open_blocks()
        for _ in range(blocks):
            _reroute.enter_block()
        try:
            value = resume(argument)
        except StopIteration as stop:
            return stop.value
        finally:
            blocks = _reroute.count_open_blocks() - callers_blocks
            for _ in range(blocks):
                _reroute.leave_block()
        try:
            resume, argument = generator.send, (yield value)
        except BaseException as error:
            resume, argument = generator.throw, error


@types.coroutine
def _await(awaitable: Awaitable[Any]) -> Generator[Any, Any, Any]:
    return (yield from _step_through(awaitable.__await__()))
