"""A stored program keeps its meaning, and a damaged one gets a clear error."""

import random
import re

import pytest
import torch

import glass_torch as glass
from tests.fusion.random_programs import RandomProgram
from tests.fusion.support import program_of, schedule

fused = torch.ops.glass.fused

# Version 1. It returns W @ x for each step's x, summed over the steps, and the xs reversed.
STORED = (
    "glass.fused 1 float32; %0 = input float32 [2 2]; %1 = input float32 [t(0 0) b 2]; %2 = constant [] (0); "
    "%3 = view %2 [2 1] [0 0] [0]; %4 = carry %3; %5 = step %1 [1] [0 -1]; %6 = view %5 [2 1] [1 1] [0]; "
    "%7 = matmul %0 %6; %8 = add %4 %7; %9 = scan %4 %8 %5 [0 0] [1 1]; "
    "output %9 float32 [b 2 1]; output %9.1 float32 [b t(0 0) 2]; end"
)
W, XS = torch.tensor([[1.0, 2], [3, 4]]), torch.arange(6.0).view(3, 1, 2)


def test_version_1(device):
    total, flipped = fused([W.to(device), XS.to(device)], STORED)
    assert (total.tolist(), flipped.tolist()) == ([[[24], [54]]], [[[4, 5], [2, 3], [0, 1]]])


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("fused 1", "fused 2", "version 2, but this glass_torch reads version 1"),
        ("; end", "", "ends too soon"),
        ("; end", "; end; %10", "text after the end"),
        ("matmul", 'system("true")', "no such primitive"),
        ("matmul %0 %6", "matmul %6 %6", r"shapes \[2 1\] \[2 1\] do not suit matmul"),
        ("matmul %0 %6", "matmul %0 %8", "not defined"),
        ("matmul %0 %6", "matmul %0 %6.1", "not defined"),
        ("matmul %0 %6", "matmul %0 %1", "takes no sequence"),
        ("(0)", "(0); #include <x>", "expected '%'"),
        ("(0)", "(0 1)", "a number for each element"),
        ("[2 1] [1 1] [0]", "[2 1] [1 1] [1]", "leaves its source"),
        ("[2 1] [1 1] [0]", "[2 1] [-1 1] [0]", "leaves its source"),
        ("[2 1] [0 0] [0]", "[4294967296 4294967296] [0 0] [0]", "too large"),
        ("[2 1] [0 0] [0]", "[500000000 500000000] [0 0] [0]", "cannot have the shape"),
        ("[0 0] [1 1]", "[1 0] [1 1]", "another shape"),
        ("[1] [0 -1]", "[1] [3 -1]", "no input gives a number of steps"),
        ("[1] [0 -1]", "[1] [8 -1]", "one of 8 symbols"),
        ("scan %4 %8 %5 [0 0] [1 1]", "scan %3 %8 %5 [0 0] [1 1]", "carries first"),
        ("output %9 ", "output %8 ", "left its loop"),
        ("input float32 [2 2]", "input float64 [2 2]", "operand 0 is Float"),
    ],
)
def test_a_damaged_program(old, new, message):
    assert old in STORED
    with pytest.raises(RuntimeError, match=f"^glass::fused: .*{message}"):
        fused([W, XS], STORED.replace(old, new))


@pytest.mark.parametrize("operands", [[W], [W, XS, XS], [W, XS[0]], [W[:1], XS], [W.to_sparse(), XS]])
def test_operands_that_do_not_suit_the_program(operands):
    with pytest.raises((RuntimeError, NotImplementedError), match="glass::fused"):
        fused(operands, STORED)


def test_a_program_beyond_the_limit_is_refused_and_a_long_chain_is_freed():
    chain = "".join(f"; %{i + 1} = neg %{i}" for i in range(70_000))
    with pytest.raises(RuntimeError, match="more than 65536 nodes"):
        fused([W], f"glass.fused 1 float32; %0 = input float32 [b 2]{chain}; end")


@pytest.mark.parametrize("seed", range(6))
def test_a_mutated_program_is_refused_or_runs(seed):
    """Its source is written too, though the compiler then fails."""
    rng, program = random.Random(seed), RandomProgram(seed + 2, largest=6)
    with schedule("unfused"):
        text, operands = program_of(
            glass.fuse(program, program.in_dims), *program.inputs("cpu"), with_operands=True
        )
        words, refused = re.findall(r"-?\w+|\s*\W\s*", text), 0
        for _ in range(150):
            changed = list(words)
            changed[rng.randrange(len(words))] = rng.choice(
                [*rng.sample(words, 4), "", "0", "1", "2", "-1", "33", "1e999", '"']
            )
            leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in operands]
            try:
                losses = [y.sum() for y in fused(leaves, "".join(changed)) if y.requires_grad]
                torch.autograd.grad(losses, leaves[0], allow_unused=True)
            except RuntimeError as error:
                refused += 1
                assert str(error).startswith("glass::fused: ") and '"' not in str(error)
    assert 50 < refused < 150
