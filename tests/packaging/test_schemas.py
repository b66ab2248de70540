"""The public schemas and names. Once released, they can only grow."""

import dataclasses
import inspect

import pytest
import torch

import glass_torch
from tests.support.optable import OPERATORS, WITH_IN_PLACE

TRIANGLE = "*, bool upper=False, bool transpose=False, bool unitriangular=False"
SCALARS = "*, Scalar alpha=1, Scalar beta=1"
SEGMENTS = (
    "Tensor a_offsets, Tensor x_offsets, Tensor y_offsets, Tensor? s=None, Tensor? s_offsets=None, "
    "Tensor? s_scale=None, *, int m, int n, int? ld=None, bool row_major=False, bool transpose=False, "
    "Scalar alpha=1, Scalar? beta=None, bool accumulate=False"
)
SCHEMAS = {
    "transpose": "(Tensor A) -> Tensor",
    "gemv": f"(Tensor A, Tensor x, Tensor? y=None, {SCALARS}, bool transpose=False) -> Tensor",
    "gemv_": f"(Tensor(a!) y, Tensor A, Tensor x, {SCALARS}, bool transpose=False) -> Tensor(a!)",
    "ger": "(Tensor? A, Tensor x, Tensor y, *, Scalar alpha=1) -> Tensor",
    "ger_": "(Tensor(a!) A, Tensor x, Tensor y, *, Scalar alpha=1) -> Tensor(a!)",
    "trsv": f"(Tensor A, Tensor b, {TRIANGLE}) -> Tensor",
    "trsv_": f"(Tensor(a!) b, Tensor A, {TRIANGLE}) -> Tensor(a!)",
    "trmv": f"(Tensor A, Tensor x, {TRIANGLE}) -> Tensor",
    "trmv_": f"(Tensor(a!) x, Tensor A, {TRIANGLE}) -> Tensor(a!)",
    "gemv_segmented": f"(Tensor A, Tensor x, Tensor y, {SEGMENTS}) -> Tensor",
    "gemv_segmented_": f"(Tensor(a!) y, Tensor A, Tensor x, {SEGMENTS}) -> Tensor(a!)",
    "gemv_indexed": (
        "(Tensor A, Tensor x, Tensor? a_index=None, Tensor? x_index=None, Tensor? y_index=None, "
        "Tensor? y=None, *, SymInt? out_rows=None, Scalar alpha=1, bool transpose=False) -> Tensor"
    ),
    "matmul": f"(Tensor A, Tensor B, Tensor? C=None, {SCALARS}) -> Tensor",
    "trsm": f"(Tensor A, Tensor B, {TRIANGLE}, bool left=True) -> Tensor",
    "cholesky": "(Tensor A, *, bool upper=False) -> Tensor",
    "cholesky_ex": "(Tensor A, *, bool upper=False) -> (Tensor L, Tensor info)",
    "cholesky_solve": "(Tensor B, Tensor L, *, bool upper=False) -> Tensor",
    "solve_spd": "(Tensor A, Tensor B) -> Tensor",
}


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
    assert public == set(SCHEMAS) == {op.name for op in OPERATORS} | {op.name + "_" for op in WITH_IN_PLACE}


def test_the_public_names():
    others = {"BuildInfo", "accelerate", "build_info", "check_segments", "disable", "enable", "get_include"}
    visible = {name for name in dir(glass_torch) if not name.startswith("_")}
    assert visible == set(glass_torch.__all__) == set(SCHEMAS) | others


def test_check_segments_takes_what_the_operator_takes():
    *parameters, last = inspect.signature(glass_torch.check_segments).parameters.values()
    assert parameters == list(inspect.signature(glass_torch.gemv_segmented).parameters.values())
    assert (last.name, last.kind, last.default) == ("in_place", last.KEYWORD_ONLY, False)


def test_the_fields_of_build_info():
    fields = [field.name for field in dataclasses.fields(glass_torch.BuildInfo)]
    assert fields == ["version", "torch_version", "cuda_version", "cuda_architectures", "cpu_only_reason"]
