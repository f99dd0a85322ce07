"""One scan for every cell and direction, and its fast gradient.

The forward loop multiplies the input too, which on a CPU is faster than storing all products beforehand.
The backward loop leaves the gradients of inputs and weights to three large matmuls.
The reverse direction is the same schedule scanned backwards.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxnpu._src.rnn.cells import Cell, State, Weights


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


_DISTINCT: dict[str, Any] = {"unique_indices": True, "wrap_negative_indices": False}


def _projection(weights: Weights) -> Weights:
    return {name: value for name, value in weights.items() if name == "weight_hr"}


def _scan(
    cell: Cell, reverse: bool, x: jax.Array, weights: Weights, table: State, route: Route
) -> tuple[tuple[jax.Array, State], Any]:
    def step(table: State, slot: tuple[jax.Array, Route]) -> tuple[State, Any]:
        x, route = slot
        state = route.read(table)
        sums = cell.sums(x, state[0], weights)
        new = cell.advance(sums, state, _projection(weights))
        return route.write(table, new), (new[0], sums, state)

    table, (y, sums, states) = lax.scan(step, table, (x, route), reverse=reverse)
    return (y, table), (x, sums, states, weights, route)


def scan_plain(cell: Cell, reverse: bool, *arguments: Any) -> tuple[jax.Array, State]:
    """From the inputs [T, K, I] to the outputs [T, K, H] and the final table."""
    return _scan(cell, reverse, *arguments)[0]


def _scan_ahead(
    step: Callable[[Any, Any], tuple[Any, Any]], start: Any, xs: Any, reverse: bool
) -> tuple[Any, Any]:
    """`lax.scan`, with each slice fetched a step early. XLA does not vectorise code fused with a slice."""
    steps = len(jax.tree.leaves(xs)[0])

    def fetch(at: Any) -> Any:
        return jax.tree.map(
            lambda x: lax.dynamic_index_in_dim(x, at, keepdims=False, allow_negative_indices=False), xs
        )

    def body(carry: tuple[Any, Any], at: jax.Array) -> tuple[tuple[Any, Any], Any]:
        state, y = step(*carry)
        return (state, fetch(at)), y

    following = jnp.clip(jnp.arange(steps) + (-1 if reverse else 1), 0, steps - 1)
    (state, _), ys = lax.scan(body, (start, fetch(steps - 1 if reverse else 0)), following, reverse=reverse)
    return state, ys


def _backward(cell: Cell, reverse: bool, saved: Any, cotangents: tuple[jax.Array, State]) -> tuple[Any, ...]:
    """The loop carries only the state's gradient, and emits that of the gates."""
    x, sums, states, weights, route = saved
    (d_y, d_table), projection = cotangents, _projection(weights)
    to_h = jax.vjp(lambda h: cell.sums(x[0], h, weights), states[0][0])[1]  # linear, so alike at every step

    def step(carry: tuple[State, Weights], slot: Any) -> tuple[tuple[State, Weights], jax.Array]:
        (d_table, d_projection), (d_y, sums, state, route) = carry, slot
        d_new = route.read(d_table)
        if route.active is not None:
            d_new = tuple(jnp.where(route.active[:, None], part, 0) for part in d_new)
        pull_back = jax.vjp(cell.advance, sums, state, projection)[1]
        d_sums, d_state, d_step = pull_back((d_new[0] + d_y, *d_new[1:]))
        d_table = route.write(d_table, (d_state[0] + to_h(d_sums)[0], *d_state[1:]))
        return (d_table, jax.tree.map(jnp.add, d_projection, d_step)), d_sums

    start = (d_table, jax.tree.map(jnp.zeros_like, projection))
    (d_table, d_projection), d_sums = _scan_ahead(step, start, (d_y, sums, states, route), not reverse)
    d_x, d_weights = jax.vjp(lambda x, weights: cell.sums(x, states[0], weights), x, weights)[1](d_sums)
    return d_x, d_weights | d_projection, d_table, None


scan_fast = jax.custom_vjp(scan_plain, nondiff_argnums=(0, 1))
scan_fast.defvjp(_scan, _backward)
