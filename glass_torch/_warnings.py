"""Raises the warnings of csrc/binding/warnings.h in Python."""

import atexit
import ctypes
import warnings

from glass_torch import _library

_WarningSink = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_char_p)


def _warn(text: bytes) -> bool:
    """An exception cannot pass through C++, so a filter that asks for one gets a return value."""
    try:
        warnings.warn(text.decode(errors="replace"), stacklevel=2)
    except UserWarning:
        return False
    return True


_send_warnings_to = _library.function("send_warnings_to", None, _WarningSink)
_SINK = _WarningSink(_warn)
_send_warnings_to(_SINK)
atexit.register(_send_warnings_to, _WarningSink())
