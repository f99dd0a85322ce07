"""Parameters: a flat dict with PyTorch's keys and shapes, and its checks and conversions."""

import collections
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import ArrayLike, to_numpy
from jaxnpu._src.base.dtypes import DTypeLike, is_float
from jaxnpu._src.base.shapes import Shape, as_int
from jaxnpu._src.core.inputs import as_array, as_dtype

Params = dict[str, jax.Array]
ParamsLike = Mapping[str, ArrayLike]
_Value = TypeVar("_Value")

LSTM_GATES = 4
GRU_GATES = 3


class _Key(NamedTuple):
    """The parts of a key such as "weight_ih_l1_reverse"."""

    name: str
    layer: int | None  # None in the keys of PyTorch's cells, which are bare names
    reverse: bool


_KEY = re.compile(r"(weight_ih|weight_hh|weight_hr|bias_ih|bias_hh)(?:_l(\d{1,4})(_reverse)?)?")


def _parse_key(key: str) -> _Key | None:
    """Returns None if the key is not that of a recurrent parameter."""
    match = _KEY.fullmatch(key)
    if match is None:
        return None
    name, layer, suffix = match.groups()
    return _Key(name, None if layer is None else int(layer), reverse=suffix is not None)


def key_of(name: str, layer: int = 0, *, reverse: bool = False) -> str:
    suffix = "_reverse" if reverse else ""
    return f"{name}_l{layer}{suffix}"


@dataclass(frozen=True)
class Architecture:
    """The sizes of a stack of layers, which fix the keys and the shapes of its parameters.

    Attributes:
      gates: `LSTM_GATES` or `GRU_GATES`.
      input_size: I, the features of a token that enters the first layer.
      hidden_size: H, the features of each gate.
      layers: L, how many layers are stacked.
      directions: D, which is 2 if each layer also runs backwards, and otherwise 1.
      bias: whether there are biases.
      proj_size: the size to which an LSTM projects h, or 0 for none.
    """

    gates: int
    input_size: int
    hidden_size: int
    layers: int
    directions: int
    bias: bool
    proj_size: int

    @property
    def output_size(self) -> int:
        """The features of h."""
        return self.proj_size or self.hidden_size

    @property
    def reverse_flags(self) -> tuple[bool, ...]:
        """For each direction, whether it runs backwards."""
        return (False, True)[: self.directions]

    def shapes_of(self, layer: int) -> dict[str, Shape]:
        """Returns the shapes of one layer's parameters in either direction, by their bare names."""
        rows = self.gates * self.hidden_size
        inputs = self.input_size if layer == 0 else self.directions * self.output_size
        shapes: dict[str, Shape] = {"weight_ih": (rows, inputs), "weight_hh": (rows, self.output_size)}
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if self.proj_size:
            shapes["weight_hr"] = (self.proj_size, self.hidden_size)
        return shapes

    def shapes(self) -> dict[str, Shape]:
        """Returns the shapes of all parameters by their keys, in PyTorch's order."""
        return {
            key_of(name, layer, reverse=reverse): shape
            for layer in range(self.layers)
            for reverse in self.reverse_flags
            for name, shape in self.shapes_of(layer).items()
        }

    def pick(self, params: Mapping[str, _Value], layer: int, *, reverse: bool) -> dict[str, _Value]:
        """Returns the parameters of one layer and direction, by their bare names."""
        return {name: params[key_of(name, layer, reverse=reverse)] for name in self.shapes_of(layer)}


def architecture_of(params: Mapping[str, Any], gates: int | None = None, prefix: str = "") -> Architecture:
    """Reads the architecture from the keys and shapes, and raises unless they match it exactly.

    Args:
      params: anything with a shape, by key.
      gates: those of the cell that the caller will run, or None to take either kind.
      prefix: what an error puts before the key that it names.
    """
    if not isinstance(params, Mapping):
        raise TypeError(f"params must be a dict such as init_lstm returns, got {type(params).__name__}")
    shapes = {key: tuple(np.shape(value)) for key, value in params.items()}
    for key in ("weight_ih_l0", "weight_hh_l0"):
        if key not in shapes:
            listed = ", ".join(map(str, shapes)) or "none"
            raise ValueError(f"{prefix}{key} is missing; the keys are {listed}")
    architecture = _likeliest_architecture(shapes, gates, prefix)
    _check_shapes(shapes, architecture.shapes(), prefix)
    return architecture


