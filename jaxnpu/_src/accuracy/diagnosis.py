"""The order in which the explanations of a failure are tried.

A cause that can be undone comes first: a wrong layout, type, shift or pitch. Without one, the diagnosis only
describes the failure: it gives the two shapes, or the region in which the mismatches gather.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from jaxnpu._src.accuracy.comparison import Comparison
from jaxnpu._src.accuracy.errors import Errors, chunks, count_true
from jaxnpu._src.accuracy.proof import FEWEST_MISMATCHES
from jaxnpu._src.accuracy.regions import name_regions
from jaxnpu._src.accuracy.report import Diagnosis
from jaxnpu._src.accuracy.shifts import shifts
from jaxnpu._src.accuracy.wrong_layout import wrong_layouts
from jaxnpu._src.accuracy.wrong_pitch import wrong_pitches
from jaxnpu._src.accuracy.wrong_type import wrong_types

# A mismatch is large if it is over 5% off, and over a hundredth of the worst.
_LARGE_RELATIVE_ERROR = 0.05
_WORST_OVER_LARGE = 100


def diagnose_shapes(comparison: Comparison) -> Diagnosis:
    """Explains why two sides have different shapes, or else states the shapes."""
    shapes = f"the shape is {comparison.actual.values.shape}, not {comparison.expected.values.shape}"
    return _cause(comparison) or Diagnosis("shape", shapes)


def diagnose_values(comparison: Comparison, worst_error: float) -> Diagnosis | None:
    """Explains why two sides of one shape fail. `worst_error` is their largest absolute error."""
    mismatches = comparison.mismatches
    assert mismatches is not None
    c0 = comparison.actual.c0
    cause = _cause(comparison) if count_true(mismatches) >= FEWEST_MISMATCHES else None
    return (
        cause
        or name_regions(mismatches, c0, noun="mismatches")
        # Rounding scatters small mismatches everywhere, which can hide a region of large ones.
        or name_regions(_large_mismatches(comparison, worst_error), c0, noun="large mismatches")
    )


def _cause(comparison: Comparison) -> Diagnosis | None:
    """Finds the first cause that makes the sides agree when it is undone."""
    cause = next(_causes_other_than_pitch(comparison), None)
    # A pitch is sought even then, since both may be true: one column of tiles is the same as padded rows.
    pitches = itertools.chain(wrong_pitches(comparison), wrong_pitches(comparison.swapped()))
    pitch = next(pitches, None)
    if cause and pitch:
        return Diagnosis(cause.kind, f"{cause.text}; or {pitch.text}")
    return cause or pitch


def _causes_other_than_pitch(comparison: Comparison) -> Iterator[Diagnosis]:
    swapped = comparison.swapped()
    # Tiles have more axes than their matrix, so such an expected side is the first suspect.
    expected_looks_tiled = comparison.expected.values.ndim > comparison.actual.values.ndim > 1
    if expected_looks_tiled:
        yield from wrong_layouts(swapped)
    yield from wrong_layouts(comparison)
    if comparison.shapes_agree:
        yield from wrong_types(comparison)
        yield from wrong_types(swapped)
        yield from shifts(comparison)  # a shift of the other side is this side's in the other direction
    if not expected_looks_tiled:
        yield from wrong_layouts(swapped)


def _large_mismatches(comparison: Comparison, worst_error: float) -> np.ndarray:
    """Narrows the mask of mismatches to those that rounding does not explain."""
    assert comparison.mismatches is not None
    actual = comparison.actual.values.ravel()
    expected = comparison.expected.values.ravel()
    large = comparison.mismatches.flatten()
    least_error = worst_error / _WORST_OVER_LARGE
    for chunk in chunks(large.size):
        if large[chunk].any():
            errors = Errors(actual[chunk], expected[chunk])
            is_far = (errors.relative > _LARGE_RELATIVE_ERROR) & (errors.absolute > least_error)
            large[chunk] &= is_far | errors.unmatched
    return large.reshape(comparison.mismatches.shape)
