"""Times the examples beside their plain-PyTorch twins. See ``python -m benchmarks.models --help``."""
