"""Traces a function of one item into a program for ``torch.ops.glass.fused``. csrc/fusion/ does the rest."""
