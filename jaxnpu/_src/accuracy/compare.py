"""`compare`: the figures, and the order in which explanations are tried."""

import itertools

import numpy as np

from jaxnpu._src.accuracy.criteria import Criterion, Errors, judge, parse_criterion
from jaxnpu._src.accuracy.regions import name_region
from jaxnpu._src.accuracy.report import Diagnosis, Report
from jaxnpu._src.accuracy.shifts import shifts
from jaxnpu._src.accuracy.wrong_layout import wrong_layouts
from jaxnpu._src.accuracy.wrong_type import wrong_types
from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.dtypes import element_type, parse_dtype
from jaxnpu._src.placement.buffers import HostBuffer, on_host


def compare(actual: ArrayLike, expected: ArrayLike, criterion: Criterion = "cann") -> Report:
    """Compares the logical values of two tensors or arrays, and on a mismatch looks for its cause.

    Under every criterion, a NaN matches only a NaN, an infinity only itself, and integers must be equal.

    Args:
      actual: the values to judge.
      expected: the reference, often called the golden.
      criterion: the rule by which they must agree.

    Returns:
      A `Report`, which is true if they agree.

    Raises:
      ValueError: if the criterion is unknown.
      TypeError: if a side does not hold numbers.

    >>> golden = np.random.default_rng(0).standard_normal((32, 32), np.float32)
    >>> dump = npu.to_physical(golden, "NZ", c0=8).reshape(32, 32)
    >>> report = npu.compare(dump, golden)
    >>> report.passed, report.diagnosis
    (False, 'this is FRACTAL_NZ with C0 = 8, read as ND')
    """
    return compare_buffers(on_host(actual), on_host(expected), criterion)[0]


@np.errstate(all="ignore")  # rereading bytes as another type makes NaNs and overflows
def compare_buffers(
    actual: HostBuffer, expected: HostBuffer, criterion: str
) -> tuple[Report, Diagnosis | None]:
    criterion = parse_criterion(criterion)
    dtype, _ = (parse_dtype(data.dtype) for data, _ in (actual, expected))
    ours, theirs = actual.values(), expected.values()
    shape = theirs.shape
    if ours.shape != shape:
        cause = _cause(actual, expected, None, criterion) or Diagnosis(
            "shape", f"the shape is {ours.shape}, not {shape}"
        )
        return Report(False, criterion, shape, cause.text), cause
    errors = Errors(ours.ravel(), theirs.ravel())
    passed, beyond = judge(errors, criterion)
    c0, mask = actual.placement.descriptor.layout.c0 or element_type(dtype).c0, beyond.reshape(shape)
    worst = (
        np.where(errors.unmatched, np.inf, np.where(beyond, errors.absolute, -1)).argmax()
        if beyond.any()
        else None
    )
    diagnosis = None if passed else _cause(actual, expected, mask, criterion) or _where(errors, mask, c0)
    report = Report(
        passed,
        criterion,
        shape,
        diagnosis=diagnosis.text if diagnosis else None,
        mismatches=int(beyond.sum()),
        nonfinite_mismatches=int(errors.unmatched.sum()),
        max_abs_error=float(errors.absolute.max(initial=0)),
        max_rel_error=float(errors.relative.max(initial=0)),
        mean_rel_error=errors.mean_relative,
        cosine=errors.cosine,
        worst_index=None if worst is None else tuple(int(i) for i in np.unravel_index(worst, shape)),
        mismatch_mask=mask,
        c0=c0,
    )
    return report, diagnosis


def _cause(
    actual: HostBuffer, expected: HostBuffer, mismatches: np.ndarray | None, criterion: str
) -> Diagnosis | None:
    """The first explanation that makes the data agree. `mismatches` is None if the shapes differ."""
    a, e = actual.values(), expected.values()
    causes = [wrong_layouts(actual, e, "this", criterion)]
    if mismatches is not None:
        causes += [wrong_types(a, e, "this", criterion), wrong_types(e, a, "the expected side", criterion)]
        causes.append(shifts(a, e, mismatches, criterion))
    at = 0 if e.ndim > a.ndim > 1 else len(causes)  # tiles have more axes than their matrix
    causes.insert(at, wrong_layouts(expected, a, "the expected side", criterion))
    return next(itertools.chain(*causes), None)


def _where(errors: Errors, mask: np.ndarray, c0: int) -> Diagnosis | None:
    """Rounding scatters small mismatches everywhere, so the large ones get a look of their own."""
    large = (errors.relative > 0.05) & (errors.absolute > errors.absolute.max() / 100) | errors.unmatched
    return name_region(mask, c0) or name_region(mask & large.reshape(mask.shape), c0, "large mismatches")
