"""The table of causes, and the order in which they are tried.

The simplest cause wins, so the table is in tiers. The first has the causes with at most two fitted numbers,
and the second those with one for each row or column. A tier is tried on the whole output, and then on each
region that holds the mismatches. So a tail of zeros is "unwritten", although a factor for each row would
fit it too. The last tier only describes the failure.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from jaxnpu._src.accuracy.arithmetic import linear, order, precision, repeat, rounding, saturation, unwritten
from jaxnpu._src.accuracy.arithmetic.parts import parts_of
from jaxnpu._src.accuracy.arithmetic.scope import Scope
from jaxnpu._src.accuracy.comparison import Comparison
from jaxnpu._src.accuracy.proof import FEWEST_MISMATCHES
from jaxnpu._src.accuracy.report import Diagnosis, DiagnosisKind
from jaxnpu._src.accuracy.shifts import shifts
from jaxnpu._src.accuracy.wrong_layout import wrong_layouts
from jaxnpu._src.accuracy.wrong_pitch import wrong_pitches
from jaxnpu._src.accuracy.wrong_type import wrong_byte_orders, wrong_types

Search = Callable[[Scope], Iterator[Diagnosis]]


class Cause(NamedTuple):
    """One row of the table.

    Attributes:
      kind: what programs call it.
      search: yields each form of the cause that it has proved.
      tier: the rows of a lower tier are tried first, in regions too.
      in_regions: whether it is also sought in a region, when the rest of the output is right.
      any_shapes: whether it is also sought when the two shapes differ.
      fewest: the mismatches that it needs.
    """

    kind: DiagnosisKind
    search: Search
    tier: int = 0
    in_regions: bool = False
    any_shapes: bool = False
    fewest: int = FEWEST_MISMATCHES


def _on_either_side(search: Callable[[Comparison], Iterator[Diagnosis]]) -> Search:
    """Makes a search blame each side in turn, since the golden's bytes can be misread as well."""

    def search_both(scope: Scope) -> Iterator[Diagnosis]:
        comparison = scope.comparison
        suspects = [comparison, comparison.swapped()]
        # Tiles have more axes than their matrix, so such an expected side is the first suspect.
        if scope.expected.ndim > scope.actual.ndim > 1:
            suspects.reverse()
        for suspect in suspects:
            yield from search(suspect)

    return search_both


def _shifts(scope: Scope) -> Iterator[Diagnosis]:
    return shifts(scope.comparison)  # a shift of the other side is this side's in the other direction


def _shapes(scope: Scope) -> Iterator[Diagnosis]:
    if not scope.comparison.shapes_agree:
        yield Diagnosis("shape", f"the shape is {scope.actual.shape}, not {scope.expected.shape}")


def _regions(scope: Scope) -> Iterator[Diagnosis]:
    if scope.gathering:
        yield Diagnosis("region", scope.gathering.text)


_PITCH = Cause("pitch", _on_either_side(wrong_pitches), any_shapes=True)
CAUSES = (
    # An order explains every element, and a layout only those that were not cut off.
    Cause("order", order.orders, in_regions=True),
    Cause("layout", _on_either_side(wrong_layouts), any_shapes=True),
    Cause("type", _on_either_side(wrong_types)),
    Cause("byte_order", _on_either_side(wrong_byte_orders)),
    # An offset explains every element of a ramp, and a shift only the overlap.
    Cause("offset", linear.constant_offsets, in_regions=True),
    Cause("shift", _shifts),
    Cause("unwritten", unwritten.fills, in_regions=True),
    Cause("repeat", repeat.copies),
    _PITCH,
    Cause("scale", linear.constant_factors, in_regions=True),
    Cause("saturation", saturation.clippings, in_regions=True),
    Cause("precision", precision.narrowings, in_regions=True),
    Cause("scale", linear.factors_by_line, tier=1, in_regions=True),
    Cause("offset", linear.offsets_by_line, tier=1, in_regions=True),
    Cause("rounding", rounding.off_by_one, tier=2, fewest=1),
    Cause("region", _regions, tier=2, fewest=1),
    Cause("shape", _shapes, tier=2, any_shapes=True),
)


def diagnose(comparison: Comparison) -> Diagnosis | None:
    """Explains a failure by the first row of the table that fits it."""
    whole = Scope(comparison)
    found = next(_diagnoses(whole), None)
    if found and found.kind in ("layout", "shift"):
        # A pitch may be true as well: one column of tiles is the same as padded rows.
        pitch = next(_PITCH.search(whole), None)
        if pitch:
            return Diagnosis(found.kind, f"{found.text}; or {pitch.text}")
    return found


def _diagnoses(whole: Scope) -> Iterator[Diagnosis]:
    if whole.comparison.shapes_agree:
        causes = [cause for cause in CAUSES if whole.mismatch_count >= cause.fewest]
    else:
        causes = [cause for cause in CAUSES if cause.any_shapes]
    for _, rows in itertools.groupby(causes, key=lambda cause: cause.tier):
        tier = list(rows)
        for cause in tier:
            yield from cause.search(whole)
        regional = [cause for cause in tier if cause.in_regions]
        if regional:
            yield from _in_regions(regional, whole)


def _in_regions(causes: list[Cause], whole: Scope) -> Iterator[Diagnosis]:
    for part in parts_of(whole):
        scope = part.scope_in(whole)
        found = next((diagnosis for cause in causes for diagnosis in cause.search(scope)), None)
        if found and (scope.wrong_count == whole.wrong_count or part.is_all_that_fails(whole)):
            yield Diagnosis(found.kind, f"{found.text}; {part.text}")
