"""A view as a box in a reshaped base, which XLA reads and writes far faster than a list of positions.

The idea is to reshape the base into a *grid* whose own strides, the *pitches*, are those of the view. Each
axis of the view then runs along one axis of the grid, and the view is an ordinary slice of it. Every other
column of rows 1 and 2 of a [4, 6] base has the strides (6, 2). The pitches 6, 2 and 1 make a [4, 3, 2] grid,
in which the view is `grid[1:3, :, :1]`:

>>> box, starts = find_box(View((2, 3), (6, 2), offset=6), base=(4, 6))
>>> box.grid, box.sizes, starts
((4, 3, 2), (2, 3, 1), (1, 0, 0))

Such a grid exists only if each pitch divides the one before. Otherwise the base's own axes are tried, with
steps along them. In a [4, 5] base, whose rows cannot be cut into pairs, that view is `base[1:3, ::2]`:

>>> box, starts = find_box(View((2, 3), (5, 2), offset=5), base=(4, 5))
>>> box.grid, box.sizes, box.steps
((4, 5), (2, 3), (1, 2))
"""

import functools
import itertools
import math
from dataclasses import dataclass

from jaxnpu._src.base.shapes import Shape, row_major, unravel
from jaxnpu._src.views.view import View

_SPARSEST = 8  # a box that takes less than one element in so many costs more than a list of positions


@dataclass(frozen=True)
class Box:
    """A slice of a reshaped base. Its start is kept apart, so that one program serves every start.

    Attributes:
      grid: the shape that the base is reshaped to.
      sizes: how many elements are taken along each axis of the grid.
      steps: how far apart those elements are.
      order: the view's axes from slowest to fastest, which is their order in the grid.
      varying: the view's shape, with each broadcast axis reduced to one element.
    """

    grid: Shape
    sizes: Shape
    steps: Shape
    order: Shape
    varying: Shape

    @property
    def extent(self) -> Shape:
        """How far the box reaches along each axis of the grid, gaps included."""
        return tuple((size - 1) * step + 1 for size, step in zip(self.sizes, self.steps, strict=True))


@functools.lru_cache(maxsize=4096)
def find_box(view: View, base: Shape) -> tuple[Box, Shape] | None:
    """Gives the box of a view that has elements, and where it starts. None means that the view is no box."""
    elements = math.prod(base)
    base_pitches = {1} | {stride for stride in row_major(base) if stride < elements}
    axes = zip(view.shape, view.strides, strict=True)
    pitches = {1} | {stride for size, stride in axes if size > 1 and stride != 0}

    found = _box_in_grid(view, elements, pitches)
    if found is None:
        return _box_in_grid(view, elements, base_pitches)

    # Keep the base's own axes where the view allows it: that spares a reshape and keeps indices small.
    for pitch in sorted(base_pitches):
        finer = _box_in_grid(view, elements, pitches | {pitch})
        if finer is not None:
            pitches.add(pitch)
            found = finer
    return found


def _box_in_grid(view: View, elements: int, pitches: set[int]) -> tuple[Box, Shape] | None:
    """Tries to fit the view into the grid that has so many elements and these pitches, among which is 1."""
    descending = sorted(pitches, reverse=True)
    grid = _grid(elements, descending)
    if grid is None:
        return None

    varying = tuple(size if stride else 1 for size, stride in zip(view.shape, view.strides, strict=True))
    sizes = [1] * len(grid)
    steps = [1] * len(grid)
    for size, stride in zip(varying, view.strides, strict=True):
        if size <= 1:
            continue
        axis = next(axis for axis, pitch in enumerate(descending) if stride % pitch == 0)
        if sizes[axis] > 1:  # another axis of the view already runs along this one
            return None
        sizes[axis] = size
        steps[axis] = stride // descending[axis]
    if math.prod(steps) > _SPARSEST:
        return None

    order = sorted(range(len(varying)), key=lambda axis: -view.strides[axis])
    box = Box(grid, sizes=tuple(sizes), steps=tuple(steps), order=tuple(order), varying=varying)
    starts = unravel(view.offset, grid)
    # A view can run past the end of one row of the grid into the next. A slice cannot.
    is_inside = all(start + size <= end for start, size, end in zip(starts, box.extent, grid, strict=True))
    return (box, starts) if is_inside else None


def _grid(elements: int, pitches: list[int]) -> Shape | None:
    """Gives the shape whose row-major strides are `pitches`, or None if there is no such shape."""
    sizes = []
    for outer, inner in itertools.pairwise([elements, *pitches]):
        if outer % inner:
            return None
        sizes.append(outer // inner)
    return tuple(sizes)
