"""Times single operators. Every module in workloads/ is loaded, and registers its family of operators."""

import importlib
import pkgutil

from benchmarks.operators import workloads

for _module in pkgutil.iter_modules(workloads.__path__):
    importlib.import_module(f"{workloads.__name__}.{_module.name}")
