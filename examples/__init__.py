"""Worked examples. Run one from the source folder, as in ``python -m examples.kalman``."""
