"""Runs measurements in a child process, so that a crash, a hang or a CUDA fault costs one case only."""

import multiprocessing
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from tqdm import tqdm

_T = TypeVar("_T")


class WorkerError(Exception):
    pass


def describe_error(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


class Worker:
    """A child process that starts when it is needed, and again after it is lost."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._child: tuple[BaseProcess, Connection] | None = None

    @property
    def running(self) -> bool:
        return self._child is not None

    def call(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Returns ``function(*arguments)``, or raises :class:`WorkerError` and discards the process."""
        _, connection = self._child or self._start()
        try:
            connection.send((function, arguments))
            if connection.poll(self._timeout_s):
                value, error = connection.recv()
            else:
                value, error = None, f"no answer in {self._timeout_s:g} s"
        except (EOFError, ConnectionError):
            value, error = None, "the process died"
        if error is not None:
            self.close()
            raise WorkerError(error)
        return value

    def close(self) -> None:
        if self._child is not None:
            process, connection = self._child
            process.kill()
            process.join()
            connection.close()
            self._child = None

    def _start(self) -> tuple[BaseProcess, Connection]:
        # CUDA does not survive a fork.
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs,))
        process.start()
        theirs.close()
        self._child = process, ours
        return self._child


def _serve(connection: Connection) -> None:
    # Dynamo uses tqdm, whose own lock is a named semaphore that would outlive a killed worker.
    tqdm.set_lock(threading.RLock())
    while True:
        function, arguments = connection.recv()
        try:
            connection.send((function(*arguments), None))
        except Exception as error:
            connection.send((None, describe_error(error)))
