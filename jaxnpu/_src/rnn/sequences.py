"""Between lists of sequences and batches. Known values are handled on the host, which compiles nothing."""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar, cast, overload

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import AnyArray, ArrayLike
from jaxnpu._src.base.shapes import as_int
from jaxnpu._src.core.inputs import as_array, as_array_or_ids, is_concrete, promoted
from jaxnpu._src.core.joins import concatenate
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.rnn.lengths import as_lengths
from jaxnpu._src.rnn.packed import PackedSequence, as_packed, in_kind_of, packed_shape, with_data
from jaxnpu._src.rnn.packing import pack_on_device, pack_on_host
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
    line = _end_to_end(sequences)
    count = len(line.lengths)
    steps = max(1, int(line.lengths.max())) if steps is None else as_int(steps, "steps", at_least=1)
    batch = count if batch_size is None else as_int(batch_size, "batch_size", at_least=1)
    capacity = len(line.tokens) if capacity is None else as_int(capacity, "capacity", at_least=1)
    if count > batch:
        raise ValueError(f"there are {count} sequences, which is over batch_size={batch}")
    lengths = np.asarray(as_lengths(np.pad(line.lengths, (0, batch - count)), steps, batch, capacity))

    shape = PackedShape.of(layout, steps, batch, capacity)
    padded = _padded(line.tokens, lengths, steps, fill=0)
    if isinstance(padded, np.ndarray):
        packed = pack_on_host(padded, lengths, shape)
    else:
        packed = pack_on_device(padded, lengths, shape, batch_first=False)
    return with_data(packed, in_kind_of(line.first, packed.data))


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
    line = _end_to_end(sequences)
    with jax.ensure_compile_time_eval():  # so that a known value stays known inside jit
        fill = as_array(padding_value, "padding_value", line.tokens.dtype)
    padded = _padded(line.tokens, line.lengths, steps=int(line.lengths.max()), fill=fill)
    if batch_first:
        padded = padded.swapaxes(0, 1)
    return in_kind_of(line.first, as_array(padded))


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
    shape = packed_shape(packed)
    sizes = np.asarray(packed.batch_sizes)
    if sizes[0] < 0:
        raise ValueError("this batch was packed from bad lengths, so it holds no sequences")
    first_rows = np.arange(shape.steps) * shape.batch if shape.layout == "npu" else np.cumsum(sizes) - sizes
    data = _on_host_if_known(packed.data, "data")
    sequences = []
    for rank in np.asarray(packed.unsorted_indices):
        rows = first_rows[sizes > rank] + rank  # one in each step that the sequence reaches
        sequences.append(in_kind_of(packed.data, as_array(data[rows])))
    return cast(list[_Data], sequences)


def _on_host_if_known(x: ArrayLike, name: str) -> AnyArray:
    """Returns a NumPy array if the values are known, even inside jit, and otherwise a traced array."""
    if not is_concrete(x):
        return as_array_or_ids(x, name)
    with jax.ensure_compile_time_eval():
        if isinstance(x, NpuTensor):
            x = np.asarray(x)  # untiles on the host
        return np.asarray(as_array_or_ids(x, name))


class _Line(NamedTuple):
    """Sequences laid end to end."""

    first: ArrayLike  # the first sequence as it was given, which tells whether results are tensors
    tokens: AnyArray  # [sum of the lengths, ...]
    lengths: np.ndarray  # [B]


def _end_to_end(sequences: Iterable[ArrayLike]) -> _Line:
    sequences = list(sequences)
    if not sequences:
        raise ValueError("sequences is empty, but a batch needs at least one")
    arrays = {at: _on_host_if_known(sequence, f"sequences[{at}]") for at, sequence in enumerate(sequences)}

    # A bare [] says nothing about the type or the features, so it counts only if there is nothing else.
    typed = {at: x for at, x in arrays.items() if x.shape != (0,)} or arrays
    features = next(iter(typed.values())).shape[1:]
    for at, x in typed.items():
        if x.ndim == 0 or x.shape[1:] != features:
            raise ValueError(
                f"sequences[{at}] has shape {x.shape}, but each needs a length and then {features}"
            )

    lengths = np.array([len(x) for x in arrays.values()])
    tokens: AnyArray
    if is_concrete(arrays):
        dtype = promoted(*{x.dtype for x in typed.values()})
        tokens = np.concatenate([x.astype(dtype) for x in typed.values()])
    else:
        tokens = concatenate(typed.values()).to_array()
    return _Line(sequences[0], tokens, lengths)


def _padded(tokens: AnyArray, lengths: np.ndarray, steps: int, fill: jax.Array | int) -> AnyArray:
    """Spreads tokens that lie end to end over [steps, B, ...]. The result is NumPy's if all is known."""
    step = np.arange(steps)[:, None]
    starts = np.cumsum(lengths) - lengths
    source = starts + step
    real = step < lengths
    if not is_concrete((tokens, fill)):
        return take_rows(jnp.asarray(tokens), jnp.asarray(source), jnp.asarray(real), fill)
    padded = np.full(real.shape + tokens.shape[1:], np.asarray(fill), tokens.dtype)
    padded[real] = tokens[source[real]]
    return padded
