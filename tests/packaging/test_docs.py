"""The snippets of the README and the docs run, and their links lead somewhere."""

import importlib.util
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.headers.toolchain import ROOT, build, cuda_compiler, needs_nvcc
from tests.support.optable.harness import for_each

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
INSTALLED_BY_THE_READER = {"build"}


def snippets(page, language):
    return [code for tag, code in FENCE.findall(page.read_text()) if tag == language]


def pages_with(language):
    pages = [page for page in PAGES if snippets(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def test_every_snippet_is_in_a_language_that_is_checked():
    """`text` is for signatures, formulas and output."""
    tags = {tag for page in PAGES for tag, _ in FENCE.findall(page.read_text())}
    assert tags <= {"python", "cpp", "sh", "text"}


@pytest.mark.slow
@pages_with("python")
def test_python(page, tmp_path):
    """A page's snippets make one script."""
    script = tmp_path / "snippets.py"
    code = "\n".join(snippets(page, "python"))
    script.write_text(f"import tests.support.quick_inductor\n{code}" if "compile" in code else code)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stderr


@needs_nvcc
@pages_with("cpp")
def test_cuda(page, tmp_path):
    source = tmp_path / "snippets.cu"
    source.write_text("\n".join(snippets(page, "cpp")))
    assert build(page.name, source, [*cuda_compiler(), "-c"]).is_file()


def check_command(line):
    words = [word for word in shlex.split(line, comments=True) if not re.match(r"[A-Z_]+=", word)]
    match words:
        case ["make", *arguments]:
            dry_run = ["make", "--dry-run", f"PYTHON={sys.executable}", *arguments]
            result = subprocess.run(dry_run, cwd=ROOT, capture_output=True, text=True)
            assert result.returncode == 0, result.stderr
        case ["python", "-m", module, *_] if module not in INSTALLED_BY_THE_READER:
            assert importlib.util.find_spec(module), "there is no such module"
        case ["python", script, *_] if script.endswith(".py"):
            assert (ROOT / script).is_file(), "there is no such script"


@pages_with("sh")
def test_commands_name_targets_and_modules_that_exist(page):
    """They are not run: they install, build, or start these tests."""
    for_each("".join(snippets(page, "sh")).replace("\\\n", "").splitlines(), check_command)


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links():
    def check(link):
        page, target = link
        path, _, anchor = target.partition("#")
        destination = Path(page.parent, path) if path else page
        assert destination.exists(), "there is no such file"
        assert not anchor or anchor in anchors(destination), "there is no such heading"

    links = [(page, target) for page in PAGES for target in re.findall(r"\]\(([^)\s]+)\)", prose(page))]
    for_each([(page, target) for page, target in links if "://" not in target], check)
