"""The table of criteria: when two arrays of one shape agree, and which of their elements do not.

A criterion works at two levels. An element past a limit is a mismatch, and then the totals decide whether
the arrays pass, which they may do with a few mismatches.

docs/comparing.md gives the source of each criterion, and where it departs from that source.
"""

import math
import numbers
from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import numpy as np

from jaxnpu._src.accuracy.errors import Errors, Totals, are_whole_numbers, count_true, is_inexact
from jaxnpu._src.base.dtypes import limits, parse_dtype

Criterion = Literal["cann", "cann_relative", "msprobe", "torch_npu", "exact"]
CRITERIA = get_args(Criterion)

_CANN_CAP_BY_BITS = {32: 1e-2, 16: 1e-1, 8: 1.0}
_CANN_LAST_PLACES = 32  # units in the last place
_MSPROBE_FLOOR = 1e-3
_MSPROBE_LEAST_COSINE = 0.99
_FLOAT64_EXPONENT_BITS = 0x7FF << 52


class Measured(NamedTuple):
    """What a rule finds in one chunk.

    Attributes:
      mismatches: true for each element that is past the limit for one element.
      counts: numbers that are added up over all chunks, into `Totals.counts`.
    """

    mismatches: np.ndarray
    counts: dict[str, int]


class Rule(NamedTuple):
    """A criterion with its limits chosen.

    Attributes:
      measure: looks at one chunk.
      passes: decides from the totals of all chunks.
      floor: the error that passes however small the values are.
    """

    measure: Callable[[Errors], Measured]
    passes: Callable[[Totals], bool]
    floor: float = 0.0


class _Precision(NamedTuple):
    """What the types of the two sides mean for a criterion.

    Attributes:
      limit: the criterion's limit for `coarser`, which the manual calls p.
      coarser: the coarser floating type of the two sides, or the type that it is judged as.
      expected: the expected side's own type.
    """

    limit: float
    coarser: np.dtype
    expected: np.dtype


def _cann(precision: _Precision) -> Rule:
    """Passes if at most 1% of the elements mismatch, and there is no outlier.

    An outlier is an error above both a fixed cap and 32 units in the last place of its expected value.
    """
    limit = precision.limit
    info = limits(precision.coarser)
    cap = _CANN_CAP_BY_BITS[info.bits]

    def count_outliers(errors: Errors) -> int:
        # Clearing the mantissa rounds down to a power of two. Subnormals have the smallest normal's spacing.
        bits = np.maximum(errors.expected_size, float(info.smallest_normal)).view(np.int64)
        powers_of_two = (bits & _FLOAT64_EXPONENT_BITS).view(np.float64)
        last_places = powers_of_two * (_CANN_LAST_PLACES / 2**info.nmant)
        return count_true(errors.absolute > np.maximum(last_places, cap))

    def measure(errors: Errors) -> Measured:
        mismatches = errors.absolute > limit * (1 + errors.expected_size)
        outliers = count_outliers(errors) if errors.largest > cap else 0
        return Measured(mismatches, {"mismatches": count_true(mismatches), "outliers": outliers})

    def passes(totals: Totals) -> bool:
        return 100 * totals.counts["mismatches"] <= totals.size and totals.counts["outliers"] == 0

    return Rule(measure, passes, floor=limit)


def _cann_relative(precision: _Precision) -> Rule:
    """Passes if the mean relative error is below the limit, and the largest is below ten times that."""
    limit = precision.limit

    def measure(errors: Errors) -> Measured:
        return Measured(errors.relative >= limit, counts={})

    def passes(totals: Totals) -> bool:
        return totals.mean_relative < limit and totals.max_relative < 10 * limit

    return Rule(measure, passes)


def _msprobe(precision: _Precision) -> Rule:
    """Passes if all errors are tiny or few elements mismatch, and the two sides point the same way."""
    limit = precision.limit
    guard = _msprobe_guard(precision)

    def has_nonzero(sizes: np.ndarray) -> int:
        return int(sizes.max() > np.finfo(np.float64).eps)

    def measure(errors: Errors) -> Measured:
        mismatches = errors.absolute / (errors.expected_size + guard) >= limit
        counts = {
            "mismatches": count_true(mismatches),
            "nonzero actual chunks": has_nonzero(np.abs(errors.wide_actual)),
            "nonzero expected chunks": has_nonzero(errors.expected_size),
        }
        return Measured(mismatches, counts)

    def point_the_same_way(totals: Totals) -> bool:
        if totals.size == 1:  # msprobe takes no cosine of a single element
            return True
        actual_is_zero = totals.counts["nonzero actual chunks"] == 0
        expected_is_zero = totals.counts["nonzero expected chunks"] == 0
        if actual_is_zero or expected_is_zero:
            return actual_is_zero and expected_is_zero
        return (totals.cosine or 0) > _MSPROBE_LEAST_COSINE

    def passes(totals: Totals) -> bool:
        all_are_tiny = totals.max_absolute < _MSPROBE_FLOOR
        few_mismatch = totals.counts["mismatches"] / totals.size < limit
        return (all_are_tiny or few_mismatch) and point_the_same_way(totals)

    return Rule(measure, passes, floor=_MSPROBE_FLOOR)


def _msprobe_guard(precision: _Precision) -> float:
    """What msprobe adds to |expected| before it divides by that."""
    if precision.coarser.name == "bfloat16":
        return 2**-8
    dtype = precision.expected if is_inexact(precision.expected) else precision.coarser
    return float(limits(dtype).eps)


