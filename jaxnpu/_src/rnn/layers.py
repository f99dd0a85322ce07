"""`lstm`, `gru` and the NPU's own LSTM operator."""

from typing import Any, TypeVar, overload

import jax
import numpy as np

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.core.inputs import as_array
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.rnn.calls import Gradient, check_pair, run_layers
from jaxnpu._src.rnn.cells import Gru, Lstm
from jaxnpu._src.rnn.dropout import as_dropout
from jaxnpu._src.rnn.lengths import as_counts
from jaxnpu._src.rnn.packed import PackedSequence, in_kind_of
from jaxnpu._src.rnn.weights import ParamsLike

LstmState = tuple[ArrayLike, ArrayLike]
_Data = TypeVar("_Data", bound=NpuTensor | jax.Array)


@overload
def lstm(
    params: ParamsLike,
    x: PackedSequence[_Data],
    state: LstmState | None = None,
    *,
    lengths: ArrayLike | None = None,
    batch_first: bool = False,
    dropout: float = 0.0,
    key: jax.Array | None = None,
    gradient: Gradient = "fast",
) -> tuple[PackedSequence[_Data], tuple[_Data, _Data]]: ...
@overload
def lstm(  # type: ignore[overload-overlap]
    params: ParamsLike,
    x: NpuTensor,
    state: LstmState | None = None,
    *,
    lengths: ArrayLike | None = None,
    batch_first: bool = False,
    dropout: float = 0.0,
    key: jax.Array | None = None,
    gradient: Gradient = "fast",
) -> tuple[NpuTensor, tuple[NpuTensor, NpuTensor]]: ...
@overload
def lstm(
    params: ParamsLike,
    x: ArrayLike,
    state: LstmState | None = None,
    *,
    lengths: ArrayLike | None = None,
    batch_first: bool = False,
    dropout: float = 0.0,
    key: jax.Array | None = None,
    gradient: Gradient = "fast",
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]: ...
def lstm(
    params: ParamsLike,
    x: PackedSequence | ArrayLike,
    state: LstmState | None = None,
    *,
    lengths: ArrayLike | None = None,
    batch_first: bool = False,
    dropout: float = 0.0,
    key: jax.Array | None = None,
    gradient: Gradient = "fast",
) -> tuple[Any, tuple[Any, Any]]:
    """`torch.nn.LSTM` as a function.

    Outputs are tensors if the input was one, and zero at padded steps. With float16 or bfloat16
    input, the weights are rounded to that type, sums and gates are float32, and h and c are
    rounded at every step.

    Args:
      params: from `init_lstm` or `from_state_dict`, as arrays or as tensors in any format.
      x: a `PackedSequence`; [T, B, I], or [B, T, I] with `batch_first`; or one sequence [T, I].
      state: (h, c), each [layers * directions, B, size] in the caller's order. Zero by default.
      lengths: of a padded batch, from 0 to T. Each final state is then that of its sequence's last step.
      batch_first: whether a padded batch is [B, T, ...] and not [T, B, ...].
      dropout: the probability of dropping an output of each layer but the last. It needs `key`.
      key: a threefry key, for dropout.
      gradient: "fast" has only reverse-mode derivatives. "plain" works under `jax.jvp` too.

    Returns:
      (y, (h, c)): the outputs, packed or dense as `x` is, and the final state.

    Raises:
      ValueError: if the shapes of `params`, `x` and `state` do not fit, or dropout has no key.
      TypeError: if `x` is not of a floating type with 16 bits or more.

    >>> params = npu.rnn.init_lstm(jax.random.key(0), 2, 16)
    >>> y, (h, c) = npu.rnn.lstm(params, npu.rnn.pack_padded_sequence(jnp.ones((6, 3, 2)), [6, 5, 3]))
    >>> y.data.shape, h.shape
    ((14, 16), (1, 3, 16))
    """
    check_pair(state)
    y, (h, c) = run_layers(
        Lstm,
        params,
        x,
        state,
        lengths=lengths,
        batch_first=batch_first,
        dropout=as_dropout(dropout, key),
        gradient=gradient,
    )
    return y, (h, c)


