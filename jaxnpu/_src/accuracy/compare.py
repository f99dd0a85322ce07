"""`compare`: the figures, and the order in which explanations are tried."""

import itertools
import os
from dataclasses import dataclass

import numpy as np

from jaxnpu._src.accuracy.criteria import Criterion, Judge
from jaxnpu._src.accuracy.errors import Errors, Totals, chunks
from jaxnpu._src.accuracy.pitch import wrong_pitches
from jaxnpu._src.accuracy.proof import FEWEST_MISMATCHES
from jaxnpu._src.accuracy.regions import name_regions
from jaxnpu._src.accuracy.report import Diagnosis, Report
from jaxnpu._src.accuracy.shifts import shifts
from jaxnpu._src.accuracy.verdict import verdict_on
from jaxnpu._src.accuracy.wrong_layout import wrong_layouts
from jaxnpu._src.accuracy.wrong_type import wrong_types
from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.dtypes import element_type
from jaxnpu._src.base.shapes import unravel
from jaxnpu._src.placement.buffers import HostBuffer, on_host


def compare(
    actual: ArrayLike,
    expected: ArrayLike,
    criterion: Criterion = "cann",
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> Report:
    """Compares the logical values of two tensors or arrays, and on a mismatch looks for its cause.

    A NaN matches only a NaN, and an infinity only itself. Under a named criterion, integers must be equal.

    Args:
      actual: the values to judge.
      expected: the reference, often called the golden.
      criterion: the rule by which they must agree. By default, CANN's standard for operators.
      rtol, atol: with either, the rule is NumPy's `allclose` instead, and the other is 0.

    Returns:
      A `Report`, which is true if they agree.

    Raises:
      ValueError: if the criterion is unknown, or a tolerance is negative or comes with another criterion.
      TypeError: if a side does not hold numbers.

    >>> golden = np.random.default_rng(0).standard_normal((32, 32), np.float32)
    >>> dump = npu.to_physical(golden, "NZ", c0=8).reshape(32, 32)
    >>> report = npu.compare(dump, golden)
    >>> report.passed, report.diagnosis
    (False, 'this is FRACTAL_NZ with C0 = 8, read as ND')
    """
    judge = Judge.parse(criterion, rtol, atol)
    for name, side in (("actual", actual), ("expected", expected)):
        if isinstance(side, str | os.PathLike):
            raise TypeError(
                f"{name} must be a tensor or an array, got the path {str(side)!r}; "
                "read the file with npu.load, or use the command jaxnpu compare"
            )
    return compare_buffers(on_host(actual, "actual"), on_host(expected, "expected"), judge)


@np.errstate(all="ignore")  # rereading bytes as another type makes NaNs and overflows
def compare_buffers(actual: HostBuffer, expected: HostBuffer, judge: Judge) -> Report:
    ours, theirs = actual.values(), expected.values()
    shape = theirs.shape
    if ours.shape != shape:
        kind, text = _cause(actual, expected, ours, theirs, None, judge) or Diagnosis(
            "shape", f"the shape is {ours.shape}, not {shape}"
        )
        return Report(False, judge.name, shape, text, diagnosis_kind=kind)
    seen = _Observations()
    passed, beyond, totals, floor = verdict_on(ours, theirs, judge, seen.watch)
    c0, mask = actual.placement.descriptor.layout.c0 or element_type(ours.dtype).c0, beyond.reshape(shape)
    diagnosis = None
    if not passed:
        diagnosis = _cause(actual, expected, ours, theirs, mask, judge) or name_regions(mask, c0)
        diagnosis = diagnosis or name_regions(_large(ours, theirs, mask, totals), c0, "large mismatches")
    return Report(
        passed,
        judge.name,
        shape,
        diagnosis=diagnosis.text if diagnosis else None,
        mismatches=int(np.count_nonzero(beyond)),
        nonfinite_mismatches=int(totals.unmatched),
        max_abs_error=float(totals.max_absolute),
        max_rel_error=float(totals.max_relative),
        mean_rel_error=float(totals.mean_relative),
        cosine=totals.cosine,
        worst_index=None if seen.worst is None else unravel(seen.worst, shape),
        mismatch_mask=mask,
        c0=c0,
        diagnosis_kind=diagnosis.kind if diagnosis else None,
        warning=seen.too_small(floor) if passed else None,
    )


@dataclass
class _Observations:
    """The flat place of the worst mismatch, and how many expected values are above 0 and above the floor."""

    worst: int | None = None
    worst_error: float = -1
    nonzero: int = 0
    large: int = 0

    def watch(self, chunk: slice, errors: Errors, beyond: np.ndarray, floor: float) -> None:
        self.nonzero += int(np.count_nonzero(errors.expected_size > 0))
        self.large += int(np.count_nonzero(errors.expected_size > floor))
        if beyond.any() and (errors.largest > self.worst_error or errors.unmatched.any()):
            sizes = np.where(errors.unmatched, np.inf, np.where(beyond, errors.absolute, -1))
            if sizes.max() > self.worst_error:
                self.worst, self.worst_error = chunk.start + int(sizes.argmax()), sizes.max()

    def too_small(self, floor: float) -> str | None:
        if 2 * self.large >= self.nonzero:
            return None
        return (
            f"{1 - self.large / self.nonzero:.0%} of the non-zero expected values are too small for this "
            f"pass to mean much: any error up to {floor:.3g} is forgiven. Use cann_relative, or rtol"
        )


def _cause(
    actual: HostBuffer,
    expected: HostBuffer,
    a: np.ndarray,
    e: np.ndarray,
    mismatches: np.ndarray | None,
    judge: Judge,
) -> Diagnosis | None:
    """The first explanation that makes the values `a` and `e` agree. Without `mismatches`, shapes differ."""
    if mismatches is not None and np.count_nonzero(mismatches) < FEWEST_MISMATCHES:
        return None
    causes = [wrong_layouts(actual, a, e, "this", judge)]
    if mismatches is not None:
        causes += [wrong_types(a, e, "this", judge), wrong_types(e, a, "the expected side", judge)]
        causes.append(shifts(a, e, mismatches, judge))
    at = 0 if e.ndim > a.ndim > 1 else len(causes)  # tiles have more axes than their matrix
    causes.insert(at, wrong_layouts(expected, e, a, "the expected side", judge))
    cause = next(itertools.chain(*causes), None)
    pitches = wrong_pitches(a, e, "this", judge), wrong_pitches(e, a, "the expected side", judge)
    pitch = next(itertools.chain(*pitches), None)
    if cause and pitch:  # one column of tiles, for one, is the same as padded rows
        return Diagnosis(cause.kind, f"{cause.text}; or {pitch.text}")
    return cause or pitch


def _large(actual: np.ndarray, expected: np.ndarray, mask: np.ndarray, totals: Totals) -> np.ndarray:
    """Rounding scatters small mismatches everywhere, so the large ones get a look of their own."""
    actual, expected, large = actual.ravel(), expected.ravel(), mask.flatten()
    for chunk in chunks(large.size):
        if large[chunk].any():
            errors = Errors(actual[chunk], expected[chunk])
            far = (errors.relative > 0.05) & (errors.absolute > totals.max_absolute / 100)
            large[chunk] &= far | errors.unmatched
    return large.reshape(mask.shape)
