"""Between lists of sequences and batches. Known values are handled on the host, which compiles nothing."""

from collections.abc import Iterable
from typing import Any, TypeVar, overload

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import AnyArray, ArrayLike
from jaxnpu._src.base.shapes import as_int
from jaxnpu._src.core.inputs import as_array, as_array_or_ids, is_concrete, promoted
from jaxnpu._src.core.joins import concatenate
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.rnn.lengths import as_lengths
from jaxnpu._src.rnn.packed import PackedSequence, as_packed, in_kind_of, packed_shape
from jaxnpu._src.rnn.packing import pack, pack_on_host
from jaxnpu._src.rnn.rows import PackedLayout, PackedShape, check_layout, take_rows

_Data = TypeVar("_Data", bound=NpuTensor | jax.Array)


@overload
def pack_sequence(  # type: ignore[overload-overlap]
    sequences: Iterable[NpuTensor],
    *,
    steps: int | None = None,
    batch_size: int | None = None,
    capacity: int | None = None,
    layout: PackedLayout = "compact",
) -> PackedSequence[NpuTensor]: ...
@overload
def pack_sequence(
    sequences: Iterable[ArrayLike],
    *,
    steps: int | None = None,
    batch_size: int | None = None,
    capacity: int | None = None,
    layout: PackedLayout = "compact",
) -> PackedSequence[jax.Array]: ...
def pack_sequence(
    sequences: Iterable[ArrayLike],
    *,
    steps: int | None = None,
    batch_size: int | None = None,
    capacity: int | None = None,
    layout: PackedLayout = "compact",
) -> PackedSequence:
    """Packs sequences of shapes [length, ...]. With all three bounds, every batch has the same shapes.

    Args:
      sequences: arrays or tensors that differ only in length. Integers of 64 bits are taken if they fit 32.
      steps: a bound on each length. By default the longest.
      batch_size: a bound on the number of sequences. Empty ones are added at the end.
      capacity: a bound on the sum of the lengths. By default that sum.
      layout: "compact", or "npu", which keeps all T B rows.

    Returns:
      The packed batch. Its data is a tensor if the first sequence is one.

    Raises:
      ValueError: if there are no sequences, their shapes do not fit, or they pass a bound.

    >>> npu.rnn.pack_sequence([[1, 2, 3], [4, 5], [6]]).data.tolist()
    [1, 4, 6, 2, 5, 3]
    >>> packed = npu.rnn.pack_sequence([[1], [2, 3]], steps=3, batch_size=3, capacity=5)
    >>> packed.data.tolist(), packed.batch_sizes.tolist(), packed.lengths.tolist()
    ([2, 1, 3, 0, 0], [2, 1, 0], [1, 2, 0])
    """
    check_layout(layout)
    first, tokens, lengths = _end_to_end(sequences)
    steps = max(1, int(lengths.max())) if steps is None else as_int(steps, "steps", at_least=1)
    batch = len(lengths) if batch_size is None else as_int(batch_size, "batch_size", at_least=1)
    capacity = len(tokens) if capacity is None else as_int(capacity, "capacity", at_least=1)
    if len(lengths) > batch:
        raise ValueError(f"there are {len(lengths)} sequences, which is over batch_size={batch}")
    lengths = as_lengths(np.pad(lengths, (0, batch - len(lengths))), steps, batch, capacity)
    rows, padded = PackedShape.of(layout, steps, batch, capacity), _padded(tokens, lengths, steps, 0)
    if not isinstance(padded, np.ndarray):
        return pack(padded, lengths, rows, False, first)
    packed = pack_on_host(padded, lengths, rows)
    return packed.replace(data=in_kind_of(first, packed.data))


