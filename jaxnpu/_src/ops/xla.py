"""The JAX side of `primitives.py`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jax.nn import sigmoid

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.core.inputs import narrowed, saturated
from jaxnpu._src.rnn.cells import round_to

__all__ = ["jnp", "round_to", "sigmoid", "stop_gradient"]


def from_host(x: AnyArray) -> AnyArray:
    """A NumPy array as a JAX array whose values stay known under `jit`, unless JAX would narrow its type."""
    if not isinstance(x, np.ndarray) or narrowed(x.dtype) != x.dtype:
        return x
    with jax.ensure_compile_time_eval():
        return jnp.array(x)  # a copy, since JAX may share the memory that it is given


def stacked_numbers(numbers: Any) -> jax.Array:
    """A list that has JAX's numbers in it, as one array."""
    with jax.ensure_compile_time_eval():
        return jnp.asarray(numbers)


def as_int32(x: jax.Array) -> jax.Array:
    with jax.ensure_compile_time_eval():
        return saturated(x, np.int32)


def divided(x: AnyArray, y: AnyArray | float) -> jax.Array:
    """XLA takes the reciprocal of a divisor that is constant or broadcast, unless it cannot see that."""
    shape = np.broadcast_shapes(np.shape(x), np.shape(y))
    divisor = jnp.broadcast_to(jnp.asarray(y, np.float32), shape)
    return jnp.broadcast_to(x, shape) / jax.lax.optimization_barrier(divisor)
