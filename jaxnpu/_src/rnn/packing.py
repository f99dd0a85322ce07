"""Between padded batches and packed ones."""

import functools
from collections.abc import Iterable
from typing import TypeVar, cast, overload

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.dtypes import uninitialised
from jaxnpu._src.base.shapes import as_int
from jaxnpu._src.core.inputs import as_array, is_concrete
from jaxnpu._src.core.joins import concatenate
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.rnn.lengths import as_counts, check_lengths, conjugate
from jaxnpu._src.rnn.packed import (
    PackedLayout,
    PackedSequence,
    PackedShape,
    as_packed,
    assemble,
    check_layout,
    in_kind_of,
    packed_shape,
    replicated,
    take_rows,
)

_Data = TypeVar("_Data", bound=NpuTensor | jax.Array)


@overload
def pack_padded_sequence(  # type: ignore[overload-overlap]
    x: NpuTensor,
    lengths: ArrayLike,
    *,
    batch_first: bool = False,
    layout: PackedLayout = "compact",
    capacity: int | None = None,
) -> PackedSequence[NpuTensor]: ...
@overload
def pack_padded_sequence(
    x: ArrayLike,
    lengths: ArrayLike,
    *,
    batch_first: bool = False,
    layout: PackedLayout = "compact",
    capacity: int | None = None,
) -> PackedSequence[jax.Array]: ...
def pack_padded_sequence(
    x: ArrayLike,
    lengths: ArrayLike,
    *,
    batch_first: bool = False,
    layout: PackedLayout = "compact",
    capacity: int | None = None,
) -> PackedSequence:
    """Packs a padded batch. Its sequences may come in any order.

    Args:
      x: [T, B, ...], or [B, T, ...] with `batch_first`.
      lengths: B lengths from 1 to T. Bad ones raise; if traced, they set `batch_sizes` to -1.
      batch_first: whether a padded batch is [B, T, ...] and not [T, B, ...].
      layout: "compact", or "npu", which keeps all T B rows and whatever the padding holds.
      capacity: a bound on sum(lengths). With it, every shape follows from `x.shape` and the capacity, so one
        compilation serves every batch. Without it, known lengths give PyTorch's exact shapes, and traced
        lengths mean T B.

    Returns:
      The packed batch. Its data is a tensor if `x` is one.

    Raises:
      ValueError: if known lengths do not fit `x` or the capacity.

    >>> packed = npu.rnn.pack_padded_sequence(np.int32([[1, 3], [0, 4]]), [1, 2])
    >>> packed.data.tolist(), packed.batch_sizes.tolist(), packed.sorted_indices.tolist()
    ([3, 1, 4], [2, 1], [1, 0])
    """
    check_layout(layout)
    values, lengths = as_array(x), as_counts(lengths, "lengths")
    capacity = None if capacity is None else as_int(capacity, "capacity", at_least=1)
    if values.ndim < 2 or 0 in values.shape[:2]:
        raise ValueError(f"x must be [T, B, ...] with at least one step and one sequence, got {values.shape}")
    steps, batch = values.shape[1::-1] if batch_first else values.shape[:2]
    if len(lengths) != batch:
        raise ValueError(
            f"lengths has {len(lengths)} entries, but x of shape {values.shape} has {batch} sequences"
        )
    if isinstance(lengths, np.ndarray):
        check_lengths(lengths, steps, capacity)
        if capacity is None:
            steps, capacity = int(lengths.max()), int(lengths.sum())
        lengths = lengths.astype(np.int32)
    rows = PackedShape.of(layout, steps, batch, capacity or steps * batch)
    data, *order = _pack(values, lengths, rows, bool(batch_first))
    return assemble(in_kind_of(x, data), *order, layout, rows.capacity)


@functools.partial(jax.jit, static_argnums=(2, 3))
@jax.named_scope("npu.rnn.pack")
def _pack(x: jax.Array, lengths: jax.Array, rows: PackedShape, batch_first: bool) -> tuple[jax.Array, ...]:
    x, lengths = replicated((x, lengths))
    order = jnp.argsort(-lengths, stable=True).astype(np.int32)
    sizes = conjugate(lengths, rows.steps)
    sizes = jnp.where(rows.is_sound(sizes) & (lengths <= rows.steps).all(), sizes, -1)
    step, rank, real = rows.tokens(sizes)
    sequence = order.at[rank].get(mode="clip")
    source = sequence * x.shape[1] + step if batch_first else step * x.shape[1] + sequence
    data = take_rows(x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), source, real | (rows.layout == "npu"))
    return data, sizes, order, jnp.argsort(order).astype(np.int32)


