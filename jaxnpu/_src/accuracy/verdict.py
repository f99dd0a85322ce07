"""One pass over two arrays that applies a criterion."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxnpu._src.accuracy.criteria import Judge
from jaxnpu._src.accuracy.errors import Errors, Totals, chunks


class Verdict(NamedTuple):
    """`beyond` marks the elements past the limit for one element. `floor` is the criterion's."""

    passed: bool
    beyond: np.ndarray
    totals: Totals
    floor: float


def verdict_on(
    actual: np.ndarray,
    expected: np.ndarray,
    judge: Judge,
    watch: Callable[[slice, Errors, np.ndarray, float], None] | None = None,
) -> Verdict:
    """Of two arrays of one size. `watch` gets each chunk, its errors, its mismatches and the floor."""
    actual, expected = actual.ravel(), expected.ravel()
    rule = judge.rule_for(actual, expected)
    mask, totals = np.empty(actual.size, np.bool_), Totals(actual.size, [])
    for chunk in chunks(actual.size):
        errors = Errors(actual[chunk], expected[chunk])
        beyond, *counts = rule.measure(errors)
        totals.add(errors, tuple(counts))
        np.logical_or(beyond, errors.unmatched, out=mask[chunk])
        if watch:
            watch(chunk, errors, mask[chunk], rule.floor)
    passed = not actual.size or (rule.passes(totals) and not totals.unmatched)
    return Verdict(bool(passed), mask, totals, rule.floor)
