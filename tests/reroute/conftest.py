import logging

import pytest

from glass_torch import _reroute


class Log:
    def __init__(self, caplog):
        self._caplog = caplog

    def take(self):
        messages = [r.getMessage() for r in self._caplog.records if r.name == "glass_torch.rewrites"]
        self._caplog.clear()
        return messages

    def take_rerouted(self):
        """The names of the functions that were rerouted, in order."""
        return [message.partition("(")[0] for message in self.take() if message.endswith(": rerouted")]

    def assert_all_rerouted(self):
        messages = self.take()
        assert messages
        assert [message for message in messages if not message.endswith(": rerouted")] == []

    def assert_declined(self, reason):
        messages = self.take()
        assert messages
        assert all("left to PyTorch" in message and reason in message for message in messages), messages


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.DEBUG, "glass_torch.rewrites")
    return Log(caplog)


@pytest.fixture
def every_shape():
    with _reroute.ignoring_table():
        yield
