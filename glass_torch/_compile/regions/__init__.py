"""Finds the parts of a graph that work item by item, and hands each to ``torch.ops.glass.fused``."""
