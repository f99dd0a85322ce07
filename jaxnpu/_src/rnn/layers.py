"""`lstm`, `gru` and the NPU's own LSTM operator: their arguments checked, and their results shaped."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, TypeVar, get_args, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.core.inputs import as_array, is_concrete
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.random.draws import check_rule
from jaxnpu._src.random.threefry.keys import key_words
from jaxnpu._src.rnn.cells import Cell, Gru, Lstm, State
from jaxnpu._src.rnn.lengths import as_counts
from jaxnpu._src.rnn.network import Dropout, Network, run_dense, run_packed
from jaxnpu._src.rnn.packed import PackedSequence, as_packed, in_kind_of, packed_shape, with_data
from jaxnpu._src.rnn.weights import Params, ParamsLike, architecture_of

Gradient = Literal["fast", "plain"]
LstmState = tuple[ArrayLike, ArrayLike]
_Data = TypeVar("_Data", bound=NpuTensor | jax.Array)


@overload
def lstm(
    params: ParamsLike,
    x: PackedSequence[_Data],
    state: LstmState | None = None,
    *,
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
    if state is not None and not (isinstance(state, tuple | list) and len(state) == 2):
        raise TypeError(f"state must be a pair (h, c), got a {type(state).__name__}")
    y, (h, c) = _run(Lstm, params, x, state, batch_first, _dropout(dropout, key), gradient)
    return y, (h, c)


@overload
def gru(
    params: ParamsLike,
    x: PackedSequence[_Data],
    state: ArrayLike | None = None,
    *,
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
    batch_first: bool = False,
    dropout: float = 0.0,
    key: jax.Array | None = None,
    gradient: Gradient = "fast",
) -> tuple[Any, Any]:
    """`torch.nn.GRU` as a function.

    Args:
      params: from `init_lstm`, `init_gru` or `from_state_dict`, as arrays or as tensors in any format.
      x: a `PackedSequence`; [T, B, I], or [B, T, I] with `batch_first`; or one sequence [T, I].
      state: h, [layers * directions, B, H] in the caller's order. Zero by default.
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
    y, (h,) = _run(
        Gru, params, x, None if state is None else (state,), batch_first, _dropout(dropout, key), gradient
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
      params: from `init_lstm`, `init_gru` or `from_state_dict`, as arrays or as tensors in any format.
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
    sizes, values = as_counts(batch_sizes, "batch_sizes"), as_array(data, "data")
    if values.ndim != 2:
        raise ValueError(f"data must be [T*B, I], got shape {values.shape}")
    steps, batch = len(sizes), max(1, len(values) // len(sizes))
    if isinstance(sizes, np.ndarray) and sizes[0] > 0:
        batch, capacity = int(sizes[0]), max(1, int(sizes.sum())) if capacity is None else capacity
    packed = PackedSequence(values, sizes, np.arange(batch), layout="npu", capacity=capacity)
    y, (h, c) = lstm(params, packed, state, gradient=gradient)
    rows = y.data.reshape(steps, batch, -1) if isinstance(batch_sizes, NpuTensor) else y.data
    return in_kind_of(data, rows), in_kind_of(data, h), in_kind_of(data, c)


def _dropout(p: float, key: jax.Array | None) -> Dropout:
    check_rule(lambda p: (p >= 0) & (p <= 1), "dropout must lie in [0, 1]", p)
    if is_concrete(p) and p == 0:
        return None
    if key is None:
        raise ValueError(f"dropout={p} needs a key; to evaluate, leave dropout at 0")
    return key_words(key), as_array(p, "dropout", np.float32)


def _run(
    kind: type[Cell],
    given: ParamsLike,
    x: Any,
    state: Sequence[ArrayLike] | None,
    batch_first: bool,
    dropout: Dropout,
    gradient: Gradient,
) -> tuple[Any, tuple[Any, ...]]:
    if gradient not in get_args(Gradient):
        raise ValueError(f"gradient must be 'fast' or 'plain', got {gradient!r}")
    x = as_packed(x) if hasattr(x, "batch_sizes") else x
    architecture, source = architecture_of(given, kind.gates), x.data if isinstance(x, PackedSequence) else x
    params, values = {key: as_array(value, key) for key, value in given.items()}, as_array(source)
    if values.dtype.name not in ("float16", "bfloat16", "float32", "float64"):
        raise TypeError(f"x must be float16, bfloat16, float32 or float64, got {values.dtype}")
    ranks, shapes = ((2,), "packed data [rows, I]") if source is not x else ((2, 3), "[T, B, I] or [T, I]")
    if values.ndim not in ranks or values.shape[-1] != architecture.input_size or 0 in values.shape:
        raise ValueError(
            f"x must be {shapes}, not empty, with the I = {architecture.input_size} features that "
            f"weight_ih_l0 takes; got shape {values.shape}"
        )
    net = Network(kind(values.dtype), architecture, gradient == "fast")
    if isinstance(x, PackedSequence):
        rows = packed_shape(x)
        start = _initial(net, state, (rows.batch,))
        y, final = run_packed(net, rows, params, values, x.batch_sizes, x.sorted_indices, start, dropout)
        return with_data(x, in_kind_of(source, y)), tuple(in_kind_of(source, part) for part in final)
    if values.ndim == 2:
        start = tuple(part[:, None] for part in _initial(net, state, ()))
        y, final = jax.tree.map(lambda a: a[:, 0], _dense(net, params, values[:, None], start, dropout))
    else:
        values = values.swapaxes(0, 1) if batch_first else values
        y, final = _dense(net, params, values, _initial(net, state, values.shape[1:2]), dropout)
        y = y.swapaxes(0, 1) if batch_first else y
    return in_kind_of(x, y), tuple(in_kind_of(x, part) for part in final)


def _dense(
    net: Network, params: Params, x: jax.Array, state: State, dropout: Dropout
) -> tuple[jax.Array, State]:
    """On an explicit mesh, the results are sharded by batch as `x` is, and XLA arranges the rest."""
    sharding = jax.typeof(x).sharding
    if not sharding.mesh.explicit_axes:
        return run_dense(net, params, x, state, dropout)
    by_batch = PartitionSpec(None, sharding.spec[1], None)
    run = jax.sharding.auto_axes(
        functools.partial(run_dense, net), out_sharding=(by_batch, (by_batch,) * len(state))
    )
    return run(params, x, state, dropout)


def _initial(net: Network, state: Sequence[ArrayLike] | None, batch: Shape) -> State:
    architecture = net.architecture
    sizes = {"h": architecture.output_size} | (
        {"c": architecture.hidden_size} if isinstance(net.cell, Lstm) else {}
    )
    shapes = {
        name: (architecture.layers * architecture.directions, *batch, size) for name, size in sizes.items()
    }
    if state is None:
        return tuple(jnp.zeros(shape, net.cell.dtype) for shape in shapes.values())
    parts = tuple(as_array(part, f"state {name}") for part, name in zip(state, shapes, strict=True))
    for part, (name, shape) in zip(parts, shapes.items(), strict=True):
        if part.shape != shape:
            raise ValueError(
                f"state {name} must have shape {shape}, layers * directions first; got {part.shape}"
            )
    return parts
