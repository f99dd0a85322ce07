"""The weights of CANN's DynamicRNN operator: one [I + H, 4 H] matrix, input rows first, and one bias."""

from typing import Literal

import jax
import jax.numpy as jnp

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.core.inputs import as_array
from jaxnpu._src.rnn.weights import LSTM_GATES, Params, ParamsLike, architecture_of, key_of

GateOrder = Literal["ifjo", "ijfo"]

# Where each order keeps PyTorch's gates i, f, g and o. CANN's j is PyTorch's g.
_GATE_ORDERS = {"ifjo": (0, 1, 2, 3), "ijfo": (0, 2, 1, 3)}


def _reordered(x: jax.Array, gate_order: GateOrder) -> jax.Array:
    """Takes [..., 4 H] from PyTorch's order to `gate_order`, or back: each permutation is its own inverse."""
    if gate_order not in _GATE_ORDERS:
        raise ValueError(
            f"gate_order must be 'ifjo' (torch_npu) or 'ijfo' (CANN's default), got {gate_order!r}"
        )
    gates = jnp.split(x, LSTM_GATES, axis=-1)
    return jnp.concatenate([gates[at] for at in _GATE_ORDERS[gate_order]], axis=-1)


def to_dynamic_rnn(
    params: ParamsLike, *, gate_order: GateOrder, layer: int = 0, reverse: bool = False
) -> tuple[jax.Array, jax.Array]:
    """The matrix and summed bias of one layer and direction of an LSTM.

    Args:
      params: from `init_lstm` or `from_state_dict`, as arrays or as tensors in any format.
      gate_order: "ifjo", as torch_npu calls the operator, or "ijfo", the operator's default.
      layer: the layer to take.
      reverse: whether to take its backward direction.

    Returns:
      (weight, bias), of shapes [I + H, 4 H] and [4 H].

    Raises:
      ValueError: if there is no such layer, or the LSTM has a projection.

    >>> weight, bias = npu.rnn.to_dynamic_rnn(npu.rnn.init_lstm(jax.random.key(0), 8, 16), gate_order="ifjo")
    >>> weight.shape, bias.shape
    ((24, 64), (64,))
    """
    architecture = architecture_of(params, LSTM_GATES)
    if architecture.proj_size:
        raise ValueError("DynamicRNN has no projection, but params has weight_hr_l0")
    key = key_of("weight_ih", layer, reverse=reverse)
    if key not in params:
        raise ValueError(f"params has no {key}, so there is no such layer or direction")
    own = {name: as_array(value) for name, value in architecture.pick(params, layer, reverse=reverse).items()}
    weight = jnp.concatenate([own["weight_ih"], own["weight_hh"]], axis=1).T
    bias = own["bias_ih"] + own["bias_hh"] if architecture.bias else jnp.zeros_like(weight[0])
    return _reordered(weight, gate_order), _reordered(bias, gate_order)


def from_dynamic_rnn(weight: ArrayLike, bias: ArrayLike | None = None, *, gate_order: GateOrder) -> Params:
    """The parameters of a one-layer LSTM. The bias becomes `bias_ih_l0`, and `bias_hh_l0` is zero.

    Args:
      weight: [I + H, 4 H], with the input rows first.
      bias: [4 H], or None for a layer without.
      gate_order: "ifjo", as torch_npu calls the operator, or "ijfo", the operator's default.

    Returns:
      A dict with PyTorch's keys.

    Raises:
      ValueError: if the shapes do not fit, or the gate order is unknown.

    >>> params = npu.rnn.from_dynamic_rnn(np.float32([[1, 2, 3, 4], [0, 0, 0, 0]]), gate_order="ijfo")
    >>> params["weight_ih_l0"].ravel().tolist()
    [1.0, 3.0, 2.0, 4.0]
    """
    weight = as_array(weight, "weight")
    if not _is_joined_matrix(weight.shape):
        raise ValueError(f"weight must have shape [I + H, 4 H], got {weight.shape}")
    hidden = weight.shape[1] // LSTM_GATES
    matrix = _reordered(weight, gate_order).T
    params = {"weight_ih_l0": matrix[:, :-hidden], "weight_hh_l0": matrix[:, -hidden:]}
    if bias is None:
        return params
    bias = as_array(bias, "bias")
    if bias.shape != weight.shape[1:]:
        raise ValueError(f"bias must have shape {weight.shape[1:]}, got {bias.shape}")
    return params | {"bias_ih_l0": _reordered(bias, gate_order), "bias_hh_l0": jnp.zeros_like(bias)}


def _is_joined_matrix(shape: Shape) -> bool:
    """Whether the shape is [I + H, 4 H] for some I and H of at least 1."""
    if len(shape) != 2:
        return False
    rows, columns = shape
    return columns % LSTM_GATES == 0 and 0 < columns // LSTM_GATES < rows
