"""The differences of two arrays, worked out in float64."""

import functools
from dataclasses import dataclass

import numpy as np

from jaxnpu._src.base.dtypes import is_float

_GUARD = 1e-7  # added to |expected|, so that the relative error at zero is defined


@dataclass(frozen=True)
class Errors:
    """The differences of two flat arrays. Pairs with a NaN or an infinity count only in `unmatched`."""

    actual: np.ndarray
    expected: np.ndarray

    @functools.cached_property
    def _split(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        a, e = (
            x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)
            for x in (self.actual, self.expected)
        )
        special = ~(np.isfinite(a) & np.isfinite(e))
        unmatched = special & (a != e) & ~(np.isnan(a) & np.isnan(e))
        a[special] = e[special] = 0
        return a, e, unmatched

    @property
    def unmatched(self) -> np.ndarray:
        return self._split[2]

    @functools.cached_property
    def unequal(self) -> np.ndarray:
        if self.are_integers:  # float64 cannot tell large ones apart
            return _as_builtin(self.actual) != _as_builtin(self.expected)
        unequal = self.unmatched | (self._split[0] != self._split[1])
        for whole, other in ((self.actual, self._split[1]), (self.expected, self._split[0])):
            if whole.dtype.kind in "iu" and whole.itemsize == 8:
                unequal |= whole != other.real.astype(whole.dtype)
        return unequal

    @property
    def are_integers(self) -> bool:
        return not any(is_inexact(x.dtype) for x in (self.actual, self.expected))

    @property
    def expects_integers(self) -> bool:
        """Whether integers are set against whole numbers, even if those were saved as floats."""
        expected = self._split[1]
        return not is_inexact(self.actual.dtype) and bool((expected == np.rint(expected)).all())

    @functools.cached_property
    def absolute(self) -> np.ndarray:
        distance = np.abs(self._split[0] - self._split[1])
        return np.maximum(distance, self.unequal) if self.are_integers else distance

    @functools.cached_property
    def sizes(self) -> tuple[np.ndarray, np.ndarray]:
        return np.abs(self._split[0]), np.abs(self._split[1])

    @functools.cached_property
    def relative(self) -> np.ndarray:
        return self.absolute / (self.sizes[1] + _GUARD)

    @property
    def mean_relative(self) -> float:
        return float(self.relative.sum() / max(1, self.relative.size))

    @functools.cached_property
    def cosine(self) -> float | None:
        """None if just one side is all zero."""
        scales = [size.max(initial=0) for size in self.sizes]
        if not all(scales):
            return None if any(scales) else 1.0
        a, e = self._split[0] / scales[0], self._split[1] / scales[1]
        return float(np.clip(np.vdot(a, e).real / np.linalg.norm(a) / np.linalg.norm(e), -1, 1))


def is_inexact(dtype: np.dtype) -> bool:
    return is_float(dtype) or dtype.kind == "c"


def _as_builtin(x: np.ndarray) -> np.ndarray:
    return x if x.dtype.isbuiltin == 1 else x.astype(np.int8)
