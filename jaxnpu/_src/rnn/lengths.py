"""Sequence lengths, and batch sizes: how many sequences reach each step.

Bad ones raise where they are known. Traced ones cannot, so a batch that is packed from bad lengths is marked
instead, and the layers turn it into NaN.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import AnyArray, ArrayLike
from jaxnpu._src.base.dtypes import is_integer
from jaxnpu._src.core.inputs import known_or_traced, saturated

BAD = -1  # every batch size, and every length, of a batch that is marked


def as_counts(counts: ArrayLike, name: str) -> AnyArray:
    """Checks a vector of integers. Known ones come back as NumPy's int64, and traced ones as int32."""
    counts = known_or_traced(counts, name)
    if counts.ndim != 1:
        raise ValueError(f"{name} must have one axis, got shape {counts.shape}")
    if counts.size == 0:
        raise ValueError(f"{name} is empty, but a batch needs at least one sequence and one step")
    if not is_integer(counts.dtype):
        raise TypeError(f"{name} must be integers, got {counts.dtype}")
    if isinstance(counts, np.ndarray):
        return counts.astype(np.int64)
    return saturated(counts, np.int32)  # a plain cast could wrap a bad count round to a good one


def as_lengths(lengths: ArrayLike, steps: int, batch: int, capacity: int | None = None) -> AnyArray:
    """Returns the int32 lengths [B] of a padded batch. Their values are checked if they are known."""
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
    """Checks known batch sizes, as `PackedShape.is_sound` does traced ones. A marked batch passes."""
    if (sizes == BAD).all():
        return
    if (np.diff(sizes) > 0).any() or sizes[-1] < 0:
        raise ValueError(f"batch_sizes must never rise or go negative, got {_brief(sizes)}")
    if sizes[0] > batch:
        raise ValueError(f"batch_sizes starts at {sizes[0]}, but the batch has {batch} sequences")
    if capacity is not None and sizes.sum() > capacity:
        raise ValueError(f"batch_sizes sum to {sizes.sum()}, which is over the capacity of {capacity} rows")


def in_range(lengths: jax.Array, steps: int) -> jax.Array:
    """Tells, as a traced boolean, whether all lengths lie from 0 to `steps`."""
    return ((lengths >= 0) & (lengths <= steps)).all()


def conjugate(counts: jax.Array, length: int) -> jax.Array:
    """For each i below `length`, tells how many of the counts exceed i.

    That turns lengths into batch sizes, and batch sizes back into the lengths, longest first.

    >>> conjugate(jnp.array([1, 4, 2]), 4).tolist(), conjugate(jnp.array([3, 2, 1, 1]), 3).tolist()
    ([3, 2, 1, 1], [4, 2, 1])
    """
    exceeds = counts[None] > jnp.arange(length, dtype=np.int32)[:, None]
    return exceeds.sum(axis=1, dtype=np.int32)


def _brief(counts: np.ndarray) -> str:
    return np.array2string(counts, separator=", ", threshold=20)
