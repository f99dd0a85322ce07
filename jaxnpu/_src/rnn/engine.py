"""One scan for every cell and direction, and its fast gradient.

The backward loop leaves the gradients of inputs and weights to large matmuls after it. The reverse direction
is the same schedule scanned backwards.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxnpu._src.rnn.cells import Cell, Gates, State, Weights, of_input, of_state, product

_FEW_LANES, _NARROW, _WIDE = 8, 128, 768 * 256  # see `_products`
_DISTINCT: dict[str, Any] = {"unique_indices": True, "wrap_negative_indices": False}


class Route(NamedTuple):
    """Which row of the state table each of [T, K] slots reads and writes.

    With `rows`, lanes change sequences, and idle slots use spare rows. Without, lane k keeps row k,
    and holds its state wherever `active` is false. With neither, every slot is active.
    """

    rows: jax.Array | None = None
    active: jax.Array | None = None

    def read(self, table: State) -> State:
        if self.rows is None:
            return table
        return tuple(part.at[self.rows].get(mode="promise_in_bounds", **_DISTINCT) for part in table)

    def write(self, table: State, state: State) -> State:
        pairs = zip(table, state, strict=True)
        if self.rows is not None:
            return tuple(
                old.at[self.rows].set(new, mode="promise_in_bounds", **_DISTINCT) for old, new in pairs
            )
        if self.active is not None:
            return tuple(jnp.where(self.active[:, None], new, old) for old, new in pairs)
        return state


def _products(
    cell: Cell, x: jax.Array, weights: Weights
) -> tuple[jax.Array, Callable[[jax.Array, jax.Array], Gates]]:
    """What the loop scans over, and the function from one step of that and h to the sums of the gates."""
    lanes, hidden = x.shape[1], weights["weight_hh"].shape[1] // cell.gates

    def apart(x: jax.Array, h: jax.Array) -> Gates:
        return cell.sums(of_input(x, weights), of_state(h, weights))

    if not cell.adds_products:  # a GRU cannot join its products, and is slower with the inputs' made ahead
        return x, apart
    if lanes <= _FEW_LANES:  # a product of so few rows is slow, so the inputs are multiplied all at once
        return of_input(x, weights), lambda ahead, h: cell.sums(ahead, of_state(h, weights))
    if (x.shape[-1] + hidden) * hidden > _WIDE:  # joined weights of that size no longer fit the cache
        return x, apart
    # Otherwise x and h are joined. Unless it is narrow, two halves of the product keep two cores busy.
    count = 1 if hidden <= _NARROW else 2
    parts = jnp.split(jnp.concatenate([weights["weight_ih"], weights["weight_hh"]]), count, axis=1)
    biases = jnp.split(weights["bias_ih"], count) if "bias_ih" in weights else [None] * count

    def joined(x: jax.Array, h: jax.Array) -> Gates:
        both = jnp.concatenate([x, h], axis=-1)
        sums = (product(both, *pair) for pair in zip(parts, biases, strict=True))
        return [gate for part in sums for gate in jnp.split(part, 4 // count, axis=-1)]

    return x, joined


def _scan(
    cell: Cell, reverse: bool, x: jax.Array, weights: Weights, table: State, route: Route
) -> tuple[tuple[jax.Array, State], Any]:
    inputs, sums = _products(cell, x, weights)

    def step(table: State, slot: tuple[jax.Array, Route]) -> tuple[State, Any]:
        x, route = slot
        state = route.read(table)
        gates = cell.activate(sums(x, state[0]))
        new = cell.advance(gates, state, weights.get("weight_hr"))
        return route.write(table, new), (new[0], jnp.concatenate(gates, axis=-1), state)

    table, (y, gates, states) = lax.scan(step, table, (inputs, route), reverse=reverse)
    return (y, table), (x, gates, states, weights, route)


def scan_plain(cell: Cell, reverse: bool, *arguments: Any) -> tuple[jax.Array, State]:
    """From the inputs [T, K, I] to the outputs [T, K, H] and the final table."""
    return _scan(cell, reverse, *arguments)[0]


def _backward(cell: Cell, reverse: bool, saved: Any, cotangents: tuple[jax.Array, State]) -> tuple[Any, ...]:
    """Each step overwrites its saved gates with the gradient of their sums, to halve the scratch memory."""
    x, buffer, states, weights, route = saved
    (d_y, d_table), projection = cotangents, weights.get("weight_hr")

    def sums(x: jax.Array, h: jax.Array, weights: Weights) -> jax.Array:
        products = of_input(x, weights), of_state(h, weights)
        return jnp.add(*products) if cell.adds_products else jnp.concatenate(cell.sums(*products), axis=-1)

    to_h = jax.vjp(lambda h: sums(x[0], h, weights), states[0][0])[1]  # linear, so alike at every step

    def step(carry: tuple[Any, ...], slot: Any) -> tuple[tuple[Any, ...], None]:
        (d_table, d_projection, buffer, saved), (at, following, d_y, state, route) = carry, slot
        d_new, gates = route.read(d_table), jnp.split(saved, 4, axis=-1)
        if route.active is not None:
            d_new = tuple(jnp.where(route.active[:, None], part, 0) for part in d_new)
        d_gates, d_state, d_step = jax.vjp(cell.advance, gates, state, projection)[1](
            (d_new[0] + d_y, *d_new[1:])
        )
        d_sums = jnp.concatenate(list(map(jnp.multiply, d_gates, cell.slopes(gates))), axis=-1)
        d_table = route.write(d_table, (d_state[0] + to_h(d_sums)[0], *d_state[1:]))
        buffer = lax.dynamic_update_index_in_dim(buffer, d_sums, at, 0, allow_negative_indices=False)
        # The next gates are fetched only after the write, so that XLA can make it in place.
        saved = lax.dynamic_index_in_dim(buffer, following, keepdims=False, allow_negative_indices=False)
        return (d_table, jax.tree.map(jnp.add, d_projection, d_step), buffer, saved), None

    steps = jnp.arange(len(x))
    slots = (steps, jnp.clip(steps + (1 if reverse else -1), 0, len(x) - 1), d_y, states, route)
    start = (d_table, jax.tree.map(jnp.zeros_like, projection), buffer, buffer[0 if reverse else -1])
    (d_table, d_projection, d_sums, _), _ = lax.scan(step, start, slots, reverse=not reverse)
    d_x, d_weights = jax.vjp(lambda x, weights: sums(x, states[0], weights), x, weights)[1](d_sums)
    return d_x, d_weights if projection is None else d_weights | {"weight_hr": d_projection}, d_table, None


scan_fast = jax.custom_vjp(scan_plain, nondiff_argnums=(0, 1))
scan_fast.defvjp(_scan, _backward)
