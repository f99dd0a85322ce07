"""The loop over time: one scan for every cell and direction, and its fast gradient.

The loop runs K *lanes* side by side for T steps. One lane at one step is a *slot*, which runs one token or is
idle. The loop carries only the *table*, which has each sequence's state in a row. At each step, a lane reads
the row of the sequence that it runs, advances that state, and writes it back. A `Route` says which row that
is. The reverse direction is the same route scanned backwards.

The fast gradient does as little as it can inside a loop. JAX's own gradient of a scan saves many intermediate
values at each step, and then adds to the gradients of the weights at each step, by products of only K rows.
But one step needs nothing from the next except the gradient of the state. So the forward loop saves only the
gates and the states, and the backward loop works out only the gradient of the gates' sums. The gradients of
the inputs and the weights follow after the loop, by a few large products over all T K slots.

H is the hidden size. Both cells save four gate arrays, hence 4 H: a GRU keeps its candidate's two sums apart.
An LSTM with a projection, `weight_hr`, multiplies h by that after each step, so its h is narrower than its c.

A name that starts with `d_` is the gradient of the loss by that value, and has its shape.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxnpu._src.rnn.cells import (
    GATE_ARRAYS,
    Cell,
    Gates,
    State,
    Weights,
    input_product,
    product,
    state_product,
)

# The sizes at which another form of a step's products becomes the fastest on a CPU.
_FEW_LANES = 8  # up to this K, the inputs of all steps are multiplied before the loop
_WIDE = 768 * 256  # past this (I + H) H, joined weights no longer fit the cache
_NARROW = 128  # past this H, a joined product is made in two halves, which keep two cores busy

# No two lanes have the same row at one step, and every row is in the table.
_DISTINCT_ROWS: dict[str, Any] = {
    "mode": "promise_in_bounds",
    "unique_indices": True,
    "wrap_negative_indices": False,
}


class Route(NamedTuple):
    """Which row of the table each slot reads and writes. With neither field, lane k always advances row k.

    At most one field is given. It is [T, K], and inside the loop the [K] of one step.

    Attributes:
      rows: the row of each slot, where lanes change sequences. An idle slot has a spare row.
      active: whether each slot runs a token, where lane k keeps row k. An idle slot leaves the row as it is.
    """

    rows: jax.Array | None = None
    active: jax.Array | None = None

    def read(self, table: State) -> State:
        """Returns the state of each lane at one step, as parts of [K, H]."""
        if self.rows is None:
            return table
        return tuple(part.at[self.rows].get(**_DISTINCT_ROWS) for part in table)

    def write(self, table: State, state: State) -> State:
        """Returns the table after one step, given the new state of each lane."""
        pairs = zip(table, state, strict=True)
        if self.rows is not None:
            return tuple(old.at[self.rows].set(new, **_DISTINCT_ROWS) for old, new in pairs)
        if self.active is not None:
            return tuple(jnp.where(self.active[:, None], new, old) for old, new in pairs)
        return state


class Scanned(NamedTuple):
    """The results of one layer in one direction."""

    y: jax.Array  # [T, K, H]: the h of each slot. The caller must discard that of an idle one
    table: State  # the final state of each sequence


def scan(
    cell: Cell,
    x: jax.Array,
    weights: Weights,
    table: State,
    route: Route,
    *,
    reverse: bool,
    fast_gradient: bool,
) -> Scanned:
    """Runs one layer in one direction.

    Args:
      cell: the arithmetic of a step.
      x: [T, K, I], the input of each slot.
      weights: as `cell.prepare` gives them.
      table: the initial states, as parts of [rows, H].
      route: the row of each slot.
      reverse: whether to run from the last step to the first.
      fast_gradient: whether to use the gradient that is written here, which has no forward mode.
    """
    run = _scan_fast if fast_gradient else _scan_plain
    return run(cell, reverse, x, weights, table, route)


# The products of a step.


class _Products(NamedTuple):
    """One way to get from the inputs and h to the gates' sums."""

    inputs: jax.Array  # [T, K, ...]: what the loop scans over
    sums: Callable[[jax.Array, jax.Array], Gates]  # from one step of `inputs`, and h


def _fastest_products(cell: Cell, x: jax.Array, weights: Weights) -> _Products:
    # A GRU's gates do not see only the sum of the two products, so those cannot be joined. Multiplying its
    # inputs before the loop is slower.
    if not cell.adds_products:
        return _products_apart(cell, x, weights)
    _, lanes, features = x.shape
    hidden = weights["weight_hh"].shape[1] // cell.gates
    if lanes <= _FEW_LANES:
        return _products_ahead(cell, x, weights)
    if (features + hidden) * hidden > _WIDE:
        return _products_apart(cell, x, weights)
    return _products_joined(x, weights, pieces=1 if hidden <= _NARROW else 2)


