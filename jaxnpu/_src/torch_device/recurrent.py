"""Packed sequences and recurrent layers. JAX is loaded by the first layer that runs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from jaxnpu._src.base.arrays import to_numpy, to_torch
from jaxnpu._src.torch_device import memory
from jaxnpu._src.torch_device.fallback import check_on_device
from jaxnpu._src.torch_device.internals import CPU, Kernel
from jaxnpu._src.torch_device.state import warn


def _pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    """The NPU keeps all T B rows. PyTorch's own packing, of no data, checks the lengths and counts them."""
    if x.dim() < 2 or not x.numel() or memory.is_npu(lengths):
        raise RuntimeError(
            f"packing needs a batch [T, B, ...] that is not empty, and its lengths on the CPU; got shape "
            f"{tuple(x.shape)} and lengths on {lengths.device}"
        )
    x = x.transpose(0, 1) if batch_first else x
    packed = torch.nn.utils.rnn.pack_padded_sequence(torch.zeros(x.shape[:2], device=CPU), lengths)
    if len(packed.batch_sizes) > len(x):
        raise RuntimeError(f"a length is {len(packed.batch_sizes)}, but the batch has {len(x)} steps")
    steps = x if len(packed.batch_sizes) == len(x) else x[: len(packed.batch_sizes)].clone()
    return steps.contiguous().flatten(0, 1), packed.batch_sizes


def _sizes(data: Tensor, batch_sizes: Tensor) -> list[int]:
    sizes = memory.read(batch_sizes).tolist()
    if not sizes or len(data) != len(sizes) * sizes[0]:
        raise RuntimeError(
            f"a packed batch on an NPU has T*B rows, padding included, but this has {len(data)} for "
            f"batch_sizes {sizes}. Was it packed on the CPU? Pack the padded batch on the device"
        )
    return sizes


def _pad(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: float, total_length: int
) -> tuple[Tensor, Tensor]:
    sizes = _sizes(data, batch_sizes)
    if 0 < total_length < len(sizes):
        raise RuntimeError(f"total_length is {total_length}, but the longest sequence has {len(sizes)} steps")
    if padding_value != 0:
        warn("an NPU's pad_packed_sequence ignores padding_value: the padding keeps what it held")
    if total_length > len(sizes):
        warn("an NPU's pad_packed_sequence ignores total_length: the result ends with the longest sequence")
    x = data.reshape(len(sizes), sizes[0], *data.shape[1:])
    lengths = torch.tensor([sum(size > rank for size in sizes) for rank in range(sizes[0])], device=CPU)
    return (x.transpose(0, 1) if batch_first else x).contiguous(), lengths


def _to_jax(t: Tensor) -> np.ndarray:
    return to_numpy(memory.read(t.detach()).clone())  # a copy, since JAX may share what it is given


def _in_jax(function: Callable[..., Any], *groups: Sequence[Tensor]) -> list[Tensor]:
    import jax

    with jax.enable_x64(any(t.dtype == torch.float64 for t in groups[0])):
        results = function(*(tuple(map(_to_jax, group)) for group in groups))
    return [memory.adopt(to_torch(np.asarray(result))) for result in results]


class _Layer(torch.autograd.Function):
    """The backward pass runs the layer again, so that a call without one compiles only the forward pass."""

    @staticmethod
    def forward(context: Any, run: Callable[..., Any], pull_back: Callable[..., Any], *inputs: Tensor) -> Any:
        context.save_for_backward(*inputs)
        context.pull_back = pull_back
        return tuple(_in_jax(run, inputs))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *_in_jax(context.pull_back, context.saved_tensors, cotangents)


@functools.cache
def _programs(name: str, keys: tuple[str, ...], batch_first: bool) -> list[Callable[..., Any]]:
    """A layer and its derivative. They take batch_sizes or None, and then the input, state and parameters."""
    import jax

    from jaxnpu._src.rnn.layers import gru, lstm, lstm_kernel

    def run(sizes: Any, inputs: Any) -> tuple[Any, ...]:
        x, state = inputs[0], inputs[1 : -len(keys)]
        params = dict(zip(keys, inputs[-len(keys) :], strict=True))
        if sizes is not None:
            return lstm_kernel(params, x, sizes, state)
        if name == "gru":
            return gru(params, x, state[0], batch_first=batch_first)
        y, final = lstm(params, x, state, batch_first=batch_first)
        return y, *final

    def pull_back(sizes: Any, inputs: Any, cotangents: Any) -> Any:
        return jax.vjp(functools.partial(run, sizes), inputs)[1](cotangents)[0]

    return [jax.jit(run), jax.jit(pull_back)]


def _run(
    name: str,
    sizes: list[int] | None,
    x: Tensor,
    state: Sequence[Tensor],
    params: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool = False,
) -> tuple[Tensor, ...]:
    from jaxnpu._src.rnn.weights import Architecture

    inputs = (x, *state, *params)
    check_on_device(name, inputs)
    keys = tuple(Architecture(0, 0, 0, layers, 1 + bidirectional, has_biases, 0).shapes())
    if len(keys) != len(params):
        raise NotImplementedError("an NPU's LSTM has no proj_size")
    if dropout and train and layers > 1:
        warn(f"an NPU's {name.upper()} ignores dropout")
    if sizes is not None and layers > 2:
        warn("an NPU's packed LSTM is undefined for more than two layers; these are the CPU's values")
    counts = None if sizes is None else np.array(sizes, np.int32)
    return _Layer.apply(*(functools.partial(f, counts) for f in _programs(name, keys, batch_first)), *inputs)


def _lstm_on_packed(data: Tensor, batch_sizes: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    from jaxnpu._src.rnn.lengths import check_batch_sizes

    sizes = _sizes(data, batch_sizes)
    check_batch_sizes(np.array(sizes), sizes[0], None)
    y, h, c = _run("lstm", sizes, data, *rest)
    return y.view(len(sizes), sizes[0], -1).clone() if memory.is_npu(batch_sizes) else y, h, c


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A cell on an NPU takes half inputs with float weights, and computes in the inputs' type."""
    return linear(x, weight.to(x.dtype), None if bias is None else bias.to(x.dtype))


def _lstm_cell(
    x: Tensor,
    state: list[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    i, f, g, o = (_linear(x, w_ih, b_ih) + _linear(state[0], w_hh, b_hh)).chunk(4, -1)
    c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def _gru_cell(
    x: Tensor, h: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None
) -> Tensor:
    r_x, z_x, n_x = _linear(x, w_ih, b_ih).chunk(3, -1)
    r_h, z_h, n_h = _linear(h, w_hh, b_hh).chunk(3, -1)
    n = (n_x + (r_x + r_h).sigmoid() * n_h).tanh()
    return n + (z_x + z_h).sigmoid() * (h - n)


def _not_packed(*_: object) -> NoReturn:
    raise NotImplementedError("of the recurrent layers, only the LSTM is modelled on packed sequences")


COMPOSITES: dict[str, Kernel] = {
    "_pack_padded_sequence": _pack,
    "_pad_packed_sequence": _pad,
    "lstm.data": _lstm_on_packed,
    "lstm.input": functools.partial(_run, "lstm", None),
    "gru.input": lambda x, h, *rest: _run("gru", None, x, [h], *rest),
    "lstm_cell": _lstm_cell,
    "gru_cell": _gru_cell,
    **dict.fromkeys(("gru.data", "rnn_tanh.data", "rnn_relu.data"), _not_packed),
}
