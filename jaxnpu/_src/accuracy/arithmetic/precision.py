"""The explanation that the values went through a narrower type, as in a buffer that was declared wrongly.

>>> expected = np.random.default_rng(0).standard_normal(100, np.float32)
>>> npu.compare(expected.astype(np.float16).astype(np.float32), expected).diagnosis
'this is the expected values rounded through float16'
"""

from collections.abc import Iterator

import numpy as np

from jaxnpu._src.accuracy.arithmetic.fault import Fault, proved
from jaxnpu._src.accuracy.arithmetic.scope import Index, Scope, distance
from jaxnpu._src.accuracy.errors import count_true, is_inexact, widened
from jaxnpu._src.accuracy.report import Diagnosis
from jaxnpu._src.base.dtypes import ELEMENT_TYPES, bit_width, is_float, limits

# Floating types come first, and of those that fit, the widest says the least that is not known.
_TYPES = sorted(
    (row for row in ELEMENT_TYPES if row.kind in ("float", "int", "uint") and row.bits <= 32),
    key=lambda row: (row.kind != "float", -row.bits),
)
_LEAST_STEP = 4  # units of the output's own rounding
_BETTER_PER_WORSE = 2  # probes that the rounding must bring nearer, for each that it moves away


def narrowings(scope: Scope) -> Iterator[Diagnosis]:
    """Yields the types through which the output was rounded, to the nearest value or toward zero."""
    if scope.is_real:
        yield from proved(scope, _guesses(scope))


def _guesses(scope: Scope) -> Iterator[Fault]:
    _, actual, expected = scope.witnesses
    for dtype in _narrower_types(scope):
        # Most of the output must be values of that type at all, which is quicker to see than which ones.
        off_grid = distance(actual, _through(actual, dtype, toward_zero=False))
        if 2 * count_true(2 * off_grid < distance(actual, expected)) < actual.size:
            continue
        for toward_zero in (False, True):
            fault = _narrowing(scope, dtype, toward_zero=toward_zero)
            if _helps_small_errors_too(scope, fault):
                yield fault


def _narrower_types(scope: Scope) -> Iterator[np.dtype]:
    """Yields the types that may lose something. One of the same width loses either range or precision."""
    own = scope.actual.dtype
    # Integers that are judged by a fractional golden were meant to be rounded.
    is_meant_whole = not is_inexact(own) and is_inexact(scope.expected.dtype)
    for row in _TYPES:
        if row.bits <= bit_width(own) and row.dtype != own and not is_meant_whole:
            yield row.dtype


def _through(values: np.ndarray, dtype: np.dtype, *, toward_zero: bool) -> np.ndarray:
    """Converts float64 values to a type, and back."""
    if not is_float(dtype):
        whole = np.trunc(values) if toward_zero else np.rint(values)
        return widened(whole.astype(np.int64).astype(dtype))  # which wraps around
    narrow = values.astype(np.float32).astype(dtype)
    if toward_zero:
        bits = narrow.view(f"u{dtype.itemsize}")
        bits -= np.abs(widened(narrow)) > np.abs(values)  # the value before it, in either sign
    return widened(narrow)


def _narrowing(scope: Scope, dtype: np.dtype, *, toward_zero: bool) -> Fault:
    largest = float(limits(dtype).max)

    def change(golden: np.ndarray, at: Index) -> np.ndarray:
        actual = widened(scope.actual[at])
        if is_float(dtype):  # a conversion may saturate, and then gives no infinity or NaN
            golden = np.where(np.isfinite(actual), golden.clip(-largest, largest), golden)
        # The kernel's own value differed a little from the golden, so near a tie it may have gone either way.
        inner = _through(golden * (1 - scope.unit), dtype, toward_zero=toward_zero)
        outer = _through(golden * (1 + scope.unit), dtype, toward_zero=toward_zero)
        either = np.where(distance(actual, inner) <= distance(actual, outer), inner, outer)
        # Where the type's steps are as fine as that difference, such a choice would fit any noise.
        is_tie = distance(inner, outer) > _LEAST_STEP * scope.unit * np.abs(golden)
        return np.where(is_tie, either, _through(golden, dtype, toward_zero=toward_zero))

    how = "rounded"
    if toward_zero:
        how = "rounded toward zero"
    elif not is_float(dtype) and not is_inexact(scope.expected.dtype):
        how = "wrapped around"
    return Fault(Diagnosis("precision", f"{scope.name} is the expected values {how} through {dtype}"), change)


def _helps_small_errors_too(scope: Scope, fault: Fault) -> bool:
    """Whether the rounding fits the elements that pass. If it is a coincidence, it moves those away."""
    at, actual, expected = scope.probes
    before = distance(actual, expected)
    after = distance(actual, fault.change(expected, at))
    return count_true(after < before) >= _BETTER_PER_WORSE * count_true(after > before)
