"""The user's own line, however deep in the package a call is, and warnings that point at it."""

import contextlib
import inspect
import warnings
from pathlib import Path

_SOURCE = str(Path(__file__).parents[1])
_TRACED_GRAPHS = "<eval_with_key>"  # the file name of the code that PyTorch writes for a graph


class NpuWarning(UserWarning):
    """Says where a device would act otherwise than the caller may expect."""


def caller(*libraries: str) -> tuple[int, str]:
    """Finds the user's frame: the nearest one outside this package and the folders `libraries`.

    Returns:
      How many frames up it is, and its place as "file:line".
    """
    skipped = (_SOURCE, contextlib.__file__, _TRACED_GRAPHS, *libraries)
    frame = inspect.currentframe()
    level = 0
    while frame is not None and frame.f_code.co_filename.startswith(skipped):
        frame = frame.f_back
        level += 1
    if frame is None:
        return level, "unknown"
    return level, f"{frame.f_code.co_filename}:{frame.f_lineno}"


def warn(message: str, *libraries: str, category: type[NpuWarning] = NpuWarning) -> None:
    """Issues an `NpuWarning` at the user's line, which is outside the folders `libraries` too."""
    level, _ = caller(*libraries)
    warnings.warn(message, category, stacklevel=level)
