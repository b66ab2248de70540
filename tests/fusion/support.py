"""Chooses how fused functions run, and compares them with torch.vmap in float64."""

import contextlib
import os
import warnings
from ctypes import c_int
from pathlib import Path
from unittest import mock

import torch
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves, tree_map

import glass_torch as glass
from glass_torch import _library

_force_target = _library.function("force_fusion_target", None, c_int, c_int)
_WARP_HEADER = Path(__file__).with_name("host_warp.h")
_HOST_WARP = f'-include thread -include vector -include functional -DGLASS_HOST_WARP="{_WARP_HEADER}"'
# Each has its lanes for an item, where 0 leaves the choice to the generator, and the CPU's warp size.
_SCHEDULES = {"chosen": (0, 1), "thread": (1, 32), "tile": (4, 32), "warp": (32, 32), "unfused": (2, 1)}

TOLERANCES = {torch.float64: 1e-10, torch.float32: 2e-4, torch.float16: 2e-3, torch.bfloat16: 2e-2}


@contextlib.contextmanager
def schedule(name):
    """On the CPU, a forced schedule runs on 32 host threads, and the compiler of "unfused" fails."""
    lanes, warp_size = _SCHEDULES[name]
    flags = "--no-such-flag" if name == "unfused" else f"-O0 {_HOST_WARP if warp_size > 1 else ''}"
    _force_target(lanes, warp_size)
    always = torch.is_warn_always_enabled()
    torch.set_warn_always(True)
    try:
        with mock.patch.dict(os.environ, CXXFLAGS=flags), warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore" if name == "unfused" else "error", "glass_torch is running a fused"
            )
            warnings.filterwarnings("error", "glass.fuse")
            yield
    finally:
        torch.set_warn_always(always)
        _force_target(0, 1)


def draw(*shapes, device="cpu", dtype=torch.float64, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [
        torch.randn(shape, generator=generator, dtype=torch.float64).to(device, dtype) for shape in shapes
    ]


def _weights_like(tensors, seed):
    """They are exact in every dtype."""
    generator = torch.Generator().manual_seed(seed)
    return [(torch.randint(-8, 9, x.shape, generator=generator) / 8).to(x) for x in tensors]


def outcome(function, inputs, modes):
    """The results, then the gradients of a weighted sum of them, and then their tangents."""
    leaves = [x.detach().requires_grad_("reverse" in modes and x.is_floating_point()) for x in inputs]
    results = tree_leaves(function(*leaves))
    found = {f"result {i}": result.detach() for i, result in enumerate(results)}
    if "reverse" in modes:
        floating = [result for result in results if result.is_floating_point()]
        pairs = [
            pair for pair in zip(floating, _weights_like(floating, 1), strict=True) if pair[0].requires_grad
        ]
        wanted = [x for x in leaves if x.requires_grad]
        gradients = (
            torch.autograd.grad([y for y, _ in pairs], wanted, [g for _, g in pairs], allow_unused=True)
            if pairs
            else [None] * len(wanted)
        )
        for i, (x, gradient) in enumerate(zip(wanted, gradients, strict=True)):
            found[f"gradient {i}"] = torch.zeros_like(x) if gradient is None else gradient
    if "forward" in modes:
        with forward_ad.dual_level():
            tangents = _weights_like(inputs, 2)
            duals = [
                forward_ad.make_dual(x, d) if x.is_floating_point() else x
                for x, d in zip(inputs, tangents, strict=True)
            ]
            for i, result in enumerate(tree_leaves(function(*duals))):
                tangent = forward_ad.unpack_dual(result).tangent
                found[f"tangent {i}"] = torch.zeros_like(results[i]) if tangent is None else tangent
    return found


def _mapped(function, in_dims, out_dims):
    """vmap itself fails on a negative out_dims for a result that is the same for every item."""
    if out_dims != -1:
        return torch.vmap(function, in_dims, out_dims)
    return lambda *inputs: tree_map(lambda y: y.movedim(0, -1), torch.vmap(function, in_dims)(*inputs))


def assert_matches_vmap(function, inputs, in_dims=0, out_dims=0, modes=("reverse", "forward")):
    """An error is relative to a tensor's largest element, or to 1."""
    dtype = next(x.dtype for x in inputs if x.is_floating_point())
    wide = [
        x.cpu().to(
            torch.float64 if x.is_floating_point() else x.dtype,
            memory_format=torch.contiguous_format,
            copy=True,
        )
        for x in inputs
    ]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        expected = outcome(_mapped(function, in_dims, out_dims), wide, modes)
    actual = outcome(glass.fuse(function, in_dims, out_dims), inputs, modes)
    assert actual.keys() == expected.keys()
    for what, reference in expected.items():
        assert actual[what].dtype == (dtype if reference.dtype == torch.float64 else reference.dtype), what
        assert actual[what].device == inputs[0].device, what
        scale = max(reference.double().nan_to_num(0, 0, 0).abs().max().item(), 1) if reference.numel() else 1
        torch.testing.assert_close(
            actual[what].cpu().to(reference.dtype),
            reference,
            rtol=0,
            atol=TOLERANCES[dtype] * scale,
            equal_nan=True,
            msg=lambda text, what=what: f"{what}: {text}",
        )


def program_of(fused, *inputs, with_operands=False):
    """The text that a call gives to the operator."""
    with mock.patch("glass_torch._fusion.call._fused", wraps=torch.ops.glass.fused.default) as operator:
        fused(*inputs)
    operands, text = operator.call_args[0]
    return (text, operands) if with_operands else text
