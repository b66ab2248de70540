"""Runs the CUDA kernels under compute-sanitizer: `make sanitize`."""
