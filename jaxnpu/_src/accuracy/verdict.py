"""One pass over two arrays that applies a criterion."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxnpu._src.accuracy.criteria import Judge
from jaxnpu._src.accuracy.errors import Errors, Totals, blocks


class Verdict(NamedTuple):
    """What a criterion says of two arrays.

    Attributes:
      passed: whether they agree.
      mismatches: a flat mask of the elements that are past the limit for one element.
      totals: the figures of their errors.
      floor: the error that the criterion forgives however small the values are.
    """

    passed: bool
    mismatches: np.ndarray
    totals: Totals
    floor: float


class JudgedChunk(NamedTuple):
    """One chunk, as a watcher sees it.

    Attributes:
      start: the flat position of its first element.
      errors: its differences.
      mismatches: its part of the verdict's mask.
      floor: the verdict's floor.
    """

    start: int
    errors: Errors
    mismatches: np.ndarray
    floor: float


def verdict_on(
    actual: np.ndarray,
    expected: np.ndarray,
    judge: Judge,
    *,
    watchers: Sequence[Callable[[JudgedChunk], None]] = (),
) -> Verdict:
    """Judges two arrays of one size, in row-major order.

    Each watcher is shown every chunk, so that a caller can gather more figures with no second pass.
    """
    # A view with gaps is read box by box, since to flatten it would copy it.
    if actual.shape != expected.shape or (actual.flags.c_contiguous and expected.flags.c_contiguous):
        actual = actual.ravel()
        expected = expected.ravel()
    rule = judge.rule_for(actual, expected)
    mismatches = np.empty(actual.size, np.bool_)
    totals = Totals(actual.size)
    chunk = slice(0, 0)
    for block in blocks(actual.shape):
        errors = Errors(actual[block].ravel(), expected[block].ravel())
        chunk = slice(chunk.stop, chunk.stop + errors.actual.size)
        measured = rule.measure(errors)
        totals.add(errors, measured.counts)
        np.logical_or(measured.mismatches, errors.unmatched, out=mismatches[chunk])
        for watch in watchers:
            watch(JudgedChunk(chunk.start, errors, mismatches[chunk], rule.floor))
    passed = actual.size == 0 or (rule.passes(totals) and totals.unmatched == 0)
    return Verdict(bool(passed), mismatches, totals, rule.floor)
