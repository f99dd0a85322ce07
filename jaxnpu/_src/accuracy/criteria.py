"""The table of criteria: when two arrays of one shape agree, and which of their elements do not.

docs/comparing.md gives the source of each, and where it departs from that source.
"""

import math
import numbers
from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import numpy as np

from jaxnpu._src.accuracy.errors import Errors, is_inexact
from jaxnpu._src.base.dtypes import limits, parse_dtype

Criterion = Literal["cann", "cann_relative", "msprobe", "torch_npu", "exact"]
CRITERIA = get_args(Criterion)


class Verdict(NamedTuple):
    passed: bool
    beyond: np.ndarray  # the elements past the criterion's limit for one element
    floor: float = 0.0  # the error that passes however small the values are


def _cann(errors: Errors, limit: float, dtype: np.dtype) -> Verdict:
    beyond, info = errors.absolute > limit * (1 + errors.sizes[1]), limits(dtype)
    large = errors.absolute > {32: 1e-2, 16: 1e-1, 8: 1.0}[info.bits]
    exponents = np.frexp(np.maximum(errors.sizes[1][large], float(info.smallest_normal)))[1] - 1
    capped = errors.absolute[large] <= 32 * np.ldexp(1.0, exponents - info.nmant)
    return Verdict(100 * beyond.sum() <= beyond.size and capped.all(), beyond, limit)


def _cann_relative(errors: Errors, limit: float, dtype: np.dtype) -> Verdict:
    passed = errors.mean_relative < limit and errors.relative.max(initial=0) < 10 * limit
    return Verdict(passed, errors.relative >= limit)


def _msprobe(errors: Errors, limit: float, dtype: np.dtype) -> Verdict:
    reference = errors.expected.dtype if is_inexact(errors.expected.dtype) else dtype
    guard = 2**-8 if dtype.name == "bfloat16" else float(limits(reference).eps)
    beyond = errors.absolute / (errors.sizes[1] + guard) >= limit
    near = errors.absolute.max(initial=0) < 1e-3 or beyond.mean() < limit
    zero = [size.max(initial=0) <= np.finfo(np.float64).eps for size in errors.sizes]
    parallel = beyond.size == 1 or (all(zero) if any(zero) else (errors.cosine or 0) > 0.99)
    return Verdict(near and parallel, beyond, 1e-3)


def _torch_npu(errors: Errors, limit: float, dtype: np.dtype) -> Verdict:
    if dtype.name == "bfloat16":
        return _allclose(errors, limit, limit)
    guard = 6e-8 if dtype == np.float16 else 1e-9
    absolute, relative = (
        errors.absolute > limit,
        errors.absolute > limit * (np.maximum(*errors.sizes) + guard),
    )
    return Verdict(min(absolute.sum(), relative.sum()) <= limit * absolute.size, absolute | relative, limit)


def _allclose(errors: Errors, rtol: float, atol: float) -> Verdict:
    beyond = errors.absolute > atol + rtol * errors.sizes[1]
    return Verdict(not beyond.any(), beyond, atol)


class CriterionSpec(NamedTuple):
    """One row of the table: a rule, and its limit for each floating type. Other types must be equal."""

    rule: Callable[[Errors, float, np.dtype], Verdict]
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

    def __call__(self, errors: Errors) -> Verdict:
        a, e = errors.actual, errors.expected
        if self.name == "exact" and a.dtype == e.dtype:
            bits = f"V{a.itemsize}" if a.itemsize > 8 else f"u{a.itemsize}"
            differ = np.ascontiguousarray(a).view(bits) != np.ascontiguousarray(e).view(bits)
            return Verdict(not differ.any(), differ)
        passed, beyond, floor = (
            _allclose(errors, *self.tolerances) if self.tolerances else self._named(errors)
        )
        return Verdict(bool(passed and not errors.unmatched.any()), beyond | errors.unmatched, floor)

    def _named(self, errors: Errors) -> Verdict:
        """The limits are those of the coarser floating type."""
        floats = [limits(x.dtype) for x in (errors.actual, errors.expected) if is_inexact(x.dtype)]
        if self.name in _WITH_LIMITS and floats and not errors.expects_integers:
            spec, coarser = _WITH_LIMITS[self.name], min(floats, key=lambda info: info.nmant).dtype.name
            if (kind := _JUDGED_AS.get(coarser, coarser)) in spec.limits:
                return spec.rule(
                    errors, spec.limits[kind] if self.limit is None else self.limit, parse_dtype(kind)
                )
        return Verdict(not errors.unequal.any(), errors.unequal)


def _tolerance(value: object, name: str) -> float:
    if value is None:
        return 0.0
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, got {value}")
    return float(value)
