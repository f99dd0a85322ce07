"""A comparison's mismatches over the grid of tiles."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from jaxnpu._src.accuracy.boxes import tile_counts
from jaxnpu._src.accuracy.report import Report
from jaxnpu._src.base.shapes import ceil_div
from jaxnpu._src.formats.table import TILE_ROWS
from jaxnpu._src.plot.canvas import colours, label, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TITLE_WIDTH = 80  # characters
_MOST_CELLS = 128  # along one side of the picture
_COLOUR_TICKS = 5


def errors(report: Report) -> "Figure":
    """Where the mismatches of a `compare` lie in the last two axes, summed over the others.

    Args:
      report: the result of `compare`.

    Returns:
      A matplotlib figure.

    Raises:
      ValueError: if the shapes differed, or the tensors are empty.
      ImportError: if matplotlib is not installed.

    >>> npu.plot.errors(npu.compare(np.eye(40), np.zeros((40, 40)))).axes[0].get_title()
    'Mismatches by element; tiles are 16 x 16'
    """
    if not isinstance(report, Report):
        raise TypeError(f"report must come from npu.compare, got {type(report).__name__}")
    if report.mismatch_mask is None or not report.mismatch_mask.size:
        raise ValueError(f"there is no error map to draw: {report.diagnosis or 'the tensors are empty'}")
    mismatches = np.atleast_2d(report.mismatch_mask)
    rows, columns = mismatches.shape[-2:]
    by_element = max(rows, columns) <= _MOST_CELLS
    cell_height = 1 if by_element else _cell_length(rows, tile=TILE_ROWS)
    cell_width = 1 if by_element else _cell_length(columns, tile=report.c0)
    by_matrix = tile_counts(mismatches, cell_height, cell_width)
    down, across = by_matrix.shape[-2:]
    counts = by_matrix.reshape(-1, down, across).sum(axis=0)
    darkest = max(1, counts.max())

    figure = new_figure(_title(report, mismatches.size), width=7.5, height=4.4)
    axes = figure.subplots()
    image = axes.imshow(
        counts,
        extent=(0, across * cell_width, down * cell_height, 0),
        aspect="auto",
        cmap=colours("Reds"),
        vmin=0,
        vmax=darkest,
        interpolation="nearest",
    )
    if by_element:
        axes.hlines(range(TILE_ROWS, rows, TILE_ROWS), 0, columns, color="grey")
        axes.vlines(range(report.c0, columns, report.c0), 0, rows, color="grey")
    unit = "element" if by_element else f"block of {cell_height} x {cell_width}"
    label(axes, f"Mismatches by {unit}; tiles are {TILE_ROWS} x {report.c0}", x="column", y="row")
    axes.set(xlim=(0, columns), ylim=(rows, 0))  # the last cells may reach past the array
    ticks = np.unique(np.linspace(0, darkest, _COLOUR_TICKS).round())
    figure.colorbar(image, label="mismatches", ticks=ticks)
    return figure


def _cell_length(size: int, *, tile: int) -> int:
    """The elements in one cell of a long axis: the fewest whole tiles that let the axis fit the picture."""
    return tile * ceil_div(size, tile * _MOST_CELLS)


def _title(report: Report, elements: int) -> str:
    verdict = "Passed" if report.passed else "Failed"
    title = f"{verdict} by {report.criterion}: {report.mismatches} of {elements} differ"
    if report.diagnosis:
        title += f"\n{textwrap.fill(report.diagnosis, _TITLE_WIDTH)}"
    return title
