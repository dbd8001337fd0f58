"""Connects the extension's Call to the package, and gets other threads out of it at exit."""

from __future__ import annotations

import atexit
import time

from . import _arguments, _core
from ._arrays import NUMPY, Array, is_array, library_of_type
from ._core import Call
from ._devices import DEFAULT_SETTINGS, current_settings
from ._metadata import UnsuitableError

__all__ = ["Call", "values"]

# A call hears within a second that it is to stop, unless it is stuck in a callback of the program's own.
_SECONDS_TO_STOP = 5

_core.connect(
    arguments=_arguments,
    library_of_type=library_of_type,
    numpy=NUMPY,
    unsuitable_error=UnsuitableError,
    current_settings=current_settings,
    default_settings=DEFAULT_SETTINGS,
)


@atexit.register
def _stop_other_threads() -> None:
    """Their calls raise SystemExit, which ends a thread in silence."""
    deadline = time.monotonic() + _SECONDS_TO_STOP
    while _core.stop_other_threads() > 0 and time.monotonic() < deadline:
        time.sleep(0.002)


def values(call: Call, argument: str, given: Array) -> _core.Values:
    """One number, or an array."""
    if type(given) in (float, int):
        return _core.Values(float(given))
    if is_array(given):
        return _core.Values(call.view(argument, given))
    if isinstance(given, _core.ArraySpec):
        return _core.Values(1.0)  # No shape depends on the number, and 1 is allowed everywhere.
    return _core.Values(_arguments.number(call.name, argument, given))
