"""A test that takes `device` runs on the CPU, and on CUDA if possible. `-k cuda` selects the CUDA half."""

import os

import pytest
import torch

# cuBLAS needs this in deterministic mode, from its first call.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
# Inductor's own checks and optimisations of host code would take longer than the tests that use it.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
os.environ.setdefault("AOT_INDUCTOR_COMPILE_WRAPPER_OPT_LEVEL", "O0")
pytest.register_assert_rewrite("tests.support.optable.case")


def _is_cuda_build():
    import glass_torch

    return glass_torch.build_info().cuda_version is not None


HAS_CUDA = torch.cuda.is_available() and _is_cuda_build()


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs a GPU and a CUDA build")
    config.addinivalue_line("markers", "gpu_build: needs a CUDA build, but no GPU")
    config.addinivalue_line("markers", "slow: takes many seconds, so parallel runs start it first")


def pytest_report_header():
    return f"torch {torch.__version__} on the CPU" + (
        f" and {torch.cuda.get_device_name()}" if HAS_CUDA else " only"
    )


def pytest_terminal_summary(terminalreporter):
    passed = terminalreporter.getreports("passed")
    if count := sum(dict(report.user_properties).get("generated_cases", 0) for report in passed):
        terminalreporter.write_line(f"{count:,} generated cases were right")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", ["cpu", "cuda"] if HAS_CUDA else ["cpu"])


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not HAS_CUDA:
        pytest.skip("needs a GPU and a CUDA build")
    if item.get_closest_marker("gpu_build") and not _is_cuda_build():
        pytest.skip("needs a CUDA build")


@pytest.fixture
def fresh_compiler():
    from tests.support import quick_inductor  # noqa: F401

    torch.compiler.reset()
    # A test that patches the package must not get a graph that another one compiled.
    with (
        torch._functorch.config.patch(enable_autograd_cache=False),
        torch._inductor.config.patch(fx_graph_cache=False),
    ):
        yield


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """`--dist worksteal` gives each worker a consecutive share of the tests. Start each with slow ones."""
    workers = getattr(config, "workerinput", {}).get("workercount", 1)
    if workers == 1:
        return
    slow = [item for item in items if item.get_closest_marker("slow")]
    quick = [item for item in items if not item.get_closest_marker("slow")]
    dealt = []
    for worker in range(workers):
        head = slow[worker::workers]
        room = max((len(items) - len(dealt)) // (workers - worker) - len(head), 0)
        dealt += head + quick[:room]
        del quick[:room]
    items[:] = dealt + quick
