"""Makes the package known to Dynamo and to Inductor when they are imported, without importing either."""

import functools
from typing import Any

from glass_torch import _library
from glass_torch._fusion import dynamo
from glass_torch._import_hooks import after_import


def register_when_imported() -> None:
    after_import("torch._dynamo.backends.registry", _register_backend)
    after_import("torch._dynamo.eval_frame", _keep_switches_uncompiled)
    after_import("torch._dynamo", dynamo.register)
    after_import("torch._inductor.codecache", _key_caches_on_our_code)
    after_import("torch._inductor.lowering", _register_decompositions)


def _register_backend() -> None:
    from importlib.metadata import EntryPoint

    from torch._dynamo.backends.registry import _BACKENDS

    # If Dynamo is importing us through the installed entry point, it calls register_backend next, and that
    # refuses a name which is already registered. So we only add an entry point.
    _BACKENDS.setdefault(
        "glass", EntryPoint("glass", "glass_torch._backend:backend", "torch_dynamo_backends")
    )


def _keep_switches_uncompiled() -> None:
    """Stops Dynamo compiling a block's entry or exit alone, which would leave the two unbalanced."""
    from torch._dynamo.eval_frame import skip_code

    from glass_torch._accelerate import _step_through, accelerate

    for switch in accelerate.__enter__, accelerate.__exit__, _step_through:
        skip_code(switch.__code__)


def _key_caches_on_our_code() -> None:
    """Adds a hash of this package to the keys of Inductor's and AOTAutograd's caches.

    They know an operator only by its name, so after an upgrade they would reuse an old decomposition or
    derivative. Both hash the attributes of ``FxGraphHashDetails``. One of Inductor's settings would not do,
    because a user can overwrite it, and newer PyTorch keeps settings for each thread.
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
