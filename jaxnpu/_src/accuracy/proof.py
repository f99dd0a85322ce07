"""How a supposed cause is proved: by undoing it.

A search guesses many causes, and a full comparison for each would be slow. So a guess is first undone for a
few elements, the probes, which need only come near their expected values. A guess that survives is undone
for all the data, and is proved if the result passes the criterion that the data failed.

A pass alone is not enough, since most criteria forgive any error between small values. Here the signs are
all wrong, and the criterion does not see it:

>>> tiny = np.full(8, 1e-5, np.float32)
>>> verdict_on(-tiny, tiny, Judge("cann")).passed
True
>>> proves(-tiny, tiny, Judge("cann"))
False
"""

import math

import numpy as np

from jaxnpu._src.accuracy.criteria import Judge
from jaxnpu._src.accuracy.errors import chunks, count_true
from jaxnpu._src.accuracy.verdict import JudgedChunk, verdict_on
from jaxnpu._src.base.shapes import Shape

PROBES = 48  # elements that a cause must roughly fit before all are compared
FEWEST_MISMATCHES = 4  # fewer fit some cause by chance
NEAR_RTOL = 0.15  # more than the rounding of an eight-bit float
_NEAR_ATOL = 1e-2
_MOST_FAR_SHARE = 0.25  # of the pairs that are not both zero

Probes = tuple[np.ndarray, ...]  # an index: for each axis, the [PROBES] positions along it


def probes_of(shape: Shape) -> Probes:
    """Picks elements at random, but the same ones each time, so that a diagnosis can be repeated."""
    positions = np.random.default_rng(0).integers(math.prod(shape), size=PROBES)
    return np.unravel_index(positions, shape)


def sample_of(mask: np.ndarray, most: int) -> np.ndarray:
    """Picks the flat positions of some true elements at random, or of all if there are at most `most`.

    A list of them all could be eight times as large as the mask. So they are only counted, chunk by chunk,
    and are picked by their number in that count.
    """
    flat = mask.ravel()
    parts = list(chunks(flat.size))
    counted_up_to = np.cumsum([count_true(flat[part]) for part in parts])
    total = counted_up_to[-1]
    numbers = np.random.default_rng(0).choice(total, min(total, most), replace=False)
    homes = np.searchsorted(counted_up_to, numbers, side="right")
    positions = np.empty(numbers.size, np.intp)
    for home in np.unique(homes):
        in_part = np.flatnonzero(flat[parts[home]])
        from_the_end = numbers[homes == home] - counted_up_to[home]  # negative
        positions[homes == home] = parts[home].start + in_part[from_the_end]
    return positions


def log_comb(n: int, k: int) -> float:
    """The logarithm of the binomial coefficient C(n, k)."""
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def near(actual: np.ndarray, expected: np.ndarray, *, atol: float = _NEAR_ATOL) -> np.ndarray:
    """Marks the pairs that are roughly equal, by a test that is looser than the named criteria."""
    actual = actual.astype(np.complex128)  # the one type that every other converts to
    expected = expected.astype(np.complex128)
    return np.isclose(actual, expected, rtol=NEAR_RTOL, atol=atol, equal_nan=True)


def share_near(actual: np.ndarray, expected: np.ndarray) -> float:
    """The share of the pairs that are roughly equal, or 0 if there are no pairs."""
    return float(near(actual, expected).mean()) if actual.size else 0.0


def proves(mended: np.ndarray, expected: np.ndarray, judge: Judge) -> bool:
    """Whether data with the cause undone passes, and not merely because all small values do."""
    far = 0  # the pairs that differ by much for their own size
    nonzero = 0

    def watch(chunk: JudgedChunk) -> None:
        nonlocal far, nonzero
        errors = chunk.errors
        far += count_true(errors.absolute > NEAR_RTOL * errors.larger_size)
        nonzero += count_true(errors.larger_size > 0)

    verdict = verdict_on(mended, expected, judge, watchers=[watch])
    return verdict.passed and far <= _MOST_FAR_SHARE * nonzero
