"""Where the mismatches gather, said only if chance would hardly have put them there."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxnpu._src.accuracy.report import Diagnosis
from jaxnpu._src.formats.table import TILE_ROWS

_CHANCE = 1e-5
_SHARE = 0.9


class _Region(NamedTuple):
    size: int
    errors: int
    rivals: int  # how many regions of its kind there are to choose from
    name: str


def name_region(beyond: np.ndarray, c0: int, what: str = "mismatches") -> Diagnosis | None:
    total = int(beyond.sum())
    if total == 0 or beyond.ndim == 0:
        return None
    for size, errors, rivals, name in [*sorted(_regions(beyond, c0)), *_bounds(beyond)]:
        if errors >= _SHARE * total:
            # An upper bound on the chance that so many scattered errors fall in some such region.
            ways = _log_comb(total, errors) + _log_comb(size, errors) - _log_comb(beyond.size, errors)
            if math.log(rivals) + ways < math.log(_CHANCE):
                return Diagnosis("region", f"{errors} of the {total} {what} lie in {name}")
    return None


def _bounds(beyond: np.ndarray) -> Iterator[_Region]:
    """The box and the tail of memory that hold all mismatches, where those are small and mostly wrong."""
    total, flat = int(beyond.sum()), beyond.ravel()
    first = int(flat.argmax())
    tail = flat.size - first
    if flat[flat.size - 1 - tail // 20 :].any() and tail <= min(2 * total, 0.75 * flat.size):
        yield _Region(tail, total, flat.size, f"the tail, from flat element {first} on")
    axes = range(beyond.ndim)
    spans = [np.flatnonzero(beyond.any(axis=tuple(a for a in axes if a != axis)))[[0, -1]] for axis in axes]
    size = math.prod(int(last - start + 1) for start, last in spans)
    if size <= min(2 * total, flat.size / 2):
        box = ", ".join(f"{start}:{last + 1}" for start, last in spans)
        yield _Region(size, total, flat.size**2, f"the box [{box}]")


def _log_comb(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def tile_counts(beyond: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """The mismatches in each tile of the last two axes."""
    for axis, step in ((-1, columns), (-2, rows)):
        beyond = np.add.reduceat(beyond, np.arange(0, beyond.shape[axis], step), axis=axis, dtype=np.int64)
    return beyond


def _regions(beyond: np.ndarray, c0: int) -> Iterator[_Region]:
    """The worst row, column, index and tile, and the tail blocks."""
    if beyond.ndim == 1:
        return
    *batch, rows, columns = beyond.shape

    def worst(counts: np.ndarray) -> tuple[int, ...]:
        return tuple(int(i) for i in np.unravel_index(counts.argmax(), counts.shape))

    def region(index: tuple[Any, ...], rivals: int, name: str) -> _Region:
        part = beyond[index]
        return _Region(part.size, int(part.sum()), rivals, name)

    for axis, size in enumerate(beyond.shape):
        (at,) = worst(beyond.sum(axis=tuple(other for other in range(beyond.ndim) if other != axis)))
        name = {len(batch): f"row {at}", len(batch) + 1: f"column {at}"}.get(
            axis, f"index {at} of axis {axis}"
        )
        yield region((*[slice(None)] * axis, at), size, name)
    if batch:
        *matrix, row = worst(beyond.sum(axis=-1))
        yield region((*matrix, row), beyond.size // columns, f"row {row} of matrix {matrix}")
    counts = tile_counts(beyond, TILE_ROWS, c0)
    *matrix, down, across = worst(counts)
    top, left = down * TILE_ROWS, across * c0
    bottom, right = min(top + TILE_ROWS, rows) - 1, min(left + c0, columns) - 1
    name = f"one tile: rows {top} to {bottom}, columns {left} to {right}"
    index = (*matrix, slice(top, top + TILE_ROWS), slice(left, left + c0))
    yield region(index, counts.size, name + (f" of matrix {matrix}" if batch else ""))
    tails = [(beyond.ndim - 1, c0, "columns"), (beyond.ndim - 2, TILE_ROWS, "rows")]
    for axis, block, what in tails + [(1, c0, "channels")] * (beyond.ndim in (4, 5)):
        size = beyond.shape[axis]
        start = (size - 1) // block * block
        if start:
            index = (*[slice(None)] * axis, slice(start, None))
            yield region(index, 1, f"the tail block: {what} {start} to {size - 1}")
