"""Plans how to reach a part of a view in its storage, as *patches* of one shape.

Every format that a tensor can have stores the axes of its base in some order, and cuts at most one of them
into blocks of C0. So the storage can be reshaped to a *grid* with one axis for each of those. A float16
[32, 40] matrix in FRACTAL_NZ is the grid [3, 32, 16]: blocks of columns, rows, and the columns in a block.

Where the part takes a range of an axis of the base, a patch spans that range, widened to whole blocks if the
axis is cut. Along every other axis it has one element, and there is a patch for each position. In that
matrix, `t[rows]` is a patch [3, 1, 16] for each row, `t[4:9, 3:12]` is one patch [2, 5, 16], and
`t[rows, columns]` is a patch [1, 1, 1] for each element.
"""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.shapes import Shape, ceil_div, row_major
from jaxnpu._src.formats.recipe import Recipe
from jaxnpu._src.placement.descriptor import Placement
from jaxnpu._src.views.box import find_box
from jaxnpu._src.views.view import View

IndexShapes = tuple[Shape | None, ...]  # for each axis of a view, that of its array, or None to take it all


class Axis(NamedTuple):
    """One axis of a view."""

    size: int
    stride: int


class Grid(NamedTuple):
    """A storage as a permutation of its base.

    Attributes:
      base: the shape of the base, without its axes of one element.
      cut: the axis of `base` that is stored as two, a block and a place in it, or None.
      c0: the size of a block.
      order: the order in memory of those axes, of which the cut one counts twice.
      shape: their sizes in that order, with padding.
    """

    base: Shape
    cut: int | None
    c0: int
    order: Shape
    shape: Shape


@dataclass(frozen=True)
class Patches:
    """The patches that cover a part. They are the same wherever the view starts, and so share a program.

    Attributes:
      grid: the storage.
      indexed: the axes of the view that have an array.
      walked: its other axes that are no range of the base. There is a patch for each step along them.
      arranging: takes the part to [patches, *lengths], where the lengths are those of the ranges.
      tiling: takes [patches, *spans] to the order of the grid. A span is a length, widened to whole blocks.
    """

    grid: Grid
    indexed: tuple[Axis, ...]
    walked: tuple[Axis, ...]
    arranging: Recipe
    tiling: Recipe

    @property
    def count(self) -> int:
        return self.tiling.shape[0]

    @property
    def shape(self) -> Shape:
        """The shape of one patch in the grid."""
        return self.tiling.sizes[1:]

    @property
    def has_margins(self) -> bool:
        """Whether a patch holds more than the part: padding, or the rest of a block."""
        return self.arranging.sizes != self.tiling.shape

    @property
    def cut_axis(self) -> int:
        """The axis of [patches, *spans] that has the margins, if any has."""
        return 1 + (self.grid.cut or 0)

    @property
    def alignment(self) -> int:
        """How many elements the last axes of the grid hold that a patch spans whole."""
        return math.prod(self.shape[self._last_partial_axis + 1 :])

    @property
    def run(self) -> int:
        """How many elements of a patch lie side by side in memory."""
        return math.prod(self.shape[self._last_partial_axis :])

    @property
    def between_runs(self) -> tuple[Axis, ...]:
        """The axes of the flat storage that lead from a patch's first run to its others."""
        axes = list(map(Axis, self.shape, row_major(self.grid.shape)))
        return tuple(axis for axis in axes[: self._last_partial_axis] if axis.size > 1)

    @property
    def _last_partial_axis(self) -> int:
        return max((axis for axis, size in enumerate(self.shape) if size < self.grid.shape[axis]), default=0)


def picked_shape(shape: Shape, index_shapes: IndexShapes) -> Shape:
    """The shape that arrays of these shapes pick from an array of `shape`."""
    whole_axes = [size for size, index in zip(shape, index_shapes, strict=True) if index is None]
    of_arrays = np.broadcast_shapes(*(index for index in index_shapes if index is not None))
    start = _first_indexed_axis(index_shapes)
    return (*whole_axes[:start], *of_arrays, *whole_axes[start:])


def _first_indexed_axis(index_shapes: IndexShapes) -> int:
    """By NumPy's rule, the arrays' own axes stand where the arrays did if those are neighbours, or first."""
    # As in PyTorch, scalars are applied beforehand, so they separate no arrays.
    without_scalars = [index for index in index_shapes if index != ()]
    axes = [axis for axis, index in enumerate(without_scalars) if index is not None]
    are_neighbours = bool(axes) and axes[-1] - axes[0] == len(axes) - 1
    return axes[0] if are_neighbours else 0


