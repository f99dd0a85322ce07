"""Warnings that point at the user's own line."""

import inspect
import warnings
from pathlib import Path

_SOURCE = str(Path(__file__).parents[1])


def warn(message: str) -> None:
    """Blames the first frame outside the package, however deep the call is."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_SOURCE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
