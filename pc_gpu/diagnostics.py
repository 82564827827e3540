"""The package's own warning and error."""

import contextlib
import sys
import warnings
from types import FrameType


class PCWarning(UserWarning):
    """Something about the data or the graph that the user should know; the result is still valid."""


class CudaUnavailableError(RuntimeError):
    """backend="cuda" was asked for, and cannot run here."""


def warn(message: str) -> None:
    """Warn at the user's own line, however deep in the package this is called."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in (__package__, contextlib.__name__):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, PCWarning, stacklevel=level)
