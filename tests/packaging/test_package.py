import dataclasses
import inspect
import json
import pickle
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import glass_torch
from glass_torch import _library

PACKAGE = Path(glass_torch.__file__).parent
WRAPPERS = dict(inspect.getmembers(glass_torch._ops, inspect.isfunction))
BUILD = glass_torch.BuildInfo("0.1.0", "2.11.0+cu130", "13.0", ["sm_90"], None)


def python(*arguments, cwd=PACKAGE.parent):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)


def mocked_operator(name):
    results = tuple(object() for _ in getattr(torch.ops.glass, name).default._schema.returns)
    return mock.patch.object(inspect.getmodule(WRAPPERS[name]), f"_{name}", return_value=results)


def test_every_public_operator_has_a_wrapper():
    names = (name.partition("::") for name in torch._C._dispatch_get_all_op_names())
    operators = {name for namespace, _, name in names if namespace == "glass" and not name.startswith("_")}
    assert operators == {*WRAPPERS, "fused"}


@pytest.mark.parametrize("name", WRAPPERS)
def test_wrapper_passes_every_argument_on(name):
    parameters = inspect.signature(WRAPPERS[name]).parameters.values()
    positional = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
    keywords = {p.name: p.name for p in parameters if p.kind is p.KEYWORD_ONLY}
    assert getattr(inspect.getmodule(WRAPPERS[name]), f"_{name}") is getattr(torch.ops.glass, name).default
    with mocked_operator(name) as operator:
        result = WRAPPERS[name](*positional, **keywords)
    operator.assert_called_once_with(*positional, **keywords)
    assert result == operator.return_value


@pytest.mark.parametrize("name", WRAPPERS)
def test_wrapper_leaves_out_only_keywords_that_have_their_default(name):
    parameters = inspect.signature(WRAPPERS[name]).parameters.values()
    required = {p.name: p.name for p in parameters if p.default is p.empty}
    for keyword in (p for p in parameters if p.kind is p.KEYWORD_ONLY and p.name not in required):
        # A tensor that equals the default must reach the operator too, which refuses it.
        value = not keyword.default if isinstance(keyword.default, bool) else torch.ones(())
        with mocked_operator(name) as operator:
            WRAPPERS[name](**required, **{keyword.name: value})
        assert operator.call_args.kwargs[keyword.name] is value


def test_wrappers_trace_into_one_graph_for_all_batches():
    graphs = []

    def record(graph, _):
        graphs.append(graph)
        return graph

    def model(A, x):
        return glass_torch.trsv(A, glass_torch.gemv(A, x, alpha=2), unitriangular=True)

    compiled = torch.compile(model, backend=record, fullgraph=True, dynamic=True)
    for batch in 5, 7:
        A, x = torch.randn(batch, 3, 3), torch.randn(batch, 3)
        assert torch.equal(compiled(A, x), model(A, x))
    assert len(graphs) == 1


def test_build_info_describes_this_build():
    info = glass_torch.build_info()
    assert info.version == glass_torch.__version__
    assert info.torch_version.split(".")[:2] == torch.__version__.split(".")[:2]
    assert bool(info.cuda_version) == bool(info.cuda_architectures) != bool(info.cpu_only_reason)


def test_the_headers_and_the_typing_marker_are_shipped():
    assert Path(glass_torch.get_include(), "glass.cuh").is_file()
    assert Path(glass_torch.get_include(), "glass", "detail", "gemv.cuh").is_file()
    assert (PACKAGE / "py.typed").is_file()


def test_only_python_sources_look_like_modules():
    for module in pkgutil.iter_modules([str(PACKAGE)]):
        assert module.ispkg or (PACKAGE / f"{module.name}.py").exists()


@pytest.mark.parametrize(
    ("reason", "gpus", "warnings"), [("no nvcc", 1, 1), ("no nvcc", 0, 0), ("GLASS_CPU_ONLY=1 was set", 1, 0)]
)
def test_a_build_that_leaves_out_a_gpu_warns(reason, gpus, warnings, recwarn):
    with mock.patch("torch.cuda.device_count", return_value=gpus):
        _library._warn_if_a_gpu_is_left_out(
            dataclasses.replace(BUILD, cuda_version=None, cpu_only_reason=reason)
        )
    assert len(recwarn) == warnings and all(reason in str(each.message) for each in recwarn)


def test_import_leaves_cuda_the_compiler_and_dtensor_alone():
    code = (
        "import sys, torch, glass_torch; print(torch.cuda.is_initialized(), "
        "{'torch._dynamo', 'torch.distributed.tensor'} & set(sys.modules))"
    )
    assert python("-c", code).stdout.split() == ["False", "set()"]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (None, "has not been built"),
        ({"torch_version": "1.13.1"}, f"against PyTorch 1.13.1, but this is PyTorch {torch.__version__}"),
        ({}, "does not load under PyTorch"),
    ],
    ids=["not built", "another PyTorch", "damaged binary"],
)
def test_failed_import_says_why_and_how_to_rebuild(tmp_path, record, message):
    copy = shutil.copytree(PACKAGE, tmp_path / "glass_torch", ignore=shutil.ignore_patterns("*.so", "*.json"))
    if record is not None:
        (copy / "lib" / "libglass_torch.so").touch()
        (copy / "_build_info.json").write_text(
            json.dumps(dataclasses.asdict(glass_torch.build_info()) | record)
        )
    last_line = python("-c", "import glass_torch", cwd=tmp_path).stderr.splitlines()[-1]
    assert last_line.startswith("ImportError")
    assert message in last_line
    assert "make build" in last_line


@pytest.mark.parametrize(("cuda", "message"), [("12.8", "uses CUDA 12.8"), (None, "has no CUDA")])
def test_only_a_major_cuda_mismatch_is_refused(cuda, message):
    _library._check_pytorch(BUILD, "2.11.1+cu131", "13.1")
    with pytest.raises(ImportError, match=f"built with CUDA 13.0, but PyTorch 2.11.0 {message}"):
        _library._check_pytorch(BUILD, "2.11.0", cuda)


@pytest.mark.slow
def test_demo():
    demo = python("-m", "glass_torch")
    assert demo.returncode == 0, demo.stdout + demo.stderr
    on_gpu = torch.cuda.is_available() and glass_torch.build_info().cuda_version
    assert ("on the GPU" if on_gpu else "on the CPU") in demo.stdout
    assert demo.stdout.splitlines()[-1].startswith("the same, compiled")


@pytest.mark.parametrize(
    "path", ["_backend._Backend", "_results.CholeskyEx", "_ops.gemv", "_ops.transpose", "_ops.cholesky"]
)
def test_a_name_that_older_pickles_hold_still_loads(path):
    module, name = path.split(".")
    assert pickle.loads(f"cglass_torch.{module}\n{name}\n.".encode()).__name__ == name
