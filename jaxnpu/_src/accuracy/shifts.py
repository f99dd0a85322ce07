"""The explanation that the values are displaced, along an axis or along memory."""

from collections.abc import Iterator

import numpy as np

from jaxnpu._src.accuracy.criteria import Judge
from jaxnpu._src.accuracy.proof import PROBES, proves
from jaxnpu._src.accuracy.report import Diagnosis

_LONGEST_SHIFT = 1 << 18


def shifts(
    actual: np.ndarray, expected: np.ndarray, mismatches: np.ndarray, judge: Judge
) -> Iterator[Diagnosis]:
    arrays = (actual, expected, mismatches)
    for axis in [*range(actual.ndim if actual.ndim > 1 else 0), None]:
        a, e, bad = (x.ravel() if axis is None else np.moveaxis(x, axis, 0) for x in arrays)
        for shift in _likely_shifts(a, e, bad):
            there, home = (slice(max(k, 0), len(a) + min(k, 0)) for k in (shift, -shift))
            # The shift must be what mends the overlap: constant data agrees with any shift of itself.
            mended = min(bad[home].sum(), bad[there].sum())
            if mended >= max(8, bad.sum() / 4) and proves(a[there], e[home], judge):
                where = "in memory" if axis is None else f"along axis {axis}"
                direction = "later" if shift > 0 else "earlier"
                yield Diagnosis(
                    "shift", f"this is shifted by {abs(shift)} {where}: values come {direction} than expected"
                )


def _likely_shifts(actual: np.ndarray, expected: np.ndarray, bad: np.ndarray) -> list[int]:
    """The few shifts of axis 0 that bring a sample of the mismatches nearest to their expected values."""
    reach, places = min(len(actual) // 2, _LONGEST_SHIFT), np.flatnonzero(bad)
    offsets = np.arange(1, reach + 1).repeat(2) * np.tile([1, -1], reach)
    distance, count = np.zeros((2, offsets.size))
    sample = np.random.default_rng(0).choice(places, min(places.size, 2 * PROBES), replace=False)
    for first, *rest in zip(*np.unravel_index(sample, bad.shape), strict=True):
        there = first + offsets
        inside = (there >= 0) & (there < len(actual))
        found = actual[(slice(None), *rest)][there[inside]].real.astype(np.float64)
        distance[inside] += np.nan_to_num(np.abs(found - float(expected[(first, *rest)].real)), posinf=0)
        count += inside
    return offsets[np.argsort(np.where(count >= 4, distance / count, np.inf), kind="stable")[:3]].tolist()
