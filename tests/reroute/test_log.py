"""The logger says what was rerouted, and why the rest was not."""

import logging
import subprocess
import sys
from unittest import mock

import pytest
import torch

from tests.reroute.support import LARGE, draw, eager
from tests.support.optable.harness import over

DECLINED = {
    "no kernels for this dtype": lambda A: A.cfloat() @ A.cfloat(),
    "sparse": lambda A: A[0].to_sparse() @ A[0],
    "out=": lambda A: torch.bmm(A, A, out=torch.empty_like(A)),
    "empty": lambda A: A[:0] @ A[:0],
    "alpha is 0": lambda A: torch.baddbmm(A, A, A, alpha=0),
    "no faster": lambda A: A.view(-1, 192, 192) @ A.view(-1, 192, 192),
}


@over("reason", DECLINED)
def test_why_a_call_is_left_alone(reason, device, log):
    (A,) = draw([(LARGE, 3, 3)], device, torch.float32)
    assert torch.equal(eager(DECLINED[reason])(A), DECLINED[reason](A))
    log.assert_declined(reason)


def test_a_small_batch_is_told_the_least_that_is_rerouted(log):
    def multiply(count):
        eager(torch.bmm)(torch.ones(count, 3, 3), torch.ones(count, 3, 3))

    multiply(2)
    (message,) = log.take()
    least = int(message.split()[-1])
    multiply(least - 1)
    log.assert_declined(f"a batch of {least - 1} is too small")
    multiply(least)
    log.assert_all_rerouted()


def test_python_is_called_only_for_what_the_level_shows(caplog):
    (A,) = draw([(LARGE, 3, 3)], "cpu")
    logger = logging.getLogger("glass_torch.rewrites")

    def levels_logged():
        with mock.patch.object(logger, "log") as write:
            eager(lambda: (A @ A, A[:2] @ A[:2]))()
        return [call.args[0] for call in write.call_args_list]

    assert levels_logged() == []
    with caplog.at_level(logging.INFO):
        assert levels_logged() == [logging.INFO]
    with caplog.at_level(logging.DEBUG, "glass_torch"):
        assert levels_logged() == [logging.INFO, logging.DEBUG]
    assert levels_logged() == []


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_in_the_logger_stops_the_call(log):
    with (
        mock.patch.object(logging.getLogger("glass_torch.rewrites"), "log", side_effect=KeyboardInterrupt),
        pytest.raises(RuntimeError, match="interrupted"),
    ):
        eager(torch.mm)(torch.eye(2), torch.eye(2))


@pytest.mark.slow
def test_a_finaliser_may_multiply_as_the_interpreter_exits():
    program = """
import logging, torch, glass_torch
logging.getLogger("glass_torch.rewrites").setLevel(logging.INFO)
glass_torch.enable()
class Late:
    A = torch.ones(1000, 3, 3)
    def __del__(self):
        self.A @ self.A
torch.late = Late()
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
