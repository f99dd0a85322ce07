"""Parameters: a flat dict with PyTorch's keys and shapes, and its checks and conversions."""

import collections
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import ArrayLike, to_numpy
from jaxnpu._src.base.dtypes import DTypeLike, is_float
from jaxnpu._src.base.shapes import Shape, as_int
from jaxnpu._src.core.inputs import as_array, as_dtype

Params = dict[str, jax.Array]
ParamsLike = Mapping[str, ArrayLike]
LSTM_GATES, GRU_GATES = 4, 3
_KEY = re.compile(r"(weight_ih|weight_hh|weight_hr|bias_ih|bias_hh)(?:_l(\d{1,4})(_reverse)?)?")


@dataclass(frozen=True)
class Architecture:
    gates: int
    input_size: int
    hidden_size: int
    layers: int
    directions: int
    bias: bool
    proj_size: int

    @property
    def output_size(self) -> int:
        return self.proj_size or self.hidden_size

    def shapes_of(self, layer: int) -> dict[str, Shape]:
        rows, width = self.gates * self.hidden_size, self.directions * self.output_size
        shapes: dict[str, Shape] = {
            "weight_ih": (rows, width if layer else self.input_size),
            "weight_hh": (rows, self.output_size),
        }
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        return shapes | ({"weight_hr": (self.proj_size, self.hidden_size)} if self.proj_size else {})

    def shapes(self) -> dict[str, Shape]:
        return {
            key_of(name, layer, bool(direction)): shape
            for layer in range(self.layers)
            for direction in range(self.directions)
            for name, shape in self.shapes_of(layer).items()
        }


def key_of(name: str, layer: int, reverse: bool) -> str:
    return f"{name}_l{layer}{'_reverse' * reverse}"


def architecture_of(params: Mapping[str, Any], gates: int | None = None, prefix: str = "") -> Architecture:
    """What the keys and shapes describe. Raises, naming the key, unless they describe it exactly."""
    if not isinstance(params, Mapping):
        raise TypeError(f"params must be a dict such as init_lstm returns, got {type(params).__name__}")
    shapes = {key: tuple(np.shape(value)) for key, value in params.items()}
    matches = [match for key in shapes if (match := _KEY.fullmatch(str(key))) and match[2]]
    for key in ("weight_ih_l0", "weight_hh_l0"):
        if key not in shapes:
            raise ValueError(
                f"{prefix}{key} is missing; the keys are {', '.join(map(str, shapes)) or 'none'}"
            )
    for match in matches:
        if len(shapes[match[0]]) != (1 if "bias" in match[0] else 2):
            raise ValueError(
                f"{prefix}{match[0]} has shape {shapes[match[0]]}, with the wrong number of axes"
            )
    # Most keys decide the size, so that the odd one out is the one that the error names.
    ((rows, _),) = collections.Counter(shapes[m[0]][0] for m in matches if m[1] != "weight_hr").most_common(1)
    projected, state_size = any(match[1] == "weight_hr" for match in matches), shapes["weight_hh_l0"][1]
    found = GRU_GATES if rows == GRU_GATES * state_size and not projected else LSTM_GATES
    if gates and gates != found and (projected or rows == found * state_size):
        raise ValueError(
            f"weight_hh_l0 has shape {shapes['weight_hh_l0']}, so these are the parameters of "
            f"{'a GRU' if found == GRU_GATES else 'an LSTM'}, unless a weight_hr_l0 is missing"
        )
    gates = gates or found
    architecture = Architecture(
        gates,
        input_size=shapes["weight_ih_l0"][1],
        hidden_size=rows // gates,
        layers=1 + max(int(match[2]) for match in matches),
        directions=1 + any(match[3] for match in matches),
        bias=any("bias" in match[1] for match in matches),
        proj_size=state_size if projected else 0,
    )
    expected = architecture.shapes()
    for key in (*expected, *shapes):
        if key not in shapes:
            raise ValueError(f"{prefix}{key} is missing; it should have shape {expected[key]}")
        if key not in expected:
            raise ValueError(
                f"{prefix}{key} is no parameter of this layer; from_state_dict picks those that are"
            )
        if shapes[key] != expected[key]:
            raise ValueError(
                f"{prefix}{key} has shape {shapes[key]}, but the other keys need {expected[key]}"
            )
    return architecture


def _init(
    key: jax.Array,
    gates: int,
    sizes: tuple[int, int, int, int],
    bidirectional: bool,
    bias: bool,
    dtype: DTypeLike,
) -> Params:
    names = ("input_size", "hidden_size", "num_layers", "proj_size")
    inputs, hidden, layers, projected = (
        as_int(size, name, at_least=int(name != "proj_size")) for size, name in zip(sizes, names, strict=True)
    )
    if projected >= hidden:
        raise ValueError(f"proj_size must be below hidden_size, got {projected} and {hidden}")
    if not is_float(dtype := as_dtype(dtype)):
        raise TypeError(f"dtype must be a floating type, got {dtype}")
    shapes = Architecture(
        gates, inputs, hidden, layers, 1 + bool(bidirectional), bool(bias), projected
    ).shapes()
    bound = hidden**-0.5
    return {
        name: jax.random.uniform(subkey, shape, dtype, -bound, bound)
        for subkey, (name, shape) in zip(jax.random.split(key, len(shapes)), shapes.items(), strict=True)
    }


