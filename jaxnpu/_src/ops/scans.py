"""The loops of the recurrent operators, on `rnn`'s cells. This file imports JAX, so it is loaded on demand.

The layers' own loop returns only outputs and a final state, whereas these operators give every step's gates.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jaxnpu._src.ops.primitives import narrowed, unwritten_unless
from jaxnpu._src.rnn.cells import Gru, Lstm, State, Weights

Steps = tuple[jax.Array, ...]  # an operator's results: each [B, H] at one step, and [T, B, H] over all


@functools.partial(jax.jit, static_argnames=("reverse", "writes_gates"))
def lstm(
    x: jax.Array, state: State, weights: Weights, mask: jax.Array | None, *, reverse: bool, writes_gates: bool
) -> Steps:
    """Gives (y, h, c, i, j, f, o, tanh c) in the type of `x`.

    Args:
      x: [T, B, I].
      state: h and c, each [B, H].
      weights: as `Lstm.prepare` gives them, but in any type.
      mask: [T, B, H], which is 0 where the state stays as it is.
      reverse: whether to run from the last step to the first.
      writes_gates: whether the last five results are written.
    """
    cell = Lstm(x.dtype)
    x, state, weights = jax.tree.map(cell.widened, (x, state, weights))

    def step(state: State, now: tuple[jax.Array, jax.Array | None]) -> tuple[State, Steps]:
        x, mask = now
        gates = cell.gates_of(x, state, weights)
        h, c = cell.advance(gates, state, None)
        unrounded_c = cell.memory(gates, state)
        y = h
        if mask is not None:
            is_idle = mask == 0
            old_h, old_c = state
            y = jnp.where(is_idle, 0, y)
            h = jnp.where(is_idle, old_h, h)
            c = jnp.where(is_idle, old_c, c)
            unrounded_c = jnp.where(is_idle, old_c, unrounded_c)
        i, f, j, o = gates
        return (h, c), (y, h, c, *lax.stop_gradient((i, j, f, o, jnp.tanh(unrounded_c))))

    _, results = lax.scan(step, state, (x, mask), reverse=reverse)
    y, h, c, *gates = (narrowed(result, cell.dtype) for result in results)
    return y, h, c, *(unwritten_unless(writes_gates, gate) for gate in gates)


@jax.jit
def gru(x: jax.Array, h: jax.Array, weights: Weights) -> Steps:
    """Gives (y, h, update, reset, new, hidden_new) from x [T, B, I] and h [B, H], in the type of bias_ih."""
    cell = Gru(weights["bias_ih"].dtype)
    x, state, weights = jax.tree.map(cell.widened, (x, (h,), weights))

    def step(state: State, x: jax.Array) -> tuple[State, Steps]:
        gates = cell.gates_of(x, state, weights)
        (h,) = cell.advance(gates, state, None)
        reset, update, _, hidden_new = gates
        return (h,), (h, h, *lax.stop_gradient((update, reset, cell.candidate(gates), hidden_new)))

    _, results = lax.scan(step, state, x)
    return tuple(narrowed(result, cell.dtype) for result in results)
