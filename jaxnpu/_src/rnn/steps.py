"""One step of an LSTM or a GRU, for loops that users write themselves, such as a decoder's."""

import functools
from collections.abc import Mapping
from typing import Any, overload

import jax

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.core.inputs import as_array
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.rnn.calls import StateLike, as_state, check_input_type, check_pair
from jaxnpu._src.rnn.cells import Cell, Gru, Lstm, State, Weights
from jaxnpu._src.rnn.layers import LstmState
from jaxnpu._src.rnn.network import Network
from jaxnpu._src.rnn.packed import in_kind_of
from jaxnpu._src.rnn.weights import ParamsLike, architecture_of, key_of


@overload
def lstm_cell(  # type: ignore[overload-overlap]
    params: ParamsLike, x: NpuTensor, state: LstmState | None = None
) -> tuple[NpuTensor, NpuTensor]: ...
@overload
def lstm_cell(
    params: ParamsLike, x: ArrayLike, state: LstmState | None = None
) -> tuple[jax.Array, jax.Array]: ...
def lstm_cell(params: ParamsLike, x: ArrayLike, state: LstmState | None = None) -> tuple[Any, Any]:
    """`torch.nn.LSTMCell` as a function. It rounds 16-bit types as `lstm` does.

    Args:
      params: of one layer and one direction, under the keys of `init_lstm` or of PyTorch's cell.
      x: [B, I], or [I].
      state: (h, c), each [B, H] or [H]. Zero by default.

    Returns:
      The next (h, c): tensors if `x` is one.

    Raises:
      ValueError: if the shapes do not fit, or `params` has several layers or directions.
      TypeError: if `x` is not of a floating type with 16 bits or more.

    >>> h, c = npu.rnn.lstm_cell(npu.rnn.init_lstm(jax.random.key(0), 2, 16), jnp.ones((3, 2)))
    >>> h.shape
    (3, 16)
    """
    check_pair(state)
    h, c = _run_cell(Lstm, params, x, state)
    return h, c


@overload
def gru_cell(params: ParamsLike, x: NpuTensor, state: ArrayLike | None = None) -> NpuTensor: ...  # type: ignore[overload-overlap]
@overload
def gru_cell(params: ParamsLike, x: ArrayLike, state: ArrayLike | None = None) -> jax.Array: ...
def gru_cell(params: ParamsLike, x: ArrayLike, state: ArrayLike | None = None) -> Any:
    """`torch.nn.GRUCell` as a function.

    Args:
      params: of one layer and one direction, under the keys of `init_gru` or of PyTorch's cell.
      x: [B, I], or [I].
      state: h, [B, H] or [H]. Zero by default.

    Returns:
      The next h: a tensor if `x` is one.

    Raises:
      ValueError: if the shapes do not fit, or `params` has several layers or directions.
      TypeError: if `x` is not of a floating type with 16 bits or more.

    >>> npu.rnn.gru_cell(npu.rnn.init_gru(jax.random.key(0), 2, 16), jnp.ones(2)).shape
    (16,)
    """
    (h,) = _run_cell(Gru, params, x, None if state is None else (state,))
    return h


def _run_cell(
    kind: type[Cell], params: ParamsLike, x: ArrayLike, state: StateLike
) -> list[NpuTensor | jax.Array]:
    """Does the work of `lstm_cell` and `gru_cell`, and returns the parts of the next state."""
    if isinstance(params, Mapping) and "weight_ih" in params:  # the keys of PyTorch's cells name no layer
        params = {key_of(name): value for name, value in params.items()}
    architecture = architecture_of(params, kind.gates)
    values = as_array(x)
    if architecture.layers * architecture.directions > 1:
        raise ValueError(f"a cell has one layer and one direction; call {kind.name} for these params")
    check_input_type(values)
    if values.ndim not in (1, 2) or values.shape[-1] != architecture.input_size:
        raise ValueError(f"x must be [B, I] or [I], with I = {architecture.input_size}; got {values.shape}")

    net = Network(kind(values.dtype), architecture, fast_gradient=False)
    own = architecture.pick(params, layer=0, reverse=False)
    weights = {name: as_array(value, name) for name, value in own.items()}
    next_state = _step(net, weights, values, as_state(net, state, values.shape[:-1]))
    return [in_kind_of(x, part) for part in next_state]


@functools.partial(jax.jit, static_argnums=0)
@jax.named_scope("npu.rnn.cell")
def _step(net: Network, weights: Weights, x: jax.Array, state: State) -> State:
    """Advances a state of [..., H] by the inputs [..., I], and rounds as a layer does."""
    weights, x, state = jax.tree.map(net.cell.widened, (weights, x, state))
    next_state = net.cell.step(x, state, net.cell.prepare(weights))
    return tuple(part.astype(net.cell.dtype) for part in next_state)
