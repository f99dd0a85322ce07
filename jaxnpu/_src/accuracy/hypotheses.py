"""How a supposed cause is tested: first roughly on a few elements, then in full by the criterion."""

import math

import numpy as np

from jaxnpu._src.accuracy.criteria import Errors, Verdict, judge
from jaxnpu._src.base.shapes import Shape

PROBES = 48  # elements that an explanation must roughly fit before all are compared


def probes_of(shape: Shape) -> tuple[np.ndarray, ...]:
    return np.unravel_index(np.random.default_rng(0).integers(math.prod(shape), size=PROBES), shape)


def share_near(a: np.ndarray, b: np.ndarray) -> float:
    """The share of pairs that are roughly equal, by a test looser than any criterion."""
    a, b = a.astype(np.complex128), b.astype(np.complex128)
    return float(np.isclose(a, b, rtol=0.15, atol=2e-3, equal_nan=True).mean()) if a.size else 0.0


def verdict(actual: np.ndarray, expected: np.ndarray, criterion: str) -> Verdict:
    return judge(Errors(actual.ravel(), expected.ravel()), criterion)
