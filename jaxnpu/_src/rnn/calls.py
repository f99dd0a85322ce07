"""A call of a recurrent layer: its arguments checked, and its results shaped."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from jaxnpu._src.base.arrays import AnyArray, ArrayLike
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.core.inputs import as_array, is_concrete
from jaxnpu._src.random.draws import check_rule
from jaxnpu._src.random.threefry.keys import key_words
from jaxnpu._src.rnn.cells import Cell, Lstm, State
from jaxnpu._src.rnn.lengths import as_lengths
from jaxnpu._src.rnn.network import Dropout, Network, run_dense, run_packed
from jaxnpu._src.rnn.packed import PackedSequence, as_packed, in_kind_of, packed_shape, with_data
from jaxnpu._src.rnn.weights import Params, ParamsLike, architecture_of

Gradient = Literal["fast", "plain"]


def as_pair(state: Sequence[ArrayLike] | None) -> Sequence[ArrayLike] | None:
    if state is not None and not (isinstance(state, tuple | list) and len(state) == 2):
        raise TypeError(f"state must be a pair (h, c), got a {type(state).__name__}")
    return state


def as_dropout(p: float, key: jax.Array | None) -> Dropout:
    check_rule(lambda p: (p >= 0) & (p <= 1), "dropout must lie in [0, 1]", p)
    if is_concrete(p) and p == 0:
        return None
    if key is None:
        raise ValueError(f"dropout={p} needs a key; to evaluate, leave dropout at 0")
    return key_words(key), as_array(p, "dropout", np.float32)


def check_input_type(x: jax.Array) -> None:
    if x.dtype.name not in ("float16", "bfloat16", "float32", "float64"):
        raise TypeError(f"x must be float16, bfloat16, float32 or float64, got {x.dtype}")


def run_layers(
    kind: type[Cell],
    given: ParamsLike,
    x: Any,
    state: Sequence[ArrayLike] | None,
    lengths: ArrayLike | None,
    batch_first: bool,
    dropout: Dropout,
    gradient: Gradient,
) -> tuple[Any, tuple[Any, ...]]:
    if gradient not in get_args(Gradient):
        raise ValueError(f"gradient must be 'fast' or 'plain', got {gradient!r}")
    x = as_packed(x) if hasattr(x, "batch_sizes") else x
    architecture, source = architecture_of(given, kind.gates), x.data if isinstance(x, PackedSequence) else x
    params, values = {key: as_array(value, key) for key, value in given.items()}, as_array(source)
    check_input_type(values)
    ranks, shapes = ((2,), "packed data [rows, I]") if source is not x else ((2, 3), "[T, B, I] or [T, I]")
    if (
        values.ndim not in ranks
        or values.shape[-1] != architecture.input_size
        or (source is x and 0 in values.shape)
    ):
        raise ValueError(
            f"x must be {shapes}, not empty, with the I = {architecture.input_size} features that "
            f"weight_ih_l0 takes; got shape {values.shape}"
        )
    if lengths is not None and values.ndim != 3:
        raise ValueError("lengths goes with a padded batch; a packed batch or one sequence has its own")
    net = Network(kind(values.dtype), architecture, gradient == "fast")
    if isinstance(x, PackedSequence):
        rows = packed_shape(x)
        start = _initial(net, state, (rows.batch,))
        y, final = run_packed(net, rows, params, values, x.batch_sizes, x.sorted_indices, start, dropout)
        return with_data(x, in_kind_of(source, y)), tuple(in_kind_of(source, part) for part in final)
    if values.ndim == 2:
        start = tuple(part[:, None] for part in _initial(net, state, ()))
        y, final = jax.tree.map(lambda a: a[:, 0], _dense(net, params, values[:, None], start, None, dropout))
    else:
        values = values.swapaxes(0, 1) if batch_first else values
        lengths = None if lengths is None else as_lengths(lengths, *values.shape[:2])
        y, final = _dense(net, params, values, _initial(net, state, values.shape[1:2]), lengths, dropout)
        y = y.swapaxes(0, 1) if batch_first else y
    return in_kind_of(x, y), tuple(in_kind_of(x, part) for part in final)


def _dense(
    net: Network, params: Params, x: jax.Array, state: State, lengths: AnyArray | None, dropout: Dropout
) -> tuple[jax.Array, State]:
    """On an explicit mesh, the results are sharded by batch as `x` is, and XLA arranges the rest."""
    sharding = jax.typeof(x).sharding
    if not sharding.mesh.explicit_axes:
        return run_dense(net, params, x, state, lengths, dropout)
    by_batch = PartitionSpec(None, sharding.spec[1], None)
    run = jax.sharding.auto_axes(
        functools.partial(run_dense, net), out_sharding=(by_batch, (by_batch,) * len(state))
    )
    return run(params, x, state, lengths, dropout)


def _initial(net: Network, state: Sequence[ArrayLike] | None, batch: Shape) -> State:
    return as_state(net, state, (net.architecture.layers * net.architecture.directions, *batch))


def as_state(net: Network, state: Sequence[ArrayLike] | None, leading: Shape) -> State:
    architecture = net.architecture
    sizes = {"h": architecture.output_size} | (
        {"c": architecture.hidden_size} if isinstance(net.cell, Lstm) else {}
    )
    shapes = {name: (*leading, size) for name, size in sizes.items()}
    if state is None:
        return tuple(jnp.zeros(shape, net.cell.dtype) for shape in shapes.values())
    parts = tuple(as_array(part, f"state {name}") for part, name in zip(state, shapes, strict=True))
    for part, (name, shape) in zip(parts, shapes.items(), strict=True):
        if part.shape != shape:
            raise ValueError(f"state {name} must have shape {shape}, got {part.shape}")
    return parts
