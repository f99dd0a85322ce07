"""One scan for every cell and direction, and its fast gradient.

Products with the input, and those that give the weights' gradients, are large matmuls outside the loop.
The reverse direction is the same schedule scanned backwards.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxnpu._src.rnn.cells import Cell, State, Weights, matmul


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


def _scan(
    cell: Cell,
    reverse: bool,
    inputs: jax.Array,
    recurrent: jax.Array,
    weights: Weights,
    table: State,
    route: Route,
) -> tuple[tuple[jax.Array, State], Any]:
    transposed = recurrent.T

    def step(table: State, slot: tuple[jax.Array, Route]) -> tuple[State, Any]:
        from_input, route = slot
        state = route.read(table)
        sums = cell.combine(from_input, matmul(state[0], transposed))
        new = cell.advance(sums, state, weights)
        return route.write(table, new), (new[0], sums, state)

    table, (y, sums, states) = lax.scan(step, table, (inputs, route), reverse=reverse)
    return (y, table), (sums, states, recurrent, weights, route)


def scan_plain(cell: Cell, reverse: bool, *arguments: Any) -> tuple[jax.Array, State]:
    """From the input products [T, K, G H] to the outputs [T, K, H] and the final table."""
    return _scan(cell, reverse, *arguments)[0]


def _backward(cell: Cell, reverse: bool, saved: Any, cotangents: tuple[jax.Array, State]) -> tuple[Any, ...]:
    """The loop carries only the state's gradient, and emits that of the gates."""
    sums, states, recurrent, weights, route = saved
    d_y, d_table = cotangents

    def separate(d_sums: jax.Array) -> tuple[jax.Array, jax.Array]:
        product = d_sums[..., : len(recurrent)]
        return jax.linear_transpose(cell.combine, product, product)(d_sums)

    def step(carry: tuple[State, Weights], slot: Any) -> tuple[tuple[State, Weights], jax.Array]:
        (d_table, d_weights), (d_y, sums, state, route) = carry, slot
        d_new = route.read(d_table)
        if route.active is not None:
            d_new = tuple(jnp.where(route.active[:, None], part, 0) for part in d_new)
        pull_back = jax.vjp(cell.advance, sums, state, weights)[1]
        d_sums, d_state, d_step = pull_back((d_new[0] + d_y, *d_new[1:]))
        d_h = d_state[0] + matmul(separate(d_sums)[1], recurrent)
        return (route.write(d_table, (d_h, *d_state[1:])), jax.tree.map(jnp.add, d_weights, d_step)), d_sums

    start = (d_table, jax.tree.map(jnp.zeros_like, weights))
    (d_table, d_weights), d_sums = lax.scan(step, start, (d_y, sums, states, route), reverse=not reverse)
    d_inputs, d_products = separate(d_sums)
    d_recurrent = jnp.einsum("tkg,tkh->gh", d_products, states[0], precision="highest")
    return d_inputs, d_recurrent, d_weights, d_table, None


scan_fast = jax.custom_vjp(scan_plain, nondiff_argnums=(0, 1))
scan_fast.defvjp(_scan, _backward)
