"""`compare`: the figures, and the order in which explanations are tried."""

import itertools
from typing import Any

import numpy as np

from jaxnpu._src.accuracy.criteria import Errors, judge, parse_criterion
from jaxnpu._src.accuracy.regions import gathering
from jaxnpu._src.accuracy.report import Report
from jaxnpu._src.accuracy.shifts import shifts
from jaxnpu._src.accuracy.trial import Side
from jaxnpu._src.accuracy.wrong_layout import wrong_layouts
from jaxnpu._src.accuracy.wrong_type import wrong_types
from jaxnpu._src.layout.arrangement import Arrangement, on_host
from jaxnpu._src.layout.dtypes import default_c0, parse_dtype


def compare(actual: Any, expected: Any, criterion: str = "cann") -> Report:
    """Compares the logical values of two tensors or arrays, and on a mismatch looks for its cause.

    `criterion` is "cann", "msprobe", "torch_npu" or "exact". Under each, a NaN matches only a NaN,
    an infinity only itself, and integers must be equal.

    >>> golden = np.random.default_rng(0).standard_normal((32, 32), np.float32)
    >>> dump = npu.to_physical(golden, "NZ", c0=8).reshape(32, 32)
    >>> report = npu.compare(dump, golden)
    >>> report.passed, report.diagnosis
    (False, 'this is FRACTAL_NZ with C0 = 8, read as ND')
    """
    return compare_buffers(on_host(actual), on_host(expected), criterion)


@np.errstate(all="ignore")  # rereading bytes as another type makes NaNs and overflows
def compare_buffers(
    actual: tuple[np.ndarray, Arrangement], expected: tuple[np.ndarray, Arrangement], criterion: str
) -> Report:
    criterion = parse_criterion(criterion)
    dtype, _ = (parse_dtype(data.dtype) for data, _ in (actual, expected))
    ours, theirs = (
        Side(data, arrangement, arrangement.read(data)) for data, arrangement in (actual, expected)
    )
    shape = theirs.values.shape
    if ours.values.shape != shape:
        cause = _cause(ours, theirs, None, criterion)
        return Report(False, criterion, shape, cause or f"the shape is {ours.values.shape}, not {shape}")
    errors = Errors(ours.values.ravel(), theirs.values.ravel())
    passed, beyond = judge(errors, criterion)
    c0, mask = ours.arrangement.placement.descriptor.c0 or default_c0(dtype), beyond.reshape(shape)
    worst = (
        np.where(errors.unmatched, np.inf, np.where(beyond, errors.absolute, -1)).argmax()
        if beyond.any()
        else None
    )
    return Report(
        passed,
        criterion,
        shape,
        diagnosis=None if passed else _cause(ours, theirs, mask, criterion) or _where(errors, mask, c0),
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


def _cause(actual: Side, expected: Side, mismatches: np.ndarray | None, criterion: str) -> str | None:
    """The first explanation that makes the data agree. `mismatches` is None if the shapes differ."""
    a, e = actual.values, expected.values
    causes = [wrong_layouts(actual, e, "this", criterion)]
    if mismatches is not None:
        causes += [wrong_types(a, e, "this", criterion), wrong_types(e, a, "the expected side", criterion)]
        causes.append(shifts(a, e, mismatches, criterion))
    at = 0 if e.ndim > a.ndim > 1 else len(causes)  # tiles have more axes than their matrix
    causes.insert(at, wrong_layouts(expected, a, "the expected side", criterion))
    return next(itertools.chain(*causes), None)


def _where(errors: Errors, mask: np.ndarray, c0: int) -> str | None:
    """Rounding scatters small mismatches everywhere, so the large ones get a look of their own."""
    large = (errors.relative > 0.05) & (errors.absolute > errors.absolute.max() / 100) | errors.unmatched
    return gathering(mask, c0) or gathering(mask & large.reshape(mask.shape), c0, "large mismatches")