def _products_apart(cell: Cell, x: jax.Array, weights: Weights) -> _Products:
    """Each step makes two products, one of its inputs and one of h."""

    def sums(x: jax.Array, h: jax.Array) -> Gates:
        return cell.sums(input_product(x, weights), state_product(h, weights))

    return _Products(x, sums)


def _products_ahead(cell: Cell, x: jax.Array, weights: Weights) -> _Products:
    """All inputs are multiplied at once before the loop, since a product of few rows is slow."""

    def sums(of_input: jax.Array, h: jax.Array) -> Gates:
        return cell.sums(of_input, state_product(h, weights))

    return _Products(input_product(x, weights), sums)


def _products_joined(x: jax.Array, weights: Weights, *, pieces: int) -> _Products:
    """Each step multiplies [x, h] by both matrices at once, in `pieces` that each make some of the gates."""
    joined = jnp.concatenate([weights["weight_ih"], weights["weight_hh"]])  # [I + H, 4 H]
    matrices = jnp.split(joined, pieces, axis=1)
    # `Lstm.prepare` has added the other bias to this one.
    biases = jnp.split(weights["bias_ih"], pieces) if "bias_ih" in weights else [None] * pieces

    def sums(x: jax.Array, h: jax.Array) -> Gates:
        both = jnp.concatenate([x, h], axis=-1)
        result: Gates = []
        for matrix, bias in zip(matrices, biases, strict=True):
            result += jnp.split(product(both, matrix, bias), GATE_ARRAYS // pieces, axis=-1)
        return result

    return _Products(x, sums)


# The forward loop. It carries the table.


class _ForwardInput(NamedTuple):
    """What the forward loop takes at one step."""

    inputs: jax.Array  # [K, ...]: one step of `_Products.inputs`
    route: Route


class _ForwardOutput(NamedTuple):
    """What the forward loop gives at one step. The scan stacks each array along T."""

    y: jax.Array  # [K, H]
    gates: jax.Array  # [K, 4 H], side by side, after their activations
    state: State  # parts of [K, H]: what the lanes read before the step


class _Saved(NamedTuple):
    """What the forward pass keeps for the backward pass."""

    x: jax.Array  # [T, K, I]
    gates: jax.Array  # [T, K, 4 H]
    states: State  # parts of [T, K, H]: the state before each slot
    weights: Weights
    route: Route


def _forward(
    cell: Cell, reverse: bool, x: jax.Array, weights: Weights, table: State, route: Route
) -> tuple[Scanned, _Saved]:
    products = _fastest_products(cell, x, weights)

    def step(table: State, now: _ForwardInput) -> tuple[State, _ForwardOutput]:
        state = now.route.read(table)
        gates = cell.activate(products.sums(now.inputs, state[0]))
        new_state = cell.advance(gates, state, weights.get("weight_hr"))
        table = now.route.write(table, new_state)
        return table, _ForwardOutput(y=new_state[0], gates=jnp.concatenate(gates, axis=-1), state=state)

    table, outputs = lax.scan(step, table, _ForwardInput(products.inputs, route), reverse=reverse)
    return Scanned(outputs.y, table), _Saved(x, outputs.gates, outputs.state, weights, route)


def _scan_plain(
    cell: Cell, reverse: bool, x: jax.Array, weights: Weights, table: State, route: Route
) -> Scanned:
    """Runs the forward loop for its results alone. The compiler drops what it would have saved."""
    scanned, _ = _forward(cell, reverse, x, weights, table, route)
    return scanned


# The backward loop. It visits the steps in the opposite order.


class _BackwardCarry(NamedTuple):
    """What the backward loop carries from step to step.

    Attributes:
      d_table: the gradient by the table, as that was just after the step at hand.
      d_projection: the gradient by `weight_hr` so far, or None if there is no projection.
      buffer: [T, K, 4 H]. It starts as the saved gates, and each step overwrites its own with the gradient
        by their sums. One buffer for both halves the scratch memory.
      gates: [K, 4 H], the saved gates of the step at hand, already fetched from the buffer.
    """

    d_table: State
    d_projection: jax.Array | None
    buffer: jax.Array
    gates: jax.Array


class _BackwardInput(NamedTuple):
    """What the backward loop takes at one step."""

    time: jax.Array  # this step's index along T
    next_time: jax.Array  # that of the step which this loop visits next
    d_y: jax.Array  # [K, H]
    state: State  # parts of [K, H]: what the lanes read before the step
    route: Route


def _all_sums(cell: Cell, of_input: jax.Array, of_state: jax.Array) -> jax.Array:
    """Computes the gates' sums side by side, as [..., 4 H]. The backward pass uses only its gradient."""
    if cell.adds_products:  # spares a split into gates that would only be joined again
        return jnp.add(of_input, of_state)
    return jnp.concatenate(cell.sums(of_input, of_state), axis=-1)


def _sums_to_h(cell: Cell, saved: _Saved) -> Callable[[jax.Array], jax.Array]:
    """Returns the function that takes one step's gradient from the gates' sums back to h."""
    # The sums are linear in the products, so the gradient that is taken at the first step serves every step.
    of_input = input_product(saved.x[0], saved.weights)
    of_state = state_product(saved.states[0][0], saved.weights)
    _, through_sums = jax.vjp(functools.partial(_all_sums, cell, of_input), of_state)
    # Transposed once, before the loop. JAX's own gradient of the product would do so at every step.
    transposed = saved.weights["weight_hh"].T

    def sums_to_h(d_sums: jax.Array) -> jax.Array:
        (d_of_state,) = through_sums(d_sums)
        return product(d_of_state, transposed)

    return sums_to_h


def _backward_step(
    cell: Cell,
    projection: jax.Array | None,
    sums_to_h: Callable[[jax.Array], jax.Array],
    carry: _BackwardCarry,
    now: _BackwardInput,
) -> tuple[_BackwardCarry, None]:
    """Takes the gradient back through one step. `sums_to_h` takes it from the gates' sums to h."""
    d_new_state = now.route.read(carry.d_table)
    gates = jnp.split(carry.gates, GATE_ARRAYS, axis=-1)
    if now.route.active is not None:  # the new state of an idle slot was thrown away
        d_new_state = tuple(jnp.where(now.route.active[:, None], part, 0) for part in d_new_state)

    # The new h went both into the table and into y.
    _, through_advance = jax.vjp(cell.advance, gates, now.state, projection)
    d_gates, d_state, d_projection = through_advance((d_new_state[0] + now.d_y, *d_new_state[1:]))
    slopes = cell.slopes(gates)
    d_sums = jnp.concatenate([d * slope for d, slope in zip(d_gates, slopes, strict=True)], axis=-1)

    # The old h went both into `advance` and into the sums.
    d_h = sums_to_h(d_sums)
    d_table = now.route.write(carry.d_table, (d_state[0] + d_h, *d_state[1:]))

    # The next gates are fetched after the write, and carried. If a step read its own gates from the buffer
    # before the write, XLA would not write in place.
    buffer = lax.dynamic_update_index_in_dim(carry.buffer, d_sums, now.time, 0, allow_negative_indices=False)
    next_gates = lax.dynamic_index_in_dim(buffer, now.next_time, keepdims=False, allow_negative_indices=False)

    if projection is not None:
        d_projection = carry.d_projection + d_projection
    return _BackwardCarry(d_table, d_projection, buffer, next_gates), None


def _backward(
    cell: Cell, reverse: bool, saved: _Saved, d_scanned: Scanned
) -> tuple[jax.Array, Weights, State, None]:
    """Returns the gradients by the inputs, the weights and the initial table. The route has none."""
    steps = len(saved.x)
    projection = saved.weights.get("weight_hr")

    times = jnp.arange(steps)
    next_times = jnp.clip(times + (1 if reverse else -1), 0, steps - 1)  # the last fetch is never used
    inputs = _BackwardInput(times, next_times, d_scanned.y, saved.states, saved.route)
    start = _BackwardCarry(
        d_table=d_scanned.table,
        d_projection=None if projection is None else jnp.zeros_like(projection),
        buffer=saved.gates,
        gates=saved.gates[0 if reverse else -1],
    )
    step = functools.partial(_backward_step, cell, projection, _sums_to_h(cell, saved))
    end, _ = lax.scan(step, start, inputs, reverse=not reverse)

    def sums_of_all_slots(x: jax.Array, weights: Weights) -> jax.Array:
        return _all_sums(cell, input_product(x, weights), state_product(saved.states[0], weights))

    # The buffer now holds the gradient by the sums of every slot.
    _, through_sums = jax.vjp(sums_of_all_slots, saved.x, saved.weights)
    d_x, d_weights = through_sums(end.buffer)
    if projection is not None:
        d_weights["weight_hr"] = end.d_projection
    return d_x, d_weights, end.d_table, None


_scan_fast = jax.custom_vjp(_scan_plain, nondiff_argnums=(0, 1))
_scan_fast.defvjp(_forward, _backward)
