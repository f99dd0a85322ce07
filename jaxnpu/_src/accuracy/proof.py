"""How a supposed cause is tested: first roughly on a few elements, then in full."""

import math

import numpy as np

from jaxnpu._src.accuracy.criteria import Judge
from jaxnpu._src.accuracy.errors import Errors, chunks
from jaxnpu._src.accuracy.verdict import verdict_on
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
    far = nonzero = 0

    def watch(chunk: slice, errors: Errors, beyond: np.ndarray, floor: float) -> None:
        nonlocal far, nonzero
        far += int(np.count_nonzero(errors.absolute > _ROUGHLY * errors.larger_size))
        nonzero += int(np.count_nonzero(errors.larger_size > 0))

    return verdict_on(mended, expected, judge, watch).passed and 4 * far <= nonzero


def sample_of(mask: np.ndarray, count: int) -> np.ndarray:
    """The flat places of up to `count` true elements, chosen at random without listing them all."""
    flat, parts = mask.ravel(), list(chunks(mask.size))
    sizes = np.array([np.count_nonzero(flat[part]) for part in parts])
    ends = np.cumsum(sizes)
    ranks = np.random.default_rng(0).choice(ends[-1], min(ends[-1], count), replace=False)
    found = zip(np.searchsorted(ends, ranks, side="right"), ranks, strict=True)
    return np.array(
        [parts[at].start + np.flatnonzero(flat[parts[at]])[rank - ends[at]] for at, rank in found], int
    )
