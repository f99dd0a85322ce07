"""The explanations that the output is the golden times a factor, or plus an offset.

There is one such number, or one for each *line*: a row, a column, or an index of another axis. The numbers
are fitted by least squares.

>>> expected = np.random.default_rng(0).standard_normal((8, 64), np.float32)
>>> npu.compare(expected / 8, expected).diagnosis
'this is the expected values times 0.125, which is about 1/sqrt(64)'
>>> npu.compare(expected + np.arange(8)[:, None], expected).diagnosis
'this is the expected values plus one offset for each row, from 0 to 7: 0, 1, 2, ...'
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from jaxnpu._src.accuracy.arithmetic.fault import Fault, proved, spell
from jaxnpu._src.accuracy.arithmetic.scope import Scope
from jaxnpu._src.accuracy.errors import blocks, is_inexact, widened
from jaxnpu._src.accuracy.report import Diagnosis, DiagnosisKind

_GRID = 4096  # elements, on which numbers for each line are tried before they are fitted to all
_MOST_LEFT = 0.25  # of the squared errors on that grid
_MOST_LISTED = 3  # numbers
_DENOMINATORS = (16, 256)  # the largest of a plain and of a fine factor for integers
_HEAD_SIZES = (*range(16, 257, 16), 512)  # the d for which a factor is recognised as 1/sqrt(d)
_ROOT_RTOL = 3e-3


class _Model(NamedTuple):
    """A way to get the output from the golden and a number.

    Attributes:
      kind: the kind of diagnosis.
      verb, noun: what the text calls the operation and the number.
      apply: the operation.
      neutral: the number that changes nothing.
      terms: gives two arrays from the actual and the expected values. The best number is the quotient of
        their sums.
    """

    kind: DiagnosisKind
    verb: str
    noun: str
    apply: np.ufunc
    neutral: float
    terms: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


_SCALE = _Model("scale", "times", "factor", np.multiply, 1, lambda a, e: (a * e, e * e))
_OFFSET = _Model("offset", "plus", "offset", np.add, 0, lambda a, e: (a - e, np.ones_like(e)))


class _Lines(NamedTuple):
    """Elements that share a number: what the text calls one such line, and the axes along which it runs."""

    name: str
    axes: tuple[int, ...]


def constant_factors(scope: Scope) -> Iterator[Diagnosis]:
    """Yields the one factor by which the output differs."""
    return proved(scope, _constants(scope, _SCALE))


def constant_offsets(scope: Scope) -> Iterator[Diagnosis]:
    """Yields the one offset by which the output differs."""
    return proved(scope, _constants(scope, _OFFSET))


def factors_by_line(scope: Scope) -> Iterator[Diagnosis]:
    """Yields the factors, one for each line, by which the output differs."""
    return proved(scope, _by_line(scope, _SCALE))


def offsets_by_line(scope: Scope) -> Iterator[Diagnosis]:
    """Yields the offsets, one for each line, by which the output differs."""
    return proved(scope, _by_line(scope, _OFFSET))


def _constants(scope: Scope, model: _Model) -> Iterator[Fault]:
    if not _can_apply(scope, model):
        return
    actual = np.append(scope.probes.actual, scope.witnesses.actual)
    expected = np.append(scope.probes.expected, scope.witnesses.expected)
    if not _fits_best(model, actual, expected, axes=(0,)):
        return
    fitted = _whole_if_needed(scope, model, _fit(model, actual, expected, axes=(0,))).item()
    numbers = [fitted]
    if _rounds_products(scope, model) and abs(fitted) < math.inf:
        # Cutting products down to integers biases the fit, so the nearest plain fractions are tried first.
        numbers = [float(Fraction(fitted).limit_denominator(most)) for most in _DENOMINATORS] + numbers
    for number in numbers:
        text = _spell_factor(number, scope.actual.shape) if model is _SCALE else spell(number)
        yield _fault(scope, model, np.array(number), text, fitted=1)


def _by_line(scope: Scope, model: _Model) -> Iterator[Fault]:
    if not _can_apply(scope, model):
        return
    grid = _grid(scope)
    actual, expected = widened(scope.actual[grid]), widened(scope.expected[grid])
    for lines in _kinds_of_lines(scope.actual.shape):
        if not _fits_best(model, actual, expected, lines.axes):
            continue
        fitted = int(np.count_nonzero(scope.mismatches.any(axis=lines.axes)))
        if fitted == scope.mismatch_count:  # any error fits a number of its own
            continue
        numbers = _whole_if_needed(scope, model, _fit(model, scope.actual, scope.expected, lines.axes))
        listed = [spell(number) for number in numbers.flat[:_MOST_LISTED]]
        if numbers.size > _MOST_LISTED:
            listed.append("...")
        extent = f"from {spell(numbers.min())} to {spell(numbers.max())}"
        text = f"one {model.noun} for each {lines.name}, {extent}: {', '.join(listed)}"
        yield _fault(scope, model, numbers, text, fitted=fitted)


def _rounds_products(scope: Scope, model: _Model) -> bool:
    return model is _SCALE and not is_inexact(scope.actual.dtype)


def _can_apply(scope: Scope, model: _Model) -> bool:
    """Whether the model suits the types. Integers that are only off by one show no factor."""
    return scope.is_real and not (_rounds_products(scope, model) and scope.comparison.worst_error <= 1)


def _whole_if_needed(scope: Scope, model: _Model, numbers: np.ndarray) -> np.ndarray:
    return np.rint(numbers) if model is _OFFSET and scope.unit == 0 else numbers


def _fault(scope: Scope, model: _Model, numbers: np.ndarray, text: str, *, fitted: int) -> Fault:
    everywhere = np.broadcast_to(numbers, scope.actual.shape)
    return Fault(
        Diagnosis(model.kind, f"{scope.name} is the expected values {model.verb} {text}"),
        change=lambda golden, at: model.apply(golden, everywhere[at]),
        fitted=fitted,
        slack=1 if _rounds_products(scope, model) else 0,
        cancels=model is _OFFSET,
    )


def _fit(model: _Model, actual: np.ndarray, expected: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Fits a number to the finite pairs of each line along `axes`. The result has size 1 on those axes."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(actual.shape))
    sums, weights = np.zeros((2, *shape))
    for block in blocks(actual.shape):
        terms, weight = model.terms(widened(actual[block]), widened(expected[block]))
        is_left_out = ~np.isfinite(terms)
        terms[is_left_out] = 0
        weight[is_left_out] = 0
        lines = tuple(slice(None) if axis in axes else part for axis, part in enumerate(block))
        sums[lines] += terms.sum(axes, keepdims=True)
        weights[lines] += weight.sum(axes, keepdims=True)
    sums /= weights
    sums[weights == 0] = model.neutral
    return np.asarray(sums)


def _fits_best(model: _Model, actual: np.ndarray, expected: np.ndarray, axes: tuple[int, ...]) -> bool:
    """Whether a model removes most of the errors of a sample, and no fewer than the other model does.

    On values that vary little, a factor and an offset can both pass.
    """
    is_finite = np.isfinite(actual) & np.isfinite(expected)

    def squared_errors(guess: np.ndarray) -> float:
        return float(np.square(actual - guess).sum(where=is_finite))

    def left_by(each: _Model) -> float:
        return squared_errors(each.apply(expected, _fit(each, actual, expected, axes)))

    left = left_by(model)
    other = _OFFSET if model is _SCALE else _SCALE
    return left <= _MOST_LEFT * squared_errors(expected) and left <= left_by(other)


def _grid(scope: Scope) -> tuple[np.ndarray, ...]:
    """Picks a few indices of each axis, half of them through wrong elements. A line stays one there."""
    long_axes = sum(size > 1 for size in scope.actual.shape)
    half = max(2, round(_GRID ** (1 / long_axes)) // 2)
    chosen = []
    for of_witnesses, of_probes in zip(scope.witnesses.at, scope.probes.at, strict=True):
        others = list(dict.fromkeys(of_probes.tolist()))[:half]
        chosen.append(np.union1d(of_witnesses[:half], others))
    return np.ix_(*chosen)


def _kinds_of_lines(shape: tuple[int, ...]) -> list[_Lines]:
    """Lists the ways to cut an array into several lines of several elements, the fewest lines first."""
    rank = len(shape)
    if rank < 2:
        return []

    def all_but(kept: int) -> tuple[int, ...]:
        return tuple(axis for axis in range(rank) if axis != kept)

    def length(lines: _Lines) -> int:
        return math.prod(shape[axis] for axis in lines.axes)

    kinds = [_Lines("column", all_but(rank - 1)), _Lines("row", all_but(rank - 2))]
    kinds += [_Lines(f"index of axis {axis}", all_but(axis)) for axis in range(rank - 2)]
    kinds += [
        _Lines("matrix", (rank - 2, rank - 1)),
        _Lines("row of each matrix", (rank - 1,)),
        _Lines("column of each matrix", (rank - 2,)),
    ]
    distinct: dict[tuple[int, ...], _Lines] = {}
    for lines in kinds:
        if 1 < length(lines) < math.prod(shape):
            distinct.setdefault(tuple(axis for axis in lines.axes if shape[axis] > 1), lines)
    return sorted(distinct.values(), key=length, reverse=True)


def _spell_factor(factor: float, shape: tuple[int, ...]) -> str:
    """Writes a factor, and says if it is the scale of attention or its inverse."""
    if spell(factor) == "1":  # the digits that matter come later
        return f"{factor:.12f}".rstrip("0")
    for size in (*shape, *_HEAD_SIZES):
        for text, root in ((f"1/sqrt({size})", size**-0.5), (f"sqrt({size})", size**0.5)):
            if size > 4 and math.isclose(factor, root, rel_tol=_ROOT_RTOL):
                return f"{spell(factor)}, which is about {text}"
    return spell(factor)