@functools.lru_cache(maxsize=4096)
def plan_patches(placement: Placement, index_shapes: IndexShapes) -> Patches:
    """Covers what arrays of these shapes pick from a view, which must be at least one element."""
    view = placement.view
    grid = _grid_of(placement)
    axes = list(zip(map(Axis, view.shape, view.strides), index_shapes, strict=True))
    indexed = [axis for axis, index in axes if index is not None]
    free = _regrouped([axis for axis, index in axes if index is None], grid.base)

    # A scalar moves all patches alike, so it may say where a range starts. Nothing else may move along one.
    moving = free + [axis for axis, index in axes if index and axis.size > 1]
    lengths = [1] * len(grid.base)
    ranges = []  # their numbers among the free axes, in the order of the base
    for base_axis, pitch in enumerate(row_major(grid.base)):
        next_pitch = pitch * grid.base[base_axis]
        along = [axis for axis in moving if axis.stride % next_pitch >= pitch]
        is_range = len(along) == 1 and along[0] in free and along[0].stride == pitch
        if is_range and all(_never_carries(free + indexed, view.offset, p) for p in (pitch, next_pitch)):
            lengths[base_axis] = along[0].size
            ranges.append(free.index(along[0]))
    walked = [number for number in range(len(free)) if number not in ranges]

    arranging = _arrays_first(view, index_shapes)
    picks = arranging.sizes[0]
    count = picks * math.prod(free[number].size for number in walked)
    arranging = arranging.then("reshape", (picks, *(axis.size for axis in free)))
    arranging = arranging.then("permute", (0, *(1 + number for number in walked + ranges)))
    arranging = arranging.then("reshape", (count, *lengths))
    tiling = _tiling(grid, lengths).batched((count,))
    return Patches(grid, tuple(indexed), tuple(free[number] for number in walked), arranging, tiling)


def _grid_of(placement: Placement) -> Grid:
    """Finds the grid by asking the format's recipe where one step along each axis leads."""
    descriptor, view = placement
    recipe = descriptor.recipe()
    boxed = None if descriptor.is_internal else find_box(view, descriptor.base_sizes)
    if boxed is not None:  # a plain storage can take any shape, so it takes the one that suits the view
        box, _ = boxed
        recipe = Recipe(box.grid)
    c0 = descriptor.c0 or 1

    def place_of(axis: int, position: int) -> int:
        return recipe.locate([position if other == axis else 0 for other in range(len(recipe.shape))])

    base: list[int] = []
    pitches = []
    cut = None
    for axis, size in enumerate(recipe.shape):
        if size == 1:
            continue
        if size > c0 and place_of(axis, c0) != c0 * place_of(axis, 1):
            cut = len(base)
            pitches.append(place_of(axis, c0))
        pitches.append(place_of(axis, 1))
        base.append(size)
    if 1 not in pitches:  # the innermost axis of the storage has one element, and then only padding
        pitches.append(1)
        base.append(1)

    order = sorted(range(len(pitches)), key=lambda axis: -pitches[axis])
    descending = [math.prod(recipe.sizes), *(pitches[axis] for axis in order)]
    shape = [outer // inner for outer, inner in itertools.pairwise(descending)]
    return Grid(tuple(base), cut, c0, tuple(order), tuple(shape))


def _regrouped(axes: list[Axis], base: Shape) -> list[Axis]:
    """Undoes a reshape: joins the axes that step evenly, and parts them again where the base's axes do."""
    joined: list[Axis] = []
    for size, stride in axes:
        if size == 1:
            continue
        outer_size = joined.pop().size if joined and joined[-1].stride == size * stride else 1
        joined.append(Axis(outer_size * size, stride))

    parted = []
    for size, stride in joined:
        reach = size * stride
        inside = [pitch for pitch in row_major(base) if stride < pitch < reach]
        pitches = [pitch for pitch in inside if pitch % stride == 0 and reach % pitch == 0]
        sizes = [outer // inner for outer, inner in itertools.pairwise([reach, *pitches])]
        parted += [*map(Axis, sizes, pitches), Axis(size // math.prod(sizes), stride)]
    return parted


def _never_carries(axes: list[Axis], offset: int, pitch: int) -> bool:
    """Whether no walk along these axes runs off the end of a row of `pitch` elements, into the next."""
    return offset % pitch + sum((size - 1) * (stride % pitch) for size, stride in axes) < pitch


def _arrays_first(view: View, index_shapes: IndexShapes) -> Recipe:
    """Takes the part to [what the arrays pick, the free axes before theirs, those after]."""
    shape = picked_shape(view.shape, index_shapes)
    start = _first_indexed_axis(index_shapes)
    stop = start + len(shape) - index_shapes.count(None)
    three_axes = [math.prod(sizes) for sizes in (shape[:start], shape[start:stop], shape[stop:])]
    return Recipe(shape).then("reshape", three_axes).then("permute", (1, 0, 2))


def _tiling(grid: Grid, lengths: list[int]) -> Recipe:
    """The steps that tile one patch, for ranges of these lengths."""
    spans = list(lengths)
    if grid.cut is None:
        return Recipe(tuple(spans)).then("permute", grid.order)
    block = 1
    if lengths[grid.cut] > 1:
        block = grid.c0
        # The range's start may be traced, so there are as many blocks as its worst alignment needs.
        blocks = min(ceil_div(lengths[grid.cut] - 1, block) + 1, ceil_div(grid.base[grid.cut], block))
        spans[grid.cut] = blocks * block
    return Recipe(tuple(spans)).split(grid.cut, block).then("permute", grid.order)
