"""What a search looks at: a failed comparison or one region of it, with the samples that searches share."""

import functools
from typing import Any, NamedTuple

import numpy as np

from jaxnpu._src.accuracy.comparison import Comparison
from jaxnpu._src.accuracy.errors import blocks, count_true, is_inexact, widened
from jaxnpu._src.accuracy.proof import FEWEST_MISMATCHES, sample_of
from jaxnpu._src.accuracy.regions import Gathering, name_regions
from jaxnpu._src.base.dtypes import limits

_PROBES = 1024  # elements, right or wrong
_WITNESSES = 128  # mismatches
_ROUNDINGS = 3  # units of error, for a value's own size. A sum adds one more, for the size of its terms
_LAST_PLACES_OF_A_SUM = 256  # the unit for 32 bits and more. A narrower type is summed in a wider one

# A mismatch is large if it is over 5% off, and over a hundredth of the worst.
_LARGE_RELATIVE_ERROR = 0.05
_WORST_OVER_LARGE = 100

Index = tuple[Any, ...]  # for each axis a slice, or for each an array of positions


class Sample(NamedTuple):
    """Some elements in a random order: their index, and their two values in float64 or complex128."""

    at: tuple[np.ndarray, ...]
    actual: np.ndarray
    expected: np.ndarray


def distance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Gives |x - y|, which is 0 for a NaN or an infinity that is matched, and infinite for any other."""
    apart = np.abs(x - y)
    is_undefined = np.isnan(apart)
    if is_undefined.any():
        is_matched = (x == y) | (np.isnan(x) & np.isnan(y))
        apart[is_undefined] = np.inf
        apart[is_matched] = 0
    return apart


def _typical_size(values: np.ndarray) -> float:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if sizes.size else 0.0


class Scope:
    """A comparison that failed, or one region of it. Whatever costs a pass is worked out once, when asked.

    Attributes:
      comparison: the two sides, cut down to the region.
      name, actual, expected: what a diagnosis calls the actual side, and the values of the two.
      is_box: whether the values have the axes of the whole, with neighbours still side by side.
    """

    def __init__(
        self, comparison: Comparison, wrong: np.ndarray | None = None, *, is_box: bool = True
    ) -> None:
        self.comparison = comparison
        self.name = comparison.actual.name
        self.actual = comparison.actual.values
        self.expected = comparison.expected.values
        self.is_box = is_box
        if wrong is not None:
            self.wrong = wrong

    @property
    def mismatches(self) -> np.ndarray:
        assert self.comparison.mismatches is not None
        return self.comparison.mismatches

    @functools.cached_property
    def mismatch_count(self) -> int:
        return count_true(self.mismatches)

    @property
    def is_real(self) -> bool:
        """Whether both sides are numbers that have an order."""
        return self.actual.dtype.kind not in "bc" and self.expected.dtype.kind not in "bc"

    @functools.cached_property
    def unit(self) -> float:
        """The relative error of one rounding in the coarser type. It is 0 for integers."""
        floats = [limits(x.dtype) for x in (self.actual, self.expected) if is_inexact(x.dtype)]
        units = [float(info.eps) * (_LAST_PLACES_OF_A_SUM if info.bits >= 32 else 1) for info in floats]
        return max(units, default=0.0)

    @functools.cached_property
    def _subnormal_step(self) -> float:
        return float(limits(self.actual.dtype).smallest_subnormal) if is_inexact(self.actual.dtype) else 0.0

    def allowance(self, sizes: np.ndarray, typical_size: float) -> np.ndarray:
        """The error that rounding may leave in values of these sizes, among others of a typical size."""
        return _ROUNDINGS * self.unit * sizes + (self.unit * typical_size + self._subnormal_step)

    @functools.cached_property
    def typical_actual(self) -> float:
        return _typical_size(self.probes.actual)

    @functools.cached_property
    def typical_expected(self) -> float:
        return _typical_size(self.probes.expected)

    @functools.cached_property
    def wrong(self) -> np.ndarray:
        """Marks the mismatches that are too large for rounding, or all of them if hardly any is."""
        if self.unit == 0:
            return self.mismatches
        wrong = self.mismatches.copy()
        for block in blocks(wrong.shape):
            if wrong[block].any():
                expected = widened(self.expected[block])
                errors = np.abs(widened(self.actual[block]) - expected)
                wrong[block] &= ~(errors < self.allowance(np.abs(expected), self.typical_expected))
        return wrong if FEWEST_MISMATCHES <= count_true(wrong) < self.mismatch_count else self.mismatches

    @functools.cached_property
    def wrong_count(self) -> int:
        return count_true(self.wrong)

    @functools.cached_property
    def wrong_span(self) -> slice:
        """The flat positions from the first wrong element to the last."""
        flat = self.wrong.ravel()
        return slice(int(flat.argmax()), flat.size - int(flat[::-1].argmax()))

    def sample_at(self, positions: np.ndarray) -> Sample:
        at = np.unravel_index(positions, self.actual.shape)
        return Sample(at, widened(self.actual[at]), widened(self.expected[at]))

    @functools.cached_property
    def probes(self) -> Sample:
        """A sample of all the elements."""
        size = self.actual.size
        return self.sample_at(np.random.default_rng(0).choice(size, min(size, _PROBES), replace=False))

    @functools.cached_property
    def witnesses(self) -> Sample:
        """A sample of the wrong elements."""
        return self.sample_at(sample_of(self.wrong, _WITNESSES))

    @functools.cached_property
    def some_mismatches(self) -> Sample:
        """A sample of all the mismatches, however small."""
        return self.sample_at(sample_of(self.mismatches, _WITNESSES))

    @functools.cached_property
    def gathering(self) -> Gathering | None:
        """Where the mismatches gather, if they do."""
        c0 = self.comparison.actual.c0
        gathering = name_regions(self.mismatches, c0, noun="mismatches")
        if gathering or self.actual.ndim == 0:
            return gathering
        # Rounding scatters small mismatches everywhere, which can hide a region of large ones.
        return name_regions(self._large_mismatches(), c0, noun="large mismatches")

    def _large_mismatches(self) -> np.ndarray:
        large = self.mismatches.copy()
        least_error = self.comparison.worst_error / _WORST_OVER_LARGE
        for block in blocks(large.shape):
            if large[block].any():
                expected = widened(self.expected[block])
                errors = np.abs(widened(self.actual[block]) - expected)
                is_small = errors <= np.maximum(_LARGE_RELATIVE_ERROR * np.abs(expected), least_error)
                large[block] &= ~(is_small & np.isfinite(errors))
        return large
