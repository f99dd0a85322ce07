"""The explanation that rows lie further apart than they are long, as after a kernel that aligns them."""

from collections.abc import Iterator

import numpy as np

from jaxnpu._src.accuracy.criteria import Judge
from jaxnpu._src.accuracy.proof import PROBES, near, proves
from jaxnpu._src.accuracy.report import Diagnosis
from jaxnpu._src.accuracy.verdict import verdict_on
from jaxnpu._src.base.dtypes import bit_width

_WIDEST_GAP = 1 << 16  # elements
_SEARCHED = 1 << 20  # elements after row 0, in which a pitch must show
_ALIGNMENT = 256  # bits: the unit in which the chip copies memory


def wrong_pitches(padded: np.ndarray, dense: np.ndarray, subject: str, judge: Judge) -> Iterator[Diagnosis]:
    """The pitches at which `padded`, perhaps cut to the length of `dense`, holds the rows of `dense`."""
    if dense.ndim < 2 or dense.size <= dense.shape[-1] or padded.size < dense.size:
        return
    buffer, rows, bits = padded.ravel(), dense.reshape(-1, dense.shape[-1]), bit_width(padded.dtype)
    count, length = rows.shape
    pitches = _likely_pitches(buffer, rows)
    if padded.shape != dense.shape:  # then nothing was cut off, but perhaps the last row's gap
        pitches = pitches[(buffer.size == count * pitches) | (buffer.size == (count - 1) * pitches + length)]
    for pitch in sorted(pitches.tolist(), key=lambda pitch: pitch * bits % _ALIGNMENT != 0)[:4]:
        whole = min(count, buffer.size // pitch)
        last = buffer[whole * pitch :][: length * (whole < count)]
        found = np.append(buffer[: whole * pitch].reshape(whole, pitch)[:, :length], last)
        wanted = rows.ravel()[: found.size]
        front = wanted[: length + _SEARCHED]
        mended = front[verdict_on(buffer[: front.size], front, judge).beyond]
        if _is_telling(mended, rows, pitch * bits % _ALIGNMENT == 0) and proves(found, wanted, judge):
            yield Diagnosis(
                "pitch", f"{subject} has another row pitch: rows are {pitch} elements apart, not {length}"
            )


def _likely_pitches(buffer: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The pitches that roughly fit the first values after row 0, and show at least the very first."""
    length = rows.shape[1]
    pitches = np.arange(length + 1, min(buffer.size, length + _WIDEST_GAP))
    for at, probe in enumerate(length + np.flatnonzero(rows.ravel()[length:][:_SEARCHED] != 0)[:PROBES]):
        row, column = divmod(probe, length)
        places = row * pitches + column
        fits = near(buffer[places.clip(max=buffer.size - 1)], rows[row, column])
        pitches = pitches[np.where(places < buffer.size, fits, at > 0)]
    return pitches


def _is_telling(mended: np.ndarray, rows: np.ndarray, aligned: bool) -> bool:
    """A short buffer shows little of its later rows. Those values must then occur nowhere else."""
    if mended.size >= 32:
        return True
    return sum(np.count_nonzero(rows == value) == 1 for value in mended) >= (2 if aligned else 4)
