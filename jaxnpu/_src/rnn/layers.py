"""`lstm`, `gru` and the NPU's own LSTM operator: their arguments checked, and their results shaped."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from jaxnpu._src.core.arrays import as_array, is_concrete
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.layout.shapes import Shape
from jaxnpu._src.random.draws import check_rule
from jaxnpu._src.random.threefry import key_words
from jaxnpu._src.rnn.cells import Cell, Gru, Lstm, State
from jaxnpu._src.rnn.lengths import as_counts
from jaxnpu._src.rnn.network import Dropout, Network, run_dense, run_packed
from jaxnpu._src.rnn.packed import PackedSequence, as_packed, checked_rows, like, with_data
from jaxnpu._src.rnn.weights import Params, architecture_of


def lstm(
    params: Params,
    x: Any,
    state: tuple[Any, Any] | None = None,
    *,
    batch_first: bool = False,
    dropout: float = 0.0,
    key: jax.Array | None = None,
    gradient: str = "fast",
) -> tuple[Any, tuple[Any, Any]]:
    """`torch.nn.LSTM` as a function. Returns (y, (h, c)), where y is packed or dense as `x` is.

    Outputs are tensors if the input was one, and zero at padded steps. With float16 or bfloat16
    input, the weights are rounded to that type, sums and gates are float32, and h and c are
    rounded at every step.

    Args:
      params: from `init_lstm` or `from_state_dict`, as arrays or as tensors in any format.
      x: a `PackedSequence`; [T, B, I], or [B, T, I] with `batch_first`; or one sequence [T, I].
      state: (h, c), each [layers * directions, B, size] in the caller's order. Zero by default.
      dropout: the probability of dropping an output of each layer but the last. It needs `key`.
      gradient: "fast" has only reverse-mode derivatives. "plain" works under `jax.jvp` too.

    >>> params = npu.rnn.init_lstm(jax.random.key(0), 2, 16)
    >>> y, (h, c) = npu.rnn.lstm(params, npu.rnn.pack_padded_sequence(jnp.ones((6, 3, 2)), [6, 5, 3]))
    >>> y.data.shape, h.shape
    ((14, 16), (1, 3, 16))
    """
    if state is not None and not (isinstance(state, tuple | list) and len(state) == 2):
        raise TypeError(f"state must be a pair (h, c), got a {type(state).__name__}")
    y, (h, c) = _run(Lstm, params, x, state, batch_first, _dropout(dropout, key), gradient)
    return y, (h, c)


def gru(
    params: Params,
    x: Any,
    state: Any = None,
    *,
    batch_first: bool = False,
    dropout: float = 0.0,
    key: jax.Array | None = None,
    gradient: str = "fast",
) -> tuple[Any, Any]:
    """`torch.nn.GRU` as a function. Returns (y, h). The arguments are those of `lstm`, with h for a state.

    >>> y, h = npu.rnn.gru(npu.rnn.init_gru(jax.random.key(0), 2, 16, bidirectional=True), jnp.ones((6, 2)))
    >>> y.shape, h.shape
    ((6, 32), (2, 16))
    """
    y, (h,) = _run(
        Gru, params, x, None if state is None else (state,), batch_first, _dropout(dropout, key), gradient
    )
    return y, h


def lstm_kernel(
    params: Params,
    data: Any,
    batch_sizes: Any,
    state: tuple[Any, Any] | None = None,
    *,
    capacity: int | None = None,
    gradient: str = "fast",
) -> tuple[Any, Any, Any]:
    """The NPU's packed LSTM operator, on data of T B rows. Returns (y, h, c).

    Where `batch_sizes` lives picks the shape of y (op-plugin merge request 5761): [T, B, D H] if it
    is on the NPU, as an `NpuTensor`, and [T B, D H] otherwise. `capacity` bounds its sum if it is traced.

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
    y = y.data.reshape(steps, batch, -1) if isinstance(batch_sizes, NpuTensor) else y.data
    return like(data, y), like(data, h), like(data, c)


def _dropout(p: Any, key: Any) -> Dropout:
    check_rule(lambda p: (p >= 0) & (p <= 1), "dropout must lie in [0, 1]", p)
    if is_concrete(p) and p == 0:
        return None
    if key is None:
        raise ValueError(f"dropout={p} needs a key; to evaluate, leave dropout at 0")
    return key_words(key), as_array(p, "dropout", np.float32)


def _run(
    kind: type[Cell], params: Params, x: Any, state: Any, batch_first: bool, dropout: Dropout, gradient: str
) -> tuple[Any, tuple[Any, ...]]:
    if gradient not in ("fast", "plain"):
        raise ValueError(f"gradient must be 'fast' or 'plain', got {gradient!r}")
    x = as_packed(x) if hasattr(x, "batch_sizes") else x
    architecture, source = architecture_of(params, kind.gates), x.data if isinstance(x, PackedSequence) else x
    params, values = {key: as_array(value, key) for key, value in params.items()}, as_array(source)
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
        rows = checked_rows(x)
        start = _initial(net, state, (rows.batch,))
        y, final = run_packed(net, rows, params, values, x.batch_sizes, x.sorted_indices, start, dropout)
        return with_data(x, like(source, y)), tuple(like(source, part) for part in final)
    if values.ndim == 2:
        start = tuple(part[:, None] for part in _initial(net, state, ()))
        y, final = jax.tree.map(lambda a: a[:, 0], _dense(net, params, values[:, None], start, dropout))
    else:
        values = values.swapaxes(0, 1) if batch_first else values
        y, final = _dense(net, params, values, _initial(net, state, values.shape[1:2]), dropout)
        y = y.swapaxes(0, 1) if batch_first else y
    return like(x, y), tuple(like(x, part) for part in final)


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


def _initial(net: Network, state: Any, batch: Shape) -> State:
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
