"""The compiled programs: L layers of D directions, stacked on the engine.

`run_dense` and `run_packed` each put their tokens into the [T, K] slots of the engine, run the whole stack
there, and take the outputs back out. So data moves once each way, however many layers there are.

A state here has all layers and directions: each of its parts is [L D, B, H].
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.core.meshes import varying_alike
from jaxnpu._src.rnn import engine
from jaxnpu._src.rnn.cells import Cell, State, round_to
from jaxnpu._src.rnn.dropout import Dropout, dropped
from jaxnpu._src.rnn.engine import Route
from jaxnpu._src.rnn.lengths import in_range
from jaxnpu._src.rnn.reporting import reported
from jaxnpu._src.rnn.rows import PackedShape, Tokens, replicated, take_rows
from jaxnpu._src.rnn.schedule import lane_count, schedule
from jaxnpu._src.rnn.weights import Architecture, Params, key_of

_Tree = TypeVar("_Tree")


@dataclass(frozen=True)
class Network:
    """What a program is compiled for, besides the shapes of its arguments."""

    cell: Cell
    architecture: Architecture
    fast_gradient: bool


class PackedInput(NamedTuple):
    """The arrays of a packed batch that a layer reads."""

    data: jax.Array  # [rows, I]
    sizes: jax.Array  # [T]: the batch sizes
    order: jax.Array  # [B]: for each rank, the caller's index of that sequence


class _Lanes(NamedTuple):
    """A batch in the slots of the engine."""

    x: jax.Array  # [T, K, I]
    route: Route
    token_index: jax.Array  # [T, K]: step B + the caller's index of the sequence, which dropout goes by


@functools.partial(jax.jit, static_argnums=0)
def run_dense(
    net: Network,
    params: Params,
    x: jax.Array,
    state: State,
    lengths: jax.Array | None,
    dropout: Dropout | None,
) -> tuple[jax.Array, State]:
    """Runs a batch [T, B, I], and returns the outputs [T, B, D H] and the final state.

    Each sequence has a lane to itself, so nothing moves. With `lengths` [B], the slots past them are idle.
    """
    steps, batch, _ = x.shape
    token_index = jnp.arange(steps * batch, dtype=np.uint32).reshape(steps, batch)
    if lengths is None:
        y, state = _run_stack(net, params, _Lanes(x, Route(), token_index), state, dropout)
    else:
        sound = reported(in_range(lengths, steps))
        real = jnp.arange(steps)[:, None] < lengths[None]
        x = jnp.where(real[..., None], x, 0)  # a NaN in the padding would reach the weights' gradients
        params, x, state = _nan_unless(sound, (params, x, state))
        y, state = _run_stack(net, params, _Lanes(x, Route(active=real), token_index), state, dropout)
        y = jnp.where(real[..., None], y, 0)
        y, state = _nan_unless(sound, (y, state))
    return _cast((y, state), x.dtype)


@functools.partial(jax.jit, static_argnums=(0, 1))
def run_packed(
    net: Network,
    shape: PackedShape,
    params: Params,
    packed: PackedInput,
    state: State,
    dropout: Dropout | None,
) -> tuple[jax.Array, State]:
    """Runs a packed batch, and returns the outputs [rows, D H] and the final state.

    Both states have their sequences in the caller's order. In between, the tables have them by rank.
    """
    data, sizes, order = packed
    params, data, state = replicated((params, data, state))
    sound = reported(shape.is_sound(sizes))
    params, data, state = _nan_unless(sound, (params, data, state))

    # From rows to slots.
    lanes = lane_count(shape)
    slots, slot_of_row, row_is_real = schedule(shape, sizes)
    row_of_slot = shape.row(sizes, slots.step, slots.rank)
    to_slots = _Gather(row_of_slot.ravel(), slots.real.ravel())
    to_rows = _Gather(slot_of_row, row_is_real)
    move = _move_fast if net.fast_gradient else _move_plain
    x = move(data, to_slots, back=to_rows).reshape(shape.steps, lanes, data.shape[1])

    route, tables = _route_and_tables(slots, _reordered(state, order))
    token_index = (slots.step * shape.batch + order[slots.rank]).astype(np.uint32)
    y, tables = _run_stack(net, params, _Lanes(x, route, token_index), tables, dropout)

    # From slots back to rows. The tables' spare rows are left behind.
    y = move(y.reshape(shape.steps * lanes, -1), to_rows, back=to_slots)
    state = _reordered(tables, jnp.argsort(order))
    return _cast(_nan_unless(sound, (y, state)), data.dtype)


def _reordered(state: State, sequences: jax.Array) -> State:
    return tuple(part[:, sequences] for part in state)


def _route_and_tables(slots: Tokens, by_rank: State) -> tuple[Route, State]:
    """Routes each slot to its sequence's row in the state `by_rank`, and adds the rows that this needs."""
    lanes = slots.rank.shape[1]
    batch = by_rank[0].shape[1]
    if lanes == batch:  # each sequence has a lane to itself
        return Route(active=slots.real), by_rank
    # An idle slot must write somewhere, so each lane has a spare row after those of the sequences.
    spare_rows = batch + jnp.arange(lanes)[None]
    route = Route(rows=jnp.where(slots.real, slots.rank, spare_rows))
    return route, tuple(jnp.pad(part, ((0, 0), (0, lanes), (0, 0))) for part in by_rank)


