"""Each pass alone, from text to text. Its programs are then run one operator at a time."""

import re
import subprocess
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from tests.fusion.support import draw, schedule
from tests.support.host_program import build_with_csrc

PARTS = "derivatives graph primitive primitives/* simplify split terms text window"


@pytest.fixture(scope="module")
def after(tmp_path_factory):
    sources = [f"fusion/{part}.cpp" for part in PARTS.split()]
    driver = build_with_csrc(
        Path(__file__).with_name("one_pass.cpp"), sources, tmp_path_factory.mktemp("passes")
    )
    return lambda name, text: subprocess.check_output([driver, name], input=text, text=True).splitlines()


def program(*statements):
    return "; ".join(["glass.fused 1 float64", *statements, "end"])


def operations(text):
    return [name for name in re.findall(r"= (\w+)", text) if name not in ("input", "view")]


def run(text, *operands):
    with schedule("unfused"):
        return torch.ops.glass.fused(operands, text)


SOLVE = program(
    "%0 = input float64 [b 3 3]",
    "%1 = input float64 [b 3 2]",
    "%2 = solve %0 %1 [0]",
    "output %2 float64 [b 3 2]",
)


def test_simplify_computes_equal_nodes_once(after):
    nodes = "%0 = input float64 [b 3]", "%1 = sin %0", "%2 = sin %0", "%3 = mul %1 %2"
    (simple,) = after("simplify", program(*nodes, "output %3 float64 [b 3]"))
    (x,) = draw((5, 3))
    assert operations(simple) == ["sin", "mul"]
    assert_close(run(simple, x), [x.sin().square()])


def test_expand_replaces_a_composite(after):
    (expanded,) = after("expand", SOLVE)
    A, B = draw((5, 3, 3), (5, 3, 2))
    assert "solve" not in operations(expanded)
    assert_close(run(expanded, A, B), [torch.linalg.solve(A, B)])


def test_both_modes_differentiate_a_solve_whole(after):
    (with_tangents,), (forward, backward) = after("forward", SOLVE), after("reverse", SOLVE)
    A, B, dA, dB = draw(*[(5, 3, 3), (5, 3, 2)] * 2)
    assert forward == SOLVE and "solve" in operations(with_tangents) and "solve" in operations(backward)
    assert_close(run(with_tangents, A, B, dA, dB), [torch.func.jvp(torch.linalg.solve, (A, B), (dA, dB))[1]])
    assert_close(run(backward, A, B, dB), torch.func.vjp(torch.linalg.solve, A, B)[1](dB))


def test_hoist_takes_out_what_the_items_share(after):
    nodes = "%0 = input float64 [8 8]", "%1 = input float64 [b 8 8]", "%2 = matmul %0 %0", "%3 = add %2 %1"
    once, for_each = after("hoist", program(*nodes, "output %3 float64 [b 8 8]"))
    assert (operations(once), operations(for_each)) == (["matmul"], ["add"])
    assert after("hoist", SOLVE) == []


def test_halve_cuts_where_the_fewest_elements_cross(after):
    inputs = "%0 = input float64 [b 1 8]", "%1 = input float64 [b 8 2]", "%2 = input float64 [b 2 8]"
    narrowing = "%3 = sin %0", "%4 = cos %3", "%5 = matmul %4 %1"
    widening = "%6 = matmul %5 %2", "%7 = sin %6", "%8 = cos %7"
    first, second = after("halve", program(*inputs, *narrowing, *widening, "output %8 float64 [b 1 8]"))
    assert (operations(first), operations(second)) == (["sin", "cos", "matmul"], ["matmul", "sin", "cos"])
