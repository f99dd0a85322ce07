"""The explanation that the output is the golden clipped at one bound or two.

A clipped value is the bound itself. So the upper bound is what the values that are too low have in common,
and the lower bound what those that are too high have.

>>> expected = np.linspace(-9, 9, 40)
>>> npu.compare(expected.clip(0, 6), expected).diagnosis
'this is the expected values clipped below at 0 and above at 6'
"""

from collections.abc import Iterator

import numpy as np

from jaxnpu._src.accuracy.arithmetic.fault import Fault, is_likely, proved, spell
from jaxnpu._src.accuracy.arithmetic.scope import Scope
from jaxnpu._src.accuracy.errors import blocks, widened
from jaxnpu._src.accuracy.report import Diagnosis


def clippings(scope: Scope) -> Iterator[Diagnosis]:
    """Yields the bounds at which the output was clipped."""
    if scope.is_real:
        yield from proved(scope, _guesses(scope))


def _guesses(scope: Scope) -> Iterator[Fault]:
    _, actual, expected = scope.witnesses
    low = _common_value(actual[actual > expected], otherwise=-np.inf)
    high = _common_value(actual[actual < expected], otherwise=np.inf)
    if -np.inf < low < high < np.inf:
        yield _clipping(scope, low, high)
    # With one bound, the few errors in the other direction are noise. Or else they are a second bound that is
    # so seldom reached that the sample missed it, and which is then the extreme of the output.
    if low > -np.inf and is_likely(scope, _clipping(scope, low, np.inf)):
        yield _clipping(scope, low, np.inf)
        yield _clipping(scope, low, _extreme(scope.actual, np.fmax))
    if high < np.inf and is_likely(scope, _clipping(scope, -np.inf, high)):
        yield _clipping(scope, -np.inf, high)
        yield _clipping(scope, _extreme(scope.actual, np.fmin), high)


def _common_value(values: np.ndarray, *, otherwise: float) -> float:
    finite = np.sort(values[np.isfinite(values)])
    return float(finite[finite.size // 2]) if finite.size else otherwise


def _extreme(x: np.ndarray, choose: np.ufunc) -> float:
    return float(choose.reduce([choose.reduce(widened(x[block]), axis=None) for block in blocks(x.shape)]))


def _clipping(scope: Scope, low: float, high: float) -> Fault:
    bounds = [
        f"{side} at {spell(bound)}"
        for side, bound in (("below", low), ("above", high))
        if abs(bound) < np.inf
    ]
    return Fault(
        Diagnosis("saturation", f"{scope.name} is the expected values clipped {' and '.join(bounds)}"),
        change=lambda golden, at: golden.clip(low, high),
        fitted=len(bounds),
    )
