"""How the plane that a format tiles maps to memory."""

import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxnpu._src.base.arrays import ArrayLike, require
from jaxnpu._src.base.shapes import ceil_div, unravel
from jaxnpu._src.placement.buffers import placement_of
from jaxnpu._src.placement.descriptor import AnyPlacement
from jaxnpu._src.placement.planes import GAP, Plane, Side, in_view, plane_of
from jaxnpu._src.plot.canvas import colours, label, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Normalize
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage

_MOST_CELLS = 64  # along one side of the plane
_MOST_MEMORY = 2**15  # elements, up to which the whole storage is drawn too
_OPACITY_OUTSIDE_VIEW = 0.25
_MOST_LABELLED_TILES = 32
_MOST_TICKS = 8  # at the starts of tiles, along one side
_COLOUR_TICKS = 5

_Style = dict[str, Any]  # the keywords of `imshow` that both panels share


def layout(t: ArrayLike) -> "Figure":
    """The plane that the format tiles, coloured by address. Grey is padding, and pale is outside the view.

    That is the last two axes of a matrix, pixels by channels of an image, and N by C of a convolution weight.
    A small storage is drawn beside it. Of a large plane, the first and last tiles are drawn.

    Args:
      t: a tensor or an array. Its values are not read.

    Returns:
      A matplotlib figure.

    Raises:
      ValueError: if its storage is empty.
      ImportError: if matplotlib is not installed.

    >>> len(npu.plot.layout(npu.zeros((20, 40), "float16", format="NZ")[4:12]).axes)
    3
    """
    return draw_placement(placement_of(t))


def draw_placement(placement: AnyPlacement) -> "Figure":
    """Draws the picture of `layout` from a placement alone, such as that in the header of a file."""
    descriptor = placement.descriptor
    if not descriptor.elements:
        raise ValueError(f"shape {descriptor.base_sizes} has no cells to draw")
    stored = math.prod(descriptor.storage_sizes)
    plane = plane_of(placement, _MOST_CELLS)
    shows_memory = stored <= _MOST_MEMORY
    is_one_row = len(plane.address) <= 1
    width = 10 if shows_memory else 7.5
    height = 2.4 if is_one_row else 4.6
    figure = new_figure(_title(placement), width=width, height=height)
    panels = figure.subplots(1, 2 if shows_memory else 1, squeeze=False)[0]

    addresses = np.arange(stored) if shows_memory else np.unique(plane.address[~np.isnan(plane.address)])
    style: _Style = {"cmap": colours("viridis"), "aspect": "auto", "interpolation": "nearest"}
    if shows_memory or len(addresses) <= 1:
        style |= {"vmin": 0, "vmax": max(stored - 1, 1)}
    else:
        style["norm"] = _spread_evenly(addresses)
    image = _draw_plane(panels[0], plane, style)
    if shows_memory:
        _draw_memory(panels[1], placement, plane, style)

    ticked = np.linspace(0, len(addresses) - 1, _COLOUR_TICKS).astype(int)
    ticks = np.unique(addresses[ticked])
    figure.colorbar(image, ax=panels, label="address, in elements", ticks=ticks, format="{x:,.0f}")
    return figure


def _title(placement: AnyPlacement) -> str:
    descriptor, view = placement
    padding = 1 - descriptor.elements / math.prod(descriptor.storage_sizes)
    title = f"{descriptor.base_sizes} in {descriptor.layout}: "
    title += f"storage {descriptor.storage_sizes}, {padding:.1%} padding"
    if not placement.is_whole:
        title += f"\nview of shape {view.shape}, strides {view.strides}, offset {view.offset}"
        title += "; the rest is pale"
    return title


def _spread_evenly(addresses: np.ndarray) -> "Normalize":
    """Makes a colour scale with equal steps between these sorted addresses.

    The first and last tiles of a large plane lie so far apart that a linear scale would give two colours.
    """
    shades = np.linspace(0, 1, len(addresses))

    def to_shade(address: np.ndarray) -> np.ndarray:
        return np.interp(address, addresses, shades)

    def to_address(shade: np.ndarray) -> np.ndarray:
        return np.interp(shade, shades, addresses)

    return require("matplotlib.colors", "plot").FuncNorm((to_shade, to_address), addresses[0], addresses[-1])


