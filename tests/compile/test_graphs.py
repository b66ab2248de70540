"""opcheck, torch.compile and torch.export."""

import io
import itertools

import pytest
import torch

import glass_torch as glass
from tests.support.optable import FAMILIES, OPERATORS, WITH_IN_PLACE
from tests.support.optable.case import Case, cast
from tests.support.optable.harness import cases, for_each, over
from tests.support.optable.products import GEMV, MATMUL, gemv, matmul
from tests.support.optable.results import (
    as_tuple,
)
from tests.support.optable.segments import GEMV_INDEXED, GEMV_SEGMENTED, indexed, segmented
from tests.support.optable.together import check_together, leaves, tensors_of
from tests.support.optable.triangular import TRMV

# The first differs from every extent and stride of a tiny sample, or the compiler would give both one symbol.
BATCHES = (101, 7, 33)

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def column_major(sample):
    return sample.laid_out("mT")


def opcheck(name, arguments, **options):
    overload = getattr(torch.ops.glass, name).default
    positional = [
        arguments.pop(argument.name, argument.default_value)
        for argument in overload._schema.arguments
        if not argument.kwarg_only
    ]
    outcomes = torch.library.opcheck(overload, positional, arguments, **options)
    assert set(outcomes.values()) == {"SUCCESS"}


@over("op", OPERATORS)
def test_opcheck(op, device):
    def check(case):
        arguments = case.arguments(poison=False)
        opcheck(op.name, arguments | {name: arguments[name].requires_grad_() for name in case.names})

    first = next(iter(op.tiny[-1].operands))
    samples = [column_major(op.tiny[0].batched(2)), op.tiny[-1].batched(2, 3, **{first: (3,)})]
    for_each(cases(op, samples, torch.float64, device), check)


@over("op", WITH_IN_PLACE)
def test_opcheck_of_the_variant(op, device):
    opcheck(op.name + "_", Case(op, op.tiny[0].batched(2), torch.float64, device).arguments(poison=False))


@over("op", OPERATORS)
def test_meta_tensors_get_the_real_shape_and_strides(op):
    def check(case):
        results, references = op(**case.arguments(poison=False)), op.expected(**case.reference_arguments())
        for result, reference in zip(as_tuple(results), as_tuple(references), strict=True):
            expected = cast(reference, case.dtype)
            assert (result.shape, result.dtype, result.is_contiguous()) == (
                expected.shape,
                expected.dtype,
                True,
            )

    samples = op.groups["flags"] + op.groups["empty"] + op.groups["deep_batch"]
    for_each(cases(op, map(column_major, samples), torch.float16, "meta"), check)


def compile_calls(functions, flags, backend):
    """Compiles several operators as one graph. Returns it as a function of their tensors."""

    def graph(tensors):
        return [functions[index](**tensors[index], **flags[index]) for index in range(len(functions))]

    return torch.compile(graph, backend=backend, fullgraph=True, dynamic=True)


def check_one_graph(rounds, backend, in_place=False):
    """Each round is a list of cases, which differ from those of the other rounds only in their sizes."""
    functions = [case.op.in_place if in_place else case.op.__call__ for case in rounds[0]]
    compiled = compile_calls(functions, [case.sample.flags for case in rounds[0]], backend)
    for group in rounds:
        calls = {case: tensors_of(case.arguments() if in_place else leaves(case)) for case in group}
        with torch._dynamo.config.patch(error_on_recompile=True):
            results = dict(zip(group, compiled(list(calls.values())), strict=True))
        if in_place:
            check_targets(calls, results)
        else:
            check_together(calls, results)


def check_targets(calls, results):
    def check(case):
        case.bounds.check(calls[case][case.op.target], "target")
        case.bounds.check(results[case], "result")

    for_each(results, check)


@over("op", OPERATORS)
def test_one_graph_serves_every_batch_size(op, device):
    """Also with an operand that is broadcast, over batches on both sides of any threshold."""
    first = next(iter(op.tiny[-1].operands))

    def samples(batch):
        return [op.tiny[0].batched(batch), op.tiny[-1].batched(batch, **{first: ()})]

    rounds = [list(cases(op, samples(batch), torch.float32, device)) for batch in (*BATCHES, 2, 1201)]
    check_one_graph(rounds, "aot_eager")


