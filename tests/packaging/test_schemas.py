"""The public schemas and names. Once released, they can only grow."""

import dataclasses
import inspect

import pytest
import torch
from torch.utils._pytree import tree_structure, treespec_dumps

import glass_torch
from tests.support.optable import OPERATORS

SCHEMAS = {name: schema for op in OPERATORS for name, schema in op.schemas.items()}


@pytest.mark.parametrize("name", SCHEMAS)
def test_schema_and_wrapper(name):
    schema = getattr(torch.ops.glass, name).default._schema
    assert str(schema) == f"glass::{name}{SCHEMAS[name]}"

    none = inspect.Parameter.empty
    parameters = inspect.signature(getattr(glass_torch, name)).parameters.values()
    assert [(each.name, each.kind is each.KEYWORD_ONLY, each.default) for each in parameters] == [
        (each.name, each.kwarg_only, each.default_value if each.has_default_value() else none)
        for each in schema.arguments
    ]


def test_every_public_operator_has_a_row_in_the_table():
    registered = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("glass::")}
    public = {name.removeprefix("glass::") for name in registered if not name.startswith("glass::_")}
    assert public == {*SCHEMAS, "fused"}


def test_the_schema_of_fused():
    assert (
        str(torch.ops.glass.fused.default._schema)
        == "glass::fused(Tensor[] operands, str program) -> Tensor[]"
    )


def test_the_public_names():
    others = {
        "BuildInfo",
        "accelerate",
        "build_info",
        "check_segments",
        "disable",
        "enable",
        "explain",
        "fuse",
        "get_include",
        "scan",
    }
    visible = {name for name in dir(glass_torch) if not name.startswith("_")}
    assert visible == set(glass_torch.__all__) == set(SCHEMAS) | others


def test_check_segments_takes_what_the_operator_takes():
    *parameters, last = inspect.signature(glass_torch.check_segments).parameters.values()
    assert parameters == list(inspect.signature(glass_torch.gemv_segmented).parameters.values())
    assert (last.name, last.kind, last.default) == ("in_place", last.KEYWORD_ONLY, False)


def test_the_fields_of_build_info():
    fields = [field.name for field in dataclasses.fields(glass_torch.BuildInfo)]
    assert fields == ["version", "torch_version", "cuda_version", "cuda_architectures", "cpu_only_reason"]


@pytest.mark.parametrize(
    "name, signature",
    [
        ("fuse", "(function=None, in_dims=0, out_dims=0)"),
        ("scan", "(step, init, xs, *, reverse=False)"),
        ("explain", "(operator, /, *args, **kwargs)"),
    ],
)
def test_the_signatures_of_the_other_functions(name, signature):
    parameters = inspect.signature(getattr(glass_torch, name)).parameters.values()
    assert str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters])) == signature


@pytest.mark.parametrize(
    "name, result_type, fields",
    [
        ("cholesky_ex", "CholeskyEx", "L info"),
        ("solve_ex", "SolveEx", "result info"),
        ("inv_ex", "InvEx", "inverse info"),
        ("slogdet", "Slogdet", "sign logabsdet"),
        ("lu_factor", "LuFactor", "LU pivots"),
        ("lu_factor_ex", "LuFactorEx", "LU pivots info"),
        ("eigh", "Eigh", "eigenvalues eigenvectors"),
        ("svd", "Svd", "U S Vh"),
        ("qr", "Qr", "Q R"),
        ("polar", "Polar", "U H"),
    ],
)
def test_the_names_under_which_results_are_stored(name, result_type, fields):
    """A pickle names the class, and an exported program names the operator."""
    result = getattr(glass_torch, name)(*[torch.eye(2)] * (2 if name == "solve_ex" else 1))
    assert f"{type(result).__module__}.{type(result).__name__}" == f"glass_torch._results.{result_type}"
    assert result._fields == tuple(fields.split())
    assert f'"glass_torch.{name}"' in treespec_dumps(tree_structure(result))
