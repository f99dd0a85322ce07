"""Where the mismatches gather, said only if chance would hardly have put them there.

A region is a box, the tail of memory, or two boxes together. One is convincing if it holds nine in ten of
the mismatches, and scattered mismatches would almost never fall so. Of the convincing regions, the one with
the least misfit is named. The misfit counts the right elements inside it and the mismatches outside it.

Here both the tail block and the bounding box [0:40, 48:50] fit perfectly. The tail block wins, since a mere
box has a handicap: it fits by its making, and says less about the fault.

>>> mismatches = np.zeros((40, 50), np.bool_)
>>> mismatches[:, 48:] = True
>>> name_regions(mismatches, c0=16, noun="mismatches").text
'80 of the 80 mismatches lie in the tail block: columns 48 to 49'
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from jaxnpu._src.accuracy.boxes import NamedBox, Slices, bounding_box, natural_boxes, partial_boxes, span_name
from jaxnpu._src.accuracy.errors import count_true
from jaxnpu._src.accuracy.proof import FEWEST_MISMATCHES, log_comb
from jaxnpu._src.formats.table import TILE_ROWS

_GREATEST_CHANCE = 1e-5  # that scattered mismatches fall in a region as well as these do
_LEAST_SHARE = 0.9  # of the mismatches, that must lie in what is named
_WIDEST = 0.75  # of the array: to name more than this says little


class _Region(NamedTuple):
    """A region that might be named, with the figures by which it is rated.

    Attributes:
      name: what the diagnosis calls it.
      size: its elements.
      inside: the mismatches among those.
      rivals: how many regions of its kind there are.
      handicap: what is added to its misfit, so that a simpler region wins unless this one is clearly better.
      boxes: the one or two boxes that it is made of, or none for the tail of memory.
    """

    name: str
    size: int
    inside: int
    rivals: int
    handicap: float
    boxes: tuple[Slices, ...] = ()


class Gathering(NamedTuple):
    """Where the mismatches gather.

    Attributes:
      text: the sentence that says so.
      boxes: the one or two boxes of the region, or none if it is the tail of memory.
      size: its elements.
    """

    text: str
    boxes: tuple[Slices, ...]
    size: int


def name_regions(mismatches: np.ndarray, c0: int, *, noun: str) -> Gathering | None:
    """Names the region that fits a mask most tightly. `noun` is what the text calls its true elements."""
    total = count_true(mismatches)
    if total == 0 or mismatches.ndim == 0:
        return None

    def convincing(regions: Iterable[_Region]) -> list[_Region]:
        return [region for region in regions if _is_convincing(region, total, mismatches.size)]

    regions = convincing(_single_regions(mismatches, c0))
    # Pairs cost many passes over the mask, so they are tried only where one could win.
    if total <= _WIDEST * mismatches.size and not any(_fits_tightly(region, total) for region in regions):
        regions += convincing(_pairs_of_boxes(mismatches, c0))
    if not regions:
        return None
    best = min(regions, key=lambda region: _misfit(region, total))
    return Gathering(f"{best.inside} of the {total} {noun} lie in {best.name}", best.boxes, best.size)


def _misfit(region: _Region, total: int) -> float:
    right_inside = region.size - region.inside
    wrong_outside = total - region.inside
    return right_inside + wrong_outside + region.handicap


def _fits_tightly(region: _Region, total: int) -> bool:
    """Whether it leaves out too few mismatches for a second region, and has hardly any right elements."""
    right_inside = region.size - region.inside
    wrong_outside = total - region.inside
    return wrong_outside < FEWEST_MISMATCHES and right_inside <= total / 20


def _is_convincing(region: _Region, total: int, elements: int) -> bool:
    """Whether it holds most of the `total` mismatches of an array of `elements`, and not by chance.

    A given k of the scattered mismatches all fall in the region with the chance C(size, k) / C(elements, k).
    There are C(total, k) ways to choose those k, and `rivals` regions that would have done as well. The
    product of the three is an upper bound on the chance of what was seen.
    """
    k = region.inside
    if k < _LEAST_SHARE * total:
        return False
    log_chance = log_comb(total, k) + log_comb(region.size, k) - log_comb(elements, k)
    return math.log(region.rivals) + log_chance < math.log(_GREATEST_CHANCE)


def _handicap(size: int) -> float:
    """What a region of `size` must gain over a row or a tile, whose end may be right by coincidence."""
    return 2 + size / 25


def _region_of(box: NamedBox, mismatches: np.ndarray) -> _Region:
    part = mismatches[box.slices]
    handicap = 0 if box.is_natural else _handicap(part.size)
    return _Region(box.name, part.size, count_true(part), box.rivals, handicap, boxes=(box.slices,))


def _is_worth_naming(region: _Region, elements: int) -> bool:
    """Whether at least half of the region is wrong, and it is not nearly the whole array of `elements`."""
    return region.size <= 2 * region.inside and region.size <= _WIDEST * elements


def _single_regions(mismatches: np.ndarray, c0: int) -> Iterator[_Region]:
    for box in natural_boxes(mismatches, c0):
        yield _region_of(box, mismatches)
    tail = _tail_of_memory(mismatches)
    if tail is not None and _is_worth_naming(tail, mismatches.size):
        yield tail
    bounds = _region_of(bounding_box(mismatches), mismatches)
    if bounds.size <= mismatches.size / 2 or _is_worth_naming(bounds, mismatches.size):
        yield bounds


def _tail_of_memory(mismatches: np.ndarray) -> _Region | None:
    """Finds the region from the first mismatch to the end, as a kernel leaves it that stops early."""
    flat = mismatches.ravel()
    first = int(flat.argmax())
    size = flat.size - first
    last_twentieth = flat[flat.size - 1 - size // 20 :]
    if not last_twentieth.any():
        return None
    name = f"the tail, from flat element {first} on"
    if mismatches.ndim == 2:
        rows, columns = mismatches.shape
        first_row, first_column = divmod(first, columns)
        if first_column == 0:
            if rows % TILE_ROWS == 0:
                return None  # these are whole rows of an aligned axis, which has no tail
            name += ": " + span_name(rank=2, axis=0, start=first_row, stop=rows)
    return _Region(name, size, inside=count_true(flat), rivals=flat.size, handicap=_handicap(size))


def _pairs_of_boxes(mismatches: np.ndarray, c0: int) -> Iterator[_Region]:
    """Pairs each box that is mostly wrong with a second one, found among the mismatches outside it."""

    def is_mostly_wrong(box: NamedBox) -> bool:
        part = mismatches[box.slices]
        return count_true(part) >= max(FEWEST_MISMATCHES, part.size / 2)

    for first in filter(is_mostly_wrong, [*natural_boxes(mismatches, c0), *partial_boxes(mismatches)]):
        rest = mismatches.copy()
        rest[first.slices] = False
        if not rest.any():
            continue
        for second in filter(is_mostly_wrong, [*natural_boxes(rest, c0), bounding_box(rest)]):
            if count_true(rest[second.slices]) < FEWEST_MISMATCHES:
                continue
            union = _union_of(first, second, mismatches)
            if union.size <= _WIDEST * mismatches.size:
                yield union


def _overlap(first: Slices, second: Slices, shape: tuple[int, ...]) -> Slices:
    """The box that two boxes share, which may be empty."""
    shared = []
    for axis, (one, other) in enumerate(itertools.zip_longest(first, second, fillvalue=slice(None))):
        spans = [range(shape[axis])[part] for part in (one, other)]
        shared.append(slice(max(span.start for span in spans), min(span.stop for span in spans)))
    return tuple(shared)


def _union_of(first_box: NamedBox, second_box: NamedBox, mismatches: np.ndarray) -> _Region:
    in_both = mismatches[_overlap(first_box.slices, second_box.slices, mismatches.shape)]
    first = _region_of(first_box, mismatches)
    second = _region_of(second_box, mismatches)
    return _Region(
        name=f"{first.name}, and in {second.name}",
        size=first.size + second.size - in_both.size,
        inside=first.inside + second.inside - count_true(in_both),
        rivals=first.rivals * second.rivals,
        handicap=first.handicap + second.handicap + _handicap(min(first.size, second.size)),
        boxes=first.boxes + second.boxes,
    )
