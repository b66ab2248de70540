"""Programs that were exported once and must keep opening. Never rewrite one. Each release adds its own:

    python -m tests.support.stored_programs

Each file also holds its inputs and the reference's results, so it does not depend on today's samples.
"""

import json
from pathlib import Path

import torch

import glass_torch
from tests.fusion.support import draw
from tests.support.optable import OPERATORS, WITH_IN_PLACE
from tests.support.optable.case import Case
from tests.support.optable.results import as_tuple
from tests.support.optable.together import Calls

PATHS = sorted(Path(__file__).parent.glob("*.pt2"))
PATH_OF_THIS_RELEASE = Path(__file__).with_name(f"glass-{glass_torch.__version__}.pt2")


def _one_item(A, W, xs):
    """It has a scan, a shared operand and each family of routines, to pin the format of fused programs."""
    P = A @ A.mT + torch.eye(3)

    def step(carry, x):
        y = glass_torch.trsv(glass_torch.cholesky(P), carry + x[[2, 0, 1]])
        return torch.where(y > 0, y.tanh(), W @ y / 4), y.softmax(0)

    last, ys = glass_torch.scan(step, glass_torch.solve(P.flip(0), xs[0]), xs, reverse=True)
    spectra = glass_torch.eigvalsh(P), glass_torch.svdvals(A), glass_torch.qr(A)[1].diagonal().abs()
    return torch.cat(
        [last * glass_torch.det(A), ys.mean(0), *spectra, glass_torch.polar(A)[0].tril().amax(0)]
    )


class _WithFused(Calls):
    def forward(self, tensors, *fused_inputs):
        return [*super().forward(tensors), glass_torch.fuse(_one_item, (0, None, 1))(*fused_inputs)]


def store(path):
    cases = [Case(op, op.tiny[0].batched(2), torch.float64, "cpu") for op in OPERATORS + WITH_IN_PLACE]
    functions = [op.__call__ for op in OPERATORS] + [op.in_place_on_a_copy for op in WITH_IN_PLACE]
    tensors = [case.inputs | case.sample.indices for case in cases]
    fused_inputs = draw((2, 3, 3), (3, 3), (4, 2, 3))
    program = torch.export.export(_WithFused(cases, functions), (tensors, *fused_inputs))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    expected = [each.tolist() for case in cases for each in as_tuple(case.bounds.expected)]
    expected.append(torch.vmap(_one_item, (0, None, 1))(*fused_inputs).tolist())
    with path.open("xb") as file:
        torch.export.save(program, file, extra_files={"expected.json": json.dumps(expected)})


def load(path):
    """The program, and each tensor that it must give for its example inputs, in float64."""
    extra = {"expected.json": ""}
    program = torch.export.load(path, extra_files=extra)
    return program, [
        torch.tensor(values, dtype=torch.float64) for values in json.loads(extra["expected.json"])
    ]