def init_lstm(
    key: jax.Array,
    input_size: int,
    hidden_size: int,
    *,
    num_layers: int = 1,
    bidirectional: bool = False,
    bias: bool = True,
    proj_size: int = 0,
    dtype: DTypeLike = jnp.float32,
) -> Params:
    """Parameters with the keys, shapes and distribution of `torch.nn.LSTM`'s.

    Args:
      key: a JAX random key.
      input_size: the features of a token.
      hidden_size: the features of the state.
      num_layers: how many layers are stacked.
      bidirectional: whether each layer also runs backwards.
      bias: whether there are biases.
      proj_size: the size to which h is projected, or 0 for none.
      dtype: a floating type.

    Returns:
      A dict with PyTorch's keys.

    Raises:
      ValueError: if a size is out of range.
      TypeError: if `dtype` is no floating type.

    >>> params = npu.rnn.init_lstm(jax.random.key(0), 8, 16, bias=False)
    >>> {name: value.shape for name, value in params.items()}
    {'weight_ih_l0': (64, 8), 'weight_hh_l0': (64, 16)}
    """
    return _init(
        key, LSTM_GATES, (input_size, hidden_size, num_layers, proj_size), bidirectional, bias, dtype
    )


def init_gru(
    key: jax.Array,
    input_size: int,
    hidden_size: int,
    *,
    num_layers: int = 1,
    bidirectional: bool = False,
    bias: bool = True,
    dtype: DTypeLike = jnp.float32,
) -> Params:
    """Parameters with the keys, shapes and distribution of `torch.nn.GRU`'s.

    Args:
      key: a JAX random key.
      input_size: the features of a token.
      hidden_size: the features of the state.
      num_layers: how many layers are stacked.
      bidirectional: whether each layer also runs backwards.
      bias: whether there are biases.
      dtype: a floating type.

    Returns:
      A dict with PyTorch's keys.

    Raises:
      ValueError: if a size is out of range.
      TypeError: if `dtype` is no floating type.

    >>> npu.rnn.init_gru(jax.random.key(0), 8, 16)["bias_hh_l0"].shape
    (48,)
    """
    return _init(key, GRU_GATES, (input_size, hidden_size, num_layers, 0), bidirectional, bias, dtype)


def from_state_dict(state_dict: Mapping[str, ArrayLike], prefix: str = "") -> Params:
    """The parameters of the LSTM, GRU, LSTMCell or GRUCell under `prefix` in a state dict.

    The values may be of PyTorch, NumPy, JAX or jaxnpu. Keys of other modules are passed over.

    Args:
      state_dict: arrays by name.
      prefix: what the names of the layer's parameters start with.

    Returns:
      The parameters, as JAX arrays under the keys of `init_lstm` or `init_gru`.

    Raises:
      ValueError: if a parameter is missing or has the wrong shape.

    >>> import torch
    >>> model = torch.nn.ModuleDict({"cell": torch.nn.LSTMCell(8, 16, bias=False)})
    >>> sorted(npu.rnn.from_state_dict(model.state_dict(), "cell."))
    ['weight_hh_l0', 'weight_ih_l0']
    """
    if not isinstance(state_dict, Mapping):
        raise TypeError(
            f"state_dict must be a dict, such as module.state_dict(), got {type(state_dict).__name__}"
        )
    params = {}
    for key, value in state_dict.items():
        if key.startswith(prefix) and (match := _KEY.fullmatch(key[len(prefix) :].lstrip("."))):
            params[key_of(match[1], int(match[2] or 0), bool(match[3]))] = as_array(value, key)
    if not params:
        prefixes = sorted({key[: key.index("weight_hh")] for key in state_dict if "weight_hh" in key})
        raise ValueError(
            f"{prefix}weight_ih_l0 is missing; the prefixes that hold recurrent weights are {prefixes}"
        )
    architecture_of(params, prefix=prefix)
    return params


def to_state_dict(params: ParamsLike) -> dict[str, np.ndarray]:
    """The parameters as NumPy arrays, in the order of PyTorch's state dict.

    Args:
      params: from `init_lstm`, `init_gru` or `from_state_dict`, as arrays or as tensors in any format.

    Returns:
      Copies, by name.

    Raises:
      ValueError: if a parameter is missing or has the wrong shape.

    >>> list(npu.rnn.to_state_dict(npu.rnn.init_gru(jax.random.key(0), 8, 16)))
    ['weight_ih_l0', 'weight_hh_l0', 'bias_ih_l0', 'bias_hh_l0']
    """
    return {key: np.array(to_numpy(params[key])) for key in architecture_of(params).shapes()}
