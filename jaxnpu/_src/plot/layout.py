"""How a matrix's cells map to tiles and memory."""

import math
from typing import TYPE_CHECKING

import numpy as np

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.shapes import ceil_div, unravel
from jaxnpu._src.formats.ids import NZ_FAMILY, Format
from jaxnpu._src.formats.table import TILE_ROWS
from jaxnpu._src.placement.buffers import padded_shape, placement_of
from jaxnpu._src.placement.descriptor import AnyPlacement
from jaxnpu._src.plot.canvas import colours, label, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_CELLS = 256  # along one side; longer sides are sampled
_OUTSIDE_VIEW = 0.25  # opacity


def layout(t: ArrayLike) -> "Figure":
    """The tensor's base coloured by address, beside its memory. Grey is padding; pale is outside the view.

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
    figure = new_figure(10, 4.2, title)

    # Axes that a format tiles stay apart, and those before them are stacked as rows.
    is_matrix = descriptor.format in (*NZ_FAMILY, Format.FRACTAL_ZZ) and len(base) > 1
    split = 2 if len(base) > 3 and not is_matrix else max(len(base) - 1, 0)
    rows, columns = math.prod(base[:split]), math.prod(base[split:])
    single = is_matrix and rows == base[-2]
    height, width = padded_shape(descriptor)[-2:] if single else (rows, columns)
    step = (ceil_div(height, _MOST_CELLS), ceil_div(width, _MOST_CELLS))
    row, column = np.meshgrid(np.arange(0, height, step[0]), np.arange(0, width, step[1]), indexing="ij")
    real = (row < rows) & (column < columns)
    flat = np.where(real, row * columns + column, 0)
    address = np.where(real, descriptor.recipe().locate(unravel(flat, base)), np.nan)
    opacity = np.where(_in_view(placement, flat) | ~real, 1, _OUTSIDE_VIEW)

    complete = step == (1, 1) and stored <= 16 * _MOST_CELLS**2
    panels = figure.subplots(1, 1 + complete, squeeze=False)[0]
    style = {
        "cmap": colours("viridis"),
        "vmin": 0,
        "vmax": max(stored - 1, 1),
        "aspect": "auto",
        "interpolation": "nearest",
    }
    image = panels[0].imshow(address, alpha=opacity, extent=(0, width, height, 0), **style)
    names = [
        f"axes {', '.join(map(str, part))}" if len(part) > 1 else "".join(f"axis {a}" for a in part)
        for part in (range(split, len(base)), range(split))
    ]
    label(
        panels[0],
        "Logical cells" + ("" if step == (1, 1) else f", sampled every {step[0]} x {step[1]}"),
        *names,
    )
    if single and step == (1, 1):
        _outline_tiles(panels[0], address, descriptor.storage_sizes[-2], descriptor.storage_sizes[-1])
    if complete:
        line = (
            TILE_ROWS * descriptor.storage_sizes[-1] if is_matrix else 2 ** math.ceil(math.log2(stored) / 2)
        )
        memory = np.full((2, ceil_div(stored, line), line), [[[np.nan]], [[1]]])
        at = address[real].astype(int)
        memory[:, at // line, at % line] = at, opacity[real]
        memory[1].ravel()[stored:] = 0
        panels[1].imshow(memory[0], alpha=memory[1], **style)
        label(panels[1], "Memory, with padding in grey", f"address mod {line}", f"address // {line}")
    figure.colorbar(image, ax=panels, label="address, in elements")
    return figure


def _in_view(placement: AnyPlacement, flat: np.ndarray) -> np.ndarray | bool:
    descriptor, view = placement
    if placement.is_whole:
        return True
    touched = np.zeros(descriptor.elements, np.bool_)
    view.over(touched)[...] = True
    return touched[flat]


def _outline_tiles(axes: "Axes", address: np.ndarray, rows: int, columns: int) -> None:
    height, width = address.shape
    axes.hlines(range(rows, height, rows), 0, width, color="white")
    axes.vlines(range(columns, width, columns), 0, height, color="white")
    corners = address[::rows, ::columns]
    if corners.size <= 48:
        for (down, across), first in np.ndenumerate(corners):
            place = ((across + 0.5) * columns, (down + 0.5) * rows)
            box = {"boxstyle": "round", "color": "white", "alpha": 0.8}
            axes.text(
                *place, f"tile {int(first) // (rows * columns)}", ha="center", va="center", size=8, bbox=box
            )