def _draw_plane(axes: "Axes", plane: Plane, style: _Style) -> "AxesImage":
    rows, columns = plane.rows, plane.columns
    height, width = plane.address.shape
    opacity = np.where(plane.in_view, 1, _OPACITY_OUTSIDE_VIEW)
    image = axes.imshow(plane.address, alpha=opacity, extent=(0, width, height, 0), **style)
    title = f"Cells of {plane.caption}"
    if plane.is_gap.any():
        title += ", first and last parts"
    label(axes, title, x=columns.name, y=rows.name)
    axes.hlines(rows.borders[1:], 0, width, color="white")
    axes.vlines(columns.borders[1:], 0, height, color="white")
    _mark_side(rows, draw_span=axes.axhspan, set_ticks=axes.set_yticks)
    _mark_side(columns, draw_span=axes.axvspan, set_ticks=axes.set_xticks)

    is_tiled = rows.tile or columns.tile
    if is_tiled and len(rows.borders) * len(columns.borders) <= _MOST_LABELLED_TILES:
        _label_tiles(axes, plane)
    return image


def _mark_side(side: Side, *, draw_span: Callable[..., object], set_ticks: Callable[..., object]) -> None:
    """Hatches the gap that stands for the cells left out, and numbers the side."""
    gap = np.flatnonzero(side.shown == GAP)
    if gap.size:
        draw_span(gap[0], gap[-1] + 1, facecolor="white", edgecolor="grey", hatch="//", linewidth=0, zorder=3)
    cells = _ticked_cells(side)
    middles = np.add(cells, 0.5)
    set_ticks(middles, [f"{side.shown[cell]:,}" for cell in cells], size=8)


def _ticked_cells(side: Side) -> list[int]:
    """Picks the starts of some tiles, and the last cell that holds a value."""
    if not side.axes:
        return []
    last = int(np.flatnonzero(side.shown == side.size - 1)[0])
    starts = side.borders[:: ceil_div(len(side.borders), _MOST_TICKS)]
    crowded = len(side.shown) // 12  # cells, within which two numbers would overlap
    return [*(start for start in starts if last - start > crowded), last]


def _label_tiles(axes: "Axes", plane: Plane) -> None:
    """Writes into the middle of each tile the address at which it starts."""
    box = {"boxstyle": "round", "color": "white", "alpha": 0.85}
    for top, left in itertools.product(plane.rows.borders, plane.columns.borders):
        x = left + _cells_from(plane.columns, left) / 2
        y = top + _cells_from(plane.rows, top) / 2
        axes.text(x, y, f"from {plane.address[top, left]:,.0f}", ha="center", va="center", size=8, bbox=box)


def _cells_from(side: Side, border: int) -> int:
    """Counts the cells from a border to the next one, to the gap, or to the end of the side."""
    ends = [*side.borders, *np.flatnonzero(side.shown == GAP), len(side.shown)]
    return int(min(end for end in ends if end > border)) - border


def _draw_memory(axes: "Axes", placement: AnyPlacement, plane: Plane, style: _Style) -> None:
    """Draws the whole storage in the order of its addresses, broken into lines."""
    descriptor = placement.descriptor
    stored = math.prod(descriptor.storage_sizes)
    if plane.rows.tile and plane.columns.tile:
        line = plane.rows.tile * plane.columns.tile
        unit = "a tile"
    else:
        nearly_square = 2 ** math.ceil(math.log2(stored) / 2)
        line = plane.columns.tile or nearly_square
        unit = f"{line} elements"

    positions = np.arange(descriptor.elements)  # in the base
    located = descriptor.recipe().locate(unravel(positions, descriptor.base_sizes))
    addresses = np.broadcast_to(located, positions.shape)  # a scalar is located at a plain 0

    cells = ceil_div(stored, line) * line
    shades = np.full(cells, np.nan)
    shades[addresses] = addresses
    opacity = np.ones(cells)
    opacity[stored:] = 0  # the rest of the last line is no memory at all
    opacity[addresses] = np.where(in_view(placement, positions), 1, _OPACITY_OUTSIDE_VIEW)
    axes.imshow(shades.reshape(-1, line), alpha=opacity.reshape(-1, line), **style)
    label(axes, f"All memory, {unit} to a line", x=f"address mod {line}", y=f"address // {line}")
