"""Which row of a packed batch's data holds each token, in either layout."""

import dataclasses
import functools
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from jaxnpu._src.rnn.lengths import conjugate, is_sound

PackedLayout = Literal["compact", "npu"]


def check_layout(layout: PackedLayout) -> None:
    if layout not in get_args(PackedLayout):
        raise ValueError(f"layout must be 'compact' or 'npu', got {layout!r}")


@dataclasses.dataclass(frozen=True)
class PackedShape:
    """What is known of a packed batch at trace time, and where it puts each token.

    A token is named by its step and by its sequence's rank, counted from the longest. The batch has `steps`
    steps and `batch` sequences, at most `capacity` tokens, and `count` rows of data.
    """

    layout: PackedLayout
    steps: int
    batch: int
    capacity: int
    count: int

    @staticmethod
    def of(layout: PackedLayout, steps: int, batch: int, capacity: int) -> "PackedShape":
        return PackedShape(layout, steps, batch, capacity, steps * batch if layout == "npu" else capacity)

    def is_sound(self, sizes: jax.Array) -> jax.Array:
        return is_sound(sizes, self.batch, self.capacity)

    def row(self, sizes: jax.Array, step: jax.Array, rank: jax.Array) -> jax.Array:
        return rank + (step * self.batch if self.layout == "npu" else (jnp.cumsum(sizes) - sizes)[step])

    def tokens(self, sizes: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The step and rank of each row, and whether it holds a token."""
        sizes, row = jnp.maximum(sizes, 0), jnp.arange(self.count, dtype=np.int32)
        if self.layout == "npu":
            step = row // self.batch
        else:
            step = jnp.minimum(segment_of(jnp.cumsum(sizes), self.count), self.steps - 1)
        rank = row - self.row(sizes, step, jnp.int32(0))
        return step, rank, rank < sizes[step]


def segment_of(ends: jax.Array, count: int) -> jax.Array:
    """For each of `count` places on a line, how many segments end at or before it."""
    return jnp.cumsum(jnp.zeros(count + 1, np.int32).at[jnp.clip(ends, 0, count)].add(1)[:-1], dtype=np.int32)


def take_rows(data: jax.Array, rows: jax.Array, real: jax.Array, fill: jax.Array | int = 0) -> jax.Array:
    """`data[rows]` where `real`, and `fill` elsewhere. No other row reaches the result or a gradient."""
    if not len(data):
        return jnp.full(rows.shape + data.shape[1:], fill, data.dtype)
    # Clipped here and not by the gather, where checkify would report it.
    taken = data.at[jnp.clip(rows, 0, len(data) - 1)].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )
    return jnp.where(real.reshape(real.shape + (1,) * (data.ndim - 1)), taken, jnp.asarray(fill, data.dtype))


def replicated(arrays: Any) -> Any:
    """Inside jit: packing mixes all sequences, so what an explicit mesh shards goes to every device."""

    def whole(x: jax.Array) -> jax.Array:
        sharding = jax.typeof(x).sharding
        return jax.sharding.reshard(x, sharding.update(spec=PartitionSpec())) if any(sharding.spec) else x

    return jax.tree.map(whole, arrays)


@functools.partial(jax.jit, static_argnums=(2, 3))
def relaid(data: jax.Array, sizes: jax.Array, old: PackedShape, new: PackedShape) -> jax.Array:
    step, rank, real = new.tokens(sizes)
    return take_rows(data, old.row(sizes, step, rank), real)


@functools.partial(jax.jit, static_argnums=1)
def mask_of(sizes: jax.Array, rows: PackedShape) -> jax.Array:
    return rows.tokens(sizes)[2] | ~rows.is_sound(sizes)


@functools.partial(jax.jit, static_argnums=2)
def lengths_of(sizes: jax.Array, ranks: jax.Array, rows: PackedShape) -> jax.Array:
    return jnp.where(rows.is_sound(sizes), conjugate(sizes, rows.batch)[ranks], -1)
