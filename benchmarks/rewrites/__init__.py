"""Measures what the rewrites and the lowering for Inductor gain, and what accelerate() costs."""
