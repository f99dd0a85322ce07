"""How a supposed cause is tested: first roughly on a few elements, then in full."""

import math

import numpy as np

from jaxnpu._src.accuracy.criteria import Judge
from jaxnpu._src.accuracy.errors import Errors
from jaxnpu._src.base.shapes import Shape

PROBES = 48  # elements that a cause must roughly fit before all are compared
FEWEST_MISMATCHES = 4  # fewer fit some cause by chance
_ROUGHLY = 0.15  # more than the rounding of an eight-bit float


def probes_of(shape: Shape) -> tuple[np.ndarray, ...]:
    return np.unravel_index(np.random.default_rng(0).integers(math.prod(shape), size=PROBES), shape)


def near(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Which pairs are roughly equal, by a test looser than the named criteria."""
    return np.isclose(a.astype(np.complex128), b.astype(np.complex128), _ROUGHLY, 1e-2, equal_nan=True)


def share_near(a: np.ndarray, b: np.ndarray) -> float:
    return float(near(a, b).mean()) if a.size else 0.0


def proves(mended: np.ndarray, expected: np.ndarray, judge: Judge) -> bool:
    """Whether data with the cause undone passes, and not merely because all small values do."""
    errors = Errors(mended.ravel(), expected.ravel())
    larger = np.maximum(*errors.sizes)
    return judge(errors).passed and 4 * (errors.absolute > _ROUGHLY * larger).sum() <= np.count_nonzero(
        larger
    )
