"""Recurrent layers and cells, run by `npu.rnn` on padded shapes (see `padded.py`).

This file imports JAX, so the table loads it when a layer first runs. A layer is run with the true lengths, by
which the added steps are idle and the added sequences empty. A packed batch is run the same way, since on an
NPU it is only a flattened padded one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import Tensor

from jaxnpu._src.rnn import layers, steps
from jaxnpu._src.rnn.lengths import check_batch_sizes
from jaxnpu._src.rnn.weights import Architecture
from jaxnpu._src.torch_device import packing, padded
from jaxnpu._src.torch_device.devices import is_npu
from jaxnpu._src.torch_device.fallback import check_on_device
from jaxnpu._src.torch_device.padded import Axes
from jaxnpu._src.torch_device.record import warn


class _Options(NamedTuple):
    """The last arguments of PyTorch's recurrent operators."""

    has_biases: bool
    layers: int
    dropout: float
    train: bool
    bidirectional: bool
    batch_first: bool = False


@dataclass(frozen=True)
class _Layers:
    """From the lengths, x, the parts of the state and the parameters, to y and the parts of the final state.

    Attributes:
      name: "lstm" or "gru".
      keys: the names of the parameters.
      batch_first: whether x and y are.
    """

    name: str
    keys: tuple[str, ...]
    batch_first: bool

    def __call__(self, lengths: jax.Array, x: jax.Array, *rest: jax.Array) -> tuple[jax.Array, ...]:
        state = rest[: -len(self.keys)]
        params = dict(zip(self.keys, rest[len(state) :], strict=True))
        if self.name == "gru":
            return layers.gru(params, x, state[0], lengths=lengths, batch_first=self.batch_first)
        h, c = state
        y, final = layers.lstm(params, x, (h, c), lengths=lengths, batch_first=self.batch_first)
        return y, *final


def _run(
    name: str,
    x: Tensor,
    state: Sequence[Tensor],
    params: Sequence[Tensor],
    options: _Options,
    sizes: list[int] | None = None,
) -> tuple[Tensor, ...]:
    """The outputs and each part of the final state. With batch `sizes`, the input is packed."""
    check_on_device(name, (x, *state, *params))
    directions = 2 if options.bidirectional else 1
    keys = tuple(Architecture(0, 0, 0, options.layers, directions, options.has_biases, 0).shapes())
    if len(keys) != len(params):
        raise NotImplementedError("an NPU's LSTM has no proj_size")
    if options.dropout and options.train and options.layers > 1:
        warn(f"an NPU's {name.upper()} ignores dropout")

    shape = tuple(x.shape)
    if len(shape) != (3 if sizes is None else 2) or 0 in shape:
        raise RuntimeError(f"{name} takes [T, B, I] or packed [T*B, I], not empty; got shape {shape}")
    if sizes is not None:
        axes = Axes.PACKED
        step_count = len(sizes)
        lengths = packing.lengths_of(sizes)
    elif options.batch_first:
        axes = Axes.BATCH_AND_STEPS
        step_count = shape[1]
        lengths = [step_count] * shape[0]
    else:
        axes = Axes.STEPS_AND_BATCH
        step_count = shape[0]
        lengths = [step_count] * shape[1]
    for part in state:
        if part.dim() != 3 or part.shape[1] != len(lengths):
            raise RuntimeError(
                f"the state of {len(lengths)} sequences must be [layers * directions, {len(lengths)}, H], "
                f"got shape {tuple(part.shape)}"
            )

    result_axes = (axes, *[Axes.BATCH] * len(state))
    call = padded.Call(
        _Layers(name, keys, options.batch_first),
        padded.Sizes(step_count, len(lengths)),
        input_axes=(Axes.LENGTHS, *result_axes, *[Axes.NEITHER] * len(params)),
        result_axes=result_axes,
    )
    return call.run(torch.tensor(lengths, dtype=torch.int32, device="cpu"), x, *state, *params)


def gru(x: Tensor, h: Tensor, params: Sequence[Tensor], *options: Any) -> tuple[Tensor, ...]:
    return _run("gru", x, [h], params, _Options(*options))


def lstm(x: Tensor, state: Sequence[Tensor], params: Sequence[Tensor], *options: Any) -> tuple[Tensor, ...]:
    return _run("lstm", x, state, params, _Options(*options))


def packed_lstm(
    data: Tensor, batch_sizes: Tensor, state: Sequence[Tensor], params: Sequence[Tensor], *rest: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """As in `npu.rnn.lstm_kernel`, the outputs are [T, B, ...] if `batch_sizes` is on the device."""
    options = _Options(*rest)
    sizes = packing.checked_sizes(data, batch_sizes)
    check_batch_sizes(np.array(sizes), sizes[0], None)
    if options.layers > 2:
        warn("an NPU's packed LSTM is undefined for more than two layers; these are the CPU's values")
    y, h, c = _run("lstm", data, state, params, options, sizes)
    if is_npu(batch_sizes):
        y = y.view(len(sizes), sizes[0], -1).clone()
    return y, h, c


@dataclass(frozen=True)
class _Cell:
    """From x, the parts of the state and the parameters, to the parts of the next state.

    Attributes:
      name: "lstm_cell" or "gru_cell".
      keys: the names of the parameters.
    """

    name: str
    keys: tuple[str, ...]

    def __call__(self, x: jax.Array, *rest: jax.Array) -> tuple[jax.Array, ...]:
        state = rest[: -len(self.keys)]
        params = dict(zip(self.keys, rest[len(state) :], strict=True))
        # PyTorch's operators take either bias without the other.
        for given, other in (("bias_ih", "bias_hh"), ("bias_hh", "bias_ih")):
            if given in params and other not in params:
                params[other] = jnp.zeros_like(params[given])
        if self.name == "gru_cell":
            return (steps.gru_cell(params, x, state[0]),)
        h, c = state
        return steps.lstm_cell(params, x, (h, c))


def _run_cell(
    name: str, x: Tensor, state: Sequence[Tensor], params: Sequence[Tensor | None]
) -> tuple[Tensor, ...]:
    """The parts of the next state. `params` are two weights, and up to two biases."""
    named = zip(("weight_ih", "weight_hh", "bias_ih", "bias_hh"), params, strict=False)
    given = {key: param for key, param in named if param is not None}
    check_on_device(name, (x, *state, *given.values()))
    result_axes = (Axes.BATCH,) * len(state)
    call = padded.Call(
        _Cell(name, tuple(given)),
        padded.Sizes.of(x, Axes.BATCH),
        input_axes=(Axes.BATCH, *result_axes, *[Axes.NEITHER] * len(given)),
        result_axes=result_axes,
    )
    return call.run(x, *state, *given.values())


def lstm_cell(x: Tensor, state: Sequence[Tensor], *params: Tensor | None) -> tuple[Tensor, ...]:
    return _run_cell("lstm_cell", x, state, params)


def gru_cell(x: Tensor, h: Tensor, *params: Tensor | None) -> Tensor:
    (next_h,) = _run_cell("gru_cell", x, [h], params)
    return next_h
