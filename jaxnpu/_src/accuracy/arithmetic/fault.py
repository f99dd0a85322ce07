"""How a fault in the arithmetic is proved.

A clip or a rounding cannot be taken back, and taking back an offset would magnify the rounding of the sum.
So a fault is undone from the other end: the golden is given the same fault, and the output must then pass
the criterion. The two were rounded at different steps, so a difference that rounding explains is forgiven.

A pass is not enough, since fitted numbers can nudge noise that barely fails into passing. So the fault must
also predict the mismatches, and better than chance could. That is checked first, on a sample.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from jaxnpu._src.accuracy.arithmetic.scope import Index, Sample, Scope, distance
from jaxnpu._src.accuracy.criteria import Judge, Rule
from jaxnpu._src.accuracy.errors import Errors, Totals, blocks, count_true, is_inexact, widened
from jaxnpu._src.accuracy.proof import NEAR_RTOL, log_comb
from jaxnpu._src.accuracy.report import Diagnosis
from jaxnpu._src.base.dtypes import is_float, limits

GREATEST_CHANCE = 1e-5  # that noise fits a fault as well as the data does
_LEAST_SHARE = 0.75  # of a sample, that a fault must fit
_STRANGERS = 64  # expected values from elsewhere, by which an unrelated guess is rated

# The chance that a guess removes half of an error that is Gaussian noise, and the least that is ever assumed.
_CHANCE_OF_HALVING = 0.25
_LEAST_CHANCE = 1e-3


class Fault(NamedTuple):
    """A guess at what the kernel did.

    Attributes:
      diagnosis: what to say if it is proved.
      change: gives the faulty values, from golden values in float64 and the index at which they are to lie.
      source: gives the values that the kernel took for an index, if those are not the golden's there.
      fitted: how many numbers were chosen to fit the data. As many mismatches are then no evidence.
      slack: an error that is forgiven on top of rounding.
      cancels: whether a small result may carry the rounding error of a large golden value.
      uses_golden: whether the faulty values depend on the golden at all.
    """

    diagnosis: Diagnosis
    change: Callable[[np.ndarray, Index], np.ndarray] = lambda golden, at: golden
    source: Callable[[Index], np.ndarray] | None = None
    fitted: int = 0
    slack: float = 0.0
    cancels: bool = False
    uses_golden: bool = True


class _Outcome(NamedTuple):
    """What is left of the errors at an index, once the golden has the fault.

    Attributes:
      actual, faulty: the output, and the golden with the fault.
      left: the distance between those.
      is_forgiven: true where rounding explains that distance.
    """

    actual: np.ndarray
    faulty: np.ndarray
    left: np.ndarray
    is_forgiven: np.ndarray

    def errors(self) -> Errors:
        return Errors(self.actual.ravel(), np.where(self.is_forgiven, self.actual, self.faulty).ravel())


def proved(scope: Scope, faults: Iterable[Fault]) -> Iterator[Diagnosis]:
    """Yields the diagnosis of each fault that accounts for the failure."""
    for fault in faults:
        if is_likely(scope, fault):
            outcomes = (_outcome(scope, fault, block) for block in blocks(scope.actual.shape))
            if passes(scope, (outcome.errors() for outcome in outcomes if not outcome.is_forgiven.all())):
                yield fault.diagnosis


def passes(scope: Scope, remaining: Iterable[Errors]) -> bool:
    """Whether the scope meets its criterion, if these chunks have the only errors in it."""
    rule = _rule(scope)
    totals = Totals(scope.actual.size)
    for count, errors in enumerate(remaining, start=1):
        totals.add(errors, rule.measure(errors).counts)
        # A wrong guess mostly fails at once. To ask after every chunk would cost the square of their number.
        is_power_of_two = count.bit_count() == 1
        if totals.unmatched or (is_power_of_two and not rule.passes(totals)):
            return False
    return rule.passes(totals)


def _rule(scope: Scope) -> Rule:
    judge = scope.comparison.judge
    if judge.name == "exact":  # widened values no longer have their bits
        judge = Judge(judge.name, tolerances=(0, 0))
    return judge.rule_for(scope.actual, scope.expected)


def _outcome(scope: Scope, fault: Fault, at: Index) -> _Outcome:
    actual = widened(scope.actual[at])
    golden = widened(fault.source(at) if fault.source else scope.expected[at])
    faulty = fault.change(golden, at)
    sizes = np.abs(actual)
    if is_float(scope.actual.dtype) and not math.isfinite(sizes.max()):
        has_overflowed = np.isinf(actual) & (
            np.sign(actual) * faulty.real > float(limits(scope.actual.dtype).max)
        )
        faulty = np.where(has_overflowed, actual, faulty)
    typical_size = scope.typical_actual
    if fault.cancels:
        sizes = np.maximum(sizes, np.abs(golden))
        typical_size = max(typical_size, scope.typical_expected)
    left = distance(actual, faulty)
    is_forgiven = (left == 0) | (left < scope.allowance(sizes, typical_size) + fault.slack)
    return _Outcome(actual, faulty, left, is_forgiven)


def is_likely(scope: Scope, fault: Fault) -> bool:
    """Whether the samples speak for a fault: it predicts the mismatches, and fits most other elements too."""
    is_predicted = _predicts(scope, fault, scope.witnesses, scope.wrong_count)
    if not is_predicted and scope.wrong_count < scope.mismatch_count:
        # A fault that is hardly larger than rounding has most of its evidence in the small mismatches.
        is_predicted = _predicts(scope, fault, scope.some_mismatches, scope.mismatch_count)
    if not is_predicted:
        return False
    errors = _outcome(scope, fault, scope.probes.at).errors()
    still_wrong = _rule(scope).measure(errors).mismatches | errors.unmatched
    return bool(still_wrong.mean() <= 1 - _LEAST_SHARE)


def _predicts(scope: Scope, fault: Fault, sample: Sample, total: int) -> bool:
    """Whether a fault predicts a sample of `total` mismatches better than chance would.

    A guess that leaves a share r of an error succeeds with a chance of less than r. The product of those
    chances, times the ways to choose the mismatches that are predicted, bounds the chance of what was seen.
    """
    outcome = _outcome(scope, fault, sample.at)
    errors = distance(sample.actual, sample.expected)
    if count_true(2 * outcome.left < errors) < _LEAST_SHARE * errors.size:
        return False
    if fault.uses_golden:
        # A tiny factor "mends" any tiny output. So the right golden value must also beat a stranger's.
        errors = np.minimum(errors, _errors_of_strangers(scope, fault, sample))
    is_near = outcome.is_forgiven | (outcome.left <= NEAR_RTOL * np.abs(sample.actual))
    is_predicted = is_near & (2 * outcome.left < errors)
    shares_left = (outcome.left + _half_steps(sample.actual, scope.actual.dtype)) / errors
    chances = np.where(is_predicted, np.fmax(shares_left, _LEAST_CHANCE).clip(max=_CHANCE_OF_HALVING), 1)

    spent_on_fitting = math.ceil(fault.fitted * errors.size / total)
    chances = np.sort(chances)[spent_on_fitting:]
    predicted = count_true(chances < 1)
    log_chance = log_comb(chances.size, predicted) + float(np.log(chances).sum())
    return predicted >= _LEAST_SHARE * chances.size and log_chance < math.log(GREATEST_CHANCE)


def _errors_of_strangers(scope: Scope, fault: Fault, sample: Sample) -> np.ndarray:
    """The mean error that the fault leaves at each element, if it is applied to other elements' values."""
    golden = scope.probes.expected
    strangers = golden[np.isfinite(golden)][:_STRANGERS]
    # In sparse or mostly clipped data, only the extremes may differ from the rest.
    extremes = np.sort(golden[np.isfinite(golden)])[[0, -1]] if strangers.size else [np.nan]
    faulty = fault.change(np.append(strangers, extremes)[:, np.newaxis], sample.at)
    return np.asarray(distance(sample.actual, faulty).mean(axis=0))


def _half_steps(values: np.ndarray, dtype: np.dtype) -> np.ndarray | float:
    """About half the gap between the values of a type. A guess that comes nearer than that is only lucky."""
    return np.abs(values) * (float(limits(dtype).eps) / 2) if is_inexact(dtype) else 0.5


def spell(value: complex) -> str:
    """Writes a fitted number in four digits. A large one, such as the limit of a type, is written in full."""
    if value.imag == 0 and 1000 <= abs(value) <= 2**32:
        return str(round(value.real))
    return f"{value + 0:.4g}"  # adding turns -0 into 0
