"""Which row of a packed batch's data holds each token, in either layout.

A token is named by its *step*, and by its sequence's *rank*: its place when sorted from the longest. Both
layouts go step by step, and within a step by rank. "compact" leaves the padding out, and "npu" keeps it. For
sequences a, b and c of lengths 3, 2 and 1, whose batch sizes are [3, 2, 1], the rows are:

    compact   a0 b0 c0 a1 b1 a2            and then any spare rows, up to the capacity
    npu       a0 b0 c0 a1 b1 -- a2 -- --

Throughout, `sizes` are the batch sizes [T], which may be traced.
"""

import dataclasses
import functools
from typing import Literal, NamedTuple, TypeVar, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from jaxnpu._src.rnn.lengths import BAD, conjugate

PackedLayout = Literal["compact", "npu"]
_Tree = TypeVar("_Tree")


def check_layout(layout: PackedLayout) -> None:
    if layout not in get_args(PackedLayout):
        raise ValueError(f"layout must be 'compact' or 'npu', got {layout!r}")


class Tokens(NamedTuple):
    """The token in each of some places, such as rows or slots. The three arrays have one shape."""

    step: jax.Array
    rank: jax.Array
    real: jax.Array  # whether there is a token at all; if not, the other two mean nothing


@dataclasses.dataclass(frozen=True)
class PackedShape:
    """What is known of a packed batch at trace time.

    Attributes:
      layout: whether the padding has rows.
      steps: T, the number of batch sizes.
      batch: B, the number of sequences.
      capacity: a bound on the number of tokens.
      count: the number of rows of the data.
    """

    layout: PackedLayout
    steps: int
    batch: int
    capacity: int
    count: int

    @staticmethod
    def of(layout: PackedLayout, steps: int, batch: int, capacity: int) -> "PackedShape":
        """Returns the shape that has just as many rows as the layout needs."""
        count = steps * batch if layout == "npu" else capacity
        return PackedShape(layout, steps, batch, capacity, count)

    def is_sound(self, sizes: jax.Array) -> jax.Array:
        """Tells, as a traced boolean, whether the sizes never rise or go negative, and fit this shape."""
        sound = sizes[0] <= self.batch
        sound &= (jnp.diff(sizes) <= 0).all()
        sound &= sizes[-1] >= 0
        return sound & (sizes.sum() <= self.capacity)

    def row(self, sizes: jax.Array, step: jax.Array, rank: jax.Array) -> jax.Array:
        """Returns the row of each token. `step` and `rank` broadcast against each other."""
        if self.layout == "npu":
            return rank + step * self.batch
        first_rows = jnp.cumsum(sizes) - sizes
        return rank + first_rows[step]

    def tokens(self, sizes: jax.Array) -> Tokens:
        """Returns the token in each row, as arrays of [count]."""
        sizes = jnp.maximum(sizes, 0)  # a batch that is marked as bad has no tokens
        row = jnp.arange(self.count, dtype=np.int32)
        if self.layout == "npu":
            step = row // self.batch
        else:
            step = segment_of(jnp.cumsum(sizes), self.count)
            step = jnp.minimum(step, self.steps - 1)  # spare rows count as the last step's
        rank = row - self.row(sizes, step, jnp.int32(0))
        return Tokens(step, rank, real=rank < sizes[step])


def segment_of(ends: jax.Array, count: int) -> jax.Array:
    """Tells which segment each of `count` places on a line is in, given where the segments end.

    >>> segment_of(jnp.array([2, 2, 5]), 6).tolist()  # segment 1 is empty, and the last place is past all
    [0, 0, 2, 2, 2, 3]
    """
    # The extra place takes the ends that lie beyond the line.
    ending_here = jnp.zeros(count + 1, np.int32).at[jnp.clip(ends, 0, count)].add(1)
    return jnp.cumsum(ending_here[:-1], dtype=np.int32)


def take_rows(data: jax.Array, rows: jax.Array, real: jax.Array, fill: jax.Array | int = 0) -> jax.Array:
    """Returns `data[rows]` where `real`, and `fill` elsewhere.

    `rows` and `real` have one shape. No other row of `data` reaches the result or a gradient.
    """
    if not len(data):
        return jnp.full(rows.shape + data.shape[1:], fill, data.dtype)
    rows = jnp.clip(rows, 0, len(data) - 1)  # here and not in the gather, where checkify would report it
    taken = data.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
    real = real.reshape(real.shape + (1,) * (data.ndim - 1))
    return jnp.where(real, taken, jnp.asarray(fill, data.dtype))


def replicated(arrays: _Tree) -> _Tree:
    """Inside jit, gives every device all of what an explicit mesh shards: packing mixes all sequences."""

    def whole(x: jax.Array) -> jax.Array:
        sharding = jax.typeof(x).sharding
        if not any(sharding.spec):
            return x
        return jax.sharding.reshard(x, sharding.update(spec=PartitionSpec()))

    return jax.tree.map(whole, arrays)


@functools.partial(jax.jit, static_argnums=(2, 3))
def relaid(data: jax.Array, sizes: jax.Array, old: PackedShape, new: PackedShape) -> jax.Array:
    """Moves each token from its row in `old` to its row in `new`. The other rows are zero."""
    tokens = new.tokens(sizes)
    return take_rows(data, old.row(sizes, tokens.step, tokens.rank), tokens.real)


@functools.partial(jax.jit, static_argnums=1)
def mask_of(sizes: jax.Array, shape: PackedShape) -> jax.Array:
    """Tells which rows hold a token. With bad sizes all do, so that a masked loss does not hide the NaN."""
    return shape.tokens(sizes).real | ~shape.is_sound(sizes)


@functools.partial(jax.jit, static_argnums=2)
def lengths_of(sizes: jax.Array, ranks: jax.Array, shape: PackedShape) -> jax.Array:
    """Returns the lengths [B] of the sequences that have these `ranks`. With bad sizes, all are `BAD`."""
    return jnp.where(shape.is_sound(sizes), conjugate(sizes, shape.batch)[ranks], BAD)
