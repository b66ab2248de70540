"""Makes the package known to Dynamo and to Inductor when they are imported, without importing either."""

import functools
from typing import Any

from glass_torch import _library
from glass_torch._import_hooks import after_import


def register_when_imported() -> None:
    after_import("torch._dynamo.backends.registry", _register_backend)
    after_import("torch._dynamo.eval_frame", _keep_switches_uncompiled)
    after_import("torch._inductor.codecache", _key_caches_on_our_code)
    after_import("torch._inductor.lowering", _register_decompositions)


def _register_backend() -> None:
    from importlib.metadata import EntryPoint

    from torch._dynamo.backends.registry import _BACKENDS

    # Not register_backend: when the installed entry point is what imports us, Dynamo calls that next, and
    # refuses a second registration.
    _BACKENDS.setdefault(
        "glass", EntryPoint("glass", "glass_torch._backend:backend", "torch_dynamo_backends")
    )


def _keep_switches_uncompiled() -> None:
    """Where Dynamo runs a block eagerly, it would compile its entry and exit, and might skip only one."""
    from torch._dynamo.eval_frame import skip_code

    from glass_torch._accelerate import _step_through, accelerate

    for switch in accelerate.__enter__, accelerate.__exit__, _step_through:
        skip_code(switch.__code__)


def _key_caches_on_our_code() -> None:
    """Inductor and AOTAutograd know an operator by name, and would replay an old lowering or derivative.

    Both caches hash this object's attributes. A setting would be lost when a user assigns it, and newer
    PyTorch keeps settings for each thread.
    """
    from torch._inductor.codecache import BypassFxGraphCache, FxGraphHashDetails

    from glass_torch._compile.symbolic_scalars import has_changing_float

    initialise, digest = FxGraphHashDetails.__init__, _library.digest()

    @functools.wraps(initialise)
    def initialise_with_digest(self: Any, gm: Any, *args: Any, **kwargs: Any) -> None:
        if gm is not None and has_changing_float(gm):
            raise BypassFxGraphCache("a cached graph would lose its guard on the value of alpha or beta")
        initialise(self, gm, *args, **kwargs)
        self.glass_torch = digest

    FxGraphHashDetails.__init__ = initialise_with_digest  # type: ignore[method-assign]


def _register_decompositions() -> None:
    from glass_torch._compile import decompositions

    decompositions.register()
