"""How the plane that a format tiles maps to memory."""

import itertools
import math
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
    from matplotlib.figure import Figure

_MOST_CELLS = 64  # along one side of the plane
_MOST_MEMORY = 2**15  # elements, up to which the whole storage is drawn too
_OUTSIDE_VIEW = 0.25  # opacity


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
    descriptor, view = placement
    base, stored = descriptor.base_sizes, math.prod(descriptor.storage_sizes)
    if not descriptor.elements:
        raise ValueError(f"shape {base} has no cells to draw")
    padding = 1 - descriptor.elements / stored
    title = f"{base} in {descriptor.layout}: storage {descriptor.storage_sizes}, {padding:.1%} padding"
    if not placement.is_whole:
        title += (
            f"\nview of shape {view.shape}, strides {view.strides}, offset {view.offset}; the rest is pale"
        )
    plane, has_memory = plane_of(placement, _MOST_CELLS), stored <= _MOST_MEMORY
    figure = new_figure(10 if has_memory else 7.5, 4.6 if len(plane.address) > 1 else 2.4, title)
    panels = figure.subplots(1, 1 + has_memory, squeeze=False)[0]
    # Colours are spread evenly over the addresses that are drawn, however far apart their tiles lie.
    drawn = np.arange(stored) if has_memory else np.unique(plane.address[~np.isnan(plane.address)])
    shades = np.linspace(0, 1, len(drawn))
    scale = (lambda a: np.interp(a, drawn, shades), lambda shade: np.interp(shade, shades, drawn))
    norm = (
        require("matplotlib.colors", "plot").FuncNorm(scale, drawn[0], drawn[-1]) if not has_memory else None
    )
    style = {"cmap": colours("viridis"), "aspect": "auto", "interpolation": "nearest"}
    style |= {"norm": norm} if norm and len(drawn) > 1 else {"vmin": 0, "vmax": max(stored - 1, 1)}
    image = _draw_plane(panels[0], plane, style)
    if has_memory:
        _draw_memory(panels[1], placement, plane, style)
    ticks = np.unique(drawn[np.linspace(0, len(drawn) - 1, 5).astype(int)])
    figure.colorbar(image, ax=panels, label="address, in elements", ticks=ticks, format="{x:,.0f}")
    return figure


def _draw_plane(axes: "Axes", plane: Plane, style: dict[str, Any]) -> Any:
    (height, width), rows, columns = plane.address.shape, plane.rows, plane.columns
    opacity = np.where(plane.in_view, 1, _OUTSIDE_VIEW)
    image = axes.imshow(plane.address, alpha=opacity, extent=(0, width, height, 0), **style)
    cut = ", first and last parts" if plane.is_gap.any() else ""
    label(axes, f"Cells of {plane.caption}{cut}", columns.name, rows.name)
    axes.hlines(rows.borders[1:], 0, width, color="white")
    axes.vlines(columns.borders[1:], 0, height, color="white")
    for side, span, set_ticks in (
        (rows, axes.axhspan, axes.set_yticks),
        (columns, axes.axvspan, axes.set_xticks),
    ):
        if (gap := np.flatnonzero(side.shown == GAP)).size:
            span(gap[0], gap[-1] + 1, facecolor="white", edgecolor="grey", hatch="//", linewidth=0, zorder=3)
        ticks = _ticks(side)
        set_ticks(np.add(ticks, 0.5), [f"{side.shown[at]:,}" for at in ticks], size=8)
    if (rows.tile or columns.tile) and len(rows.borders) * len(columns.borders) <= 32:
        box = {"boxstyle": "round", "color": "white", "alpha": 0.85}
        for row, column in itertools.product(rows.borders, columns.borders):
            middle = column + _stretch(columns, column) / 2, row + _stretch(rows, row) / 2
            text = f"from {plane.address[row, column]:,.0f}"
            axes.text(*middle, text, ha="center", va="center", size=8, bbox=box)
    return image


def _stretch(side: Side, start: int) -> int:
    """The cells from a border to the next one, or to the gap."""
    ends = [*side.borders, *np.flatnonzero(side.shown == GAP), len(side.shown)]
    return int(min(end for end in ends if end > start)) - start


def _ticks(side: Side) -> list[int]:
    """The start of each tile, and the last cell that holds a value."""
    if not side.axes:
        return []
    last = int(np.flatnonzero(side.shown == side.size - 1)[0])
    starts = side.borders[:: ceil_div(len(side.borders), 8)]
    return [*(at for at in starts if last - at > len(side.shown) // 12), last]


def _draw_memory(axes: "Axes", placement: AnyPlacement, plane: Plane, style: dict[str, Any]) -> None:
    descriptor = placement.descriptor
    stored, positions = math.prod(descriptor.storage_sizes), np.arange(descriptor.elements)
    if plane.rows.tile and plane.columns.tile:
        line, unit = plane.rows.tile * plane.columns.tile, "a tile"
    else:
        line = plane.columns.tile or 2 ** math.ceil(math.log2(stored) / 2)
        unit = f"{line} elements"
    at = np.broadcast_to(
        descriptor.recipe().locate(unravel(positions, descriptor.base_sizes)), positions.shape
    )
    address, opacity = np.full((2, ceil_div(stored, line) * line), [[np.nan], [1]])
    address[at], opacity[stored:] = at, 0
    opacity[at] = np.where(in_view(placement, positions), 1, _OUTSIDE_VIEW)
    axes.imshow(address.reshape(-1, line), alpha=opacity.reshape(-1, line), **style)
    label(axes, f"All memory, {unit} to a line", f"address mod {line}", f"address // {line}")
