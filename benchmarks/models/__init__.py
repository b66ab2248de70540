"""Times the examples beside plain-PyTorch baselines. See ``python -m benchmarks.models --help``."""
