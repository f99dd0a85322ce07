"""The differences of two arrays, worked out in float64 a chunk at a time, so that they stay in the cache."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.dtypes import is_float

_GUARD = 1e-7  # added to |expected|, so that the relative error at zero is defined
_CHUNK = 16_000  # elements: as float64, just under the size at which malloc asks the kernel for pages


def chunks(size: int) -> Iterator[slice]:
    """The slices that cut a flat array of `size` elements into chunks."""
    return (slice(start, start + _CHUNK) for start in range(0, size, _CHUNK))


def blocks(shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """Cuts an array into boxes of at most a chunk, which follow each other in row-major order."""
    sides = []
    room = _CHUNK
    for size in reversed(shape):
        side = max(1, min(size, room))
        sides.append([slice(start, start + side) for start in range(0, size, side)])
        room //= max(1, size)
    return itertools.product(*reversed(sides))


class _Products(NamedTuple):
    """One chunk's share of the cosine: the dot products of its sides, each divided by its scale."""

    actual_scale: float
    expected_scale: float
    actual_squared: float
    expected_squared: float
    actual_by_expected: float


class Errors:
    """The differences in one chunk. Every array is flat, and as long as the chunk.

    A pair with a NaN or an infinity counts only in `unmatched`. Every figure takes it as a pair of zeros.

    Attributes:
      actual, expected: the two sides, in their own types.
      wide_actual, wide_expected: copies of them in float64 or complex128.
      absolute: |actual - expected|.
      largest: the largest of those.
      expected_size: |expected|.
      unmatched: true where one side has a NaN or an infinity that the other lacks.
      left_out: how many pairs have a NaN or an infinity, matched or not.
    """

    def __init__(self, actual: np.ndarray, expected: np.ndarray) -> None:
        self.actual = actual
        self.expected = expected
        self.wide_actual = widened(actual)
        self.wide_expected = widened(expected)
        self.absolute = np.abs(self.wide_actual - self.wide_expected)
        self.unmatched = np.zeros(actual.size, np.bool_)
        self.left_out = 0
        largest = self.absolute.max()
        if not math.isfinite(largest):  # any NaN or infinity shows here, so finite data needs no search
            self._set_aside_nonfinite()
            largest = self.absolute.max()
        if self._are_integers:
            # Large integers that differ may be equal in float64, yet they are at least 1 apart.
            self.absolute = np.maximum(self.absolute, self.unequal)
            largest = self.absolute.max()
        self.largest = float(largest)
        self.expected_size = np.abs(self.wide_expected)

    def _set_aside_nonfinite(self) -> None:
        actual, expected = self.wide_actual, self.wide_expected
        nonfinite = ~(np.isfinite(actual) & np.isfinite(expected))
        self.unmatched = nonfinite & (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
        self.left_out = count_true(nonfinite)
        for array in (actual, expected, self.absolute):
            array[nonfinite] = 0

    @property
    def _are_integers(self) -> bool:
        return not is_inexact(self.actual.dtype) and not is_inexact(self.expected.dtype)

    @functools.cached_property
    def unequal(self) -> np.ndarray:
        """True where the values differ at all, even by less than float64 can show."""
        if self._are_integers:
            return _as_builtin_integers(self.actual) != _as_builtin_integers(self.expected)
        unequal = self.unmatched | (self.wide_actual != self.wide_expected)
        for side, other in ((self.actual, self.wide_expected), (self.expected, self.wide_actual)):
            was_rounded = side.dtype.kind in "iu" and side.itemsize == 8
            if was_rounded:
                unequal |= side != other.real.astype(side.dtype)
        return unequal

    @functools.cached_property
    def larger_size(self) -> np.ndarray:
        """The larger of |actual| and |expected|."""
        return np.maximum(np.abs(self.wide_actual), self.expected_size)

    @functools.cached_property
    def relative(self) -> np.ndarray:
        return self.absolute / (self.expected_size + _GUARD)

    def products(self) -> _Products:
        actual, actual_scale = _scaled(self.wide_actual, self.actual.dtype)
        expected, expected_scale = _scaled(self.wide_expected, self.expected.dtype)
        return _Products(
            actual_scale,
            expected_scale,
            actual_squared=_dot(actual, actual),
            expected_squared=_dot(expected, expected),
            actual_by_expected=_dot(actual, expected),
        )


def _scaled(wide: np.ndarray, own_dtype: np.dtype) -> tuple[np.ndarray, float]:
    """Divides a side by a scale at which its squares stay within float64, and returns that scale too."""
    if wide.dtype != own_dtype:  # the squares of a narrower type always do
        return wide, 1.0
    scale = float(np.abs(wide).max())
    if scale in (0, 1):
        return wide, scale
    return wide / scale, scale


def _dot(x: np.ndarray, y: np.ndarray) -> float:
    return float(np.einsum("i,i", x.conj(), y).real)


@dataclass
class Totals:
    """The figures of a whole comparison, which grow as chunks are added.

    Attributes:
      size: the elements of a side.
      counts: whatever the criterion counts, by name.
      unmatched: the pairs with a NaN or an infinity that the other side lacks.
      left_out: the pairs with a NaN or an infinity, matched or not.
      max_absolute, max_relative, mean_relative: the errors, with those pairs taken as equal.
      products: each chunk's share of the cosine.
    """

    size: int
    counts: Counter[str] = field(default_factory=Counter)
    unmatched: int = 0
    left_out: int = 0
    max_absolute: float = 0
    max_relative: float = 0
    mean_relative: float = 0
    products: list[_Products] = field(default_factory=list)

    def add(self, errors: Errors, counts: Mapping[str, int]) -> None:
        for name, count in counts.items():
            self.counts[name] += count
        self.unmatched += count_true(errors.unmatched)
        self.left_out += errors.left_out
        self.max_absolute = max(self.max_absolute, errors.largest)
        if errors.largest:  # a chunk that is equal is spared the division
            self.max_relative = max(self.max_relative, float(errors.relative.max()))
            self.mean_relative += float(errors.relative.sum()) / self.size
        self.products.append(errors.products())

    @property
    def cosine(self) -> float | None:
        """The cosine of the angle between the sides. It is None if just one of them is all zero."""
        columns = np.reshape(self.products, (-1, len(_Products._fields))).T  # [fields, chunks]
        actual_scales, expected_scales, actual_squared, expected_squared, actual_by_expected = columns
        # Each chunk was divided by a scale of its own. These weights bring them all to the largest.
        actual_weight = _over_largest(actual_scales)
        expected_weight = _over_largest(expected_scales)
        actual_norm = math.sqrt(actual_squared @ (actual_weight * actual_weight))
        expected_norm = math.sqrt(expected_squared @ (expected_weight * expected_weight))
        if actual_norm == 0 and expected_norm == 0:
            return 1.0
        if actual_norm == 0 or expected_norm == 0:
            return None
        product = actual_by_expected @ (actual_weight * expected_weight)
        return float(np.clip(product / actual_norm / expected_norm, -1, 1))


def _over_largest(scales: np.ndarray) -> np.ndarray:
    return scales / (scales.max(initial=0) or 1)


def count_true(mask: np.ndarray) -> int:
    return int(np.count_nonzero(mask))


def is_inexact(dtype: np.dtype) -> bool:
    """Whether it is a floating or a complex type."""
    return is_float(dtype) or dtype.kind == "c"


def are_whole_numbers(x: np.ndarray) -> bool:
    """Whether every finite value of an array is a whole number."""
    parts = (widened(x[block]) for block in blocks(x.shape))
    return all(((part == np.rint(part)) | ~np.isfinite(part)).all() for part in parts)


def widened(x: np.ndarray) -> np.ndarray:
    """Copies an array into float64, or into complex128 if it is complex."""
    if x.dtype == np.float16:
        # NumPy converts these one by one, with branches that it cannot predict. A table is faster, and
        # "wrap" spares the check of the bounds.
        return _every_float16().take(x.view(np.uint16), mode="wrap")
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


@functools.cache
def _every_float16() -> np.ndarray:
    """The table that gives the value of a float16, as a float64, from its bits."""
    return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float64)


def _as_builtin_integers(x: np.ndarray) -> np.ndarray:
    """Converts an integer type that NumPy lacks, such as int4, to int8, which holds them all."""
    return x if x.dtype.isbuiltin == 1 else x.astype(np.int8)
