"""Recurrent layers, run by `npu.rnn`. This file imports JAX, so the table loads it when a layer first runs.

Batches seldom share a shape. So each is padded to one of a few numbers of steps and of sequences, and is run
with its true lengths, by which the added sequences are empty. A packed batch is run the same way, since on an
NPU it is only a flattened padded one.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from torch import Tensor

from jaxnpu._src.base.arrays import to_numpy, to_torch
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.rnn import layers
from jaxnpu._src.rnn.lengths import check_batch_sizes
from jaxnpu._src.rnn.weights import Architecture
from jaxnpu._src.torch_device import memory, packing, programs
from jaxnpu._src.torch_device.aliases import read
from jaxnpu._src.torch_device.fallback import check_on_device
from jaxnpu._src.torch_device.record import warn

_FEWEST_STEPS = 16
_FEWEST_SEQUENCES = 4


class _Options(NamedTuple):
    """The last arguments of PyTorch's recurrent operators."""

    has_biases: bool
    layers: int
    dropout: float
    train: bool
    bidirectional: bool
    batch_first: bool = False


class _Network(NamedTuple):
    """What a program depends on beside its shapes: "lstm" or "gru", and the names of the parameters."""

    name: str
    keys: tuple[str, ...]


class _Arrays(NamedTuple):
    """What goes into a layer or comes out of it, or the gradients of those.

    Attributes:
      sequences: [T, B, features].
      state: h, and for an LSTM c. Each is [layers * directions, B, H].
      params: the parameters, in the order of their keys. Results have none.
    """

    sequences: Any
    state: Sequence[Any]
    params: Sequence[Any] = ()

    def flat(self) -> tuple[Any, ...]:
        return self.sequences, *self.state, *self.params


def _forward(network: _Network, lengths: jax.Array, inputs: _Arrays) -> _Arrays:
    params = dict(zip(network.keys, inputs.params, strict=True))
    if network.name == "gru":
        y, h = layers.gru(params, inputs.sequences, inputs.state[0], lengths=lengths)
        return _Arrays(y, (h,))
    h, c = inputs.state
    return _Arrays(*layers.lstm(params, inputs.sequences, (h, c), lengths=lengths))


def _backward(network: _Network, lengths: jax.Array, inputs: _Arrays, cotangents: _Arrays) -> _Arrays:
    """Runs the layer again, so that a call without a backward pass compiles only the forward one."""
    _, pull_back = jax.vjp(functools.partial(_forward, network, lengths), inputs)
    (gradients,) = pull_back(cotangents)
    return gradients


class _Call(NamedTuple):
    """One call of a layer, on a batch of `steps` steps whose sequences have these `lengths`."""

    network: _Network
    lengths: list[int]
    steps: int
    batch_first: bool
    is_packed: bool

    def run(self, program: Callable[..., _Arrays], *groups: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Runs `_forward` or `_backward`. Each group of tensors is a flat `_Arrays`."""
        batch = programs.padded_length(len(self.lengths), least=_FEWEST_SEQUENCES)
        lengths = _grown(np.array(self.lengths, np.int32), (batch,))
        inputs = [self._padded(group, batch) for group in groups]
        with jax.enable_x64(any(t.dtype == torch.float64 for t in groups[0])):
            results = programs.run(program, self.network, lengths, *inputs)
        return tuple(memory.adopt(to_torch(result)) for result in self._cropped(results).flat())

    def _padded(self, tensors: Sequence[Tensor], batch: int) -> _Arrays:
        x, *rest = (to_numpy(read(t.detach()).clone()) for t in tensors)  # JAX may share what it is given
        if self.is_packed:
            x = x.reshape(self.steps, len(self.lengths), x.shape[-1])
        elif self.batch_first:
            x = x.swapaxes(0, 1)
        steps = programs.padded_length(self.steps, least=_FEWEST_STEPS)
        parts = 1 if self.network.name == "gru" else 2
        state = tuple(_grown(part, (len(part), batch)) for part in rest[:parts])
        return _Arrays(_grown(x, (steps, batch)), state, tuple(rest[parts:]))

    def _cropped(self, arrays: _Arrays) -> _Arrays:
        batch = len(self.lengths)
        x = arrays.sequences[: self.steps, :batch]
        if self.is_packed:
            x = x.reshape(self.steps * batch, x.shape[-1])
        elif self.batch_first:
            x = x.swapaxes(0, 1)
        return _Arrays(x, [part[:, :batch] for part in arrays.state], arrays.params)


def _grown(x: np.ndarray, leading: Shape) -> np.ndarray:
    """`x` with zeros after it, so that its first axes have these sizes."""
    grown = np.zeros((*leading, *x.shape[len(leading) :]), x.dtype)
    grown[tuple(map(slice, x.shape))] = x
    return grown


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: _Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        context.save_for_backward(*inputs)
        context.call = call
        return call.run(_forward, inputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.call.run(_backward, context.saved_tensors, cotangents)


def _run(name: str, inputs: _Arrays, options: _Options, sizes: list[int] | None = None) -> tuple[Tensor, ...]:
    """The outputs and each part of the final state. With batch `sizes`, the input is packed."""
    check_on_device(name, inputs.flat())
    directions = 2 if options.bidirectional else 1
    keys = tuple(Architecture(0, 0, 0, options.layers, directions, options.has_biases, 0).shapes())
    if len(keys) != len(inputs.params):
        raise NotImplementedError("an NPU's LSTM has no proj_size")
    if options.dropout and options.train and options.layers > 1:
        warn(f"an NPU's {name.upper()} ignores dropout")

    shape = tuple(inputs.sequences.shape)
    if len(shape) != (3 if sizes is None else 2) or 0 in shape:
        raise RuntimeError(f"{name} takes [T, B, I] or packed [T*B, I], not empty; got shape {shape}")
    if sizes is None:
        steps, batch = (shape[1], shape[0]) if options.batch_first else shape[:2]
        lengths = [steps] * batch
    else:
        steps = len(sizes)
        lengths = packing.lengths_of(sizes)
    for part in inputs.state:  # padding would hide a wrong size
        if part.dim() != 3 or part.shape[1] != len(lengths):
            raise RuntimeError(
                f"the state of {len(lengths)} sequences must be [layers * directions, {len(lengths)}, H], "
                f"got shape {tuple(part.shape)}"
            )
    call = _Call(_Network(name, keys), lengths, steps, options.batch_first, is_packed=sizes is not None)
    return _Layer.apply(call, *inputs.flat())


def gru(x: Tensor, h: Tensor, params: Sequence[Tensor], *options: Any) -> tuple[Tensor, ...]:
    return _run("gru", _Arrays(x, [h], params), _Options(*options))


def lstm(x: Tensor, state: Sequence[Tensor], params: Sequence[Tensor], *options: Any) -> tuple[Tensor, ...]:
    return _run("lstm", _Arrays(x, state, params), _Options(*options))


def packed_lstm(
    data: Tensor, batch_sizes: Tensor, state: Sequence[Tensor], params: Sequence[Tensor], *rest: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """As in `npu.rnn.lstm_kernel`, the outputs are [T, B, ...] if `batch_sizes` is on the device."""
    options = _Options(*rest)
    sizes = packing.checked_sizes(data, batch_sizes)
    check_batch_sizes(np.array(sizes), sizes[0], None)
    if options.layers > 2:
        warn("an NPU's packed LSTM is undefined for more than two layers; these are the CPU's values")
    y, h, c = _run("lstm", _Arrays(data, state, params), options, sizes)
    if memory.is_npu(batch_sizes):
        y = y.view(len(sizes), sizes[0], -1).clone()
    return y, h, c
