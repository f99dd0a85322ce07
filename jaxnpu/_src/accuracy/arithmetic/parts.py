"""The regions in which a cause is sought, when none holds for the whole output.

The first is the region in which the mismatches gather. The others are drawn tightly around the wrong
elements. They need not be convincing by themselves, since a cause that is proved in one has its own evidence.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxnpu._src.accuracy.arithmetic.fault import passes
from jaxnpu._src.accuracy.arithmetic.scope import Index, Scope
from jaxnpu._src.accuracy.boxes import bounding_box, named_box
from jaxnpu._src.accuracy.errors import Errors, blocks, count_true, widened
from jaxnpu._src.accuracy.proof import FEWEST_MISMATCHES
from jaxnpu._src.accuracy.regions import Gathering

_LEAST_SHARE_WRONG = 1 / 3  # of some lines, for them to be a region. After a ReLU, half may be right by luck
_MOST_COPIED = 1 << 22  # elements. A region that is no view is copied, and a larger one would cost too much
_MOST_LISTED = 3  # lines


class Part(NamedTuple):
    """A region of the output.

    Attributes:
      text: the sentence that says where it is.
      at: the index that picks it out of an array.
      is_flat: whether that index is for the flattened array.
    """

    text: str
    at: Index
    is_flat: bool = False

    @property
    def is_box(self) -> bool:
        return not self.is_flat and all(isinstance(entry, slice) for entry in self.at)

    def of(self, x: np.ndarray) -> np.ndarray:
        return np.asarray((x.reshape(-1) if self.is_flat else x)[self.at])

    def scope_in(self, whole: Scope) -> Scope:
        comparison = whole.comparison
        mismatches = self.of(whole.mismatches)
        wrong = mismatches if whole.wrong is whole.mismatches else self.of(whole.wrong)
        inside = comparison._replace(
            actual=comparison.actual._replace(name=f"part of {whole.name}", values=self.of(whole.actual)),
            expected=comparison.expected._replace(values=self.of(whole.expected)),
            mismatches=mismatches,
        )
        return Scope(inside, wrong, is_box=self.is_box)

    def is_all_that_fails(self, whole: Scope) -> bool:
        """Whether the whole passes, once this part is mended."""
        outside = whole.wrong.copy()
        (outside.reshape(-1) if self.is_flat else outside)[self.at] = False

        def errors_in(block: Index) -> Errors:
            actual = widened(whole.actual[block])
            expected = np.where(outside[block], widened(whole.expected[block]), actual)
            return Errors(actual.ravel(), expected.ravel())

        return passes(whole, (errors_in(block) for block in blocks(outside.shape) if outside[block].any()))


def parts_of(whole: Scope) -> Iterator[Part]:
    """Yields the regions that hold the wrong elements, those with the plainest names first."""
    seen = {(whole.actual.shape, True), ((whole.actual.size,), False)}
    for part in _candidates(whole):
        shape, count = _shape_and_count(part.of(whole.wrong))
        # Two regions of one form that both hold every wrong element are the same, or as good as.
        form = (shape, part.is_box)
        if count >= FEWEST_MISMATCHES and form not in seen:
            yield part
            if count == whole.wrong_count:
                seen.add(form)


def _shape_and_count(mask: np.ndarray) -> tuple[tuple[int, ...], int]:
    """Measures a mask that may be a copy, so that the generator need not keep it."""
    return mask.shape, count_true(mask)


def _candidates(whole: Scope) -> Iterator[Part]:
    shape = whole.actual.shape
    if whole.gathering:
        yield from _gathered(whole.gathering, whole)
    bounds = bounding_box(whole.wrong)
    yield _part(whole, bounds.name, bounds.slices)
    if len(shape) > 1:
        span = whole.wrong_span
        name = f"flat elements {span.start} to {span.stop - 1}"
        yield _part(whole, name, (span,), is_flat=True)
        yield from _whole_lines(whole)
    for axis, side in enumerate(bounds.slices):
        # Interleaving leaves both ends of an axis in their places, so the box may be too tight by one.
        if side.start > 0 and side.stop < shape[axis] and (side.stop - side.start) % 2 == 0:
            sides = list(bounds.slices)
            sides[axis] = slice(side.start - 1, side.stop + 1)
            wider = named_box(tuple(sides), shape)
            yield _part(whole, wider.name, wider.slices)


def _part(whole: Scope, name: str, index: Index, *, is_flat: bool = False) -> Part:
    inside = count_true(Part(name, index, is_flat).of(whole.mismatches))
    return Part(f"{inside} of the {whole.mismatch_count} mismatches lie in {name}", index, is_flat)


def _gathered(gathering: Gathering, whole: Scope) -> Iterator[Part]:
    if not gathering.boxes:
        yield Part(gathering.text, (slice(-gathering.size, None),), is_flat=whole.actual.ndim > 1)
    elif len(gathering.boxes) == 1:
        yield Part(gathering.text, gathering.boxes[0])
    elif gathering.size <= _most_copied(whole):
        in_either = np.zeros(whole.actual.shape, np.bool_)
        for box in gathering.boxes:
            in_either[box] = True
        yield Part(gathering.text, (in_either,))


def _most_copied(whole: Scope) -> int:
    return max(_MOST_COPIED, whole.actual.size // 2)


def _whole_lines(whole: Scope) -> Iterator[Part]:
    """Yields the rows that have a wrong element, and then such columns, as when every other one is wrong."""
    wrong = whole.wrong
    rows = np.asarray(wrong.any(axis=-1))
    columns = np.asarray(wrong.any(axis=tuple(range(wrong.ndim - 1))))
    for noun, is_chosen, index in (("rows", rows, (rows,)), ("columns", columns, (..., columns))):
        count = count_true(is_chosen)
        length = wrong.size // is_chosen.size
        is_mostly_wrong = whole.wrong_count >= _LEAST_SHARE_WRONG * count * length
        is_affordable = count * length <= _most_copied(whole)
        if count < is_chosen.size and length >= FEWEST_MISMATCHES and is_mostly_wrong and is_affordable:
            first = np.argwhere(is_chosen)[:_MOST_LISTED].tolist()
            listed = ", ".join(str(at[0] if len(at) == 1 else at) for at in first)
            more = " and others" if count > _MOST_LISTED else ""
            yield _part(whole, f"{count} of the {is_chosen.size} {noun}: {listed}{more}", index)
