"""Between padded batches and packed ones."""

import functools
from typing import TypeVar, cast, overload

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import AnyArray, ArrayLike
from jaxnpu._src.base.dtypes import uninitialised
from jaxnpu._src.base.shapes import as_int
from jaxnpu._src.core.inputs import as_array, as_array_or_ids, is_concrete
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.rnn.lengths import BAD, as_lengths, conjugate, in_range
from jaxnpu._src.rnn.packed import (
    Ordering,
    PackedSequence,
    as_leaf,
    as_packed,
    assemble,
    in_kind_of,
    packed_shape,
    with_data,
)
from jaxnpu._src.rnn.reporting import reported
from jaxnpu._src.rnn.rows import PackedLayout, PackedShape, check_layout, lengths_of, replicated, take_rows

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
      lengths: B lengths from 0 to T. Bad ones raise; if traced, they set `batch_sizes` to -1.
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
    values = as_array_or_ids(x, "x")
    capacity = None if capacity is None else as_int(capacity, "capacity", at_least=1)
    if values.ndim < 2 or 0 in values.shape[:2]:
        raise ValueError(f"x must be [T, B, ...], and neither axis may be empty; got {values.shape}")
    if batch_first:
        batch, steps = values.shape[:2]
    else:
        steps, batch = values.shape[:2]
    lengths = as_lengths(lengths, steps, batch, capacity)

    if capacity is None and isinstance(lengths, np.ndarray):  # PyTorch's exact shapes
        steps = max(1, int(lengths.max()))
        capacity = int(lengths.sum())
    elif capacity is None:
        capacity = steps * batch
    shape = PackedShape.of(layout, steps, batch, capacity)

    is_on_host = is_concrete(values) and not isinstance(x, jax.Array | NpuTensor)
    if is_on_host and isinstance(lengths, np.ndarray):
        padded = np.asarray(values)
        return pack_on_host(padded.swapaxes(0, 1) if batch_first else padded, lengths, shape)
    packed = pack_on_device(values, lengths, shape, batch_first=bool(batch_first))
    return with_data(packed, in_kind_of(x, packed.data))


def pack_on_host(x: np.ndarray, lengths: np.ndarray, shape: PackedShape) -> PackedSequence[jax.Array]:
    """Packs [T, B, ...] as `pack_on_device` does, but with NumPy, so that a new shape compiles nothing."""
    order = np.argsort(-lengths, kind="stable")
    real = np.arange(shape.steps)[:, None] < lengths[order]  # [T, B], by step and rank
    has_row = real | (shape.layout == "npu")  # that layout keeps the padding
    kept = x[: shape.steps, order][has_row]
    data = np.zeros((shape.count, *x.shape[2:]), x.dtype)
    data[: len(kept)] = kept
    ordering = Ordering(as_leaf(real.sum(axis=1)), as_leaf(order), as_leaf(order.argsort()))
    return assemble(jax.device_put(data), ordering, layout=shape.layout, capacity=shape.capacity)


def pack_on_device(
    x: jax.Array, lengths: AnyArray, shape: PackedShape, *, batch_first: bool
) -> PackedSequence[jax.Array]:
    """Packs [T, B, ...], or [B, T, ...] with `batch_first`. Both `x` and `lengths` [B] may be traced."""
    data, ordering = _pack(x, lengths, shape, batch_first=batch_first)
    return assemble(data, ordering, layout=shape.layout, capacity=shape.capacity)


@functools.partial(jax.jit, static_argnames=("shape", "batch_first"))
@jax.named_scope("npu.rnn.pack")
def _pack(
    x: jax.Array, lengths: jax.Array, shape: PackedShape, *, batch_first: bool
) -> tuple[jax.Array, Ordering]:
    """Sorts the sequences, and then gathers each row's token from the flattened batch."""
    x, lengths = replicated((x, lengths))
    order = jnp.argsort(-lengths, stable=True).astype(np.int32)
    sizes = conjugate(lengths, shape.steps)
    sound = reported(shape.is_sound(sizes) & in_range(lengths, shape.steps))
    sizes = jnp.where(sound, sizes, BAD)

    step, rank, real = shape.tokens(sizes)
    sequence = order[jnp.minimum(rank, shape.batch - 1)]  # the rank of a spare row may be too large
    outer, inner = (sequence, step) if batch_first else (step, sequence)
    source = outer * x.shape[1] + inner
    flat = x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])
    data = take_rows(flat, source, real | (shape.layout == "npu"))  # that layout keeps the padding
    ranks = jnp.argsort(order).astype(np.int32)
    return data, Ordering(sizes, order, ranks)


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
    shape = packed_shape(packed)
    data = as_array(packed.data, "data")
    sizes = packed.batch_sizes
    steps = shape.steps
    if total_length is not None:
        longest = int(np.count_nonzero(np.asarray(sizes))) if is_concrete(sizes) else shape.steps
        steps = as_int(total_length, "total_length", at_least=longest)
    fill = as_array(padding_value, "padding_value", data.dtype)
    padded, lengths = _pad(
        data, sizes, packed.unsorted_indices, fill, shape=shape, steps=steps, batch_first=bool(batch_first)
    )
    return cast(_Data, in_kind_of(packed.data, padded)), lengths


@functools.partial(jax.jit, static_argnames=("shape", "steps", "batch_first"))
@jax.named_scope("npu.rnn.pad")
def _pad(
    data: jax.Array,
    sizes: jax.Array,
    ranks: jax.Array,
    fill: jax.Array,
    *,
    shape: PackedShape,
    steps: int,
    batch_first: bool,
) -> tuple[jax.Array, jax.Array]:
    """Gathers the rows of `data` into [steps, B, ...] or [B, steps, ...], and returns the lengths [B] too."""
    sound = shape.is_sound(sizes)
    lengths = lengths_of(sizes, ranks, shape)
    step = jnp.arange(steps, dtype=np.int32)[:, None]
    source = shape.row(sizes, jnp.minimum(step, shape.steps - 1), ranks[None])  # `steps` may exceed T
    real = step < lengths[None]
    fill = jnp.where(sound, fill, uninitialised(data.dtype))  # after bad lengths, everything is padding
    if batch_first:
        source = source.T
        real = real.T
    return take_rows(data, source, real, fill), lengths
