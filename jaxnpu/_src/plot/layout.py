"""How a matrix's cells map to tiles and memory."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxnpu._src.layout.arrangement import Arrangement
from jaxnpu._src.layout.formats import NZ_FAMILY, Format
from jaxnpu._src.layout.namespaces import is_tensor
from jaxnpu._src.layout.shapes import ceil_div, unravel
from jaxnpu._src.layout.table import TILE_ROWS
from jaxnpu._src.plot.canvas import colours, label, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CELLS = 256  # along one side; longer sides are sampled
_OUTSIDE_VIEW = 0.25  # opacity


def layout(t: Any) -> "Figure":
    """The tensor's base coloured by address, beside its memory. Grey is padding; pale is outside the view.

    >>> len(npu.plot.layout(npu.zeros((20, 40), "float16", format="NZ")[4:12]).axes)
    3
    """
    return draw_arrangement(
        Arrangement.of_tensor(t._placement) if is_tensor(t) else Arrangement.plain(np.shape(t))
    )


def draw_arrangement(arrangement: Arrangement) -> "Figure":
    descriptor, view = arrangement.placement
    base, stored = descriptor.base_sizes, math.prod(descriptor.storage_sizes)
    if not descriptor.elements:
        raise ValueError(f"shape {base} has no cells to draw")
    padding = 1 - descriptor.elements / stored
    title = f"{base} in {arrangement}: storage {descriptor.storage_sizes}, {padding:.1%} padding"
    if not arrangement.placement.is_whole:
        title += (
            f"\nview of shape {view.shape}, strides {view.strides}, offset {view.offset}; the rest is pale"
        )
    figure = new_figure(10, 4.2, title)

    # Axes that a format tiles stay apart, and those before them are stacked as rows.
    is_matrix = descriptor.format in (*NZ_FAMILY, Format.FRACTAL_ZZ) and len(base) > 1
    split = 2 if len(base) > 3 and not is_matrix else max(len(base) - 1, 0)
    rows, columns = math.prod(base[:split]), math.prod(base[split:])
    single = is_matrix and rows == base[-2]
    height, width = arrangement.padded_shape()[-2:] if single else (rows, columns)
    step = (ceil_div(height, _MOST_CELLS), ceil_div(width, _MOST_CELLS))
    row, column = np.meshgrid(np.arange(0, height, step[0]), np.arange(0, width, step[1]), indexing="ij")
    real = (row < rows) & (column < columns)
    flat = np.where(real, row * columns + column, 0)
    address = np.where(real, arrangement.recipe.locate(unravel(flat, base)), np.nan)
    opacity = np.where(_in_view(arrangement, flat) | ~real, 1, _OUTSIDE_VIEW)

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


def _in_view(arrangement: Arrangement, flat: np.ndarray) -> Any:
    descriptor, view = arrangement.placement
    if arrangement.placement.is_whole:
        return True
    touched = np.zeros(descriptor.elements, np.bool_)
    view.over(touched)[...] = True
    return touched[flat]


def _outline_tiles(axes: Any, address: np.ndarray, rows: int, columns: int) -> None:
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
