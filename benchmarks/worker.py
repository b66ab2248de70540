"""Runs measurements in a child process, so that a crash, a hang or a CUDA fault costs one case only."""

import multiprocessing
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

import torch

from benchmarks.case import Case
from benchmarks.measure import PRECISE, Method, describe_error, is_usable, measure_only
from benchmarks.results import Result

_T = TypeVar("_T")


class WorkerError(Exception):
    pass


class Worker:
    """A child process that starts when it is needed, and again after it is lost."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._child: tuple[BaseProcess, Connection] | None = None

    @property
    def running(self) -> bool:
        return self._child is not None

    def measure(
        self, case: Case, device: torch.device, peers: Sequence[str], method: Method = PRECISE
    ) -> Result:
        names = ["glass", *(peer for peer in peers if peer != "cublas")]
        result = self._measure_only(names, case, device, method)
        # Apart from the rest, because a call through ctypes can take the process and its figures with it.
        if "cublas" in peers:
            direct = self._measure_only(["cublas"], case, device, method)
            result.times_us |= direct.times_us
            result.errors |= direct.errors
        return result

    def _measure_only(self, names: Sequence[str], case: Case, device: torch.device, method: Method) -> Result:
        try:
            result = self.call(measure_only, names, case, device, method)
            if result.errors and not self.call(is_usable, device, result):
                self.close()
        except WorkerError as error:
            return Result(str(case), errors={names[0]: str(error)})
        return result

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
    while True:
        function, arguments = connection.recv()
        try:
            connection.send((function(*arguments), None))
        except Exception as error:
            connection.send((None, describe_error(error)))
