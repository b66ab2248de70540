"""The worked examples against their plain PyTorch baselines, and the benchmark that times them."""

import importlib
import re
from unittest import mock

import pytest
import torch

from benchmarks.checking import WrongResultError
from benchmarks.models import jobs, report
from benchmarks.models.summed import with_summed_products
from benchmarks.report import BEGIN, END
from tests.support.optable.harness import over


def load(example):
    return importlib.import_module(f"examples.{example}")


@over("example", jobs.EXAMPLES)
@over("compiled", [False, True])
def test_values_and_gradients_are_the_baselines(example, compiled, device, fresh_compiler):
    module = load(example)
    torch.manual_seed(0)
    # Gradients are compared for every floating input, also those that the example does not train.
    inputs = [
        tensor.detach().to(device, torch.float64).requires_grad_()
        if tensor.is_floating_point()
        else tensor.to(device)
        for tensor in module.make_inputs(37)
    ]
    function = torch.compile(module.with_glass, backend="aot_eager", fullgraph=True, disable=not compiled)
    cotangent = torch.randn_like(module.with_torch(*inputs))
    torch.testing.assert_close(
        jobs.with_gradients(function, inputs, cotangent),
        jobs.with_gradients(module.with_torch, inputs, cotangent),
        rtol=1e-10,
        atol=1e-11,
    )


@over("example", jobs.EXAMPLES)
def test_training_lowers_the_loss(example, device, capsys):
    torch.manual_seed(0)
    with torch.device(device):
        load(example).main()
    first, *_, last = map(float, re.findall(r"loss (\S+)", capsys.readouterr().out))
    assert last < 0.8 * first


@over("example", jobs.EXAMPLES)
def test_summed_baseline_has_the_same_values_and_no_matmul(example):
    module = load(example)
    inputs = module.make_inputs(37)
    expected = module.with_torch(*inputs)
    with mock.patch.object(torch.Tensor, "__matmul__", side_effect=AssertionError):
        torch.testing.assert_close(
            with_summed_products(module.with_torch)(*inputs), expected, rtol=1e-4, atol=1e-4
        )


def test_benchmark_refuses_a_wrong_result(monkeypatch):
    module = load("quadruped")
    monkeypatch.setattr(module, "with_glass", lambda *inputs: 1.001 * module.with_torch(*inputs))
    with pytest.raises(WrongResultError, match="the result"):
        jobs.measure(jobs.Job("quadruped", 5, "glass", torch.device("cpu")))


def test_benchmark_times_both_passes(device):
    job = jobs.Job("lqr", 5, "glass", torch.device(device))
    jobs.prepare(job)
    times = jobs.measure(job)
    assert list(times) == list(jobs.PASSES)
    assert min(times.values()) > 0


def test_table_sets_glass_against_the_best_baseline_and_shows_failures():
    def result(example, errors, *times):
        times = {
            name: dict.fromkeys(jobs.PASSES, time) for name, time in zip(jobs.VARIANTS, times, strict=False)
        }
        return {"example": example, "size": "large", "batch": 1000, "times_us": times, "errors": errors}

    results = [
        result("a", {}, 10, 20, 25, 5, 40, 30),
        result("b", {"twin compiled": "broken"}, 10, 90, 80, 5),
    ]
    table = report.tabulate(results, "forward")
    assert "| a | 1,000 | 10.0 | 20.0 | 25.0 | 5.0 | 40.0 | 30.0 | 2.00 | 6.00 |" in table
    assert "| b | 1,000 | 10.0 | 90.0 | 80.0 | 5.0 | failed |  | 8.00 |  |" in table
    assert table.endswith("| 4.00 |  |")


def test_page_has_a_place_for_the_tables():
    assert re.search(f"{BEGIN}.*{END}", report.PAGE.read_text(), re.DOTALL)