def _likeliest_architecture(shapes: dict[str, Shape], gates: int | None, prefix: str) -> Architecture:
    """Works out what the parameters were meant to be, even if some are missing or misshapen."""
    keys: list[_Key] = []
    last_layer = 0
    votes_for_rows: collections.Counter[int] = collections.Counter()
    for text, shape in shapes.items():
        key = _parse_key(str(text))
        if key is None or key.layer is None:
            continue
        if len(shape) != (1 if key.name.startswith("bias") else 2):
            raise ValueError(f"{prefix}{text} has shape {shape}, with the wrong number of axes")
        keys.append(key)
        last_layer = max(last_layer, key.layer)
        if key.name != "weight_hr":  # all the others have gates H rows
            votes_for_rows[shape[0]] += 1

    # The majority decides, so that the odd one out is the one that the error names.
    [(rows, _)] = votes_for_rows.most_common(1)
    is_projected = any(key.name == "weight_hr" for key in keys)
    gates = _gate_count(rows, shapes["weight_hh_l0"], wanted=gates, is_projected=is_projected)
    return Architecture(
        gates,
        input_size=shapes["weight_ih_l0"][1],
        hidden_size=rows // gates,
        layers=last_layer + 1,
        directions=2 if any(key.reverse for key in keys) else 1,
        bias=any(key.name.startswith("bias") for key in keys),
        proj_size=shapes["weight_hh_l0"][1] if is_projected else 0,
    )


def _gate_count(rows: int, weight_hh: Shape, *, wanted: int | None, is_projected: bool) -> int:
    """Tells an LSTM from a GRU by its weights' `rows`, and raises if it is clearly not the `wanted` kind."""
    output_size = weight_hh[1]
    is_gru = rows == GRU_GATES * output_size and not is_projected
    found = GRU_GATES if is_gru else LSTM_GATES
    if wanted is None:
        return found
    is_clear = is_projected or rows == found * output_size
    if is_clear and found != wanted:
        raise ValueError(
            f"weight_hh_l0 has shape {weight_hh}, so these are the parameters of "
            f"{'a GRU' if is_gru else 'an LSTM'}, unless a weight_hr_l0 is missing"
        )
    return wanted


def _check_shapes(shapes: dict[str, Shape], expected: dict[str, Shape], prefix: str) -> None:
    for key, shape in expected.items():
        if key not in shapes:
            raise ValueError(f"{prefix}{key} is missing; it should have shape {shape}")
        if shapes[key] != shape:
            raise ValueError(f"{prefix}{key} has shape {shapes[key]}, but the other keys need {shape}")
    for key in shapes:
        if key not in expected:
            raise ValueError(
                f"{prefix}{key} is no parameter of this layer; from_state_dict picks those that are"
            )


def _checked_architecture(
    gates: int,
    input_size: int,
    hidden_size: int,
    *,
    num_layers: int,
    bidirectional: bool,
    bias: bool,
    proj_size: int = 0,
) -> Architecture:
    """Builds an architecture from a user's arguments."""
    architecture = Architecture(
        gates,
        input_size=as_int(input_size, "input_size", at_least=1),
        hidden_size=as_int(hidden_size, "hidden_size", at_least=1),
        layers=as_int(num_layers, "num_layers", at_least=1),
        directions=2 if bidirectional else 1,
        bias=bool(bias),
        proj_size=as_int(proj_size, "proj_size", at_least=0),
    )
    if architecture.proj_size >= architecture.hidden_size:
        raise ValueError(
            "proj_size must be below hidden_size, "
            f"got {architecture.proj_size} and {architecture.hidden_size}"
        )
    return architecture


def _draw(key: jax.Array, architecture: Architecture, dtype: DTypeLike) -> Params:
    """Draws every parameter uniformly from within 1 / sqrt(H) of zero, as PyTorch does."""
    dtype = as_dtype(dtype)
    if not is_float(dtype):
        raise TypeError(f"dtype must be a floating type, got {dtype}")
    shapes = architecture.shapes()
    bound = architecture.hidden_size**-0.5
    subkeys = jax.random.split(key, len(shapes))
    return {
        name: jax.random.uniform(subkey, shape, dtype, -bound, bound)
        for subkey, (name, shape) in zip(subkeys, shapes.items(), strict=True)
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
    architecture = _checked_architecture(
        LSTM_GATES,
        input_size,
        hidden_size,
        num_layers=num_layers,
        bidirectional=bidirectional,
        bias=bias,
        proj_size=proj_size,
    )
    return _draw(key, architecture, dtype)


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
    architecture = _checked_architecture(
        GRU_GATES, input_size, hidden_size, num_layers=num_layers, bidirectional=bidirectional, bias=bias
    )
    return _draw(key, architecture, dtype)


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
        if not key.startswith(prefix):
            continue
        parts = _parse_key(key.removeprefix(prefix).lstrip("."))
        if parts is not None:
            params[key_of(parts.name, parts.layer or 0, reverse=parts.reverse)] = as_array(value, key)
    if not params:
        prefixes = sorted({key[: key.index("weight_hh")] for key in state_dict if "weight_hh" in key})
        raise ValueError(
            f"{prefix}weight_ih_l0 is missing; the prefixes that hold recurrent weights are {prefixes}"
        )
    architecture_of(params, prefix=prefix)  # only for its checks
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
