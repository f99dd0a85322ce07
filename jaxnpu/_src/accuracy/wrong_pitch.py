"""The explanation that rows lie further apart than they are long, as after a kernel that aligns them.

The pitch is the distance from the start of one row to the start of the next. Row 0 is in its place under any
pitch, and element (r, c) lies at r * pitch + c. So the search starts from every pitch, and each value after
row 0 strikes out the pitches that would put it where it is not. The few that remain are undone and judged.

Here rows of 5 were written 8 apart, and the first 10 elements of the buffer were read as the matrix:

>>> expected = np.int32([[1, 2, 3, 4, 5], [6, 7, 8, 9, 10]])
>>> actual = np.int32([[1, 2, 3, 4, 5], [0, 0, 0, 6, 7]])
>>> npu.compare(actual, expected).diagnosis
'...this has another row pitch: rows are 8 elements apart, not 5'
"""

from collections.abc import Iterator

import numpy as np

from jaxnpu._src.accuracy.comparison import Comparison
from jaxnpu._src.accuracy.criteria import Judge
from jaxnpu._src.accuracy.errors import count_true
from jaxnpu._src.accuracy.proof import PROBES, near, proves
from jaxnpu._src.accuracy.report import Diagnosis
from jaxnpu._src.accuracy.verdict import verdict_on
from jaxnpu._src.base.dtypes import bit_width

_WIDEST_GAP = 1 << 16  # elements between two rows
_SEARCHED = 1 << 20  # elements after row 0, in which a pitch must show
_ALIGNMENT = 256  # bits: the unit in which the chip copies memory
_PITCHES_TRIED = 4

# A pitch must mend this many values, or else a few that occur only once. An aligned pitch is likelier.
_ENOUGH_MENDED = 32
_ENOUGH_UNIQUE = 4
_ENOUGH_UNIQUE_IF_ALIGNED = 2


def wrong_pitches(comparison: Comparison) -> Iterator[Diagnosis]:
    """Yields the pitches at which the actual side holds the expected rows. It may have been cut short."""
    actual, expected = comparison.actual.values, comparison.expected.values
    has_several_rows = expected.ndim >= 2 and expected.size > expected.shape[-1]
    if not has_several_rows or actual.size < expected.size:
        return
    buffer = actual.ravel()
    rows = expected.reshape(-1, expected.shape[-1])
    count, length = rows.shape

    pitches = _likely_pitches(buffer, rows)
    if not comparison.shapes_agree:  # then nothing was cut off, except perhaps the gap after the last row
        with_last_gap = buffer.size == count * pitches
        without_last_gap = buffer.size == (count - 1) * pitches + length
        pitches = pitches[with_last_gap | without_last_gap]
    aligned_first = sorted(pitches.tolist(), key=lambda pitch: not _is_aligned(pitch, buffer.dtype))
    for pitch in aligned_first[:_PITCHES_TRIED]:
        if _has_pitch(buffer, rows, pitch, comparison.judge):
            cause = f"{comparison.actual.name} has another row pitch"
            yield Diagnosis("pitch", f"{cause}: rows are {pitch} elements apart, not {length}")


def _is_aligned(pitch: int, dtype: np.dtype) -> bool:
    return pitch * bit_width(dtype) % _ALIGNMENT == 0


def _likely_pitches(buffer: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Finds the pitches at which the flat `buffer` roughly has the first values after row 0 of `rows`."""
    length = rows.shape[1]
    pitches = np.arange(length + 1, min(buffer.size, length + _WIDEST_GAP))
    searched = rows.ravel()[length : length + _SEARCHED]
    probes = length + np.flatnonzero(searched != 0)[:PROBES]  # a zero would match the padding too
    for number, probe in enumerate(probes):
        row, column = divmod(probe, length)
        positions = row * pitches + column
        fits = near(buffer[positions.clip(max=buffer.size - 1)], rows[row, column])
        may_be_cut_off = number > 0  # the first probe must show, or nothing would speak for the pitch
        pitches = pitches[np.where(positions < buffer.size, fits, may_be_cut_off)]
        if pitches.size == 0:
            break
    return pitches


def _has_pitch(buffer: np.ndarray, rows: np.ndarray, pitch: int, judge: Judge) -> bool:
    """Whether the flat `buffer` holds `rows` [count, length] at this pitch, as far as it goes."""
    found = _read_at_pitch(buffer, rows.shape, pitch)
    expected = rows.ravel()[: found.size]
    # The evidence for the pitch is the values that are wrong when the buffer is read as dense.
    searched = expected[: rows.shape[1] + _SEARCHED]
    were_wrong = verdict_on(buffer[: searched.size], searched, judge).mismatches
    is_telling = _is_telling(searched[were_wrong], rows, aligned=_is_aligned(pitch, buffer.dtype))
    return is_telling and proves(found, expected, judge)


def _read_at_pitch(buffer: np.ndarray, shape: tuple[int, ...], pitch: int) -> np.ndarray:
    """Reads as much of a matrix [count, length] as the flat `buffer` holds, and returns that flat."""
    count, length = shape
    whole = min(count, buffer.size // pitch)  # rows that are there with their gap
    end = whole * pitch
    whole_rows = buffer[:end].reshape(whole, pitch)[:, :length]
    last_row = buffer[end : end + length] if whole < count else buffer[:0]
    return np.append(whole_rows, last_row)


def _is_telling(mended: np.ndarray, rows: np.ndarray, *, aligned: bool) -> bool:
    """Whether the values that a pitch mends are more than a coincidence.

    A short buffer shows little of its later rows. Those few values must then occur nowhere else in `rows`.
    """
    if mended.size >= _ENOUGH_MENDED:
        return True
    unique = sum(count_true(rows == value) == 1 for value in mended)
    return unique >= (_ENOUGH_UNIQUE_IF_ALIGNED if aligned else _ENOUGH_UNIQUE)
