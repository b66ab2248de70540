"""Looks for cliffs between the benchmark cases. See ``python -m benchmarks.sweep --help``."""
