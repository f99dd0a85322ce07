"""A view as a box in a reshaped base, which XLA reads and writes far faster than a list of positions."""

import functools
import math
from dataclasses import dataclass

from jaxnpu._src.base.shapes import Shape, row_major, unravel
from jaxnpu._src.views.view import View

_SPARSEST = 8  # a box that skips more of its extent than this costs more than a list of positions


@dataclass(frozen=True)
class Box:
    """Reshape the base to `grid`, and take `sizes` elements, `steps` apart. The start is apart, to be traced.

    `order` lists the view's axes from slowest to fastest. `varying` is the view's shape with its
    broadcast axes reduced to one element.
    """

    grid: Shape
    sizes: Shape
    steps: Shape
    order: Shape
    varying: Shape

    @property
    def extent(self) -> Shape:
        return tuple((size - 1) * step + 1 for size, step in zip(self.sizes, self.steps, strict=True))


@functools.lru_cache(maxsize=4096)
def find_box(view: View, base: Shape) -> tuple[Box, Shape] | None:
    """The box of a view that has elements, and its start; None if the view is no box."""
    total = math.prod(base)
    own = {stride for stride in row_major(base) if stride < total} | {1}
    pitches = {
        stride for size, stride in zip(view.shape, view.strides, strict=True) if size > 1 and stride
    } | {1}
    if not (found := _cut(view, total, pitches)):
        return _cut(view, total, own)
    # Keep the base's own axes where the view allows it: that spares a reshape and keeps indices small.
    for pitch in sorted(own):
        if finer := _cut(view, total, pitches | {pitch}):
            pitches, found = pitches | {pitch}, finer
    return found


def _cut(view: View, total: int, pitches: set[int]) -> tuple[Box, Shape] | None:
    """The view as a box in the grid whose strides are `pitches`."""
    inner = sorted(pitches, reverse=True)
    outer = [total, *inner[:-1]]
    if any(a % b for a, b in zip(outer, inner, strict=True)):
        return None
    grid = tuple(a // b for a, b in zip(outer, inner, strict=True))
    varying = tuple(size if stride else 1 for size, stride in zip(view.shape, view.strides, strict=True))
    sizes, steps = [1] * len(grid), [1] * len(grid)
    for size, stride in zip(varying, view.strides, strict=True):
        if size > 1:
            axis = next(axis for axis, pitch in enumerate(inner) if stride % pitch == 0)
            if sizes[axis] > 1:
                return None
            sizes[axis], steps[axis] = size, stride // inner[axis]
    order = sorted(range(len(varying)), key=lambda axis: -view.strides[axis])
    box, starts = Box(grid, tuple(sizes), tuple(steps), tuple(order), varying), unravel(view.offset, grid)
    inside = all(start + size <= limit for start, size, limit in zip(starts, box.extent, grid, strict=True))
    return (box, starts) if inside and math.prod(steps) <= _SPARSEST else None
