"""The differences of two arrays, worked out in float64 a chunk at a time, so that they stay in the cache."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from jaxnpu._src.base.dtypes import is_float

_GUARD = 1e-7  # added to |expected|, so that the relative error at zero is defined
_CHUNK = 16_000  # elements: as float64, just under the size at which malloc asks the kernel for pages


def chunks(size: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, size, _CHUNK))


class Errors:
    """The differences in one flat chunk. Pairs with a NaN or an infinity count only in `unmatched`."""

    def __init__(self, actual: np.ndarray, expected: np.ndarray) -> None:
        self.actual, self.expected = actual, expected
        self.wide = a, e = _wide(actual), _wide(expected)
        self.absolute, self.unmatched = np.abs(a - e), np.zeros(a.size, np.bool_)
        if not math.isfinite(largest := self.absolute.max()):
            special = ~(np.isfinite(a) & np.isfinite(e))
            self.unmatched = special & (a != e) & ~(np.isnan(a) & np.isnan(e))
            a[special] = e[special] = self.absolute[special] = 0
            largest = self.absolute.max()
        if not any(is_inexact(x.dtype) for x in (actual, expected)):  # float64 cannot tell large ones apart
            self.absolute = np.maximum(self.absolute, self.unequal)
            largest = self.absolute.max()
        self.largest, self.expected_size = float(largest), np.abs(e)

    @functools.cached_property
    def unequal(self) -> np.ndarray:
        if not any(is_inexact(x.dtype) for x in (self.actual, self.expected)):
            return _as_builtin(self.actual) != _as_builtin(self.expected)
        unequal = self.unmatched | (self.wide[0] != self.wide[1])
        for whole, other in ((self.actual, self.wide[1]), (self.expected, self.wide[0])):
            if whole.dtype.kind in "iu" and whole.itemsize == 8:
                unequal |= whole != other.real.astype(whole.dtype)
        return unequal

    @functools.cached_property
    def larger_size(self) -> np.ndarray:
        return np.maximum(np.abs(self.wide[0]), self.expected_size)

    @functools.cached_property
    def relative(self) -> np.ndarray:
        return self.absolute / (self.expected_size + _GUARD)

    def products(self) -> tuple[float, ...]:
        """Two scales, and the products a a, e e and a e of the scaled sides. Only float64 needs a scale."""
        scales = [
            float(np.abs(x).max()) if x.dtype == source.dtype else 1.0
            for x, source in zip(self.wide, (self.actual, self.expected), strict=True)
        ]
        a, e = (x if scale in (0, 1) else x / scale for x, scale in zip(self.wide, scales, strict=True))
        return *scales, *(float(np.einsum("i,i", x.conj(), y).real) for x, y in ((a, a), (e, e), (a, e)))


@dataclass
class Totals:
    """What is kept of all chunks.

    Attributes:
      size: the elements of a side.
      unmatched: the pairs with a NaN or an infinity that the other side lacks.
      counts: what the criterion counts.
      products: those of each chunk.
    """

    size: int
    counts: list[int]
    unmatched: int = 0
    max_absolute: float = 0
    max_relative: float = 0
    mean_relative: float = 0
    products: list[tuple[float, ...]] = field(default_factory=list)

    def add(self, errors: Errors, counts: tuple[int, ...]) -> None:
        self.counts = [old + new for old, new in itertools.zip_longest(self.counts, counts, fillvalue=0)]
        self.unmatched += int(np.count_nonzero(errors.unmatched))
        self.max_absolute = max(self.max_absolute, errors.largest)
        if errors.largest:
            self.max_relative = max(self.max_relative, float(errors.relative.max()))
            self.mean_relative += float(errors.relative.sum()) / self.size
        self.products.append(errors.products())

    @property
    def cosine(self) -> float | None:
        """None if just one side is all zero."""
        *scales, aa, ee, ae = np.reshape(self.products, (-1, 5)).T
        a, e = (scale / (scale.max(initial=0) or 1) for scale in scales)
        norms = math.sqrt(aa @ (a * a)), math.sqrt(ee @ (e * e))
        if not all(norms):
            return None if any(norms) else 1.0
        return float(np.clip(ae @ (a * e) / norms[0] / norms[1], -1, 1))


def is_inexact(dtype: np.dtype) -> bool:
    return is_float(dtype) or dtype.kind == "c"


def are_whole_numbers(x: np.ndarray) -> bool:
    """Whether every finite value of a flat array is one."""
    parts = (_wide(x[chunk]) for chunk in chunks(x.size))
    return all(((part == np.rint(part)) | ~np.isfinite(part)).all() for part in parts)


def _wide(x: np.ndarray) -> np.ndarray:
    if x.dtype == np.float16:  # NumPy converts these one by one, and slowest where it cannot predict them
        return _every_float16().take(x.view(np.uint16), mode="wrap")
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


@functools.cache
def _every_float16() -> np.ndarray:
    return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float64)


def _as_builtin(x: np.ndarray) -> np.ndarray:
    return x if x.dtype.isbuiltin == 1 else x.astype(np.int8)