def test_one_graph_serves_every_number_of_segments(device):
    def round_of(count):
        indices = indexed(3, 4, count, matrices=count // 2, inputs=count + 1, outputs=count - 1, with_y=True)
        return [
            Case(GEMV_INDEXED, indices, torch.float32, device),
            Case(GEMV_SEGMENTED, segmented(3, 4, count, scaled=True), torch.float32, device),
        ]

    check_one_graph([round_of(count) for count in (19, 33, 1201)], "aot_eager")


@pytest.mark.slow
@pytest.mark.parametrize("operators", FAMILIES.values(), ids=FAMILIES)
def test_inductor(operators, device):
    def round_of(batch):
        return [Case(op, column_major(op.tiny[0].batched(batch)), torch.float32, device) for op in operators]

    check_one_graph([round_of(batch) for batch in BATCHES], "inductor")


@pytest.mark.slow
def test_inductor_does_not_read_an_addend_when_beta_is_zero(device):
    samples = {GEMV: gemv(3, 4), MATMUL: matmul(3, 4, 5), GEMV_SEGMENTED: segmented(3, 4, 5)}
    group = [
        Case(op, each.with_flags(beta=0).batched(7), torch.float32, device) for op, each in samples.items()
    ]
    check_one_graph([group], "inductor")


@pytest.mark.slow
def test_inductor_with_variants(device):
    def round_of(batch):
        samples = [(op, op.tiny[0]) for op in WITH_IN_PLACE] + [(GEMV, gemv(3, 4, beta=0))]
        return [
            Case(op, sample.batched(batch).laid_out("block"), torch.float32, device) for op, sample in samples
        ]

    check_one_graph([round_of(batch) for batch in BATCHES], "inductor", in_place=True)


@over("op", WITH_IN_PLACE)
def test_compiled_variant_differentiates(op, device):
    case = Case(op, op.tiny[0].batched(2), torch.float32, device)
    compiled = compile_calls([op.in_place_on_a_copy], [case.sample.flags], "aot_eager")
    tensors = tensors_of(leaves(case))
    check_together({case: tensors}, {case: compiled([tensors])[0]})


@pytest.mark.slow
def test_inductor_keeps_the_old_values_of_an_overwritten_input(device):
    """The gradient of A reads x as it was, and Inductor drops a plain clone of a graph's input."""
    case = Case(TRMV, TRMV.tiny[0].batched(2), torch.float32, device)
    compiled = compile_calls([TRMV.in_place], [case.sample.flags], "inductor")
    tensors = tensors_of(leaves(case))
    target = tensors["x"].clone()
    compiled([tensors | {"x": target}])
    check_together({case: tensors}, {case: target})


@over("backend", ["aot_eager", "inductor"])
@over("op", WITH_IN_PLACE)
def test_a_compiled_variant_takes_disjoint_views_of_one_buffer(op, backend, device):
    """Also in a graph that was compiled for separate tensors."""
    case = Case(op, op.tiny[0].batched(2), torch.float32, device)
    compiled = compile_calls([op.in_place], [case.sample.flags], backend)
    for is_one_buffer in False, True:
        tensors = tensors_of(leaves(case))
        flat = [tensors[name].flatten() for name in case.names]
        pieces = [piece.clone() for piece in flat]
        if is_one_buffer:
            buffer, ends = torch.cat(flat), [0, *itertools.accumulate(map(len, flat))]
            pieces = [buffer[start:end] for start, end in itertools.pairwise(ends)]
        views = {name: piece.view_as(tensors[name]) for name, piece in zip(case.names, pieces, strict=True)}
        check_together({case: tensors}, {case: compiled([tensors | views])[0]})


@over("backend", ["aot_eager", "inductor", "glass"])
def test_a_compiled_cholesky_raises_when_its_result_is_unused(backend, device):
    def checked(A):
        glass.cholesky(A)
        torch.ops.glass.cholesky(A + 1)
        return A * 2

    compiled = torch.compile(checked, backend=backend, fullgraph=True)
    for requires_grad in False, True:
        with pytest.raises(torch.linalg.LinAlgError):
            compiled(torch.tensor([[1.0, 3], [3, 1]], device=device, requires_grad=requires_grad))


def test_the_named_results_of_cholesky_ex_are_compiled_exported_and_stored(device):
    A = 4 * torch.eye(3, device=device)
    program = torch.export.export(Call(glass.cholesky_ex, {}), ({"A": A},))
    torch.export.save(program, file := io.BytesIO())
    compiled = torch.compile(glass.cholesky_ex, backend="aot_eager", fullgraph=True)
    torch.save(glass.cholesky_ex(A), saved := io.BytesIO())
    saved.seek(0)
    assert torch.equal(torch.fx.symbolic_trace(lambda A: glass.cholesky_ex(A).L)(A), A / 2)
    for result in torch.load(saved), compiled(A), torch.export.load(file).module()({"A": A}):
        assert torch.equal(result.L, A / 2) and result.info == 0 and isinstance(result, tuple)


@over("op", OPERATORS)
def test_compiled_tangent(op, device):
    case = Case(op, op.tiny[0].batched(2), torch.float64, device)
    tangents = tuple(case.draw_like(case.inputs[name].shape) for name in case.names)
    _, expected = torch.autograd.functional.jvp(
        *case.as_function(op.expected, case.reference_arguments()), tangents
    )
    function, inputs = case.as_function(op.__call__, case.arguments(poison=False))
    compiled = torch.compile(
        lambda x, dx: torch.func.jvp(function, x, dx)[1], backend="aot_eager", fullgraph=True
    )
    actual = compiled(
        tuple(tensor.clone() for tensor in inputs), tuple(tangent.to(device) for tangent in tangents)
    )
    torch.testing.assert_close(actual, expected, rtol=1e-11, atol=1e-12, check_device=False)


class Call(torch.nn.Module):
    def __init__(self, function, flags):
        super().__init__()
        self.function, self.flags = function, flags

    def forward(self, tensors):
        return self.function(**tensors, **self.flags)


@over("op", OPERATORS)
def test_export_with_a_dynamic_batch(op, device):
    traced, other = cases(op, [op.tiny[0].batched(batch) for batch in BATCHES[:2]], torch.float32, device)
    tensors, batch = tensors_of(traced.arguments()), torch.export.Dim("batch", min=2)
    dynamic = {name: {0: batch} if name in traced.inputs else None for name in tensors}
    for function in (op, op.in_place) if op.target else (op,):
        program = torch.export.export(
            Call(function, traced.sample.flags), (tensors,), dynamic_shapes=(dynamic,)
        )
        assert "torch.ops.glass." in program.graph_module.code
        other.check_result(program.module()(tensors_of(other.arguments())))
