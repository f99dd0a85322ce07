"""The table of criteria: when two arrays of one shape agree, and which of their elements do not.

docs/comparing.md gives the source of each, and where it departs from that source.
"""

import math
import numbers
from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import numpy as np

from jaxnpu._src.accuracy.errors import Errors, Totals, are_whole_numbers, is_inexact
from jaxnpu._src.base.dtypes import limits, parse_dtype

Criterion = Literal["cann", "cann_relative", "msprobe", "torch_npu", "exact"]
CRITERIA = get_args(Criterion)
_EXPONENT = 0x7FF << 52  # of a float64


Measured = tuple[np.ndarray, *tuple[int, ...]]


class Rule(NamedTuple):
    """A criterion with its limits chosen.

    Attributes:
      measure: of a chunk, the elements past the limit for one element, and then counts to add up.
      passes: decides from the totals.
      floor: the error that passes however small the values are.
    """

    measure: Callable[[Errors], Measured]
    passes: Callable[[Totals], bool]
    floor: float = 0.0


def _cann(limit: float, coarser: np.dtype, expected: np.dtype) -> Rule:
    info = limits(coarser)
    cap = {32: 1e-2, 16: 1e-1, 8: 1.0}[info.bits]

    def measure(errors: Errors) -> Measured:
        beyond, uncapped = errors.absolute > limit * (1 + errors.expected_size), 0
        if errors.largest > cap:
            binades = np.maximum(errors.expected_size, float(info.smallest_normal)).view(np.int64) & _EXPONENT
            last_places = binades.view(np.float64) * (32 / 2**info.nmant)
            uncapped = _count(errors.absolute > np.maximum(last_places, cap))
        return beyond, _count(beyond), uncapped

    return Rule(measure, lambda totals: 100 * totals.counts[0] <= totals.size and not totals.counts[1], limit)


def _cann_relative(limit: float, coarser: np.dtype, expected: np.dtype) -> Rule:
    return Rule(
        lambda errors: (errors.relative >= limit,),
        lambda totals: totals.mean_relative < limit and totals.max_relative < 10 * limit,
    )


def _msprobe(limit: float, coarser: np.dtype, expected: np.dtype) -> Rule:
    guard = (
        2**-8
        if coarser.name == "bfloat16"
        else float(limits(expected if is_inexact(expected) else coarser).eps)
    )

    def measure(errors: Errors) -> Measured:
        beyond = errors.absolute / (errors.expected_size + guard) >= limit
        sizes = np.abs(errors.wide[0]), errors.expected_size
        ours, theirs = (int(size.max() > np.finfo(np.float64).eps) for size in sizes)
        return beyond, _count(beyond), ours, theirs

    def passes(totals: Totals) -> bool:
        beyond, *nonzero = totals.counts
        near = totals.max_absolute < 1e-3 or beyond / totals.size < limit
        return near and (
            totals.size == 1 or ((totals.cosine or 0) > 0.99 if all(nonzero) else not any(nonzero))
        )

    return Rule(measure, passes, 1e-3)


def _torch_npu(limit: float, coarser: np.dtype, expected: np.dtype) -> Rule:
    if coarser.name == "bfloat16":
        return _allclose(limit, limit)
    guard = 6e-8 if coarser == np.float16 else 1e-9

    def measure(errors: Errors) -> Measured:
        absolute, relative = errors.absolute > limit, errors.absolute > limit * (errors.larger_size + guard)
        return absolute | relative, _count(absolute), _count(relative)

    return Rule(measure, lambda totals: min(totals.counts) <= limit * totals.size, limit)


def _allclose(rtol: float, atol: float) -> Rule:
    return _none_may(lambda errors: errors.absolute > atol + rtol * errors.expected_size, atol)


def _none_may(differ: Callable[[Errors], np.ndarray], floor: float = 0.0) -> Rule:
    return Rule(
        lambda errors: (beyond := differ(errors), _count(beyond)), lambda totals: not totals.counts[0], floor
    )


def _other_bits(errors: Errors) -> np.ndarray:
    bits = f"V{errors.actual.itemsize}" if errors.actual.itemsize > 8 else f"u{errors.actual.itemsize}"
    return errors.actual.view(bits) != errors.expected.view(bits)


def _count(mask: np.ndarray) -> int:
    return int(np.count_nonzero(mask))


class CriterionSpec(NamedTuple):
    """One row of the table: a limit for each floating type. Other types must be equal.

    `rule` takes the limit, the coarser floating type of the two sides, and the expected side's type.
    """

    rule: Callable[[float, np.dtype, np.dtype], Rule]
    limits: dict[str, float]


_POWERS = {
    "float32": 2**-13,
    "float16": 2**-10,
    "bfloat16": 2**-7,
    "float8_e4m3fn": 2**-3,
    "float8_e5m2": 2**-2,
}
_DECIMALS = {"float32": 1e-4, "float16": 1e-3, "bfloat16": 1e-3}
_WITH_LIMITS = {
    "cann": CriterionSpec(_cann, _POWERS),
    "cann_relative": CriterionSpec(_cann_relative, _POWERS),
    "msprobe": CriterionSpec(_msprobe, _DECIMALS),
    "torch_npu": CriterionSpec(_torch_npu, _DECIMALS),
}
_JUDGED_AS = {"float64": "float32", "float8_e4m3fnuz": "float8_e4m3fn", "float8_e5m2fnuz": "float8_e5m2"}


class Judge(NamedTuple):
    """A named criterion, or NumPy's `allclose` with the caller's `tolerances`: rtol and atol.

    `limit` takes the place of a named criterion's own.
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
        rtol, atol = _tolerance(rtol, "rtol"), _tolerance(atol, "atol")
        return Judge(f"allclose(rtol={rtol:g}, atol={atol:g})", (rtol, atol))

    def rule_for(self, actual: np.ndarray, expected: np.ndarray) -> Rule:
        """For two flat arrays. The limits are those of the coarser floating type."""
        if self.tolerances:
            return _allclose(*self.tolerances)
        if self.name == "exact" and actual.dtype == expected.dtype:
            return _none_may(_other_bits)
        floats = [limits(x.dtype) for x in (actual, expected) if is_inexact(x.dtype)]
        # Integers are set against whole numbers as integers, even if those were saved as floats.
        if (
            self.name in _WITH_LIMITS
            and floats
            and (is_inexact(actual.dtype) or not are_whole_numbers(expected))
        ):
            spec, coarser = _WITH_LIMITS[self.name], min(floats, key=lambda info: info.nmant).dtype.name
            if (kind := _JUDGED_AS.get(coarser, coarser)) in spec.limits:
                limit = spec.limits[kind] if self.limit is None else self.limit
                return spec.rule(limit, parse_dtype(kind), expected.dtype)
        return _none_may(lambda errors: errors.unequal)


def _tolerance(value: object, name: str) -> float:
    if value is None:
        return 0.0
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, got {value}")
    return float(value)
