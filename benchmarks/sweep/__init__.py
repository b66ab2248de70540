"""Looks for cliffs between the table's cases. See ``python -m benchmarks.sweep --help``."""
