"""The small SVG picture of a tensor's layout that a notebook shows.

It draws the same plane of the base as `plot.layout`, without Matplotlib. Neighbouring cells of a row that are
also neighbours in memory make one bar, whose colour tells its address. The picture sets no text colour or
background, and so suits any theme.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxnpu._src.placement.descriptor import Placement
from jaxnpu._src.placement.planes import Plane, Side, plane_of

_MOST_CELLS = 64  # along a side
_LONGEST_UNTILED_BAR = 4  # in cells. Where no tiles cut the rows, this does, so that the colour changes

# In pixels.
_LONGEST_SIDE = 384
_LARGEST_CELL = 12
_BETWEEN_TILES = 4

# The hues of the lowest and the highest address, in degrees.
_VIOLET = 260
_ORANGE = 30


class _Bar(NamedTuple):
    """The cells `[row, start:stop]` of a plane, and the SVG attributes that paint them."""

    row: int
    start: int
    stop: int
    paint: str


def picture(placement: Placement) -> str:
    """Returns the picture and its caption as HTML, or nothing for a base that is a scalar or empty."""
    descriptor = placement.descriptor
    if not descriptor.elements or not descriptor.base_sizes:
        return ""
    plane = plane_of(placement, _MOST_CELLS)
    return f"<div style='max-width:30em'>{_svg(plane)}<br><small>{_caption(plane)}</small></div>"


def _svg(plane: Plane) -> str:
    fitting_cell = _LONGEST_SIDE // max(plane.address.shape)
    cell = max(1, min(fitting_cell, _LARGEST_CELL))
    x = _pixel_positions(plane.columns, cell)
    y = _pixel_positions(plane.rows, cell)
    rectangles = []
    for bar in _bars(plane):
        # One pixel is left free to the right of each bar, and below it.
        width = (bar.stop - bar.start) * cell - 1
        rectangles.append(
            f"<rect x='{x[bar.start]}' y='{y[bar.row]}' width='{width}' height='{cell - 1}' {bar.paint}/>"
        )
    return f"<svg width='{x[-1] + cell}' height='{y[-1] + cell}'>{''.join(rectangles)}</svg>"


def _pixel_positions(side: Side, cell: int) -> np.ndarray:
    """Returns where each cell of a side begins. Each tile stands a little apart from the one before."""
    cells = np.arange(len(side.shown))
    tiles_before = np.searchsorted(side.borders[1:], cells, side="right")
    return cell * cells + _BETWEEN_TILES * tiles_before


def _bars(plane: Plane) -> Iterator[_Bar]:
    """Yields each run of cells that is unbroken in memory, or is padding."""
    addresses_drawn = np.unique(plane.address[~np.isnan(plane.address)])
    for row, is_gap in enumerate(plane.is_gap):
        addresses = plane.address[row]
        in_view = plane.in_view[row]
        edges = _edges(plane.columns, addresses, in_view=in_view, is_gap=is_gap)
        for start, stop in itertools.pairwise(edges):
            if not is_gap[start]:
                paint = _paint(addresses[start], addresses_drawn, in_view=in_view[start])
                yield _Bar(row, start, stop, paint)


def _edges(columns: Side, addresses: np.ndarray, *, in_view: np.ndarray, is_gap: np.ndarray) -> list[int]:
    """Returns the columns at which the bars of one row begin or end. The arrays have one entry a column."""
    # These compare each cell with the one before it.
    follows_in_memory = (np.diff(addresses) == 1) & (in_view[1:] == in_view[:-1])
    both_empty = np.isnan(addresses[1:]) & np.isnan(addresses[:-1]) & (is_gap[1:] == is_gap[:-1])
    breaks = np.flatnonzero(~(follows_in_memory | both_empty)) + 1

    edges = {0, *breaks, *columns.borders, len(addresses)}
    if not columns.tile:
        edges.update(range(0, len(addresses), _LONGEST_UNTILED_BAR))
    return sorted(edges)


def _paint(address: float, addresses_drawn: np.ndarray, *, in_view: bool) -> str:
    """Returns the SVG attributes of the bar that begins at `address`, which is NaN for padding."""
    if np.isnan(address):
        return "fill='grey' opacity='0.35'"
    # The hue follows the address's rank, so that what is not drawn takes up no colours.
    rank = np.searchsorted(addresses_drawn, address)
    highest_rank = max(1, len(addresses_drawn) - 1)
    hue = _VIOLET - (_VIOLET - _ORANGE) * rank // highest_rank
    fill = f"fill='hsl({hue},65%,55%)'"
    return fill if in_view else f"{fill} opacity='0.25'"


def _caption(plane: Plane) -> str:
    sides = {"down": plane.rows, "across": plane.columns}
    directions = ", ".join(f"{direction}: {side.name}" for direction, side in sides.items() if side.name)
    has_padding = (np.isnan(plane.address) & ~plane.is_gap).any()

    cut_note = ", first and last parts" if plane.is_gap.any() else ""
    padding_note = "Grey is padding." if has_padding else ""
    view_note = "" if plane.in_view.all() else "Pale is outside the view."
    return (
        f"Cells of {plane.caption}{cut_note}; {directions}. "
        f"A bar is unbroken in memory: violet is address {np.nanmin(plane.address):,.0f}, "
        f"and orange {np.nanmax(plane.address):,.0f}. {padding_note} {view_note}"
    )
