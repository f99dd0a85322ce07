"""Checks that a plan's blocks cover a tensor once, and finds where each starts in the numbering."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxnpu._src.base.shapes import Shape, row_major, unravel
from jaxnpu._src.random.plan import INT32_MAX, SlicePlan, SliceState
from jaxnpu._src.views.strides import dense_strides, memory_order, overlaps_itself
from jaxnpu._src.views.view import View


@dataclass(frozen=True)
class Coverage:
    """A plan whose blocks are stretches of one numbering of the elements, which follows memory.

    An element's number is its index times `numbering`. Block b starts at number `starts[b]`.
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
    return _cover(SlicePlan(tuple(plan.blocks), plan.shape, plan.strides, plan.dtype))


@functools.lru_cache(maxsize=256)
def _cover(plan: SlicePlan) -> Coverage:
    view = View(plan.shape, plan.strides)
    if overlaps_itself(view):
        raise ValueError(
            f"strides {view.strides} overlap for shape {view.shape}, so elements would share values"
        )
    ordered = view.permute(memory_order(view)[::-1])

    def address(number: int) -> int:
        return sum(map(math.prod, zip(unravel(number, ordered.shape), ordered.strides, strict=True)))

    starts, covered = [0] * len(plan), 0
    for at in sorted(range(len(plan)), key=lambda at: plan[at].offset):
        block = View(tuple(plan[at].shape), tuple(plan[at].strides), plan[at].offset)
        starts[at], covered = covered, covered + block.size
        if block.size > INT32_MAX:
            raise ValueError(f"block {at} of plan has {block.size} elements, more than 32-bit indices reach")
        if block.size and (
            covered > view.size
            or (block.offset, block.offset + block.span - 1) != (address(starts[at]), address(covered - 1))
            or overlaps_itself(block)
        ):
            raise ValueError(
                f"plan leaves a gap or overlaps: block {at}, {plan[at]}, does not hold the elements "
                f"that follow the first {starts[at]} of shape {view.shape}"
            )
    if covered != view.size:
        raise ValueError(
            f"plan leaves a gap: it covers {covered} of the {view.size} elements of {view.shape}"
        )
    return Coverage(plan, dense_strides(view), tuple(starts))
