"""The explanation that the values are shifted, along an axis or along memory, as by a wrong offset.

Trying every shift on all the data would cost the square of its length. So the search takes a sample of the
mismatches, and for each looks up and down the axis for the value that was expected there. Under the true
shift, every one of them finds it at the same distance. The few shifts that come nearest are then undone,
and judged on the overlap: the part that was not shifted out.

Here the values come 2 later, so `actual[2:]` is compared with `expected[:-2]`:

>>> expected = np.arange(1, 13)
>>> actual = np.array([0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10])
>>> npu.compare(actual, expected).diagnosis
'this is shifted by 2 in memory: values come later than expected'
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxnpu._src.accuracy.boxes import along_axis
from jaxnpu._src.accuracy.comparison import Comparison
from jaxnpu._src.accuracy.criteria import Judge
from jaxnpu._src.accuracy.errors import count_true
from jaxnpu._src.accuracy.proof import PROBES, probes_of, proves, sample_of, share_near
from jaxnpu._src.accuracy.report import Diagnosis

_LONGEST_SHIFT = 1 << 18
_WORK = 1 << 23  # elements read to rank the shifts of an axis
_SAMPLED = 2 * PROBES  # mismatches, by which the shifts are ranked
_FEWEST_WITNESSES = 4  # of those, that a shift must keep inside the axis, or else rank last
_SHIFTS_TRIED = 3  # on each axis
_LEAST_SHARE_NEAR = 0.5  # of the probes
_FEWEST_MENDED = 8  # mismatches
_LEAST_SHARE_MENDED = 0.25  # of all mismatches


class _Direction(NamedTuple):
    """An axis along which the values may be shifted. Memory is axis 0 of the flattened arrays.

    Attributes:
      name: how a diagnosis says it.
      axis: the axis of the three arrays, which have one shape.
      actual, expected, mismatches: those of the comparison.
    """

    name: str
    axis: int
    actual: np.ndarray
    expected: np.ndarray
    mismatches: np.ndarray


def shifts(comparison: Comparison) -> Iterator[Diagnosis]:
    """Yields the shifts that turn the expected values into the actual ones. The shapes must agree."""
    assert comparison.mismatches is not None
    sample = sample_of(comparison.mismatches, _SAMPLED)
    for direction in _directions(comparison.actual.values, comparison.expected.values, comparison.mismatches):
        for shift in _likely_shifts(direction, sample):
            if _is_shifted_by(direction, shift, comparison.judge):
                when = "later" if shift > 0 else "earlier"
                cause = f"{comparison.actual.name} is shifted by {abs(shift)} {direction.name}"
                yield Diagnosis("shift", f"{cause}: values come {when} than expected")


def _directions(actual: np.ndarray, expected: np.ndarray, mismatches: np.ndarray) -> Iterator[_Direction]:
    if actual.ndim > 1:  # the one axis of a vector is its memory
        for axis in range(actual.ndim):
            yield _Direction(f"along axis {axis}", axis, actual, expected, mismatches)
    yield _Direction("in memory", 0, actual.ravel(), expected.ravel(), mismatches.ravel())


def _likely_shifts(direction: _Direction, sample: np.ndarray) -> list[int]:
    """Picks the few shifts that bring the sampled mismatches nearest to their expected values, best first."""
    reach = min(direction.actual.shape[direction.axis] // 2, _LONGEST_SHIFT)
    # In the order 1, -1, 2, -2 and so on, so that the shorter shift wins a tie.
    candidates = np.arange(1, reach + 1).repeat(2) * np.tile([1, -1], reach)
    distances = _mean_distances(direction, sample, reach)[candidates + reach]
    if distances.size > _SHIFTS_TRIED:  # a partition is faster than sorting them all
        last_tried = np.partition(distances, _SHIFTS_TRIED - 1)[_SHIFTS_TRIED - 1]
        best = np.flatnonzero(distances <= last_tried)
    else:
        best = np.arange(distances.size)
    ranked = best[np.argsort(distances[best], kind="stable")]
    return candidates[ranked[:_SHIFTS_TRIED]].tolist()


def _mean_distances(direction: _Direction, sample: np.ndarray, reach: int) -> np.ndarray:
    """Works out the mean of |actual[i + shift] - expected[i]| over the sampled positions i.

    The result is [2 * reach + 1], for the shifts from `-reach` to `reach`. It is infinite for a shift that
    moves nearly all of the sample off the axis.
    """
    axis, actual, expected = direction.axis, direction.actual, direction.expected
    width = 2 * reach + 1
    sums, witnesses = np.zeros((2, width))
    affordable = sample[: _WORK // width]
    for index in zip(*np.unravel_index(affordable, actual.shape), strict=True):
        here = index[axis]
        start = max(0, here - reach)
        line = actual[(*index[:axis], slice(start, here + reach + 1), *index[axis + 1 :])]
        distances = np.abs(line.real.astype(np.float64) - float(expected[index].real))
        first = start - here + reach  # where the shift that leads to `start` lies in the result
        window = slice(first, first + len(line))
        # This only ranks the shifts, and the proof decides. So a NaN may count as a match, which keeps
        # it from spoiling the right shift's sum, and an imaginary part need not count.
        sums[window] += np.where(np.isfinite(distances), distances, 0)
        witnesses[window] += 1
    return np.where(witnesses >= _FEWEST_WITNESSES, sums / witnesses, np.inf)


def _is_shifted_by(direction: _Direction, shift: int, judge: Judge) -> bool:
    """Whether undoing the shift mends the overlap. A positive shift is towards the end of the axis."""
    axis, mismatches = direction.axis, direction.mismatches
    length = mismatches.shape[axis]
    source = along_axis(axis, max(-shift, 0), length - max(shift, 0))
    target = along_axis(axis, max(shift, 0), length - max(-shift, 0))
    mended = direction.actual[target]
    expected = direction.expected[source]

    probes = probes_of(mended.shape)
    if share_near(mended[probes], expected[probes]) < _LEAST_SHARE_NEAR:
        return False
    # Constant data agrees with any shift of itself, so the overlap must have been wrong before.
    were_wrong = min(count_true(mismatches[source]), count_true(mismatches[target]))
    if were_wrong < max(_FEWEST_MENDED, _LEAST_SHARE_MENDED * count_true(mismatches)):
        return False
    return proves(mended, expected, judge)
