"""Lane packing: which token each lane runs at each step.

The sequences are laid end to end, and the line is cut every T tokens (McNaughton's rule). A sequence
that is cut runs its first tokens at the start of the next lane, and its last at the end of its own.
None is longer than T, so the two parts never meet in time, and fewer than T slots are wasted.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.shapes import ceil_div
from jaxnpu._src.rnn.lengths import conjugate
from jaxnpu._src.rnn.rows import PackedShape, segment_of


class Slots(NamedTuple):
    """For each of [T, K] slots: the token's step, its sequence's rank by length, and whether there is one."""

    step: jax.Array
    rank: jax.Array
    real: jax.Array


class Schedule(NamedTuple):
    """`slots`, and for each row of the packed data, its flat slot and whether it holds a token."""

    slots: Slots
    slot_of_row: jax.Array
    is_token: jax.Array


def lane_count(rows: PackedShape) -> int:
    return min(rows.batch, ceil_div(max(rows.capacity, 1), rows.steps))


def schedule(rows: PackedShape, sizes: jax.Array) -> Schedule:
    steps, lanes = rows.steps, lane_count(rows)
    lengths = conjugate(sizes, rows.batch)
    row_step, row_rank, is_token = rows.tokens(sizes)
    time, lane = jnp.indices((steps, lanes), dtype=np.int32)
    if lanes == rows.batch:  # each sequence has a lane to itself
        return Schedule(Slots(time, lane, time < lengths[None]), row_step * lanes + row_rank, is_token)
    ends = jnp.cumsum(lengths)
    starts = ends - lengths
    overflow = jnp.maximum(starts % steps + lengths - steps, 0)  # tokens that run in the next lane
    place = lane * steps + time
    rank = jnp.minimum(segment_of(ends, lanes * steps)[place], rows.batch - 1)
    step = jnp.where(starts[rank] // steps == lane, place - starts[rank] + overflow[rank], time)
    row_rank = jnp.minimum(row_rank, rows.batch - 1)  # of a spare row
    first = row_step < overflow[row_rank]
    row_place = jnp.where(first, ends[row_rank], starts[row_rank]) + row_step - overflow[row_rank]
    return Schedule(
        Slots(step, rank, place < ends[-1]), row_place % steps * lanes + row_place // steps, is_token
    )
