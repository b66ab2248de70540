"""The check of an in-place variant: it writes its target, all of it, and nothing else."""

from .layouts import whole_buffer

# Fills the memory around a target. It is not NaN, which would hide a stray addition.
GUARD = -3.0


def writable(op, samples):
    """Those whose target is given, and has the result's shape."""
    return [
        sample
        for sample in samples
        if op.target in sample.operands and sample.operands[op.target].batch == sample.batch
    ]


def check_in_place(case):
    op, arguments = case.op, case.arguments()
    target = arguments[op.target] = case.place(op.target, arguments[op.target], GUARD)
    version = target._version
    assert op.in_place(**arguments) is target, "the target was not returned"
    assert target._version > version, "the version counter was not bumped"
    case.bounds.check(target, "target")
    target.fill_(GUARD)
    assert (whole_buffer(target) == GUARD).all(), "memory around the target was written"
