"""The explanation that bytes were read as another type of the same width, or in the other byte order.

There are so few types of one width that each is tried. Here the bits of float32 were read as int32:

>>> expected = np.int32([1, 2, 3, 4])
>>> actual = expected.astype(np.float32).view(np.int32)
>>> npu.compare(actual, expected).diagnosis
'this is float32, read as int32'
"""

from collections.abc import Iterator

import numpy as np

from jaxnpu._src.accuracy.comparison import Comparison
from jaxnpu._src.accuracy.proof import probes_of, proves, share_near
from jaxnpu._src.accuracy.report import Diagnosis
from jaxnpu._src.base.dtypes import ELEMENT_TYPES, bit_width

_REAL_TYPES = [row for row in ELEMENT_TYPES if row.kind not in ("bool", "complex")]
_LEAST_SHARE_NEAR = 0.9  # of the probes


def wrong_types(comparison: Comparison) -> Iterator[Diagnosis]:
    """Yields the types in which the actual bytes are the expected values. The shapes must agree."""
    name, judge = comparison.actual.name, comparison.judge
    actual, expected = np.atleast_1d(comparison.actual.values, comparison.expected.values)
    if actual.dtype.kind in "bc" or expected.dtype.kind == "c":
        return
    probes = probes_of(expected.shape)
    for dtype in _others_of_same_width(actual.dtype):
        if share_near(actual[probes].view(dtype), expected[probes]) <= _LEAST_SHARE_NEAR:
            continue
        rounded = _converted(expected, dtype)  # as whoever wrote that type would have stored them
        # Small integers read as floats are all but zero, and zeros are zeros in any type.
        if rounded.any() and proves(actual.view(dtype), rounded, judge):
            yield Diagnosis("type", f"{name} is {dtype}, read as {actual.dtype}")


def wrong_byte_orders(comparison: Comparison) -> Iterator[Diagnosis]:
    """Yields the other byte order, if the actual bytes are the expected values in it."""
    actual, expected = np.atleast_1d(comparison.actual.values, comparison.expected.values)
    if actual.dtype.kind in "bc" or expected.dtype.kind == "c":
        return
    probes = probes_of(expected.shape)
    fits_probes = share_near(_byte_swapped(actual[probes]), expected[probes]) > _LEAST_SHARE_NEAR
    if fits_probes and proves(_byte_swapped(actual), expected, comparison.judge):
        yield Diagnosis("byte_order", f"{comparison.actual.name} is in the other byte order")


def _others_of_same_width(dtype: np.dtype) -> Iterator[np.dtype]:
    """Yields the other real types as wide as `dtype`. It is lazy, since some of them import ml_dtypes."""
    for row in _REAL_TYPES:
        if row.bits == bit_width(dtype) and row.dtype != dtype:
            yield row.dtype


def _converted(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.isbuiltin != 1:  # not every type converts straight to those of ml_dtypes
        x = x.astype(np.float32)
    return x.astype(dtype)


def _byte_swapped(x: np.ndarray) -> np.ndarray:
    return x.view(f"u{x.itemsize}").byteswap().view(x.dtype)
