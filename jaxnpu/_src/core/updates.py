"""The arithmetic of `t.at[index].add(value)` and its kin.

A value is converted to the tensor's type, except where an integer tensor would lose it: 8 times 0.5 is 4,
and not 8 times 0. The result is then cut towards zero. Elements that the index does not pick keep their bits.
"""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.dtypes import is_float, is_integer
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.core.inputs import as_array, as_values, is_concrete, is_python_value, narrowed, saturated

Update = Literal["set", "add", "subtract", "multiply", "divide", "power", "min", "max", "apply"]

_FUNCTIONS: dict[str, Callable[[jax.Array, jax.Array], jax.Array]] = {
    "add": jnp.add,
    "subtract": jnp.subtract,
    "multiply": jnp.multiply,
    "divide": jnp.divide,
    "power": jnp.power,
    "min": jnp.minimum,
    "max": jnp.maximum,
}
_ON_BOOLEANS = {"add": "max", "multiply": "min"}  # XLA scatters no sum or product of booleans


def as_operand(update: Update, value: ArrayLike, shape: Shape, dtype: np.dtype) -> jax.Array:
    """The value of an update to a place of `shape`: in the tensor's `dtype`, unless that would lose it."""
    if update == "set" or not is_integer(dtype) or _are_whole_numbers(value):
        return as_values(value, "value", shape, dtype)
    operand = as_array(value, "value")
    if update in ("min", "max"):
        return as_values(saturated(operand, dtype), "value", shape, dtype)
    if is_float(operand.dtype):
        return as_values(operand, "value", shape, narrowed(np.float64))
    # A sum or a product of integers wraps around alike, whether its operand wraps first or not.
    keeps_own_type = is_integer(operand.dtype) and update in ("divide", "power")
    return as_values(operand, "value", shape, operand.dtype if keeps_own_type else dtype)


def _are_whole_numbers(value: ArrayLike) -> bool:
    """Whether it is Python's numbers, none of them with a fraction."""
    if not (is_python_value(value) and is_concrete(value)):
        return False
    numbers = np.asarray(value)
    return numbers.dtype.kind != "f" or bool((numbers == np.trunc(numbers)).all())


def combined(update: Update, old: jax.Array, operand: jax.Array) -> jax.Array:
    """The new values, element by element, in the type of the `old` ones."""
    old, operand = jnp.broadcast_arrays(old, operand)
    function = _FUNCTIONS[update]
    if not is_integer(old.dtype) or is_one_scatter(update, old.dtype, operand):
        return function(old, operand).astype(old.dtype)

    # float32 cannot hold every integer, so it is used only where integer arithmetic has no answer.
    whole = saturated(operand, old.dtype)
    has_exact_answer = whole.astype(operand.dtype) == operand
    if update == "divide":
        has_exact_answer &= whole != 0
        exact = lax.div(old, jnp.where(has_exact_answer, whole, jnp.ones_like(whole)))
    else:
        exact = function(old, whole)
    if update == "power":
        has_exact_answer &= whole >= 0
    floating = narrowed(np.float64)
    approximate = function(old.astype(floating), operand.astype(floating))
    return jnp.where(has_exact_answer, exact, saturated(approximate, old.dtype))


def is_one_scatter(update: Update, dtype: np.dtype, operand: jax.Array) -> bool:
    """Whether XLA has a scatter for this update of an array of `dtype`."""
    return update not in ("divide", "power") and operand.dtype == dtype


def scattered(array: jax.Array, index: Any, update: Update, operand: Any, **keywords: Any) -> jax.Array:
    """`array.at[index]`, updated. `keywords` are JAX's, and the operand of "apply" is a function."""

    def scatter(target: jax.Array, method: str, values: Any) -> jax.Array:
        if target.dtype == np.bool_:
            method = _ON_BOOLEANS.get(method, method)
        return getattr(target.at[index], method)(values, **keywords).astype(target.dtype)

    if update == "apply" or is_one_scatter(update, array.dtype, operand):
        return scatter(array, update, operand)
    # As in JAX, the operands of each element are folded into one first, since an index may repeat.
    if update in ("add", "subtract"):
        total = scatter(jnp.zeros_like(array, operand.dtype), "add", operand)
    else:
        total = scatter(jnp.ones_like(array, operand.dtype), "multiply", operand)
    # Even a division by 1 would change the others: it flushes subnormal values.
    is_picked = scatter(jnp.zeros_like(array, np.bool_), "set", True)
    return jnp.where(is_picked, combined(update, array, total), array)