def _torch_npu(precision: _Precision) -> Rule:
    """Passes if few absolute errors are past the limit, or else few relative ones."""
    limit = precision.limit
    if precision.coarser.name == "bfloat16":
        return _allclose(rtol=limit, atol=limit)
    guard = 6e-8 if precision.coarser == np.float16 else 1e-9

    def measure(errors: Errors) -> Measured:
        absolute = errors.absolute > limit
        relative = errors.absolute > limit * (errors.larger_size + guard)
        counts = {"absolute": count_true(absolute), "relative": count_true(relative)}
        return Measured(absolute | relative, counts)

    def passes(totals: Totals) -> bool:
        return min(totals.counts["absolute"], totals.counts["relative"]) <= limit * totals.size

    return Rule(measure, passes, floor=limit)


def _allclose(*, rtol: float, atol: float) -> Rule:
    return _no_mismatch(lambda errors: errors.absolute > atol + rtol * errors.expected_size, floor=atol)


def _no_mismatch(find_mismatches: Callable[[Errors], np.ndarray], *, floor: float = 0.0) -> Rule:
    """Passes only if `find_mismatches` marks no element."""

    def measure(errors: Errors) -> Measured:
        mismatches = find_mismatches(errors)
        return Measured(mismatches, {"mismatches": count_true(mismatches)})

    def passes(totals: Totals) -> bool:
        return totals.counts["mismatches"] == 0

    return Rule(measure, passes, floor)


def _bits_differ(errors: Errors) -> np.ndarray:
    width = errors.actual.itemsize
    bits = f"u{width}" if width <= 8 else f"V{width}"  # no integer is as wide as complex128
    return errors.actual.view(bits) != errors.expected.view(bits)


class CriterionSpec(NamedTuple):
    """One row of the table.

    Attributes:
      rule: makes the criterion's rule for a pair of types.
      limits: the limit for each floating type. Values of a type that is not listed must be equal.
    """

    rule: Callable[[_Precision], Rule]
    limits: dict[str, float]


_BINARY_LIMITS = {
    "float32": 2**-13,
    "float16": 2**-10,
    "bfloat16": 2**-7,
    "float8_e4m3fn": 2**-3,
    "float8_e5m2": 2**-2,
}
_DECIMAL_LIMITS = {"float32": 1e-4, "float16": 1e-3, "bfloat16": 1e-3}
_SPECS = {  # "exact" has no row, since it has no limits
    "cann": CriterionSpec(_cann, _BINARY_LIMITS),
    "cann_relative": CriterionSpec(_cann_relative, _BINARY_LIMITS),
    "msprobe": CriterionSpec(_msprobe, _DECIMAL_LIMITS),
    "torch_npu": CriterionSpec(_torch_npu, _DECIMAL_LIMITS),
}
_JUDGED_AS = {"float64": "float32", "float8_e4m3fnuz": "float8_e4m3fn", "float8_e5m2fnuz": "float8_e5m2"}


class Judge(NamedTuple):
    """What the caller asked to judge by. It becomes a `Rule` once the types of the two sides are known.

    Attributes:
      name: a criterion's name, or what a report calls the tolerances.
      tolerances: rtol and atol. With them, the rule is NumPy's `allclose`.
      limit: takes the place of a named criterion's own limit.
    """

    name: str
    tolerances: tuple[float, float] | None = None
    limit: float | None = None

    @staticmethod
    def parse(criterion: str, rtol: float | None = None, atol: float | None = None) -> "Judge":
        name = str(criterion).strip().lower().replace("-", "_")
        if name not in CRITERIA:
            raise ValueError(f"unknown criterion {criterion!r}; the criteria are {', '.join(CRITERIA)}")
        if rtol is None and atol is None:
            return Judge(name)
        if name != "cann":
            raise ValueError(f"rtol and atol take the place of a criterion; leave out {name!r}, or them")
        rtol = _tolerance(rtol, "rtol")
        atol = _tolerance(atol, "atol")
        return Judge(f"allclose(rtol={rtol:g}, atol={atol:g})", (rtol, atol))

    def rule_for(self, actual: np.ndarray, expected: np.ndarray) -> Rule:
        """The rule for two arrays, with the limit of their coarser floating type."""
        if self.tolerances:
            rtol, atol = self.tolerances
            return _allclose(rtol=rtol, atol=atol)
        if self.name == "exact" and actual.dtype == expected.dtype:
            return _no_mismatch(_bits_differ)
        spec = _SPECS.get(self.name)
        if spec is not None and _allows_rounding(actual, expected):
            coarser = _coarser_float(actual.dtype, expected.dtype)
            if coarser in spec.limits:
                limit = spec.limits[coarser] if self.limit is None else self.limit
                return spec.rule(_Precision(limit, parse_dtype(coarser), expected.dtype))
        return _no_mismatch(lambda errors: errors.unequal)


def _allows_rounding(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Whether rounding is forgiven. Integers must equal whole numbers, even if saved as floats."""
    if is_inexact(actual.dtype):
        return True
    return is_inexact(expected.dtype) and not are_whole_numbers(expected)


def _coarser_float(*dtypes: np.dtype) -> str:
    """Names the type whose limit applies: the floating type with the shortest mantissa, or its stand-in."""
    floats = [limits(dtype) for dtype in dtypes if is_inexact(dtype)]  # of a complex type, those of its parts
    name = min(floats, key=lambda info: info.nmant).dtype.name
    return _JUDGED_AS.get(name, name)


def _tolerance(value: object, name: str) -> float:
    """Checks the argument `name`, which counts as 0 if it was left out."""
    if value is None:
        return 0.0
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, got {value}")
    return float(value)
