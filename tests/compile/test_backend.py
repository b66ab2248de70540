"""torch.compile(backend="glass") is found by name, and hands its settings on to Inductor."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.distributions import MultivariateNormal

import glass_torch  # noqa: F401 (registers the backend)

ROOT = Path(__file__).parents[2]
LOOK_UP = "print(type(torch._dynamo.lookup_backend('glass')).__module__)"

pytestmark = pytest.mark.usefixtures("fresh_compiler")


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["torch._dynamo", "glass_torch, torch._dynamo"])
def test_the_backend_is_found_by_entry_point_and_on_import(imports, tmp_path):
    if "glass_torch" not in imports:
        _, header, rest = (ROOT / "pyproject.toml").read_text().partition("torch_dynamo_backends]\n")
        record = tmp_path / "glass_torch-0.dist-info"
        record.mkdir()
        (record / "METADATA").write_text("Name: glass_torch\n")
        (record / "entry_points.txt").write_text("[" + header + rest.splitlines()[0].replace('"', ""))
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT}"}
    command = [sys.executable, "-c", f"import {imports}; {LOOK_UP}"]
    assert (
        subprocess.check_output(command, env=environment, text=True).strip() == "glass_torch._compile.backend"
    )


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"mode": "reduce-overhead"}, {"triton.cudagraphs": True}),
        ({"options": {"epilogue-fusion": False}}, {"epilogue_fusion": False}),
    ],
)
def test_mode_and_options_reach_inductor(settings, expected):
    with mock.patch(
        "torch._inductor.compile_fx.compile_fx", side_effect=lambda graph, *_, **__: graph
    ) as inductor:
        torch.compile(lambda x: x + 1, backend="glass", **settings)(torch.ones(2))
    assert inductor.call_args.kwargs["config_patches"] == expected | {"joint_custom_pre_pass": mock.ANY}


@pytest.mark.slow
def test_multivariate_normal_through_inductor(device):
    def function(root, mean):
        normal = MultivariateNormal(mean, root @ root.mT + torch.eye(4, device=device), validate_args=False)
        return normal.log_prob(2 * mean), normal.scale_tril

    compiled = torch.compile(function, backend="glass", fullgraph=True, dynamic=True)
    for batch in 7, 301:
        leaves = [
            torch.rand(shape, dtype=torch.float64, device=device, requires_grad=True)
            for shape in [(batch, 4, 4), (batch, 4)]
        ]
        with (
            torch._dynamo.config.patch(error_on_recompile=True),
            torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile,
        ):
            actual = compiled(*leaves)
        expected = function(*leaves)
        torch.testing.assert_close(actual, expected, check_stride=True)
        torch.testing.assert_close(
            *(torch.autograd.grad(each[0].sum(), leaves) for each in (actual, expected))
        )
        names = {event.name for event in profile.events()}
        is_fused = device == "cuda" and "glass::fused" in names
        assert is_fused or {"glass::_cholesky_ex_as_torch", "glass::_trsm_as_torch"} <= names


@pytest.mark.slow
def test_the_backend_compiles_ahead_of_time(tmp_path):
    def product(A):
        return torch.bmm(A, A)

    A = torch.randn(2048, 3, 3)
    with (
        torch._dynamo.config.patch(enable_aot_compile=True),
        torch._inductor.config.patch(fx_graph_cache=True),
        torch._functorch.config.patch(enable_autograd_cache=True),
    ):
        compiled = torch.compile(product, backend="glass", fullgraph=True).aot_compile(((A,), {}))
    compiled.save_compiled_function(tmp_path / "product")
    with (tmp_path / "product").open("rb") as file:
        loaded = torch.compiler.load_compiled_function(file)
    for function in compiled, loaded:
        torch.testing.assert_close(function(A), A @ A)
