"""Lane packing: which token each lane runs at each step.

A padded batch gives each sequence a lane of T steps to itself, and wastes the slots past its length. Here
sequences share lanes. They are laid end to end, longest first, and the line is cut every T tokens
(McNaughton's rule). A sequence that is cut runs its first tokens at the start of the next lane, and its last
at the end of its own. None is longer than T, so the two parts never meet in time, and a batch that fills its
capacity wastes fewer than T slots.

A packed batch keeps each token in a *row* of its data, and has a static bound on its tokens, the *capacity*.
A sequence's *rank* is its place by length, from the longest.

For example, sequences a, b, c and d of lengths 4, 3, 3 and 2 make the line `aaaa|bbbc|ccdd`, so they need
three lanes and not four. Sequence c is cut. It starts in the last lane, and moves to the middle one:

>>> sizes = jnp.array([4, 4, 3, 1])  # how many sequences reach each step
>>> slots = schedule(PackedShape.of("compact", steps=4, batch=4, capacity=12), sizes).slots
>>> for lane in zip(slots.rank.T, slots.step.T, slots.real.T):
...     print(*(f"{'abcd'[rank]}{step}" if real else "--" for rank, step, real in zip(*lane)))
a0 a1 a2 a3
b0 b1 b2 c2
c0 c1 d0 d1

The number of lanes follows from the capacity alone, so the lengths may be traced.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.shapes import ceil_div
from jaxnpu._src.rnn.lengths import conjugate
from jaxnpu._src.rnn.rows import PackedShape, Tokens, segment_of


class Schedule(NamedTuple):
    """Where the tokens of a packed batch run, seen from the slots and from the rows of its data.

    Attributes:
      slots: the token in each of the [T, K] slots.
      slot_of_row: for each row, the index of its slot among the flattened slots.
      row_is_real: for each row, whether it holds a token, and so has a slot.
    """

    slots: Tokens
    slot_of_row: jax.Array
    row_is_real: jax.Array


def lane_count(shape: PackedShape) -> int:
    """Returns K: enough lanes for the capacity, but no more than there are sequences."""
    return min(shape.batch, ceil_div(max(shape.capacity, 1), shape.steps))


def schedule(shape: PackedShape, sizes: jax.Array) -> Schedule:
    """Gives each token a slot. `sizes` [T] are the batch sizes."""
    lanes = lane_count(shape)
    lengths = conjugate(sizes, shape.batch)  # [B]: a length is the count of sizes that exceed its rank
    rows = shape.tokens(sizes)
    if lanes < shape.batch:
        return _shared_lanes(shape.steps, lanes, lengths, rows)
    # Each sequence has a lane to itself.
    time, lane = jnp.indices((shape.steps, lanes), dtype=np.int32)
    slots = Tokens(step=time, rank=lane, real=time < lengths[None])
    return Schedule(slots, rows.step * lanes + rows.rank, rows.real)


def _shared_lanes(steps: int, lanes: int, lengths: jax.Array, rows: Tokens) -> Schedule:
    """Cuts the line of sequences into lanes. `lengths` [B] are by rank, and `rows` has each row's token."""
    last_rank = len(lengths) - 1  # idle slots and spare rows take this rank, so that it can be an index
    time, lane = jnp.indices((steps, lanes), dtype=np.int32)

    # Where each sequence lies on the line, and how many of its tokens spill over into the next lane.
    ends = jnp.cumsum(lengths)
    starts = ends - lengths
    spilled = jnp.maximum(starts % steps + lengths - steps, 0)

    # From slots to tokens. In the lane where a sequence starts, it goes on from the tokens that spilled.
    # Those open the next lane, so there the step is simply the time.
    place = lane * steps + time
    rank = jnp.minimum(segment_of(ends, lanes * steps)[place], last_rank)  # whose stretch of the line it is
    starts_in_this_lane = starts[rank] // steps == lane
    step = jnp.where(starts_in_this_lane, place - starts[rank] + spilled[rank], time)

    # From tokens to slots. The first token that stays lies at the sequence's start on the line, and the
    # earlier ones, which spilled, lie just before its end.
    row_rank = jnp.minimum(rows.rank, last_rank)
    has_spilled = rows.step < spilled[row_rank]
    row_place = jnp.where(has_spilled, ends[row_rank], starts[row_rank]) + rows.step - spilled[row_rank]

    slots = Tokens(step, rank, real=place < ends[-1])
    slot_of_row = row_place % steps * lanes + row_place // steps  # time * K + lane
    return Schedule(slots, slot_of_row, rows.real)
