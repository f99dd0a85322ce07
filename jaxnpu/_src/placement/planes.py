"""The plane of a base that its format tiles, cut down to what a picture can show.

Each format shows its tiles in one pair of directions: rows and columns in FRACTAL_NZ, pixels and channels in
NC1HWC0, output and input channels in FRACTAL_Z. The plane runs along those, with every other axis at 0.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.shapes import Shape, ceil_div, ravel, unravel
from jaxnpu._src.formats.ids import NZ_FAMILY, Format
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.table import TILE_ROWS
from jaxnpu._src.placement.descriptor import AnyPlacement, CannDescriptor, Descriptor

GAP = -1  # stands in `Side.shown` where rows or columns are left out


class _Direction(NamedTuple):
    """What a side runs along, whatever its length. The fields are those of `Side`."""

    name: str
    axes: Shape
    tile: int | None


class Side(NamedTuple):
    """The rows or the columns of a plane.

    Attributes:
      name: what they count.
      axes: the axes of the base that they run over, merged.
      size: how many hold values.
      tile: how many make a tile, or None if the format does not cut them.
      shown: those that are drawn, padding included, with `GAP` where some are left out.
    """

    name: str
    axes: Shape
    size: int
    tile: int | None
    shown: np.ndarray

    @property
    def borders(self) -> list[int]:
        """The places in `shown` at which a tile, or a stretch after the gap, begins."""
        after_gap = np.append(True, self.shown[:-1] == GAP)
        starts = self.shown % self.tile == 0 if self.tile else False
        return np.flatnonzero((self.shown != GAP) & (after_gap | starts)).tolist()


class Plane(NamedTuple):
    """The cells of a picture.

    Attributes:
      rows: the side that runs down.
      columns: the side that runs across.
      address: [rows, columns], each cell's flat position in the storage. It is NaN for padding and in gaps.
      in_view: [rows, columns], false where a cell is an element of the base that the view leaves out.
      caption: where the plane lies in the base.
    """

    rows: Side
    columns: Side
    address: np.ndarray
    in_view: np.ndarray
    caption: str

    @property
    def is_gap(self) -> np.ndarray:
        return (self.rows.shown == GAP)[:, None] | (self.columns.shown == GAP)


def plane_of(placement: AnyPlacement, most: int) -> Plane:
    """Finds the plane to draw, of a base that has elements.

    A side of more than `most` cells keeps only its first and last tiles.
    """
    descriptor = placement.descriptor
    base = descriptor.base_sizes
    down, across = _directions(descriptor)
    rows = _side(down, base, most)
    columns = _side(across, base, most)

    # Each cell's index in the base. The entries broadcast to [rows, columns].
    index: list[np.ndarray | int] = [0] * len(base)
    for axis, places in _index_along(rows, base).items():
        index[axis] = places[:, None]
    for axis, places in _index_along(columns, base).items():
        index[axis] = places[None, :]
    is_element = np.logical_and.outer(_holds_values(rows), _holds_values(columns))

    return Plane(
        rows,
        columns,
        address=np.where(is_element, descriptor.recipe().locate(index), np.nan),
        in_view=in_view(placement, ravel(index, base)) | ~is_element,
        caption=_caption(base, drawn_axes=rows.axes + columns.axes),
    )


def _index_along(side: Side, base: Shape) -> dict[int, np.ndarray]:
    """For each axis of the base that a side runs over, gives the index of every cell that is shown."""
    positions = np.clip(side.shown, 0, side.size - 1)  # gaps and padding borrow an element's index
    sizes = tuple(base[axis] for axis in side.axes)
    return dict(zip(side.axes, unravel(positions, sizes), strict=True))


def _holds_values(side: Side) -> np.ndarray:
    """For each cell that is shown, whether it is neither a gap nor padding."""
    return (side.shown != GAP) & (side.shown < side.size)


def _caption(base: Shape, drawn_axes: Shape) -> str:
    fixed = [axis for axis, size in enumerate(base) if size > 1 and axis not in drawn_axes]
    if not fixed:
        return "the base"
    entries = ", ".join("0" if axis in fixed else ":" for axis in range(len(base)))
    return f"[{entries}] of the base"


def in_view(placement: AnyPlacement, positions: np.ndarray) -> np.ndarray:
    """Whether the view holds the elements at these flat positions of the base."""
    if placement.is_whole:
        return np.ones(np.shape(positions), np.bool_)
    touched = np.zeros(placement.descriptor.elements, np.bool_)
    placement.view.over(touched)[...] = True
    return touched[positions]


def _side(direction: _Direction, base: Shape, most: int) -> Side:
    """Measures a direction in the base, and leaves out its middle if it has more than `most` cells."""
    name, axes, tile = direction
    size = math.prod(base[axis] for axis in axes)
    padded = ceil_div(size, tile) * tile if tile else size
    # Each end keeps whole tiles, and at least one.
    unit = tile or TILE_ROWS
    kept = unit * max(1, most // (2 * unit))
    if padded <= max(most, 2 * kept):
        shown = np.arange(padded)
    else:
        gap = np.full(max(2, kept // 8), GAP)  # wide enough to be seen beside what is kept
        shown = np.concatenate([np.arange(kept), gap, np.arange(padded - kept, padded)])
    return Side(name, axes, size, tile, shown)


def _along_axis(axis: int, tile: int | None) -> _Direction:
    """A negative `axis` is one that the base lacks. That side has a single element, and no name."""
    if axis < 0:
        return _Direction("", (), tile)
    return _Direction(f"axis {axis}", (axis,), tile)


def _directions(descriptor: Descriptor | CannDescriptor) -> tuple[_Direction, _Direction]:
    """Chooses what the rows and the columns of the plane run along."""
    layout = descriptor.layout
    spec = layout.spec
    c0 = layout.c0
    rank = len(descriptor.base_sizes)
    row_axis = rank - 2
    column_axis = rank - 1
    if not spec.tiled:
        return _along_axis(row_axis, tile=None), _along_axis(column_axis, tile=None)

    extra_axes = 0
    if isinstance(descriptor, Descriptor):
        extra_axes = descriptor.extra_axes
        if layout.format in NZ_FAMILY and rank - extra_axes == 1:  # torch_npu tiles a vector as a column
            return _along_axis(rank - 1, tile=TILE_ROWS), _Direction("", (), tile=c0)
    if spec.logical.startswith("*"):
        tile_rows = c0 if layout.format == Format.FRACTAL_ZZ else TILE_ROWS
        return _along_axis(row_axis, tile=tile_rows), _along_axis(column_axis, tile=c0)
    if layout.axes == "ND":  # a matrix in FRACTAL_Z
        return _along_axis(row_axis, tile=c0), _along_axis(column_axis, tile=TILE_ROWS)
    return _channel_directions(layout, rank, batch_rank=max(extra_axes, 0))


def _channel_directions(layout: Layout, rank: int, batch_rank: int) -> tuple[_Direction, _Direction]:
    """Chooses the directions of an image or a convolution weight, whose axes have letters."""
    spec = layout.spec
    own_rank = rank - batch_rank
    if layout.axes and len(layout.axes) == own_rank:
        names = layout.axes
    elif own_rank == len(spec.logical):
        names = spec.logical
    else:
        names = spec.logical[1:][:own_rank]  # fewer axes start at C

    def axes_of(letters: str) -> Shape:
        return tuple(batch_rank + names.index(letter) for letter in letters if letter in names)

    is_weight = "N" in spec.sixteen
    if not is_weight:
        pixels = _Direction("pixel, along H and W", axes_of("HW"), tile=None)
        return pixels, _Direction("channel C", axes_of("C"), tile=layout.c0)

    # Groups share their tiles, and FRACTAL_Z_C04 mixes channels with pixels. No borders are drawn then.
    is_grouped = layout.groups != 1
    mixes_inputs = is_grouped or not spec.takes_groups
    outputs = _Direction("output channel N", axes_of("N"), tile=None if is_grouped else TILE_ROWS)
    inputs = _Direction("input channel C", axes_of("C"), tile=None if mixes_inputs else layout.c0)
    return outputs, inputs
