"""fuse takes what torch.vmap takes, and refuses the rest at once."""

import functools
import hashlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import glass_torch as glass
from tests.fusion.support import assert_matches_vmap, draw, program_of, schedule
from tests.support.optable.harness import DTYPES, over


def test_pytrees_keywords_and_dims(unfused):
    def function(pair, weights, flag, *, bias):
        total = pair[0] @ weights["W"] + pair[1] + bias
        return {
            "total": total if flag else -total,
            "shared": (weights["W"] * 2, bias),
            "empty": total[:0],
            "flag": flag,
        }

    x, y, W, bias = draw((3, 5), (4, 5), (3, 4), (4,))
    dims = ((1, -1), None, None), {"total": 1, "shared": (0, None), "empty": 0, "flag": None}
    for flag in True, False:
        arguments = (x, y), {"W": W}, flag
        assert_close(
            glass.fuse(function, *dims)(*arguments, bias=bias),
            torch.vmap(function, *dims)(*arguments, bias=bias),
        )


def test_as_a_decorator(unfused):
    @glass.fuse
    def bare(x):
        """Its own words."""
        return x.sum()

    @glass.fuse(in_dims=1)
    def with_arguments(x):
        return bare(x[:, None]).sum()

    (x,) = draw((3, 5))
    assert_close((bare(x), with_arguments(x)), (x.sum(1), x.sum(0)))
    assert (bare.__name__, bare.__doc__) == ("bare", "Its own words.")


@pytest.mark.parametrize(
    "in_dims, out_dims, arguments, error, message",
    [
        (0, 0, [torch.ones(2), torch.ones(3)], ValueError, "one batch size"),
        ((0,), 0, [torch.ones(2), torch.ones(2)], ValueError, "does not fit"),
        ((None, None), 0, [torch.ones(2), torch.ones(2)], ValueError, "at least one"),
        (0, 0, [torch.ones(2), 1.0], ValueError, "None for others"),
        (1, 0, [torch.ones(2), torch.ones(2)], ValueError, "in_dims has 1"),
        (0, 1, [torch.ones(2), torch.ones(2)], IndexError, "out_dims has 1"),
        (0, None, [torch.ones(2), torch.ones(2)], ValueError, "differs from item to item"),
        (0, 0, [torch.ones(2), torch.arange(2)], RuntimeError, "a batch of torch.int64"),
        (0, 0, [torch.ones(2), torch.ones(2, dtype=torch.cfloat)], RuntimeError, "complex64"),
        (0, 0, [torch.ones(2), torch.ones(2, device="meta")], RuntimeError, "operand 1 is on meta"),
    ],
)
def test_bad_arguments(in_dims, out_dims, arguments, error, message):
    with pytest.raises(error, match=message):
        glass.fuse(torch.add, in_dims, out_dims)(*arguments)


@pytest.mark.parametrize("freed", [0, 1])
def test_freed_storage_is_refused(freed, device):
    operands = draw((2, 3), (2, 3), device=device)
    operands[freed].untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage has been freed"):
        glass.fuse(torch.add)(*operands)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 1


def unrolled(x):
    for _ in range(10**9):
        x = x.sin()


REFUSED = [
    (lambda x: x.sort(), "torch.Tensor.sort", "aten::sort is not among"),
    (lambda x: x if x.sum() > 0 else -x, "__bool__", "use torch.where"),
    (lambda x: x * x.tolist()[0], "tolist", "needs a tensor's value"),
    (lambda x: x[x > 0], "__getitem__", "indices are not constants"),
    (lambda x: x + torch.randn(33), "torch.randn", "random"),
    (lambda x: torch.tensor([[x[0], -x[1]], [x[1], x[0]]]), "torch.tensor", "torch.stack"),
    (lambda x: x.new_tensor(data=(1, x[0])), "new_tensor", "torch.stack"),
    (lambda x: x.add_(1), "add_", "writes into a tensor that is an argument"),
    (lambda x: torch.sin(x, out=x.clone()), "torch.sin", "`out`"),
    (lambda x: x.outer(x) @ x, "matmul", "extent of 33"),
    (lambda x: glass.inv(x.outer(x)), "inv", "extent of 33"),
    (lambda x: x.expand(1000, 33).sin(), "sin", "33000 elements"),
    (lambda x: Doubled.apply(x), "mul", "autograd.Function"),
    (unrolled, "sin", "more than 1000 operations"),
]


@pytest.mark.parametrize("function, call, why", REFUSED)
def test_a_refusal_names_the_call_and_the_line(function, call, why):
    with pytest.raises(RuntimeError, match=rf"cannot fuse \S*{call}\S* at {__file__}:\d+: .*{why}"):
        glass.fuse(function)(torch.ones(2, 33))


def test_a_refusal_within_pytorchs_own_layer_names_no_line():
    with pytest.raises(RuntimeError, match=r"cannot fuse \S*dropout: it is random"):
        glass.fuse(torch.nn.Dropout())(torch.ones(2, 3))


def test_a_tensor_that_is_kept_from_a_trace_is_refused(unfused):
    """In a later program, its name would stand for another value."""
    weights, x = torch.ones(3), torch.ones(2, 3)
    cached = functools.cache(lambda: weights.exp())
    with pytest.warns(UserWarning, match="at every call"):
        glass.fuse(lambda x: x * cached())(x)
    for use in glass.fuse(lambda x: x.sin().cos() + cached()), lambda x: x + cached():
        with pytest.raises(RuntimeError, match="kept from inside a fused function"):
            use(x)


