"""A packed batch, and the lanes in which a layer runs it."""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxnpu._src.plot.canvas import colours, label, new_figure
from jaxnpu._src.rnn.packed import PackedSequence, as_packed, packed_shape
from jaxnpu._src.rnn.schedule import schedule

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLOURS = 7  # of the map Set2, whose eighth is grey and would look like padding
# The largest batch whose cells have room for a number.
_MOST_NUMBERED_STEPS = 32
_MOST_NUMBERED_SEQUENCES = 12


class _Grid(NamedTuple):
    """The cells of one panel. Each array is [sequences or lanes, steps].

    Attributes:
      rank: the rank by length of the sequence whose token is in the cell.
      step: the token's step in that sequence.
      has_token: false where the cell is padding.
    """

    rank: np.ndarray
    step: np.ndarray
    has_token: np.ndarray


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
    rows = packed_shape(packed)
    sizes = packed.batch_sizes
    if not rows.is_sound(sizes):
        raise ValueError("this batch was packed from bad lengths, so there is nothing to draw")
    ranks, steps = np.indices((rows.batch, rows.steps))
    sequences = _Grid(ranks, steps, has_token=ranks < np.asarray(sizes))
    slots = schedule(rows, sizes).slots
    lanes = _Grid(np.asarray(slots.rank).T, np.asarray(slots.step).T, has_token=np.asarray(slots.real).T)

    title = f"{int(sizes.sum())} tokens of {rows.batch} sequences in {rows.count} rows ({rows.layout} layout)"
    figure = new_figure(title, width=8, height=4.6)
    heights = [len(sequences.rank) + 1, len(lanes.rank) + 1]
    upper, lower = figure.subplots(2, sharex=True, height_ratios=heights)
    _draw_cells(upper, sequences)
    _draw_cells(lower, lanes)
    if rows.steps <= _MOST_NUMBERED_STEPS and rows.batch <= _MOST_NUMBERED_SEQUENCES:
        padding_has_rows = rows.layout == "npu"
        _number_cells(upper, sequences, packed, padding_too=padding_has_rows)
        _number_cells(lower, lanes, packed, padding_too=False)
    label(upper, "Sequences, with the row of each token; padding is grey", x="", y="rank by length")
    label(lower, "The same tokens in lanes", x="step", y="lane")
    return figure


def _draw_cells(axes: "Axes", grid: _Grid) -> None:
    shades = np.where(grid.has_token, grid.rank % _COLOURS, np.nan)
    # With these limits, each whole number falls in the middle of one colour.
    axes.imshow(
        shades, cmap=colours("Set2"), vmin=-0.5, vmax=_COLOURS + 0.5, aspect="auto", interpolation="nearest"
    )


def _number_cells(axes: "Axes", grid: _Grid, packed: PackedSequence, *, padding_too: bool) -> None:
    """Writes into each cell the row of the packed data that holds it."""
    rows = packed_shape(packed)
    row = np.asarray(rows.row(packed.batch_sizes, jnp.asarray(grid.step), jnp.asarray(grid.rank)))
    for y, x in np.argwhere(grid.has_token | padding_too):
        axes.text(x, y, row[y, x], ha="center", va="center", size=8)