def _nan_unless(sound: jax.Array, arrays: _Tree) -> _Tree:
    """Turns the arrays into NaN if traced lengths were bad.

    It multiplies and does not select, so that doing this to the inputs makes every gradient NaN too.
    """
    return jax.tree.map(lambda x: x * jnp.where(sound, 1, np.nan).astype(x.dtype), arrays)


def _cast(arrays: _Tree, dtype: np.dtype) -> _Tree:
    return jax.tree.map(lambda x: x.astype(dtype), arrays)


class _Gather(NamedTuple):
    """For each row of a result: which row of the source it takes, and whether it takes one or is zero."""

    source: jax.Array
    real: jax.Array


def _move_plain(x: jax.Array, there: _Gather, back: _Gather) -> jax.Array:
    """Moves the rows of `x` by `there`. `back` must undo that, and serves only the fast gradient."""
    return take_rows(x, there.source, there.real)


def _move_forward(x: jax.Array, there: _Gather, back: _Gather) -> tuple[jax.Array, _Gather]:
    return _move_plain(x, there, back), back


def _move_backward(back: _Gather, d_moved: jax.Array) -> tuple[jax.Array, None, None]:
    # No token is taken twice, so the gradient is the gather back. JAX's own would be a slower scatter.
    return take_rows(d_moved, back.source, back.real), None, None


_move_fast = jax.custom_vjp(_move_plain)
_move_fast.defvjp(_move_forward, _move_backward)


def _run_stack(
    net: Network, params: Params, lanes: _Lanes, tables: State, dropout: Dropout | None
) -> tuple[jax.Array, State]:
    """Runs every layer and direction, and returns the last layer's outputs [T, K, D H] and the final tables.

    Each part of `tables` is [L D, rows, H]: a table for each layer and direction.
    """
    cell = net.cell
    inputs = jax.tree.map(cell.widened, (params, lanes.x, tables))
    params, x, tables = varying_alike(inputs, lanes.route)

    final_tables: list[State] = []
    for layer in range(net.architecture.layers):
        if layer > 0 and dropout is not None:
            x = round_to(dropped(x, lanes.token_index, dropout, layer=layer - 1), cell.dtype)
        outputs = []
        for direction, reverse in enumerate(net.architecture.reverse_flags):
            index = layer * net.architecture.directions + direction
            with jax.named_scope(key_of(f"npu.rnn.{cell.name}", layer, reverse=reverse)):
                table = tuple(part[index] for part in tables)
                weights = cell.prepare(net.architecture.pick(params, layer, reverse=reverse))
                y, table = engine.scan(
                    cell, x, weights, table, lanes.route, reverse=reverse, fast_gradient=net.fast_gradient
                )
            outputs.append(y)
            final_tables.append(table)
        x = jnp.concatenate(outputs, axis=-1)
    return x, tuple(jnp.stack(parts) for parts in zip(*final_tables, strict=True))