@pytest.mark.filterwarnings("error")
def test_a_traced_tensor_can_be_printed(capsys, unfused):
    fused = glass.fuse(lambda x: print(x) or x * 2)
    assert fused(torch.ones(2, 3)).eq(2).all() and fused(torch.ones(2, 3)).eq(2).all()
    assert capsys.readouterr().out == "traced((3,), torch.float32)\n"


def test_no_name_of_the_users_is_in_the_program(unfused):
    def secret(hidden):
        return hidden * 2

    assert not any(
        word in program_of(glass.fuse(secret), torch.ones(2, 3)) for word in ("secret", "hidden", "test")
    )


@over("dtype", DTYPES)
@over("how", ["thread", "tile"])
def test_layouts_and_dtypes(dtype, how, device):
    def function(A, x, bias):
        return A @ x + bias, A.mT * 2

    A, x, bias = draw((35, 4, 8), (35, 8), (4,), device=device, dtype=dtype)
    layouts = [
        lambda t: t,
        lambda t: t.transpose(0, -1).contiguous().transpose(0, -1),
        lambda t: torch.cat([t, t * torch.nan], -1)[..., : t.shape[-1]],
        lambda t: torch.cat([t.new_zeros(1), t.flatten()])[1:].view(t.shape),
        lambda t: t[:1].expand(t.shape),
    ]
    with schedule(how):
        for layout in layouts:
            assert_matches_vmap(
                function, [layout(t) for t in (A, x, bias)], (0, 0, None), (0, 2), modes=["reverse"]
            )


def test_16_bit_operands_are_computed_in_float32(device):
    x = torch.full((2, 3), 300, dtype=torch.float16, device=device)
    assert torch.equal(glass.fuse(lambda x: x * x / x)(x), x)


@over("how", ["chosen", "tile"])
def test_shared_work_and_a_block_that_takes_many_groups(how, device):
    def function(A, x):
        return glass.inv(A @ A.mT + torch.eye(6, device=A.device)) @ x

    inputs = draw((6, 6), (2100 if device == "cpu" else 500_000, 6), device=device)
    with schedule(how):
        assert_matches_vmap(function, inputs, (None, 0), modes=["reverse"])
        A = inputs[0].requires_grad_()
        first, second = (
            torch.autograd.grad(glass.fuse(function, (None, 0))(*inputs).sin().sum(), A) for _ in range(2)
        )
        assert torch.equal(first[0], second[0])
        assert len(glass.explain(glass.fuse(function, (None, 0)), *inputs).steps) == 2


def test_an_empty_batch_gives_a_shared_operand_zeros(device):
    W = torch.ones(3, device=device, requires_grad=True)
    glass.fuse(lambda x: x @ W)(torch.ones(0, 3, device=device)).sum().backward()
    assert W.grad.tolist() == [0, 0, 0]


def test_a_program_that_is_too_large_for_one_kernel_is_split(device):
    def function(A):
        powers = [A.tanh() / 6]
        for _ in range(5):
            powers.append(powers[-1] @ powers[0])
        return sum(a * b for a, b in zip(powers, powers[::-1], strict=True))

    inputs = draw((3, 32, 32), device=device)
    with schedule("tile"):
        assert len(glass.explain(glass.fuse(function), *inputs).steps) > 1
        assert_matches_vmap(function, inputs, modes=["reverse"])


def test_threads_may_make_the_first_call_together(device):
    fused, (x,) = glass.fuse(lambda x: x.sinh() @ x), draw((9, 3), device=device)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(fused, [x] * 8):
            assert_close(result, (x.sinh() * x).sum(1))


def test_a_cached_library_that_does_not_load_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("GLASS_CACHE_DIR", str(tmp_path))
    script = "import torch, glass_torch; assert glass_torch.fuse(torch.neg)(torch.ones(1)).item() == -1"
    command = [sys.executable, "-W", "error:glass_torch", "-c", script]
    subprocess.run(command, check=True)
    (entry,) = (tmp_path / "kernels").iterdir()
    # An entry starts with the digest of its key and its value.
    foreign = b"not a library"
    digest = hashlib.sha1(entry.name.removeprefix("glass-").encode() + foreign).hexdigest()
    entry.write_bytes(digest.encode() + foreign)
    subprocess.run(command, check=True)
    assert b"ELF" in entry.read_bytes()


def test_without_a_compiler_there_is_one_warning_and_dynamo_is_never_imported(tmp_path):
    script = """if True:
        import sys, warnings, torch, glass_torch as glass
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for function in torch.sin, torch.cos:
                x = torch.ones(2, 3, requires_grad=True)
                glass.fuse(function)(x).sum().backward()
        assert len(caught) == 1 and "could not run the C++ compiler" in str(caught[0].message), caught
        assert torch.allclose(x.grad, -x.sin()) and "torch._dynamo" not in sys.modules
    """
    subprocess.run(
        ["env", "CXX=no-such-compiler", f"GLASS_CACHE_DIR={tmp_path}", sys.executable, "-c", script],
        check=True,
    )
