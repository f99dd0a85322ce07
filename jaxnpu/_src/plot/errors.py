"""A comparison's mismatches over the grid of tiles."""

from typing import TYPE_CHECKING

import numpy as np

from jaxnpu._src.accuracy.boxes import tile_counts
from jaxnpu._src.accuracy.report import Report
from jaxnpu._src.base.shapes import ceil_div
from jaxnpu._src.formats.table import TILE_ROWS
from jaxnpu._src.plot.canvas import colours, label, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CELLS = 128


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
    mask = np.atleast_2d(report.mismatch_mask)
    rows, columns = mask.shape[-2:]
    small = max(rows, columns) <= _MOST_CELLS
    cell = [
        1 if small else n * ceil_div(size, n * _MOST_CELLS)
        for size, n in ((rows, TILE_ROWS), (columns, report.c0))
    ]
    counts = tile_counts(mask, *cell)
    counts = counts.reshape(-1, *counts.shape[-2:]).sum(axis=0)
    verdict = "Passed" if report.passed else "Failed"
    verdict += f" by {report.criterion}: {report.mismatches} of {mask.size} differ"
    figure = new_figure(7.5, 4.4, verdict + (f"\n{report.diagnosis}" if report.diagnosis else ""))
    axes, extent = figure.subplots(), (0, counts.shape[1] * cell[1], counts.shape[0] * cell[0], 0)
    style = {"cmap": colours("Reds"), "vmin": 0, "vmax": max(1, counts.max()), "interpolation": "nearest"}
    image = axes.imshow(counts, extent=extent, aspect="auto", **style)
    if small:
        axes.hlines(range(TILE_ROWS, rows, TILE_ROWS), 0, columns, color="grey")
        axes.vlines(range(report.c0, columns, report.c0), 0, rows, color="grey")
    unit = "element" if small else f"block of {cell[0]} x {cell[1]}"
    label(axes, f"Mismatches by {unit}; tiles are {TILE_ROWS} x {report.c0}", "column", "row")
    axes.set(xlim=(0, columns), ylim=(rows, 0))
    figure.colorbar(
        image, label="mismatches", ticks=np.unique(np.linspace(0, max(1, counts.max()), 5).round())
    )
    return figure
