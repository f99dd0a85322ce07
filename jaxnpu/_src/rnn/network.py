"""Layers and directions stacked on the engine. Data enters lane order once, and stays so between layers."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.random.threefry.cipher import threefry
from jaxnpu._src.random.uint64 import U64
from jaxnpu._src.rnn.cells import Cell, State, round_to
from jaxnpu._src.rnn.engine import Route, scan
from jaxnpu._src.rnn.lengths import in_range
from jaxnpu._src.rnn.reporting import reported
from jaxnpu._src.rnn.rows import PackedShape, replicated, take_rows
from jaxnpu._src.rnn.schedule import lane_count, schedule
from jaxnpu._src.rnn.weights import Architecture, Params, key_of


@dataclass(frozen=True)
class Network:
    cell: Cell
    architecture: Architecture
    fast_gradient: bool

    def wide(self, x: jax.Array) -> jax.Array:
        """Rounded to the input's type, and held in the type that the device accumulates in."""
        return round_to(
            x.astype(np.float64 if self.cell.dtype == np.float64 else np.float32), self.cell.dtype
        )


Dropout = tuple[jax.Array, jax.Array] | None  # a key's words, and the probability


@functools.partial(jax.jit, static_argnums=0)
def run_dense(
    net: Network, params: Params, x: jax.Array, state: State, lengths: jax.Array | None, dropout: Dropout
) -> tuple[jax.Array, State]:
    """x is [T, B, I], and each part of the state [L D, B, H]. Each sequence has a lane to itself."""
    tokens = jnp.arange(x.shape[0] * x.shape[1], dtype=np.uint32).reshape(x.shape[:2])
    if lengths is None:
        y, state = _run_lanes(net, params, x, state, Route(), tokens, dropout)
    else:
        sound, real = reported(in_range(lengths, len(x))), jnp.arange(len(x))[:, None] < lengths[None]
        params, x, state = _poisoned((params, jnp.where(real[..., None], x, 0), state), sound)
        y, state = _run_lanes(net, params, x, state, Route(active=real), tokens, dropout)
        y, state = _poisoned((jnp.where(real[..., None], y, 0), state), sound)
    return y.astype(x.dtype), tuple(part.astype(x.dtype) for part in state)


@functools.partial(jax.jit, static_argnums=(0, 1))
def run_packed(
    net: Network,
    rows: PackedShape,
    params: Params,
    data: jax.Array,
    sizes: jax.Array,
    order: jax.Array,
    state: State,
    dropout: Dropout,
) -> tuple[jax.Array, State]:
    """The state is in the caller's order, and `order` names the sequence of each rank."""
    params, data, state = replicated((params, data, state))
    sound = reported(rows.is_sound(sizes))
    params, data, state = _poisoned((params, data, state), sound)
    slots, slot_of_row, is_token = schedule(rows, sizes)
    row_of_slot, lanes = rows.row(sizes, slots.step, slots.rank), lane_count(rows)
    move = _move if net.fast_gradient else _move.fun
    x = move(data, row_of_slot.ravel(), slots.real.ravel(), slot_of_row, is_token).reshape(
        rows.steps, lanes, data.shape[1]
    )
    table = tuple(part[:, order] for part in state)
    if lanes == rows.batch:
        route = Route(active=slots.real)
    else:
        route = Route(rows=jnp.where(slots.real, slots.rank, rows.batch + jnp.arange(lanes)[None]))
        table = tuple(jnp.pad(part, ((0, 0), (0, lanes), (0, 0))) for part in table)
    tokens = (slots.step * rows.batch + order[slots.rank]).astype(np.uint32)
    y, table = _run_lanes(net, params, x, table, route, tokens, dropout)
    y = move(
        y.reshape(rows.steps * lanes, -1), slot_of_row, is_token, row_of_slot.ravel(), slots.real.ravel()
    )
    ranks = jnp.argsort(order)
    results = _poisoned((y, tuple(part[:, ranks] for part in table)), sound)
    return jax.tree.map(lambda part: part.astype(data.dtype), results)


def _poisoned(arrays: Any, sound: jax.Array) -> Any:
    """Bad traced lengths turn the outputs into NaN, and through the inputs every gradient too."""
    return jax.tree.map(lambda x: x * jnp.where(sound, 1, np.nan).astype(x.dtype), arrays)


@jax.custom_vjp
def _move(x: jax.Array, source: jax.Array, real: jax.Array, target: jax.Array, kept: jax.Array) -> jax.Array:
    """Gathers rows. `target` and `kept` describe the way back, so that the gradient is a gather too."""
    return take_rows(x, source, real)


_move.defvjp(
    lambda x, source, real, *back: (take_rows(x, source, real), back),
    lambda back, cotangent: (take_rows(cotangent, *back), None, None, None, None),
)


def _run_lanes(
    net: Network,
    params: Params,
    x: jax.Array,
    tables: State,
    route: Route,
    tokens: jax.Array,
    dropout: Dropout,
) -> tuple[jax.Array, State]:
    cell, architecture = net.cell, net.architecture
    params, x, tables = _varying_alike(jax.tree.map(net.wide, (params, x, tables)), route)
    finals: list[State] = []
    for layer in range(architecture.layers):
        if layer and dropout:
            x = round_to(_dropped(x, tokens, layer - 1, *dropout), cell.dtype)
        outputs = []
        for reverse in (False, True)[: architecture.directions]:
            with jax.named_scope(key_of(f"npu.rnn.{cell.name}", layer, reverse=reverse)):
                own = architecture.pick(params, layer, reverse=reverse)
                table = tuple(part[len(finals)] for part in tables)
                y, final = scan(
                    cell, x, cell.prepare(own), table, route, reverse=reverse, fast_gradient=net.fast_gradient
                )
            outputs.append(y)
            finals.append(final)
        x = jnp.concatenate(outputs, axis=-1)
    return x, tuple(jnp.stack(parts) for parts in zip(*finals, strict=True))


def _varying_alike(values: Any, route: Route) -> Any:
    """Inside shard_map, makes every value vary over the mesh axes that any does, as a scan's carry must."""

    def axes_of(x: jax.Array) -> frozenset[Any]:
        return jax.typeof(x).manual_axis_type.varying

    axes = frozenset().union(*map(axes_of, jax.tree.leaves((values, route))))
    if not axes:
        return values
    return jax.tree.map(lambda x: jax.lax.pcast(x, tuple(axes - axes_of(x)), to="varying"), values)


def _dropped(x: jax.Array, tokens: jax.Array, layer: int, key: jax.Array, p: jax.Array) -> jax.Array:
    """Keeps where `bernoulli(fold_in(key, layer), 1 - p, [T, B, F])` does, whatever the layout and lanes."""
    k0, k1 = threefry(key[0], key[1], np.uint32(0), np.uint32(layer))
    features = U64.widened(jnp.arange(x.shape[-1], dtype=np.uint32)[None, None])
    first, second = threefry(
        k0, k1, *U64.widened(tokens[..., None]).times(U64.of(x.shape[-1])).plus(features)
    )
    unit = ((first ^ second) >> 9).astype(np.float32) * np.float32(2**-23)
    return jnp.where(unit < 1 - p, x / jnp.where(p < 1, 1 - p, 1).astype(x.dtype), 0)