@overload
def pack_sequence(  # type: ignore[overload-overlap]
    sequences: Iterable[NpuTensor], *, layout: PackedLayout = "compact", capacity: int | None = None
) -> PackedSequence[NpuTensor]: ...
@overload
def pack_sequence(
    sequences: Iterable[ArrayLike], *, layout: PackedLayout = "compact", capacity: int | None = None
) -> PackedSequence[jax.Array]: ...
def pack_sequence(
    sequences: Iterable[ArrayLike], *, layout: PackedLayout = "compact", capacity: int | None = None
) -> PackedSequence:
    """Packs sequences of shapes [length, ...].

    Args:
      sequences: arrays or tensors that differ only in length.
      layout: "compact", or "npu", which keeps all T B rows.
      capacity: a bound on the number of tokens, which fixes the shape of the data.

    Returns:
      The packed batch. Its data is a tensor if the first sequence is one.

    Raises:
      ValueError: if there are no sequences, one is empty, or their shapes do not fit.

    >>> npu.rnn.pack_sequence([[1, 2, 3], [4, 5], [6]]).data.tolist()
    [1, 4, 6, 2, 5, 3]
    """
    sequences = list(sequences)
    arrays = [as_array(sequence, f"sequences[{at}]") for at, sequence in enumerate(sequences)]
    if not arrays:
        raise ValueError("sequences is empty, but a batch needs at least one")
    for at, array in enumerate(arrays):
        if array.ndim == 0 or len(array) == 0 or array.shape[1:] != arrays[0].shape[1:]:
            raise ValueError(
                f"sequences[{at}] has shape {array.shape}, but each needs a length of at least 1, "
                f"followed by the shape {arrays[0].shape[1:]}"
            )
    lengths = np.array([len(array) for array in arrays])
    step = np.arange(lengths.max())[:, None]
    padded = take_rows(
        concatenate(arrays).to_array(),
        jnp.asarray(np.cumsum(lengths) - lengths + step),
        jnp.asarray(step < lengths),
    )
    return pack_padded_sequence(in_kind_of(sequences[0], padded), lengths, layout=layout, capacity=capacity)


def pad_packed_sequence(
    packed: PackedSequence[_Data],
    *,
    batch_first: bool = False,
    padding_value: ArrayLike = 0.0,
    total_length: int | None = None,
) -> tuple[_Data, jax.Array]:
    """The padded batch and its lengths, both in the caller's order.

    It has `total_length` steps, by default as many as `batch_sizes`. After bad traced lengths, the
    batch reads as uninitialised and the lengths are -1.

    Args:
      packed: a packed batch, of jaxnpu or of PyTorch.
      batch_first: whether a padded batch is [B, T, ...] and not [T, B, ...].
      padding_value: what fills the steps past each length.
      total_length: the steps of the result.

    Returns:
      (batch, lengths).

    Raises:
      ValueError: if `total_length` is shorter than the longest sequence.

    >>> x, lengths = npu.rnn.pad_packed_sequence(npu.rnn.pack_sequence([[1], [2, 3]]), padding_value=-1)
    >>> x.tolist(), lengths.tolist()
    ([[1, 2], [-1, 3]], [1, 2])
    """
    packed = as_packed(packed)
    rows, data = packed_shape(packed), as_array(packed.data, "data")
    longest = (
        np.count_nonzero(np.asarray(packed.batch_sizes)) if is_concrete(packed.batch_sizes) else rows.steps
    )
    steps = (
        rows.steps if total_length is None else as_int(total_length, "total_length", at_least=int(longest))
    )
    fill = as_array(padding_value, "padding_value", data.dtype)
    x, lengths = _pad(data, packed.batch_sizes, packed.unsorted_indices, fill, rows, steps, bool(batch_first))
    return cast(_Data, in_kind_of(packed.data, x)), lengths


@functools.partial(jax.jit, static_argnums=(4, 5, 6))
@jax.named_scope("npu.rnn.pad")
def _pad(
    data: jax.Array,
    sizes: jax.Array,
    ranks: jax.Array,
    fill: jax.Array,
    rows: PackedShape,
    steps: int,
    batch_first: bool,
) -> tuple[jax.Array, jax.Array]:
    sound = rows.is_sound(sizes)
    lengths = jnp.where(sound, conjugate(sizes, rows.batch)[ranks], -1)
    step = jnp.arange(steps, dtype=np.int32)[:, None]
    source, real = rows.row(sizes, jnp.minimum(step, rows.steps - 1), ranks), step < lengths
    fill = jnp.where(sound, fill, uninitialised(data.dtype))
    return take_rows(data, source.T, real.T, fill) if batch_first else take_rows(
        data, source, real, fill
    ), lengths
