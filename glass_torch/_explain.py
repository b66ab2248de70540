"""Tells which kernels a call would run, and why. csrc/binding/dry_run.h is its other half."""

import ctypes
import itertools
import re
import threading
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from glass_torch import _library


@dataclass(frozen=True)
class Step:
    """One launch, or one handing over of the work.

    Attributes:
        kernel: The CUDA kernel, as a profiler names it; or ``"ATen"``, ``"the CPU backend"`` or
            ``"other operators"``, whose own steps then follow.
        reason: Why it was chosen.
        blocks: The size of the grid. This and the next two are 0 unless the step is a CUDA kernel.
        threads: The threads in each block.
        shared_bytes: The shared memory of each block.
        source: The kernel's source, if it is compiled at run time.
        threads_per_item: How many threads work on each item of a fused function. This and the next two are 0
            for other kernels.
        registers: Those of each thread.
        spilled_bytes: What a thread writes to local memory for lack of registers.
    """

    kernel: str
    reason: str
    blocks: int = 0
    threads: int = 0
    shared_bytes: int = 0
    source: str | None = None
    threads_per_item: int = 0
    registers: int = 0
    spilled_bytes: int = 0

    def __str__(self) -> str:
        if not self.blocks:
            return self.kernel
        text = f"{self.kernel}: {self.blocks:,} x {self.threads} threads, {self.shared_bytes:,} shared bytes"
        if self.threads_per_item:
            text += f", {self.threads_per_item} for each item, {self.registers} registers"
            text += f", {self.spilled_bytes:,} bytes spilled"
        return text


@dataclass(frozen=True)
class Plan:
    """The steps of a call, in order. Print it to read them."""

    steps: tuple[Step, ...]

    def __str__(self) -> str:
        lines = []
        for reason, steps in itertools.groupby(self.steps, lambda step: step.reason):
            lines += [*map(str, steps), f"  because {reason}"]
        return "\n".join(lines) or "nothing for glass_torch to compute"


class DeviceLimits(ctypes.Structure):
    """All that a plan depends on. For the CPU it is all zeros."""

    _fields_ = (
        ("multiprocessors", c_int),
        ("shared_bytes_per_block", c_int),
        ("architecture", c_int),
        ("compute_capability", c_int),
        ("compiles_ptx", ctypes.c_bool),
    )


_Decide = ctypes.CFUNCTYPE(None, c_char_p, c_char_p)
_Launch = ctypes.CFUNCTYPE(None, c_char_p, c_char_p, c_int64, c_int, c_int)
_Describe = ctypes.CFUNCTYPE(None, c_int, c_int, c_int)


class _DryRun(ctypes.Structure):
    _fields_ = (("device", DeviceLimits), ("decide", _Decide), ("launch", _Launch), ("describe", _Describe))


_set_dry_run = _library.function("set_dry_run", None, POINTER(_DryRun))
_read_limits = _library.function("device_limits", c_char_p, c_int, POINTER(DeviceLimits))
_kernel_name = _library.function("kernel_name", c_char_p, c_size_t)
_demangle = _library.function("demangle", c_char_p, c_char_p)
# Holds this thread's dry run, so that a nested one can put it back.
_current = threading.local()


def explain(operator: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Plan:
    """Returns the plan of ``operator(*args, **kwargs)``: the kernels or ATen, the launch sizes, and why.

    Nothing is computed, allocated or written. The arguments are checked as the operator checks them, apart
    from what depends on their values. Autocast is not applied.

    Args:
        operator: One of this package's operators, or a function that calls several on its arguments.
    """
    devices = {leaf.device for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)}
    if len(devices) != 1 or (device := next(iter(devices))).type not in ("cpu", "cuda"):
        found = ", ".join(sorted(map(str, devices))) or "none"
        raise ValueError(
            f"explain needs tensors on the CPU or on one CUDA device, but their devices are: {found}"
        )
    return explain_on(limits_of(device), operator, *args, **kwargs)


def is_running() -> bool:
    return getattr(_current, "run", None) is not None


def original_of(tensor: Tensor) -> Tensor:
    """The argument that a meta tensor stands for. A fused function needs the values of its indices."""
    return _current.run.originals.get(id(tensor), tensor) if is_running() else tensor


def limits_of(device: torch.device) -> DeviceLimits:
    limits = DeviceLimits()
    if device.type == "cuda" and (error := _read_limits(device.index, limits)):
        raise RuntimeError(error.decode())
    return limits


def explain_on(device: DeviceLimits, operator: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Plan:
    """The same for any device, whether or not the machine has it, and wherever the tensors are."""
    reasons: list[str] = []
    steps: list[Step] = []
    resources: list[int] = []

    def decide(reason: bytes, handed_to: bytes | None) -> None:
        reasons.append(reason.decode())
        if handed_to:
            steps.append(Step(handed_to.decode(), reasons[-1]))

    def launch(kernel: bytes, source: bytes | None, blocks: int, threads: int, shared_bytes: int) -> None:
        name = short_name(_demangle(kernel).decode())
        text = (source and source.decode()) or None
        steps.append(Step(name, reasons[-1], blocks, threads, shared_bytes, text, *resources))
        resources.clear()

    memories: _Memories = {}
    originals: dict[int, Tensor] = {}

    def replace(tensor: Tensor) -> Tensor:
        stand_in = _stand_in(tensor, memories)
        originals[id(stand_in)] = tensor
        return stand_in

    args, kwargs = tree_map_only(Tensor, replace, (args, kwargs))
    outer = getattr(_current, "run", None)
    try:
        _current.run = _DryRun(
            device, _Decide(decide), _Launch(launch), _Describe(lambda *all: resources.extend(all))
        )
        _current.run.originals = originals
        _set_dry_run(_current.run)
        operator(*args, **kwargs)
    finally:
        _set_dry_run(outer)
        _current.run = outer
    return Plan(tuple(steps))


def kernel_names() -> set[str]:
    """Every CUDA kernel in this build, as a plan names it."""
    mangled = itertools.takewhile(bool, map(_kernel_name, itertools.count()))
    return {short_name(_demangle(name).decode()) for name in mangled}


def short_name(signature: str) -> str:
    """A kernel's name and template arguments, without its namespaces and parameters."""
    name = re.sub(r"(\w+|\(anonymous namespace\))::", "", signature)
    kernel = re.search(r"\w+_kernel(<[^(]*>(?=\())?", name)
    return kernel[0].replace(" >", ">") if kernel else name


# The meta tensor that stands for each storage, by its identity, dtype and whether it has a history.
_Memories = dict[tuple[int, torch.dtype, bool], Tensor]


def _stand_in(tensor: Tensor, memories: _Memories) -> Tensor:
    """A meta tensor with the same strides and alignment, which overlaps the others as ``tensor`` does."""
    if tensor.layout != torch.strided:
        return tensor.to("meta")
    storage, size = tensor.untyped_storage(), tensor.element_size()
    misalignment = storage.data_ptr() % 256 // size
    key = (storage._cdata, tensor.dtype, not tensor.is_leaf)
    if key not in memories:
        length = misalignment + storage.nbytes() // size
        memory = torch.empty(length, dtype=tensor.dtype, device="meta", requires_grad=not tensor.is_leaf)
        # The clone is not a leaf, and so may be overwritten.
        memories[key] = memory.clone()
    view = memories[key].as_strided(
        tensor.shape, tensor.stride(), misalignment + int(tensor.storage_offset())
    )
    return view.detach().requires_grad_(tensor.requires_grad) if tensor.is_leaf else view
