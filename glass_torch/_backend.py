"""The backend's lasting address: installed entry points and pickles of compiled modules both name it."""

from glass_torch._compile.backend import _Backend as _Backend

backend = _Backend()
