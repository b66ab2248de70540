"""Kernels that are compiled at run time, and their cache on disk. Only the last tests need a GPU."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import glass_torch as glass
from glass_torch import _jit
from glass_torch._explain import explain_on
from tests.support.optable.harness import over
from tests.support.optable.kernels import H100

pytestmark = pytest.mark.gpu_build
SOURCE = '#include <glass/detail/lu.cuh>\nextern "C" __global__ void tiny_kernel(float* x) { *x = 1; }'


def every_task(A, pivots):
    A = A.detach().requires_grad_()
    (glass.det(A).sum() + glass.inv(A).sum()).backward()
    glass.solve(A, A[..., :1]), glass.solve(A, A), glass.cholesky_inverse(A)
    glass.lu_solve(A, pivots, A), glass.lu_solve(A, pivots, A[..., :1], adjoint=True)
    glass.eigh(A), glass.svd(A), glass.svdvals(A), glass.qr(A), glass.polar(A)


def sources(n, dtype):
    operands = torch.empty(2, n, n, dtype=dtype), torch.empty(2, n, dtype=torch.int32)
    return list(
        dict.fromkeys(step.source for step in explain_on(H100, every_task, *operands).steps if step.source)
    )


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GLASS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


def compile_tiny(source=SOURCE, architecture=90):
    assert "tiny_kernel" in _jit.compile_source(source, architecture)


def python(code, **environment):
    environment = os.environ | {"PYTHONPATH": str(Path(glass.__file__).parents[1])} | environment
    result = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.slow
@over("architecture", (80, 90, 120))
@over("n", (3, 8))
def test_float32_kernels_up_to_order_8_do_not_spill(n, architecture):
    kernels = sources(n, torch.float32)
    assert len(kernels) == 13
    for source in kernels:
        log = _jit.compile_source(source, architecture)
        assert re.findall(r"(\d+) bytes (?:stack frame|spill)", log) == ["0"] * 3 and "warning" not in log, (
            log
        )


@pytest.mark.slow
@over(
    "n, dtype, architecture",
    [(1, torch.float64, 75), (13, torch.bfloat16, 80), (17, torch.float64, 120), (32, torch.float32, 90)],
)
def test_other_kernels_compile(n, dtype, architecture):
    for source in sources(n, dtype)[n % 2 :: 2]:
        log = _jit.compile_source(source, architecture)
        assert "registers" in log and "warning" not in log, log


def test_an_error_has_the_compilers_log_and_is_not_cached(cache):
    with pytest.raises(_jit.CompileError, match='"nonsense" is undefined'):
        _jit.compile_source("__global__ void kernel() { nonsense(); }", 90)
    assert not cache.exists()


def test_the_cache_is_private_and_is_used(cache):
    compile_tiny()
    (entry,) = cache.iterdir()
    assert [path.stat().st_mode & 0o777 for path in (cache.parent, cache, entry)] == [0o700, 0o700, 0o600]
    written = entry.stat().st_ino
    compile_tiny()
    assert entry.stat().st_ino == written


def test_the_key_covers_the_source_the_architecture_and_the_options(cache):
    compile_tiny(), compile_tiny(SOURCE + " "), compile_tiny(architecture=80)
    _jit.set_option("-lineinfo")
    try:
        compile_tiny()
    finally:
        _jit.set_option("")
    assert len(list(cache.iterdir())) == 4


@pytest.mark.parametrize(
    "damage", (lambda data: data[: len(data) // 2], lambda data: b"", lambda data: data[:-1] + b"?")
)
def test_a_damaged_entry_is_replaced(damage, cache):
    compile_tiny()
    (entry,) = cache.iterdir()
    size = entry.stat().st_size
    entry.write_bytes(damaged := damage(entry.read_bytes()))
    compile_tiny()
    assert entry.read_bytes() != damaged and entry.stat().st_size == pytest.approx(size, abs=16)


def test_a_folder_that_others_can_write_is_not_used(cache):
    cache.mkdir(parents=True)
    cache.chmod(0o777)
    compile_tiny()
    assert not list(cache.iterdir())


def test_the_default_folder_is_the_users(tmp_path, monkeypatch):
    for name in "GLASS_CACHE_DIR", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    for name, below in [("HOME", ".cache/glass_torch"), ("XDG_CACHE_HOME", "glass_torch")]:
        monkeypatch.setenv(name, str(tmp_path / name))
        compile_tiny()
        assert list((tmp_path / name / below / "kernels").iterdir())


def test_a_folder_that_cannot_be_made(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GLASS_CACHE_DIR", str(tmp_path / "file" / "cache"))
    compile_tiny()


def test_the_entries_used_longest_ago_make_room(cache):
    compile_tiny()
    for name, age in [("glass-old", 200), ("glass-newer", 100), ("not-ours", 300)]:
        with (cache / name).open("wb") as sparse:
            sparse.truncate(200 << 20)
        os.utime(cache / name, (time.time() - age,) * 2)
    compile_tiny(SOURCE + " ")
    names = {path.name for path in cache.iterdir()}
    assert len(names) == 4 and {"glass-newer", "not-ours"} <= names


@pytest.mark.slow
def test_sixteen_processes_race_and_one_more_finds_the_disk_full(cache):
    python(f"""
import os, resource
from glass_torch import _jit

def fork(source, file_bytes):
    if (child := os.fork()) == 0:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
        os._exit(0 if "tiny_kernel" in _jit.compile_source(source, 90) else 1)
    return child

children = [fork({SOURCE!r}, resource.RLIM_INFINITY) for _ in range(16)] + [fork({SOURCE!r} + " ", 100)]
assert [os.waitpid(child, 0)[1] for child in children] == [0] * 17
""")
    (entry,) = cache.iterdir()
    written = entry.stat().st_ino
    compile_tiny()
    assert entry.stat().st_ino == written


@pytest.mark.cuda
@pytest.mark.slow
def test_first_calls_inside_a_capture_and_from_threads(cache):
    python("""
import torch, glass_torch as glass
from concurrent.futures import ThreadPoolExecutor

A = torch.zeros(100, 21, 21, device="cuda", dtype=torch.float64)
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    inverse = glass.inv_ex(A).inverse
A += 2 * torch.eye(21, device="cuda")
graph.replay()
assert torch.equal(inverse, A / 4)

devices = [f"cuda:{index % torch.cuda.device_count()}" for index in range(8)]
matrices = [A[:, :5, :5].to(device) for device in devices]
with ThreadPoolExecutor(8) as threads:
    assert all((det == 32).all() for det in threads.map(glass.det, matrices))
""")


@pytest.mark.cuda
@pytest.mark.slow
def test_rerouted_calls_fall_back_to_aten_with_one_warning():
    result = python("""
import torch, glass_torch as glass, pytest, warnings
from glass_torch import _jit

warnings.simplefilter("always")
_jit.set_option("--no-such-option")
A = (2 * torch.eye(3, device="cuda")).repeat(9, 1, 1).requires_grad_()
with glass.accelerate():
    for _ in range(2):
        inverse, det, x = torch.linalg.inv(A), torch.linalg.det(A), torch.linalg.solve(A, A[..., 0])
        (det.sum() + x.sum()).backward()
assert torch.equal(inverse, A / 4) and (det == 8).all()
with pytest.raises(RuntimeError, match="could not compile"):
    glass.det(A)
""")
    assert result.stderr.count("PyTorch's own kernels are used instead") == 1
