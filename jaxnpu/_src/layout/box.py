"""A view as a box in a reshaped base, which XLA reads and writes far faster than a list of positions."""

import functools
import math
from dataclasses import dataclass

from jaxnpu._src.layout.shapes import Shape, row_major, unravel
from jaxnpu._src.layout.view import View


@dataclass(frozen=True)
class Box:
    """Reshape the base to `grid` and cut out `sizes`. Where the cut starts is kept apart, to be traced.

    `order` lists the view's axes from slowest to fastest. `varying` is the view's shape with its
    broadcast axes reduced to one element.
    """

    grid: Shape
    sizes: Shape
    order: Shape
    varying: Shape


@functools.lru_cache(maxsize=4096)
def find_box(view: View, base: Shape) -> tuple[Box, Shape] | None:
    """The box of a view that has elements, and its start; None if the strides do not nest."""
    varying = tuple(size if stride else 1 for size, stride in zip(view.shape, view.strides, strict=True))
    lengths = {stride: size for size, stride in zip(varying, view.strides, strict=True) if size > 1}
    if len(lengths) < sum(size > 1 for size in varying):
        return None
    total = math.prod(base)

    def cut(steps: set[int]) -> tuple[Box, Shape] | None:
        inner = sorted(steps, reverse=True)
        outer = [total, *inner[:-1]]
        if any(a % b for a, b in zip(outer, inner, strict=True)):
            return None
        grid = tuple(a // b for a, b in zip(outer, inner, strict=True))
        sizes, starts = tuple(lengths.get(step, 1) for step in inner), unravel(view.offset, grid)
        if any(start + size > limit for start, size, limit in zip(starts, sizes, grid, strict=True)):
            return None
        order = sorted(range(len(varying)), key=lambda axis: -view.strides[axis])
        return Box(grid, sizes, tuple(order), varying), starts

    steps = {1, *lengths}
    found = cut(steps)
    # Keep the base's own axes where the view allows it: that spares a reshape and keeps indices small.
    for step in row_major(base):
        if found and step < total and (finer := cut(steps | {step})):
            steps, found = steps | {step}, finer
    return found
