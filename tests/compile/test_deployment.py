"""Every operator in one model: stored, compiled ahead of time, replayed and checkpointed."""

import functools
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch._dynamo.utils import counters
from torch.utils import checkpoint

from tests.support import stored_programs
from tests.support.optable import NON_BLOCKING, OPERATORS, WITH_IN_PLACE
from tests.support.optable.case import Case
from tests.support.optable.harness import for_each, over
from tests.support.optable.products import GEMV, gemv
from tests.support.optable.results import (
    as_tuple,
    floating,
)
from tests.support.optable.together import Calls, check_together, leaves, tensors_of

pytestmark = pytest.mark.usefixtures("fresh_compiler")

# Gets the model's file and that of its inputs, which it overwrites with the results.
RUN_IN_A_NEW_PROCESS = """
import sys, torch, glass_torch, tests.support.quick_inductor
model, tensors = sys.argv[1:]
torch.save({load}(torch.load(tensors)), tensors)
"""


def cases_of(operators, batch, device, variant=0, **options):
    return [Case(op, op.tiny[variant].batched(batch), torch.float32, device, **options) for op in operators]


def export_everything(device, variants):
    """Returns a program with a dynamic batch, and cases of another batch than it was traced with."""

    def with_batch(batch):
        cases = [case for variant in variants for case in cases_of(OPERATORS, batch, device, variant)]
        return cases + cases_of(WITH_IN_PLACE, batch, device)

    cases, batch = with_batch(101), torch.export.Dim("batch", min=2)
    functions = [op.__call__ for op in len(variants) * OPERATORS] + [
        op.in_place_on_a_copy for op in WITH_IN_PLACE
    ]
    tensors = [tensors_of(case.arguments()) for case in cases]
    dynamic = [
        {name: {0: batch} if name in case.inputs else None for name in names}
        for case, names in zip(cases, tensors, strict=True)
    ]
    return torch.export.export(Calls(cases, functions), (tensors,), dynamic_shapes=(dynamic,)), with_batch(7)


def check_in_a_new_process(load, model, cases):
    tensors = model.with_name("tensors.pt")
    torch.save([tensors_of(case.arguments()) for case in cases], tensors)
    command = [sys.executable, "-c", RUN_IN_A_NEW_PROCESS.format(load=load), model, tensors]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    for_each(zip(cases, torch.load(tensors), strict=True), lambda pair: pair[0].check_result(pair[1]))


def check_training_step(model, cases):
    calls = {case: tensors_of(leaves(case)) for case in cases}
    check_together(calls, dict(zip(cases, model(list(calls.values())), strict=True)))


@pytest.mark.slow
def test_exported_program_runs_in_a_new_process(device, tmp_path):
    program, cases = export_everything(device, variants=(0, -1))
    torch.export.save(program, tmp_path / "model.pt2")
    check_in_a_new_process("torch.export.load(model).module()", tmp_path / "model.pt2", cases)


@pytest.mark.slow
def test_aot_inductor_package_runs_in_a_new_process(device, tmp_path):
    program, cases = export_everything(device, variants=(0,))
    torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "model.pt2"))
    check_in_a_new_process("torch._inductor.aoti_load_package(model)", tmp_path / "model.pt2", cases)


@pytest.mark.parametrize("path", stored_programs.PATHS, ids=lambda path: path.name)
def test_stored_program_opens_and_gives_its_values(path):
    program, expected = stored_programs.load(path)
    results = program.module()(*program.example_inputs[0])
    tensors = [each for result in results for each in as_tuple(result)]
    assert {each.dtype for each in floating(tuple(tensors))} == {torch.float64}
    torch.testing.assert_close([each.double() for each in tensors], expected, rtol=1e-12, atol=1e-12)


def test_each_release_stores_a_program_that_calls_every_operator(tmp_path):
    assert stored_programs.PATH_OF_THIS_RELEASE in stored_programs.PATHS
    stored_programs.store(path := tmp_path / "program.pt2")
    test_stored_program_opens_and_gives_its_values(path)
    named = {str(node.target) for node in stored_programs.load(path)[0].graph.nodes}
    assert {f"glass.{name}.default" for op in OPERATORS for name in [*op.schemas, "fused"]} <= named


@pytest.mark.slow
@pytest.mark.cuda
@pytest.mark.parametrize("operators", [NON_BLOCKING, OPERATORS], ids=["capturable", "with cholesky"])
def test_reduce_overhead(operators):
    """The steps warm up, record and replay, each on other data. `cholesky` has to stay out of the graph."""
    counters.clear()
    compiled = torch.compile(Calls(cases_of(operators, 7, "cuda")), mode="reduce-overhead", fullgraph=True)
    for step in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        cases = cases_of(operators, 7, "cuda", edit=lambda name, tensor, shift=step: tensor.roll(shift, 0))
        with torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True
        ) as profile:
            check_training_step(compiled, cases)
    if operators is NON_BLOCKING:
        assert counters["inductor"]["cudagraph_skips"] == 0
        assert not [event.name for event in profile.events() if event.name.startswith("glass::")]


def save_only_products(context, op, *arguments, **keywords):
    return op in (torch.ops.glass.gemv.default, torch.ops.glass.matmul.default)


@over("kind", ["whole", "selective", "compiled"])
def test_activation_checkpointing(kind, device):
    cases, runs = cases_of(OPERATORS, 7, device), []
    model = Calls(cases)
    selective = functools.partial(checkpoint.create_selective_checkpoint_contexts, save_only_products)
    options = {"context_fn": selective} if kind == "selective" else {}

    def checkpointed(tensors):
        return checkpoint.checkpoint(model, tensors, use_reentrant=False, **options)

    if kind == "compiled":
        check_training_step(torch.compile(checkpointed, backend="aot_eager", fullgraph=True), cases)
    else:
        model.register_forward_pre_hook(lambda *_: runs.append(None))
        check_training_step(checkpointed, cases)
        assert len(runs) == 2


def count_compiled_autograd_graphs(steps, dynamic):
    """Checks the gradients of each list of cases."""
    counters.clear()
    compiler = torch.compile(backend="aot_eager", fullgraph=True, dynamic=dynamic)
    for cases in steps:
        calls = {case: tensors_of(leaves(case)) for case in cases}
        results = dict(zip(cases, Calls(cases)(list(calls.values())), strict=True))
        for case in cases:
            assert case.gradient_bounds  # The reference's backward pass is not to be compiled.
        with torch._dynamo.compiled_autograd._enable(compiler, dynamic=dynamic):
            check_together(calls, results)
    return counters["compiled_autograd"]["captures"]


@pytest.mark.slow
def test_compiled_autograd(device):
    assert count_compiled_autograd_graphs(2 * [cases_of(OPERATORS, 7, device)], dynamic=False) == 1


def test_compiled_autograd_has_a_graph_for_each_flag_but_not_for_each_batch(device):
    calls = [(7, False), (33, False), (33, True)]
    samples = [gemv(3, 3, transpose=transpose).batched(batch, A=()) for batch, transpose in calls]
    steps = [[Case(GEMV, sample, torch.float32, device)] for sample in samples]
    assert count_compiled_autograd_graphs(steps, dynamic=True) == 2
