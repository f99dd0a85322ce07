"""The plane of a base that its format tiles, cut down to what a picture can show."""

import math
from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.shapes import Shape, ceil_div, ravel, unravel
from jaxnpu._src.formats.ids import NZ_FAMILY, Format
from jaxnpu._src.formats.table import TILE_ROWS
from jaxnpu._src.placement.descriptor import AnyPlacement, Descriptor

GAP = -1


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
    """`address` is NaN for padding and in the gaps. `caption` says where the plane lies in the base."""

    rows: Side
    columns: Side
    address: np.ndarray
    in_view: np.ndarray
    caption: str

    @property
    def is_gap(self) -> np.ndarray:
        return (self.rows.shown == GAP)[:, None] | (self.columns.shown == GAP)


def plane_of(placement: AnyPlacement, most: int) -> Plane:
    """A side of more than `most` cells keeps its first and last tiles. The base must have elements."""
    descriptor = placement.descriptor
    base = descriptor.base_sizes
    rows, columns = (_side(*side, base, most) for side in _tiled_sides(placement))
    index: list[np.ndarray | int] = [0] * len(base)
    for side, along in ((rows, np.s_[:, None]), (columns, np.s_[None])):
        places = unravel(np.clip(side.shown, 0, side.size - 1)[along], tuple(base[a] for a in side.axes))
        for axis, place in zip(side.axes, places, strict=True):
            index[axis] = place
    real = np.logical_and.outer(*((side.shown != GAP) & (side.shown < side.size) for side in (rows, columns)))
    fixed = [axis for axis, size in enumerate(base) if size > 1 and axis not in rows.axes + columns.axes]
    at = ", ".join("0" if axis in fixed else ":" for axis in range(len(base)))
    return Plane(
        rows,
        columns,
        np.where(real, descriptor.recipe().locate(index), np.nan),
        in_view(placement, ravel(index, base)) | ~real,
        f"[{at}] of the base" if fixed else "the base",
    )


def in_view(placement: AnyPlacement, positions: np.ndarray) -> np.ndarray:
    """Whether the view holds the elements at these flat positions of the base."""
    if placement.is_whole:
        return np.ones(np.shape(positions), np.bool_)
    touched = np.zeros(placement.descriptor.elements, np.bool_)
    placement.view.over(touched)[...] = True
    return touched[positions]


def _side(name: str, axes: Shape, tile: int | None, base: Shape, most: int) -> Side:
    size, unit = math.prod(base[axis] for axis in axes), tile or TILE_ROWS
    padded = ceil_div(size, tile or 1) * (tile or 1)
    kept = unit * max(1, most // (2 * unit))
    if padded <= max(most, 2 * kept):
        return Side(name, axes, size, tile, np.arange(padded))
    gap = np.full(max(2, kept // 8), GAP)
    return Side(
        name, axes, size, tile, np.concatenate([np.arange(kept), gap, np.arange(padded - kept, padded)])
    )


def _one_axis(axis: int) -> tuple[str, Shape]:
    return (f"axis {axis}", (axis,)) if axis >= 0 else ("", ())


def _tiled_sides(placement: AnyPlacement) -> list[tuple[str, Shape, int | None]]:
    descriptor = placement.descriptor
    layout, rank = descriptor.layout, len(descriptor.base_sizes)
    spec, c0 = layout.spec, layout.c0
    rows, columns = _one_axis(rank - 2), _one_axis(rank - 1)
    if not spec.tiled:
        return [(*rows, None), (*columns, None)]
    extra = descriptor.extra_axes if isinstance(descriptor, Descriptor) else None
    if layout.format in NZ_FAMILY and extra is not None and rank - extra == 1:  # a vector, tiled as a column
        return [(*columns, TILE_ROWS), ("", (), c0)]
    if spec.logical.startswith("*"):
        return [(*rows, c0 if layout.format == Format.FRACTAL_ZZ else TILE_ROWS), (*columns, c0)]
    if layout.axes == "ND":
        return [(*rows, c0), (*columns, TILE_ROWS)]
    batch = max(extra or 0, 0)
    names = layout.axes or (
        spec.logical if rank - batch == len(spec.logical) else spec.logical[1:][: rank - batch]
    )

    def named(letters: str) -> Shape:
        return tuple(batch + names.index(letter) for letter in letters if letter in names)

    if "N" not in spec.sixteen:
        return [("pixel, along H and W", named("HW"), None), ("channel C", named("C"), c0)]
    simple = layout.groups == 1 and spec.takes_groups  # the others mix channels with groups or with pixels
    return [
        ("output channel N", named("N"), TILE_ROWS if layout.groups == 1 else None),
        ("input channel C", named("C"), c0 if simple else None),
    ]
