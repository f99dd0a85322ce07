"""The named criteria: when two arrays of one shape agree, and which of their elements do not."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

from jaxnpu._src.base.dtypes import is_float, limits

_GUARD = 1e-7  # added to |expected|, so that the relative error at zero is defined
Criterion = Literal["cann", "msprobe", "torch_npu", "exact"]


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
        return not any(is_float(x.dtype) or x.dtype.kind == "c" for x in (self.actual, self.expected))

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


def _as_builtin(x: np.ndarray) -> np.ndarray:
    return x if x.dtype.isbuiltin == 1 else x.astype(np.int8)


class Verdict(NamedTuple):
    passed: bool
    beyond: np.ndarray  # the elements past the criterion's own limit


def _cann(errors: Errors, limit: float, kind: str) -> Verdict:
    passed = errors.mean_relative < limit and errors.relative.max(initial=0) < 10 * limit
    return Verdict(passed, errors.relative >= limit)


def _msprobe(errors: Errors, limit: float, kind: str) -> Verdict:
    beyond = errors.relative > limit
    near = errors.absolute.max(initial=0) < 0.001 or beyond.mean() < limit
    return Verdict(near and (errors.cosine is None or errors.cosine > 0.99), beyond)


def _torch_npu(errors: Errors, limit: float, kind: str) -> Verdict:
    if kind == "bfloat16":
        beyond = errors.absolute > limit * (1 + errors.sizes[1])
        return Verdict(not beyond.any(), beyond)
    absolute, relative = errors.absolute > limit, errors.absolute > limit * np.maximum(*errors.sizes)
    return Verdict(min(absolute.sum(), relative.sum()) <= limit * absolute.size, absolute | relative)


class CriterionSpec(NamedTuple):
    """One row of the table: a rule, and its limit for each floating type. Other types must be equal."""

    rule: Callable[[Errors, float, str], Verdict]
    limits: dict[str, float]


_WITH_LIMITS = {
    "cann": CriterionSpec(_cann, {"float32": 2**-13, "float16": 2**-10, "bfloat16": 2**-7}),
    "msprobe": CriterionSpec(_msprobe, {"float32": 1e-4, "float16": 1e-3, "bfloat16": 1e-3}),
    "torch_npu": CriterionSpec(_torch_npu, {"float32": 1e-4, "float16": 1e-3, "bfloat16": 1e-3}),
}
CRITERIA = get_args(Criterion)


def parse_criterion(name: str) -> str:
    criterion = str(name).strip().lower().replace("-", "_")
    if criterion not in CRITERIA:
        raise ValueError(f"unknown criterion {name!r}; the criteria are {', '.join(CRITERIA)}")
    return criterion


def judge(errors: Errors, criterion: str) -> Verdict:
    """The limits are those of the coarser floating type. A type that has none must match in value."""
    a, e = errors.actual, errors.expected
    if criterion == "exact" and a.dtype == e.dtype:
        bits = f"V{a.itemsize}" if a.itemsize > 8 else f"u{a.itemsize}"
        differ = np.ascontiguousarray(a).view(bits) != np.ascontiguousarray(e).view(bits)
        return Verdict(not differ.any(), differ)
    floats = [limits(x.dtype) for x in (a, e) if is_float(x.dtype) or x.dtype.kind == "c"]
    kind = min(floats, key=lambda info: info.nmant).dtype.name.replace("64", "32") if floats else ""
    spec = _WITH_LIMITS.get(criterion)
    if spec is None or kind not in spec.limits:
        return Verdict(not errors.unequal.any(), errors.unequal)
    passed, beyond = spec.rule(errors, spec.limits[kind], kind)
    return Verdict(bool(passed and not errors.unmatched.any()), beyond | errors.unmatched)
