"""`compare`, which judges two tensors and gathers the figures and the diagnosis into a report."""

import math
import os
from dataclasses import dataclass, replace

import numpy as np

from jaxnpu._src.accuracy.causes import diagnose
from jaxnpu._src.accuracy.comparison import Comparison
from jaxnpu._src.accuracy.criteria import Criterion, Judge
from jaxnpu._src.accuracy.errors import Totals, count_true
from jaxnpu._src.accuracy.report import Report
from jaxnpu._src.accuracy.verdict import JudgedChunk, verdict_on
from jaxnpu._src.base.arrays import ArrayLike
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
    """Does the work of `compare` for storages that are already on the host."""
    comparison = Comparison.of(actual, expected, judge)
    if comparison.shapes_agree:
        return _report_on_values(comparison)
    diagnosis = diagnose(comparison)
    assert diagnosis is not None  # at the least, it states the shapes
    return Report(
        passed=False,
        criterion=judge.name,
        shape=comparison.expected.values.shape,
        diagnosis=diagnosis.text,
        diagnosis_kind=diagnosis.kind,
    )


def _report_on_values(comparison: Comparison) -> Report:
    actual, expected, judge = comparison.actual, comparison.expected, comparison.judge
    shape = expected.values.shape
    small_values = _SmallValues()
    worst = _WorstMismatch()
    verdict = verdict_on(actual.values, expected.values, judge, watchers=(small_values.watch, worst.watch))
    totals = verdict.totals
    mismatches = verdict.mismatches.reshape(shape)

    diagnosis = None
    if not verdict.passed:
        diagnosis = diagnose(comparison._replace(mismatches=mismatches, worst_error=totals.max_absolute))
    report = Report(
        passed=verdict.passed,
        criterion=judge.name,
        shape=shape,
        diagnosis=diagnosis.text if diagnosis else None,
        mismatches=count_true(mismatches),
        nonfinite_mismatches=totals.unmatched,
        worst_index=None if worst.position is None else unravel(worst.position, shape),
        mismatch_mask=mismatches,
        c0=actual.c0,
        diagnosis_kind=diagnosis.kind if diagnosis else None,
        warning=small_values.warning(verdict.floor) if verdict.passed else None,
        left_out=totals.left_out,
    )
    return _with_errors(report, totals)


def _with_errors(report: Report, totals: Totals) -> Report:
    """Adds the figures of error. If NaNs and infinities leave no pair, only equal sides have figures."""
    share_kept = 1 - totals.left_out / max(1, totals.size)
    if share_kept == 0 and totals.unmatched:
        return replace(report, max_abs_error=math.nan, max_rel_error=math.nan, mean_rel_error=math.nan)
    return replace(
        report,
        max_abs_error=float(totals.max_absolute),
        max_rel_error=float(totals.max_relative),
        mean_rel_error=float(totals.mean_relative) / (share_kept or 1),
        cosine=totals.cosine,
    )


@dataclass
class _WorstMismatch:
    """The flat position and the absolute error of the worst mismatch in the chunks so far."""

    position: int | None = None
    error: float = -1

    def watch(self, chunk: JudgedChunk) -> None:
        if not chunk.mismatches.any():
            return
        errors = chunk.errors
        if errors.largest <= self.error and not errors.unmatched.any():
            return
        sizes = np.where(chunk.mismatches, errors.absolute, -1)
        sizes = np.where(errors.unmatched, np.inf, sizes)  # a stray NaN is worse than any finite error
        if sizes.max() > self.error:
            self.position = chunk.start + int(sizes.argmax())
            self.error = sizes.max()


@dataclass
class _SmallValues:
    """Counts the expected values, to tell whether most are so small that zeros would match them too."""

    nonzero: int = 0
    above_floor: int = 0

    def watch(self, chunk: JudgedChunk) -> None:
        self.nonzero += count_true(chunk.errors.expected_size > 0)
        self.above_floor += count_true(chunk.errors.expected_size > chunk.floor)

    def warning(self, floor: float) -> str | None:
        if 2 * self.above_floor >= self.nonzero:
            return None
        share = 1 - self.above_floor / self.nonzero
        return (
            f"{share:.0%} of the non-zero expected values are too small for this "
            f"pass to mean much: any error up to {floor:.3g} is forgiven. Use cann_relative, or rtol"
        )
