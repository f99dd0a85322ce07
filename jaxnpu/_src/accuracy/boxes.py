"""The boxes of an array in which its mismatches may gather, each with its name.

Every function here takes the mask of mismatches, which has at least one axis and one true element. The last
two axes are rows and columns, and any before them count matrices.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxnpu._src.formats.table import TILE_ROWS

_NEARLY_WORST = 0.9  # of the mismatches at the worst index of an axis

Slices = tuple[slice, ...]  # an index that picks a box; the axes that it leaves out are whole


class NamedBox(NamedTuple):
    """A box that a diagnosis may name.

    Attributes:
      name: what the diagnosis calls it.
      slices: where it lies.
      rivals: how many boxes of its kind there are. The more there are, the likelier one fits by chance.
      is_natural: whether it is a part that a kernel works on, such as a row or a tile, and not just any box.
    """

    name: str
    slices: Slices
    rivals: int
    is_natural: bool = True


def along_axis(axis: int, start: int, stop: int) -> Slices:
    """Picks `start:stop` of one axis, and all of the others."""
    return (slice(None),) * axis + (slice(start, stop),)


def span_name(rank: int, axis: int, start: int, stop: int) -> str:
    """Names `start:stop` of an axis, as in "row 5", "columns 3 to 8" or "index 1 of axis 0"."""
    if axis == rank - 1:
        singular, plural = "column", "columns"
    elif axis == rank - 2:
        singular, plural = "row", "rows"
    else:
        singular, plural = "index", "indices"
    name = f"{singular} {start}" if stop == start + 1 else f"{plural} {start} to {stop - 1}"
    return name if axis >= rank - 2 else f"{name} of axis {axis}"


def tile_counts(mismatches: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Counts the mismatches in each tile of `rows` x `columns`. The result is [..., tiles down, across]."""
    *_, height, width = mismatches.shape
    narrowest = np.min_scalar_type(columns)  # which NumPy adds fastest
    lefts = np.arange(0, width, columns)
    in_each_row = np.add.reduceat(mismatches.view(np.uint8), lefts, axis=-1, dtype=narrowest)
    tops = np.arange(0, height, rows)
    return np.add.reduceat(in_each_row, tops, axis=-2, dtype=np.int64)


def _axis_counts(mismatches: np.ndarray, axis: int) -> np.ndarray:
    """Counts the mismatches at each index of one axis."""
    other_axes = tuple(other for other in range(mismatches.ndim) if other != axis)
    narrowest = np.min_scalar_type(mismatches.size // mismatches.shape[axis])  # which NumPy adds fastest
    return mismatches.view(np.uint8).sum(other_axes, narrowest)


def bounding_box(mismatches: np.ndarray) -> NamedBox:
    """Finds the smallest box that holds every mismatch."""
    slices = []
    for axis in range(mismatches.ndim):
        wrong = np.flatnonzero(_axis_counts(mismatches, axis))
        slices.append(slice(int(wrong[0]), int(wrong[-1]) + 1))
    return named_box(tuple(slices), mismatches.shape)


def named_box(slices: Slices, shape: tuple[int, ...]) -> NamedBox:
    """Names any box, of which `slices` gives the start and the stop on every axis."""
    rank = len(shape)
    spans = []
    for axis, part in enumerate(slices):
        if rank > 1 and part.stop - part.start < shape[axis]:
            spans.append(span_name(rank, axis, part.start, part.stop))
    index = ", ".join(f"{part.start}:{part.stop}" for part in slices)
    name = ", ".join([*spans, f"the box [{index}]"])
    # A box is given by two corners, each of which can be any element.
    return NamedBox(name, slices, rivals=math.prod(shape) ** 2, is_natural=False)


def partial_boxes(mismatches: np.ndarray) -> Iterator[NamedBox]:
    """Yields boxes that each hold one cluster of the mismatches, in case there are two.

    On each axis, one cluster is the indices that have the most mismatches. Another is all that comes before
    the widest stretch with none.
    """
    for axis in range(mismatches.ndim):
        counts = _axis_counts(mismatches, axis)
        worst = np.flatnonzero(counts >= _NEARLY_WORST * counts.max())
        yield _bounding_box_within(mismatches, along_axis(axis, worst[0], worst[-1] + 1))

        wrong = np.flatnonzero(counts)
        if wrong.size > 1:
            last_before_gap = wrong[np.diff(wrong).argmax()]
            yield _bounding_box_within(mismatches, along_axis(axis, 0, last_before_gap + 1))


def _bounding_box_within(mismatches: np.ndarray, slices: Slices) -> NamedBox:
    part = np.zeros_like(mismatches)
    part[slices] = mismatches[slices]
    return bounding_box(part)


def natural_boxes(mismatches: np.ndarray, c0: int) -> Iterator[NamedBox]:
    """Yields the worst index of each axis, the worst row and tile, and the tail blocks. A vector has none."""
    rank = mismatches.ndim
    if rank == 1:
        return
    for axis, size in enumerate(mismatches.shape):
        worst = int(_axis_counts(mismatches, axis).argmax())
        yield NamedBox(span_name(rank, axis, worst, worst + 1), along_axis(axis, worst, worst + 1), size)
    if rank > 2:
        yield _worst_row_of_one_matrix(mismatches)
    yield _worst_tile(mismatches, c0)
    yield from _tail_blocks(mismatches.shape, c0)


def _index_of_largest(counts: np.ndarray) -> list[int]:
    return [int(at) for at in np.unravel_index(counts.argmax(), counts.shape)]


def _slices_at(index: Sequence[int]) -> Slices:
    return tuple(slice(at, at + 1) for at in index)


def _worst_row_of_one_matrix(mismatches: np.ndarray) -> NamedBox:
    counts = mismatches.sum(axis=-1)
    *matrix, row = _index_of_largest(counts)
    return NamedBox(f"row {row} of matrix {matrix}", _slices_at([*matrix, row]), rivals=counts.size)


def _worst_tile(mismatches: np.ndarray, c0: int) -> NamedBox:
    *_, rows, columns = mismatches.shape
    counts = tile_counts(mismatches, TILE_ROWS, c0)
    *matrix, down, across = _index_of_largest(counts)
    top = down * TILE_ROWS
    left = across * c0
    bottom = min(top + TILE_ROWS, rows)
    right = min(left + c0, columns)
    name = f"one tile: rows {top} to {bottom - 1}, columns {left} to {right - 1}"
    if matrix:
        name += f" of matrix {matrix}"
    return NamedBox(name, (*_slices_at(matrix), slice(top, bottom), slice(left, right)), rivals=counts.size)


def _tail_blocks(shape: tuple[int, ...], c0: int) -> Iterator[NamedBox]:
    """Yields the part of each tiled axis that comes after its last whole tile, which kernels treat apart."""

    def tail_block(noun: str, *, axis: int, tile: int) -> Iterator[NamedBox]:
        size = shape[axis]
        start = size // tile * tile
        if 0 < start < size:
            name = f"the tail block: {noun} {start} to {size - 1}"
            yield NamedBox(name, along_axis(axis, start, size), rivals=1)

    rank = len(shape)
    yield from tail_block("columns", axis=rank - 1, tile=c0)
    yield from tail_block("rows", axis=rank - 2, tile=TILE_ROWS)
    if rank in (4, 5):  # it may be NCHW or NCDHW
        yield from tail_block("channels", axis=1, tile=c0)
