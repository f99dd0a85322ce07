"""The explanation that the values are displaced, along an axis or along memory."""

from collections.abc import Iterator

import numpy as np

from jaxnpu._src.accuracy.criteria import Judge
from jaxnpu._src.accuracy.proof import PROBES, probes_of, proves, sample_of, share_near
from jaxnpu._src.accuracy.report import Diagnosis

_LONGEST_SHIFT = 1 << 18
_WORK = 1 << 23  # elements read to rank the shifts of an axis


def shifts(
    actual: np.ndarray, expected: np.ndarray, mismatches: np.ndarray, judge: Judge
) -> Iterator[Diagnosis]:
    arrays, sample = (actual, expected, mismatches), sample_of(mismatches, 2 * PROBES)
    for axis in [*range(actual.ndim if actual.ndim > 1 else 0), None]:
        a, e, bad = (x.ravel() if axis is None else x for x in arrays)
        along, length = (slice(None),) * (axis or 0), a.shape[axis or 0]
        for shift in _likely_shifts(a, e, sample, axis or 0):
            there, home = ((*along, slice(max(k, 0), length + min(k, 0))) for k in (shift, -shift))
            probes = probes_of(a[there].shape)
            if share_near(a[there][probes], e[home][probes]) < 0.5:
                continue
            # The shift must be what mends the overlap: constant data agrees with any shift of itself.
            mended = min(np.count_nonzero(bad[home]), np.count_nonzero(bad[there]))
            if mended >= max(8, np.count_nonzero(bad) / 4) and proves(a[there], e[home], judge):
                where = "in memory" if axis is None else f"along axis {axis}"
                direction = "later" if shift > 0 else "earlier"
                yield Diagnosis(
                    "shift", f"this is shifted by {abs(shift)} {where}: values come {direction} than expected"
                )


def _likely_shifts(actual: np.ndarray, expected: np.ndarray, sample: np.ndarray, axis: int) -> list[int]:
    """The few shifts of an axis that bring a sample of the mismatches nearest to their expected values."""
    reach = min(actual.shape[axis] // 2, _LONGEST_SHIFT)
    distance, count = np.zeros((2, 2 * reach + 1))
    for index in zip(*np.unravel_index(sample[: _WORK // len(count)], actual.shape), strict=True):
        start = max(0, index[axis] - reach)
        line = actual[(*index[:axis], slice(start, index[axis] + reach + 1), *index[axis + 1 :])]
        gaps = np.abs(line.real.astype(np.float64) - float(expected[index].real))
        window = slice(first := start - index[axis] + reach, first + len(line))
        distance[window] += np.where(np.isfinite(gaps), gaps, 0)
        count[window] += 1
    offsets = np.arange(1, reach + 1).repeat(2) * np.tile([1, -1], reach)  # the shorter wins a tie
    scores = np.where(count >= 4, distance / count, np.inf)[offsets + reach]
    best = np.flatnonzero(scores <= np.partition(scores, 2)[2]) if scores.size > 3 else np.arange(scores.size)
    return offsets[best[np.argsort(scores[best], kind="stable")[:3]]].tolist()
