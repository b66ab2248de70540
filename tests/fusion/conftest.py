import pytest

from tests.fusion.support import schedule


@pytest.fixture
def unfused():
    """What does not concern the kernels need not wait for them to compile."""
    with schedule("unfused"):
        yield
