"""A packed batch, and the lanes in which a layer runs it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxnpu._src.plot.canvas import colours, label, new_figure
from jaxnpu._src.rnn.packed import PackedSequence, as_packed, packed_shape
from jaxnpu._src.rnn.schedule import schedule

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def packing(packed: PackedSequence) -> "Figure":
    """Each sequence's tokens with their rows in `data`, above the lanes that `lstm` and `gru` run.

    Args:
      packed: a packed batch, of jaxnpu or of PyTorch.

    Returns:
      A matplotlib figure.

    Raises:
      ValueError: if it was packed from bad lengths.
      ImportError: if matplotlib is not installed.

    >>> len(npu.plot.packing(npu.rnn.pack_sequence([[1, 2, 3], [4], [5, 6]])).axes)
    2
    """
    packed = as_packed(packed)
    rows, sizes = packed_shape(packed), packed.batch_sizes
    if not rows.is_sound(sizes):
        raise ValueError("this batch was packed from bad lengths, so there is nothing to draw")
    ranks, steps = np.indices((rows.batch, rows.steps))
    slots = schedule(rows, sizes).slots
    grids: list[Any] = [
        (ranks, steps, ranks < np.asarray(sizes)),
        [np.asarray(part).T for part in (slots.rank, slots.step, slots.real)],
    ]
    title = f"{int(sizes.sum())} tokens of {rows.batch} sequences in {rows.count} rows ({rows.layout} layout)"
    figure = new_figure(8, 4.6, title)
    panels = figure.subplots(2, sharex=True, height_ratios=[len(grid[0]) + 1 for grid in grids])
    for axes, (rank, step, real) in zip(panels, grids, strict=True):
        shades = np.where(real, rank % 7, np.nan)  # the map's eighth colour is grey
        axes.imshow(shades, cmap=colours("Set2"), vmin=-0.5, vmax=7.5, aspect="auto", interpolation="nearest")
        if rows.steps <= 32 and rows.batch <= 12:
            numbered = real | (rows.layout == "npu" and axes is panels[0])
            row = np.asarray(rows.row(sizes, step, rank))
            for y, x in np.argwhere(numbered):
                axes.text(x, y, row[y, x], ha="center", va="center", size=8)
    label(panels[0], "Sequences, with the row of each token; padding is grey", "", "rank by length")
    label(panels[1], "The same tokens in lanes", "step", "lane")
    return figure
