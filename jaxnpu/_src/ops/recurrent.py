"""One layer of an LSTM or a GRU, with the gates of every step (op-plugin, ops/aclops/).

Their arithmetic is that of `npu.rnn`, so they load JAX even for NumPy's arrays. See `scans.py`.
"""

import importlib
from types import ModuleType

import numpy as np

from jaxnpu._src.base.arrays import is_jax, is_traced
from jaxnpu._src.base.caller import warn
from jaxnpu._src.ops.arguments import Array
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import check_shape, check_type, known
from jaxnpu._src.ops.primitives import widened

LSTM_GATES = 4
_GRU_GATES = 3
_TYPES = ("float16", "float32")
# The arguments that the card does not read, with the values that ask for what it does anyway.
UNREAD = {"has_biases": True, "num_layers": 1, "dropout": 0.0, "bidirectional": False, "batch_first": False}


@operator
def lstm(
    input: Array,
    weight: Array,
    bias: Array,
    seq_mask: Array,
    h: Array,
    c: Array,
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    flag_seq: bool,
    direction: bool,
) -> tuple[Array, Array, Array, Array, Array, Array, Array, Array]:
    """CANN's DynamicRNN: one layer of an LSTM in one direction, with the state and the gates of every step.

    `[i, f, j, o] = [x, h] @ weight + bias`, with tanh on j and a sigmoid on the others. Then
    `c = f * c + i * j` and `h = o * tanh(c)`. As in `npu.rnn.lstm`, everything is first rounded to the type
    of `input`, sums and gates are float32, and h and c are rounded at every step.

    Args:
      input: [T, B, I]. This and the other floats are float16 or float32.
      weight: [I + H, 4 H], as `npu.rnn.to_dynamic_rnn` gives it in the order "ifjo".
      bias: [4 H].
      seq_mask: with `flag_seq`, floats [T, B, H] of 0 and 1. Where it is 0, y is 0 and the state stays.
      h, c: the initial state, each [1, B, H] or [B, H].
      has_biases, num_layers, dropout, bidirectional, batch_first: the card does not read these. A value
        that asks for more than one plain layer draws a warning.
      train: whether to write the last five results.
      flag_seq: whether to read `seq_mask`.
      direction: whether to run from the last step to the first.

    Returns:
      (y, h, c, i, j, f, o, tanh c), all [T, B, H] in the type of `input`. The last five have no gradient.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so.
      NotImplementedError: if `seq_mask` is read, and is int32 or has other values than 0 and 1.

    >>> x, weight, bias = np.ones((3, 1, 1), np.float16), np.zeros((2, 4), np.float16), np.float16([0] * 4)
    >>> flags = {"train": True, "bidirectional": False, "batch_first": False, "flag_seq": False}
    >>> y, h, c, *gates = npu.ops.lstm(x, weight, bias, [], x[0], x[0], True, 1, 0, **flags, direction=False)
    >>> c.ravel().tolist()
    [0.5, 0.25, 0.125]
    """
    _warn_of_unread("lstm", has_biases, num_layers, dropout, bidirectional, batch_first)
    _check_types(input=input, weight=weight, bias=bias, h=h, c=c)
    check_shape(input, "input", ["T", "B", "I"])
    steps, batch, features = input.shape
    check_shape(bias, "bias", ["4 H"])
    hidden = _hidden_size(bias, "bias", LSTM_GATES)
    check_shape(weight, "weight", [features + hidden, LSTM_GATES * hidden])
    state = (_as_state(h, "h", batch, hidden), _as_state(c, "c", batch, hidden))
    if flag_seq:
        check_mask_values(seq_mask)
        check_shape(seq_mask, "seq_mask", [steps, batch, hidden])

    weights = {"weight_ih": weight[:features], "weight_hh": weight[features:], "bias_ih": bias}
    mask = seq_mask if flag_seq else None
    results = _scans().lstm(input, state, weights, mask, reverse=bool(direction), writes_gates=bool(train))
    return _in_library_of(input, results)


def _warn_of_unread(function: str, *given: float) -> None:
    """`given` is in the order of `UNREAD`."""
    for (name, harmless), value in zip(UNREAD.items(), given, strict=True):
        if value != harmless:
            warn(f"{function} ignores {name}={value}, as an NPU does; npu.rnn.{function} has whole networks")


def check_mask_values(seq_mask: Array) -> None:
    """Refuses a mask that is not floats of 0 and 1, as far as its values are known."""
    if seq_mask.dtype == np.int32:
        raise NotImplementedError("seq_mask in int32 is not modelled; pass floats [T, B, H] of 0 and 1")
    check_type(seq_mask, "seq_mask", _TYPES)
    values = known(seq_mask)
    if values is not None and ((values != 0) & (values != 1)).any():
        raise NotImplementedError("seq_mask with other values than 0 and 1 is not modelled")


