"""The user's own line, however deep in the package a call is, and warnings that point at it."""

import contextlib
import inspect
import warnings
from pathlib import Path

_SOURCE = str(Path(__file__).parents[1])


class NpuWarning(UserWarning):
    """Says where a device would act otherwise than the caller may expect."""


def caller(*libraries: str) -> tuple[int, str]:
    """How many frames up the first one outside the package and these folders is, and its file and line."""
    frame, level = inspect.currentframe(), 0
    while frame is not None and frame.f_code.co_filename.startswith(
        (_SOURCE, contextlib.__file__, *libraries)
    ):
        frame, level = frame.f_back, level + 1
    return level, f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "unknown"


def warn(message: str, *libraries: str) -> None:
    warnings.warn(message, NpuWarning, stacklevel=caller(*libraries)[0])
