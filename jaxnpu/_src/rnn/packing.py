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
from jaxnpu._src.rnn.lengths import as_lengths, conjugate, in_range
from jaxnpu._src.rnn.packed import PackedSequence, as_leaf, as_packed, assemble, in_kind_of, packed_shape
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
    steps, batch = values.shape[1::-1] if batch_first else values.shape[:2]
    lengths = as_lengths(lengths, steps, batch, capacity)
    if isinstance(lengths, np.ndarray) and capacity is None:
        steps, capacity = max(1, int(lengths.max())), int(lengths.sum())
    rows = PackedShape.of(layout, steps, batch, steps * batch if capacity is None else capacity)
    if isinstance(lengths, np.ndarray) and is_concrete(values) and not isinstance(x, jax.Array | NpuTensor):
        return pack_on_host(np.asarray(values).swapaxes(0, int(bool(batch_first))), lengths, rows)
    return pack(values, lengths, rows, bool(batch_first), x)


def pack(
    values: jax.Array, lengths: AnyArray, rows: PackedShape, batch_first: bool, kind: object
) -> PackedSequence:
    data, *order = _pack(values, lengths, rows, batch_first)
    return assemble(in_kind_of(kind, data), *order, rows.layout, rows.capacity)


def pack_on_host(x: np.ndarray, lengths: np.ndarray, rows: PackedShape) -> PackedSequence[jax.Array]:
    """What `_pack` gives for [T, B, ...], with nothing to compile when the shapes change."""
    order = np.argsort(-lengths, kind="stable")
    real = np.arange(rows.steps)[:, None] < lengths[order]
    data = np.zeros((rows.count, *x.shape[2:]), x.dtype)
    kept = x[: rows.steps, order][real | (rows.layout == "npu")]
    data[: len(kept)] = kept
    counts = map(as_leaf, (real.sum(axis=1), order, order.argsort()))
    return assemble(jax.device_put(data), *counts, rows.layout, rows.capacity)


@functools.partial(jax.jit, static_argnums=(2, 3))
@jax.named_scope("npu.rnn.pack")
def _pack(x: jax.Array, lengths: jax.Array, rows: PackedShape, batch_first: bool) -> tuple[jax.Array, ...]:
    x, lengths = replicated((x, lengths))
    order = jnp.argsort(-lengths, stable=True).astype(np.int32)
    sizes = conjugate(lengths, rows.steps)
    sizes = jnp.where(reported(rows.is_sound(sizes) & in_range(lengths, rows.steps)), sizes, -1)
    step, rank, real = rows.tokens(sizes)
    sequence = order[jnp.minimum(rank, rows.batch - 1)]
    source = sequence * x.shape[1] + step if batch_first else step * x.shape[1] + sequence
    data = take_rows(x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), source, real | (rows.layout == "npu"))
    return data, sizes, order, jnp.argsort(order).astype(np.int32)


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
    lengths = lengths_of(sizes, ranks, rows)
    step = jnp.arange(steps, dtype=np.int32)[:, None]
    source, real = rows.row(sizes, jnp.minimum(step, rows.steps - 1), ranks[None]), step < lengths[None]
    fill = jnp.where(sound, fill, uninitialised(data.dtype))
    source, real = (source.T, real.T) if batch_first else (source, real)
    return take_rows(data, source, real, fill), lengths
