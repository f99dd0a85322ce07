"""The explanation that integers are off by one at most, as when a quantiser rounds by another rule.

>>> values = np.random.default_rng(0).normal(0, 30, 100)
>>> npu.compare(np.int8(values), np.int8(values.round())).diagnosis
'this is off by one at most, always toward zero (...), as from another rule of rounding; atol=1 forgives it'
"""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from jaxnpu._src.accuracy.arithmetic.fault import GREATEST_CHANCE
from jaxnpu._src.accuracy.arithmetic.scope import Scope
from jaxnpu._src.accuracy.errors import are_whole_numbers, blocks, count_true, is_inexact, widened
from jaxnpu._src.accuracy.report import Diagnosis

_PAIRED = 256  # probes of each side, by which the chance of being so near is estimated
_LARGEST_EXACT = 2**53  # above it, float64 cannot tell an error of 1 from a larger one


def off_by_one(scope: Scope) -> Iterator[Diagnosis]:
    """Yields the direction in which integers were rounded. They may have been saved as floats."""
    if not scope.is_real or scope.actual.ndim == 0 or scope.comparison.worst_error > 1:
        return
    if is_inexact(scope.actual.dtype) and not (
        are_whole_numbers(scope.actual) and are_whole_numbers(scope.expected)
    ):
        return
    if _is_near_by_chance(scope):
        return
    counts = _count_directions(scope)
    if counts["unmeasured"]:
        return
    direction = _direction(counts, scope.mismatch_count)
    figures = f"{counts['up']} too high, {counts['down']} too low"
    text = f"{scope.name} is off by one at most, {direction} ({figures}), as from another rule of rounding"
    text += "; atol=1 forgives it"
    yield Diagnosis("rounding", f"{text}; {scope.gathering.text}" if scope.gathering else text)


def _is_near_by_chance(scope: Scope) -> bool:
    """Whether unrelated values might all be as near. Any two masks of zeros and ones are."""
    _, actual, expected = scope.probes
    share_near = np.mean(~(np.abs(actual[:_PAIRED, np.newaxis] - expected[:_PAIRED]) > 1))
    return bool(scope.actual.size * np.log(share_near) > math.log(GREATEST_CHANCE))


def _count_directions(scope: Scope) -> Counter[str]:
    counts: Counter[str] = Counter()
    for block in blocks(scope.actual.shape):
        is_mismatch = scope.mismatches[block]
        if not is_mismatch.any():
            continue
        actual, expected = widened(scope.actual[block]), widened(scope.expected[block])
        counts["up"] += count_true(is_mismatch & (actual > expected))
        counts["down"] += count_true(is_mismatch & (actual < expected))
        counts["toward zero"] += count_true(is_mismatch & (np.abs(actual) < np.abs(expected)))
        counts["away from zero"] += count_true(is_mismatch & (np.abs(actual) > np.abs(expected)))
        counts["unmeasured"] += count_true(is_mismatch & ~(np.abs(actual + expected) < _LARGEST_EXACT))
    return counts


def _direction(counts: Counter[str], total: int) -> str:
    for direction in ("up", "down", "toward zero", "away from zero"):
        if counts[direction] == total:
            return f"always {direction}"
    return "in both directions"