@operator
def lstm_cell(
    input: Array,
    w_ih: Array,
    w_hh: Array,
    h: Array,
    c: Array,
    b_ih: Array | None = None,
    b_hh: Array | None = None,
) -> tuple[Array, Array, Array, Array, Array, Array, Array, Array]:
    """One step of `lstm`, with the same roundings. The sum of the biases is rounded to the type of `input`.

    Args:
      input: [B, I]. This and the other arguments are float16 or float32.
      w_ih, w_hh: [I, 4 H] and [H, 4 H], which are the weights of `torch.nn.LSTMCell` transposed.
      h, c: the state, each [B, H].
      b_ih, b_hh: both [4 H], or both None.

    Returns:
      (y, h, c, i, j, f, o, tanh c) in the type of `input`. `h` and `c` are [B, H], and the rest [1, B, H].
      The last five have no gradient.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so, or only one bias is given.

    >>> x, weight = np.float16([[1]]), np.zeros((1, 4), np.float16)
    >>> y, h, c, *gates = npu.ops.lstm_cell(x, weight, weight, x, x)
    >>> y.shape, c.tolist()
    ((1, 1, 1), [[0.5]])
    """
    _check_types(input=input, w_ih=w_ih, w_hh=w_hh, h=h, c=c)
    check_shape(input, "input", ["B", "I"])
    batch, features = input.shape
    check_shape(w_hh, "w_hh", ["H", "4 H"])
    hidden = _hidden_size(w_hh, "w_hh", LSTM_GATES)
    width = LSTM_GATES * hidden
    check_shape(w_hh, "w_hh", [hidden, width])
    check_shape(w_ih, "w_ih", [features, width])
    check_shape(h, "h", [batch, hidden])
    check_shape(c, "c", [batch, hidden])

    weights = {"weight_ih": w_ih, "weight_hh": w_hh}
    if b_ih is not None and b_hh is not None:
        _check_types(b_ih=b_ih, b_hh=b_hh)
        check_shape(b_ih, "b_ih", [width])
        check_shape(b_hh, "b_hh", [width])
        # torch_npu adds them in their own type, before it converts the sum.
        weights["bias_ih"] = (widened(b_ih) + widened(b_hh)).astype(np.result_type(b_ih.dtype, b_hh.dtype))
    elif b_ih is not None or b_hh is not None:
        raise ValueError("b_ih and b_hh go together, but only one is given; pass zeros for the other")

    results = _scans().lstm(input[None], (h, c), weights, None, reverse=False, writes_gates=True)
    y, h, c, i, j, f, o, tanh_c = _in_library_of(input, results)
    return y, h[0], c[0], i, j, f, o, tanh_c


@operator
def gru(
    input: Array,
    hx: Array,
    weight_input: Array,
    weight_hidden: Array,
    bias_input: Array,
    bias_hidden: Array,
    seq_length: Array,
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Array, Array, Array, Array, Array, Array]:
    """CANN's DynamicGRUV2: one layer of `torch.nn.GRU`, with the state and the gates of every step.

    `new = tanh(x's share + reset * hidden_new)`, where `hidden_new` is h's share with its bias, and
    `h = new + update * (h - new)`. Everything is first rounded to the type of `bias_input`. Then, as in
    `npu.rnn.gru`, sums and gates are float32, and h is rounded at every step.

    Args:
      input: [T, B, I]. This and the other floats are float16 or float32.
      hx: the initial state, [1, B, H] or [B, H].
      weight_input, weight_hidden: [I, 3 H] and [H, 3 H], which are PyTorch's transposed.
      bias_input, bias_hidden: each [3 H].
      seq_length: the card does not read this, so every sequence runs all T steps.
      has_biases, num_layers, dropout, train, bidirectional, batch_first: nor these. It warns as `lstm` does.

    Returns:
      (y, h, update, reset, new, hidden_new), all [T, B, H] in the type of `bias_input`. `h` equals `y`. The
      last four have no gradient.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so.

    >>> x, weight, bias = np.ones((3, 1, 1), np.float16), np.zeros((1, 3), np.float16), np.float32([0] * 3)
    >>> y, *_ = npu.ops.gru(x, x[0], weight, weight, bias, bias, [], True, 1, 0, True, False, False)
    >>> y.ravel().tolist(), y.dtype.name
    ([0.5, 0.25, 0.125], 'float32')
    """
    _warn_of_unread("gru", has_biases, num_layers, dropout, bidirectional, batch_first)
    _check_types(input=input, hx=hx, weight_input=weight_input, weight_hidden=weight_hidden)
    _check_types(bias_input=bias_input, bias_hidden=bias_hidden)
    check_shape(input, "input", ["T", "B", "I"])
    _, batch, features = input.shape
    check_shape(bias_input, "bias_input", ["3 H"])
    hidden = _hidden_size(bias_input, "bias_input", _GRU_GATES)
    width = _GRU_GATES * hidden
    check_shape(bias_hidden, "bias_hidden", [width])
    check_shape(weight_input, "weight_input", [features, width])
    check_shape(weight_hidden, "weight_hidden", [hidden, width])

    weights = {
        "weight_ih": weight_input,
        "weight_hh": weight_hidden,
        "bias_ih": bias_input,
        "bias_hh": bias_hidden,
    }
    return _in_library_of(input, _scans().gru(input, _as_state(hx, "hx", batch, hidden), weights))


def _scans() -> ModuleType:
    return importlib.import_module("jaxnpu._src.ops.scans")


def _in_library_of(input: Array, results: tuple[Array, ...]) -> tuple[Array, ...]:
    """JAX's results as NumPy's arrays, if the input was one. Inside a caller's `jit` they stay traced."""
    if is_jax(input) or is_traced(results[0]):
        return results
    return tuple(map(np.array, results))


def _check_types(**arrays: Array) -> None:
    for name, x in arrays.items():
        check_type(x, name, _TYPES)


def _hidden_size(x: Array, name: str, gates: int) -> int:
    """H, from an array whose last axis has H values for each gate."""
    if x.shape[-1] % gates:
        raise ValueError(
            f"{name} holds {gates} gates, so its last size must be {gates} H; got {list(x.shape)}"
        )
    return x.shape[-1] // gates


def _as_state(x: Array, name: str, batch: int, hidden: int) -> Array:
    """[B, H]. torch_npu's own layers pass a state with an axis for the layer, and without."""
    check_shape(x, name, [1, batch, hidden], [batch, hidden])
    return x.reshape(batch, hidden)