@overload
def gru(
    params: ParamsLike,
    x: PackedSequence[_Data],
    state: ArrayLike | None = None,
    *,
    lengths: ArrayLike | None = None,
    batch_first: bool = False,
    dropout: float = 0.0,
    key: jax.Array | None = None,
    gradient: Gradient = "fast",
) -> tuple[PackedSequence[_Data], _Data]: ...
@overload
def gru(  # type: ignore[overload-overlap]
    params: ParamsLike,
    x: NpuTensor,
    state: ArrayLike | None = None,
    *,
    lengths: ArrayLike | None = None,
    batch_first: bool = False,
    dropout: float = 0.0,
    key: jax.Array | None = None,
    gradient: Gradient = "fast",
) -> tuple[NpuTensor, NpuTensor]: ...
@overload
def gru(
    params: ParamsLike,
    x: ArrayLike,
    state: ArrayLike | None = None,
    *,
    lengths: ArrayLike | None = None,
    batch_first: bool = False,
    dropout: float = 0.0,
    key: jax.Array | None = None,
    gradient: Gradient = "fast",
) -> tuple[jax.Array, jax.Array]: ...
def gru(
    params: ParamsLike,
    x: PackedSequence | ArrayLike,
    state: ArrayLike | None = None,
    *,
    lengths: ArrayLike | None = None,
    batch_first: bool = False,
    dropout: float = 0.0,
    key: jax.Array | None = None,
    gradient: Gradient = "fast",
) -> tuple[Any, Any]:
    """`torch.nn.GRU` as a function.

    Args:
      params: from `init_gru` or `from_state_dict`, as arrays or as tensors in any format.
      x: a `PackedSequence`; [T, B, I], or [B, T, I] with `batch_first`; or one sequence [T, I].
      state: h, [layers * directions, B, H] in the caller's order. Zero by default.
      lengths: of a padded batch, from 0 to T. Each final state is then that of its sequence's last step.
      batch_first: whether a padded batch is [B, T, ...] and not [T, B, ...].
      dropout: the probability of dropping an output of each layer but the last. It needs `key`.
      key: a threefry key, for dropout.
      gradient: "fast" has only reverse-mode derivatives. "plain" works under `jax.jvp` too.

    Returns:
      (y, h): the outputs, packed or dense as `x` is, and the final state.

    Raises:
      ValueError: if the shapes of `params`, `x` and `state` do not fit, or dropout has no key.
      TypeError: if `x` is not of a floating type with 16 bits or more.

    >>> y, h = npu.rnn.gru(npu.rnn.init_gru(jax.random.key(0), 2, 16, bidirectional=True), jnp.ones((6, 2)))
    >>> y.shape, h.shape
    ((6, 32), (2, 16))
    """
    parts = None if state is None else (state,)
    y, (h,) = run_layers(
        Gru,
        params,
        x,
        parts,
        lengths=lengths,
        batch_first=batch_first,
        dropout=as_dropout(dropout, key),
        gradient=gradient,
    )
    return y, h


@overload
def lstm_kernel(  # type: ignore[overload-overlap]
    params: ParamsLike,
    data: NpuTensor,
    batch_sizes: ArrayLike,
    state: LstmState | None = None,
    *,
    capacity: int | None = None,
    gradient: Gradient = "fast",
) -> tuple[NpuTensor, NpuTensor, NpuTensor]: ...
@overload
def lstm_kernel(
    params: ParamsLike,
    data: ArrayLike,
    batch_sizes: ArrayLike,
    state: LstmState | None = None,
    *,
    capacity: int | None = None,
    gradient: Gradient = "fast",
) -> tuple[jax.Array, jax.Array, jax.Array]: ...
def lstm_kernel(
    params: ParamsLike,
    data: ArrayLike,
    batch_sizes: ArrayLike,
    state: LstmState | None = None,
    *,
    capacity: int | None = None,
    gradient: Gradient = "fast",
) -> tuple[Any, Any, Any]:
    """The NPU's packed LSTM operator, on data of T B rows.

    Where `batch_sizes` lives picks the shape of y (op-plugin merge request 5761): [T, B, D H] if it
    is on the NPU, as an `NpuTensor`, and [T B, D H] otherwise.

    Args:
      params: from `init_lstm` or `from_state_dict`, as arrays or as tensors in any format.
      data: [T B, I], sorted by length, with the padding still in it.
      batch_sizes: how many sequences reach each step.
      state: (h, c), each [layers * directions, B, size]. Zero by default.
      capacity: a bound on the sum of `batch_sizes`, if that is traced.
      gradient: "fast" has only reverse-mode derivatives. "plain" works under `jax.jvp` too.

    Returns:
      (y, h, c): the outputs and the final state.

    Raises:
      ValueError: if `data` does not have T B rows, or the shapes do not fit.

    >>> params, sizes = npu.rnn.init_lstm(jax.random.key(0), 2, 16), [3, 3, 3, 2, 2, 1]
    >>> [npu.rnn.lstm_kernel(params, jnp.ones((18, 2)), s)[0].shape for s in (sizes, npu.tensor(sizes))]
    [(18, 16), (6, 3, 16)]
    """
    packed = _as_npu_batch(data, batch_sizes, capacity)
    packed_y, (h, c) = lstm(params, packed, state, gradient=gradient)
    y = packed_y.data
    if isinstance(batch_sizes, NpuTensor):
        y = y.reshape(len(packed.batch_sizes), len(packed.sorted_indices), -1)
    return in_kind_of(data, y), in_kind_of(data, h), in_kind_of(data, c)


def _as_npu_batch(data: ArrayLike, batch_sizes: ArrayLike, capacity: int | None) -> PackedSequence[jax.Array]:
    """Wraps the operator's data [T B, I] and batch sizes [T] as a batch that is already sorted."""
    sizes = as_counts(batch_sizes, "batch_sizes")
    values = as_array(data, "data")
    if values.ndim != 2:
        raise ValueError(f"data must be [T*B, I], got shape {values.shape}")
    # B comes from the rows, since the first batch size may be traced, and leaves out empty sequences.
    batch = max(1, len(values) // len(sizes))
    if isinstance(sizes, np.ndarray) and sizes[0] > 0:
        batch = max(batch, int(sizes[0]))  # so that an error about too few rows names the right number
        if capacity is None:
            capacity = max(1, int(sizes.sum()))
    return PackedSequence(values, sizes, np.arange(batch), layout="npu", capacity=capacity)
