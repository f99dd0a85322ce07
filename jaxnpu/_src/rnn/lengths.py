"""Sequence lengths and batch sizes: checked where they are known, and marked -1 where they are traced."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import AnyArray, ArrayLike
from jaxnpu._src.base.dtypes import is_integer
from jaxnpu._src.core.inputs import known_or_traced, saturated


def as_counts(counts: ArrayLike, name: str) -> AnyArray:
    """A vector of integers: a NumPy array if its values are known. 64-bit ones need no x64 mode."""
    counts = known_or_traced(counts, name)
    if counts.ndim != 1:
        raise ValueError(f"{name} must have one axis, got shape {counts.shape}")
    if counts.size == 0:
        raise ValueError(f"{name} is empty, but a batch needs at least one sequence and one step")
    if not is_integer(counts.dtype):
        raise TypeError(f"{name} must be integers, got {counts.dtype}")
    return counts.astype(np.int64) if isinstance(counts, np.ndarray) else saturated(counts, np.int32)


def as_lengths(lengths: ArrayLike, steps: int, batch: int, capacity: int | None = None) -> AnyArray:
    """The int32 lengths of a padded batch, checked if they are known."""
    lengths = as_counts(lengths, "lengths")
    if len(lengths) != batch:
        raise ValueError(f"lengths has {len(lengths)} entries, but x has {batch} sequences")
    if isinstance(lengths, np.ndarray):
        _check_lengths(lengths, steps, capacity)
    return lengths.astype(np.int32)


def _check_lengths(lengths: np.ndarray, steps: int, capacity: int | None) -> None:
    if lengths.min() < 0 or lengths.max() > steps:
        raise ValueError(f"lengths must lie from 0 to the {steps} steps, got {_brief(lengths)}")
    if capacity is not None and lengths.sum() > capacity:
        raise ValueError(f"lengths sum to {lengths.sum()}, which is over capacity={capacity}")


def check_batch_sizes(sizes: np.ndarray, batch: int, capacity: int | None) -> None:
    if (sizes == -1).all():  # the mark of bad traced lengths, which the layers turn into NaN
        return
    if (np.diff(sizes) > 0).any() or sizes[-1] < 0:
        raise ValueError(f"batch_sizes must never rise or go negative, got {_brief(sizes)}")
    if sizes[0] > batch:
        raise ValueError(f"batch_sizes starts at {sizes[0]}, but the batch has {batch} sequences")
    if capacity is not None and sizes.sum() > capacity:
        raise ValueError(f"batch_sizes sum to {sizes.sum()}, which is over the capacity of {capacity} rows")


def is_sound(sizes: jax.Array, batch: int, capacity: int) -> jax.Array:
    """What `check_batch_sizes` asks, as a traced value."""
    return (sizes[0] <= batch) & (jnp.diff(sizes) <= 0).all() & (sizes[-1] >= 0) & (sizes.sum() <= capacity)


def in_range(lengths: jax.Array, steps: int) -> jax.Array:
    return ((lengths >= 0) & (lengths <= steps)).all()


def conjugate(counts: jax.Array, length: int) -> jax.Array:
    """Entry i is how many counts exceed i. That turns lengths into batch sizes, and those back again."""
    return (counts[None] > jnp.arange(length, dtype=np.int32)[:, None]).sum(axis=1, dtype=np.int32)


def _brief(counts: np.ndarray) -> str:
    return np.array2string(counts, separator=", ", threshold=20)
