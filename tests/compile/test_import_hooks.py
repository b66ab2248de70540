import importlib
import importlib.util
import sys
from importlib.machinery import SourceFileLoader

import pytest

from glass_torch._import_hooks import after_import

NAME = "module_that_is_waited_for"


@pytest.fixture
def source(tmp_path, monkeypatch):
    path = tmp_path / f"{NAME}.py"
    path.write_text("value = 7")
    monkeypatch.syspath_prepend(tmp_path)
    yield path
    sys.modules.pop(NAME, None)


def test_callbacks_run_once_and_see_the_finished_module(source):
    seen = []
    for _ in range(2):
        after_import(NAME, lambda: seen.append(sys.modules[NAME].value))
    importlib.util.find_spec(NAME)
    assert not seen
    module = importlib.import_module(NAME)
    assert type(module.__loader__) is type(module.__spec__.loader) is SourceFileLoader
    importlib.reload(module)
    assert seen == [7, 7]


def test_a_module_that_is_already_imported_is_not_waited_for():
    seen = []
    after_import("sys", lambda: seen.append(True))
    assert seen


def test_a_callback_outlasts_a_failed_import(source):
    seen = []
    after_import(NAME, lambda: seen.append(True))
    source.write_text("raise ImportError('not yet')")
    with pytest.raises(ImportError, match="not yet"):
        importlib.import_module(NAME)
    assert not seen
    source.write_text("")
    importlib.import_module(NAME)
    assert seen
