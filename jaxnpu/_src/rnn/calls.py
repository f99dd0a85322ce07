"""A call of a recurrent layer: its arguments checked, and its results shaped."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from jaxnpu._src.base.arrays import AnyArray, ArrayLike
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.core.inputs import as_array
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.rnn.cells import Cell, Lstm, State
from jaxnpu._src.rnn.dropout import Dropout
from jaxnpu._src.rnn.lengths import as_lengths
from jaxnpu._src.rnn.network import Network, PackedInput, run_dense, run_packed
from jaxnpu._src.rnn.packed import PackedSequence, as_packed, in_kind_of, packed_shape, with_data
from jaxnpu._src.rnn.weights import Params, ParamsLike, architecture_of

Gradient = Literal["fast", "plain"]
StateLike = Sequence[ArrayLike] | None  # the parts of a user's state, or None for zeros


class _Call(NamedTuple):
    """The arguments that every kind of input is run with."""

    net: Network
    params: Params
    state: StateLike  # still unchecked, since its shape depends on the kind of input
    dropout: Dropout | None

    def initial_state(self, batch: Shape) -> State:
        """Returns the state as parts of [L D, *batch, H]."""
        architecture = self.net.architecture
        return as_state(self.net, self.state, (architecture.layers * architecture.directions, *batch))


def run_layers(
    kind: type[Cell],
    params: ParamsLike,
    x: Any,
    state: StateLike,
    *,
    lengths: ArrayLike | None,
    batch_first: bool,
    dropout: Dropout | None,
    gradient: Gradient,
) -> tuple[PackedSequence | NpuTensor | jax.Array, tuple[NpuTensor | jax.Array, ...]]:
    """Does the work of `lstm` and `gru`, whose arguments these are. Returns y and the final state's parts."""
    if gradient not in get_args(Gradient):
        raise ValueError(f"gradient must be 'fast' or 'plain', got {gradient!r}")
    packed = as_packed(x) if hasattr(x, "batch_sizes") else None  # PyTorch's class has that attribute too
    data = x if packed is None else packed.data

    architecture = architecture_of(params, kind.gates)
    arrays = {key: as_array(value, key) for key, value in params.items()}
    values = as_array(data)
    check_input_type(values)
    _check_input_shape(values.shape, architecture.input_size, is_packed=packed is not None)
    if lengths is not None and values.ndim != 3:
        raise ValueError("lengths goes with a padded batch; a packed batch or one sequence has its own")

    net = Network(kind(values.dtype), architecture, fast_gradient=gradient == "fast")
    call = _Call(net, arrays, state, dropout)
    if packed is not None:
        y, final = _run_packed_batch(call, packed, values)
    elif values.ndim == 2:
        y, final = _run_one_sequence(call, values)
    else:
        y, final = _run_padded_batch(call, values, lengths, batch_first=batch_first)

    outputs = in_kind_of(data, y)
    final_state = tuple(in_kind_of(data, part) for part in final)
    if packed is not None:
        return with_data(packed, outputs), final_state
    return outputs, final_state


def _run_packed_batch(call: _Call, packed: PackedSequence, data: jax.Array) -> tuple[jax.Array, State]:
    """Runs `packed`, whose data as an array is `data` [rows, I]."""
    shape = packed_shape(packed)
    state = call.initial_state((shape.batch,))
    inputs = PackedInput(data, packed.batch_sizes, packed.sorted_indices)
    return run_packed(call.net, shape, call.params, inputs, state, call.dropout)


def _run_one_sequence(call: _Call, x: jax.Array) -> tuple[jax.Array, State]:
    """Runs [T, I] as a batch of one. Its state and its results have no batch axis."""
    state = tuple(part[:, None] for part in call.initial_state(()))
    results = _run_dense_on_any_mesh(call, x[:, None], state, lengths=None)
    return jax.tree.map(lambda result: result[:, 0], results)


def _run_padded_batch(
    call: _Call, x: jax.Array, lengths: ArrayLike | None, *, batch_first: bool
) -> tuple[jax.Array, State]:
    """Runs [T, B, I], or [B, T, I] with `batch_first`. The outputs have their axes in the same order."""
    if batch_first:
        x = x.swapaxes(0, 1)
    steps, batch, _ = x.shape
    checked_lengths = None if lengths is None else as_lengths(lengths, steps, batch)
    y, final = _run_dense_on_any_mesh(call, x, call.initial_state((batch,)), checked_lengths)
    if batch_first:
        y = y.swapaxes(0, 1)
    return y, final


def _run_dense_on_any_mesh(
    call: _Call, x: jax.Array, state: State, lengths: AnyArray | None
) -> tuple[jax.Array, State]:
    """On an explicit mesh, the results are sharded by batch as `x` [T, B, I] is. XLA arranges the rest."""
    run = functools.partial(run_dense, call.net)
    sharding = jax.typeof(x).sharding
    if sharding.mesh.explicit_axes:
        by_batch = PartitionSpec(None, sharding.spec[1], None)
        run = jax.sharding.auto_axes(run, out_sharding=(by_batch, (by_batch,) * len(state)))
    return run(call.params, x, state, lengths, call.dropout)


def check_input_type(x: jax.Array) -> None:
    if x.dtype.name not in ("float16", "bfloat16", "float32", "float64"):
        raise TypeError(f"x must be float16, bfloat16, float32 or float64, got {x.dtype}")


def _check_input_shape(shape: Shape, input_size: int, *, is_packed: bool) -> None:
    if is_packed:
        expected = "packed data [rows, I]"
        axes_fit = len(shape) == 2  # a batch of empty sequences has no rows
    else:
        expected = "[T, B, I] or [T, I]"
        axes_fit = len(shape) in (2, 3) and 0 not in shape
    if not axes_fit or shape[-1] != input_size:
        raise ValueError(
            f"x must be {expected}, not empty, with the I = {input_size} features that "
            f"weight_ih_l0 takes; got shape {shape}"
        )


def check_pair(state: StateLike) -> None:
    """Refuses an LSTM's state that is one array, which would otherwise be split along its first axis."""
    is_pair = isinstance(state, tuple | list) and len(state) == 2
    if state is not None and not is_pair:
        raise TypeError(f"state must be a pair (h, c), got a {type(state).__name__}")


def as_state(net: Network, state: StateLike, leading: Shape) -> State:
    """Returns a user's state, or zeros, as arrays of [*leading, H]."""
    shapes = {"h": (*leading, net.architecture.output_size)}
    if isinstance(net.cell, Lstm):
        shapes["c"] = (*leading, net.architecture.hidden_size)
    if state is None:
        return tuple(jnp.zeros(shape, net.cell.dtype) for shape in shapes.values())

    parts = {name: as_array(part, f"state {name}") for name, part in zip(shapes, state, strict=True)}
    for name, part in parts.items():
        if part.shape != shapes[name]:
            raise ValueError(f"state {name} must have shape {shapes[name]}, got {part.shape}")
    return tuple(parts.values())