@overload
def pad_sequence(  # type: ignore[overload-overlap]
    sequences: Iterable[NpuTensor], *, batch_first: bool = False, padding_value: ArrayLike = 0.0
) -> NpuTensor: ...
@overload
def pad_sequence(
    sequences: Iterable[ArrayLike], *, batch_first: bool = False, padding_value: ArrayLike = 0.0
) -> jax.Array: ...
def pad_sequence(
    sequences: Iterable[ArrayLike], *, batch_first: bool = False, padding_value: ArrayLike = 0.0
) -> NpuTensor | jax.Array:
    """Pads sequences of shapes [length, ...] to the longest, and stacks them.

    Args:
      sequences: arrays or tensors that differ only in length. Integers of 64 bits are taken if they fit 32.
      batch_first: whether the result is [B, T, ...] and not [T, B, ...].
      padding_value: what fills the steps past each length.

    Returns:
      The batch: a tensor if the first sequence is one.

    Raises:
      ValueError: if there are no sequences, or their shapes do not fit.

    >>> npu.rnn.pad_sequence([[1], [2, 3]], batch_first=True, padding_value=-1).tolist()
    [[1, -1], [2, 3]]
    """
    first, tokens, lengths = _end_to_end(sequences)
    with jax.ensure_compile_time_eval():
        fill = as_array(padding_value, "padding_value", tokens.dtype)
    padded = _padded(tokens, lengths, int(lengths.max()), fill).swapaxes(0, int(bool(batch_first)))
    return in_kind_of(first, as_array(padded))


def unpack_sequence(packed: PackedSequence[_Data]) -> list[_Data]:
    """The sequences of a batch, in the caller's order.

    Args:
      packed: a packed batch, of jaxnpu or of PyTorch, whose lengths are known.

    Returns:
      One array of shape [length, ...] for each sequence, or one tensor if the data is a tensor.

    Raises:
      ValueError: if the lengths are traced, or were bad.

    >>> [x.tolist() for x in npu.rnn.unpack_sequence(npu.rnn.pack_sequence([[1], [], [2, 3]]))]
    [[1], [], [2, 3]]
    """
    packed = as_packed(packed)
    if not is_concrete((packed.batch_sizes, packed.unsorted_indices)):
        raise ValueError("the lengths are traced, so the sequences have no shapes: use pad_packed_sequence")
    rows, sizes = packed_shape(packed), np.asarray(packed.batch_sizes)
    if sizes[0] < 0:
        raise ValueError("this batch was packed from bad lengths, so it holds no sequences")
    starts = np.arange(rows.steps) * rows.batch if rows.layout == "npu" else np.cumsum(sizes) - sizes
    data = _known_on_host(packed.data, "data")
    parts = [data[starts[sizes > rank] + rank] for rank in np.asarray(packed.unsorted_indices)]
    return [in_kind_of(packed.data, as_array(part)) for part in parts]  # type: ignore[misc]


def _known_on_host(x: Any, name: str) -> AnyArray:
    if not is_concrete(x):
        return as_array_or_ids(x, name)
    with jax.ensure_compile_time_eval():
        return np.asarray(as_array_or_ids(np.asarray(x) if isinstance(x, NpuTensor) else x, name))


def _end_to_end(sequences: Iterable[ArrayLike]) -> tuple[ArrayLike, AnyArray, np.ndarray]:
    """The first sequence, all tokens in one array, and the lengths."""
    if not (sequences := list(sequences)):
        raise ValueError("sequences is empty, but a batch needs at least one")
    arrays = {at: _known_on_host(sequence, f"sequences[{at}]") for at, sequence in enumerate(sequences)}
    typed = {at: x for at, x in arrays.items() if x.shape != (0,)} or arrays  # [] has no type or features
    features = next(iter(typed.values())).shape[1:]
    for at, x in typed.items():
        if x.ndim == 0 or x.shape[1:] != features:
            raise ValueError(
                f"sequences[{at}] has shape {x.shape}, but each needs a length and then {features}"
            )
    lengths = np.array([len(x) for x in arrays.values()])
    if not is_concrete(arrays):
        return sequences[0], concatenate(typed.values()).to_array(), lengths
    dtype = promoted(*{x.dtype for x in typed.values()})
    return sequences[0], np.concatenate([x.astype(dtype) for x in typed.values()]), lengths


def _padded(tokens: AnyArray, lengths: np.ndarray, steps: int, fill: jax.Array | int) -> AnyArray:
    step = np.arange(steps)[:, None]
    source, real = np.cumsum(lengths) - lengths + step, step < lengths
    if not is_concrete((tokens, fill)):
        return take_rows(jnp.asarray(tokens), jnp.asarray(source), jnp.asarray(real), fill)
    padded = np.full(real.shape + tokens.shape[1:], np.asarray(fill), tokens.dtype)
    padded[real] = tokens[source[real]]
    return padded
