"""Checks that a plan's blocks cover a tensor once, and finds where each starts in the numbering.

An element's *number* is its rank in memory: the element with the lowest address is 0, the next is 1, and
gaps are not counted. A plan is valid if each block holds a stretch of consecutive numbers, and the
stretches follow each other from 0 to the end.

For example, a tensor of shape (2, 3) and strides (2, 8) has these

    addresses   0   8  16      numbers   0  2  4
                2  10  18                1  3  5

If it is cut after its first column, the second block has the offset 8 and starts at number 2:

>>> plan = npu.random.slice_plan((2, 3), "int8", strides=(2, 8), max_bytes=12)
>>> coverage = cover(plan, plan.shape, plan.dtype)
>>> [block.offset for block in plan], coverage.starts, coverage.numbering
([0, 8], (0, 2), (1, 2))
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxnpu._src.base.shapes import Shape, row_major, unravel
from jaxnpu._src.random.plan import INT32_MAX, SlicePlan, SliceState
from jaxnpu._src.views.strides import dense_strides, memory_order, overlaps_itself
from jaxnpu._src.views.view import View


@dataclass(frozen=True)
class Coverage:
    """A checked plan, and the numbering of its tensor.

    Attributes:
      plan: the blocks.
      numbering: the strides that give an element's number from its index.
      starts: for each block, the number of its first element.
    """

    plan: SlicePlan
    numbering: Shape
    starts: tuple[int, ...]

    @property
    def is_row_major(self) -> bool:
        return View(self.plan.shape, self.numbering).is_contiguous()


def cover(plan: Sequence[SliceState], shape: Shape, dtype: np.dtype) -> Coverage:
    """Checks a `SlicePlan`, or a sequence of blocks of a row-major tensor, against the shape of a draw."""
    if not isinstance(plan, SlicePlan):
        if not isinstance(plan, Sequence) or not all(isinstance(block, SliceState) for block in plan):
            raise TypeError(f"plan must come from npu.random.slice_plan, got {plan!r}")
        plan = SlicePlan(tuple(plan), shape, row_major(shape), dtype)
    if plan.shape != shape:
        raise ValueError(f"plan belongs to shape {plan.shape}, but the draw has shape {shape}")
    # A plan that a user built may have a list of blocks, which the cache could not hash.
    return _cover(SlicePlan(tuple(plan.blocks), plan.shape, plan.strides, plan.dtype))


@functools.lru_cache(maxsize=256)
def _cover(plan: SlicePlan) -> Coverage:
    view = View(plan.shape, plan.strides)
    if overlaps_itself(view):
        raise ValueError(
            f"strides {view.strides} overlap for shape {view.shape}, so elements would share values"
        )
    slowest_first = view.permute(memory_order(view)[::-1])
    by_address = sorted(range(len(plan)), key=lambda at: plan[at].offset)

    starts = [0] * len(plan)
    covered = 0
    for at in by_address:
        block = View(tuple(plan[at].shape), tuple(plan[at].strides), plan[at].offset)
        if block.size > INT32_MAX:
            raise ValueError(f"block {at} of plan has {block.size} elements, more than 32-bit indices reach")
        if not _is_stretch(block, slowest_first, start=covered):
            raise ValueError(
                f"plan leaves a gap or overlaps: block {at}, {plan[at]}, does not hold the elements "
                f"that follow the first {covered} of shape {view.shape}"
            )
        starts[at] = covered
        covered += block.size
    if covered != view.size:
        raise ValueError(
            f"plan leaves a gap: it covers {covered} of the {view.size} elements of {view.shape}"
        )
    return Coverage(plan, dense_strides(view), tuple(starts))


def _is_stretch(block: View, whole: View, *, start: int) -> bool:
    """Whether the block holds the numbers from `start` on. `whole` must list its axes slowest first.

    A block is too large to walk through, so only its two ends are compared.
    """
    if block.size == 0:
        return True
    last = start + block.size - 1
    if last >= whole.size:
        return False
    starts_there = block.offset == _address(whole, start)
    ends_there = block.offset + block.span - 1 == _address(whole, last)
    return starts_there and ends_there and not overlaps_itself(block)


def _address(whole: View, number: int) -> int:
    index = unravel(number, whole.shape)
    return sum(along * stride for along, stride in zip(index, whole.strides, strict=True))
