"""The JAX side of `groups.py`, which costs about what the rows need, whatever the groups' sizes are.

On a CPU, `lax.ragged_dot` multiplies every row by every weight. Here a loop visits each group, and moves a
window of a fixed height down its rows. The number of steps is data, so JAX cannot reverse the loop. It need
not: the gradients of a product by rows are one product by rows and one by terms, and the other way round.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnpu._src.core.meshes import varying_alike
from jaxnpu._src.formats.xla import moved_as_bits
from jaxnpu._src.ops.matmuls.groups import Decoder, StoredWeight, group_starts
from jaxnpu._src.ops.matmuls.operands import Element
from jaxnpu._src.ops.matmuls.sums import sum_type
from jaxnpu._src.ops.matmuls.sums_xla import dot
from jaxnpu._src.ops.primitives import widened

_STEP_COST = 32  # a step reads a whole weight, which takes about as long as multiplying this many rows


class _Right(NamedTuple):
    """What a product by rows does with each weight: it decodes it, and may then transpose it."""

    decoder: Decoder
    is_transposed: bool = False


@functools.partial(jax.jit, static_argnums=2)
def product_by_rows(x: jax.Array, weights: StoredWeight, decoder: Decoder, ends: jax.Array) -> jax.Array:
    if isinstance(weights.data, list):
        weights = weights._replace(data=jnp.stack(weights.data))
    if x.dtype != np.int8:
        x = widened(x)
    return _by_rows(_Right(decoder), *varying_alike((x, weights, ends)))


@jax.jit
def product_by_terms(a: jax.Array, b: jax.Array, ends: jax.Array) -> jax.Array:
    return _by_terms(*varying_alike((widened(a), widened(b), ends)))


def _window_height(rows: int, groups: int) -> int:
    """The power of two that best balances the cost of more steps against that of rows past a group's end."""
    mean = max(rows / groups, 1)
    best = min(math.sqrt(2 * mean * _STEP_COST), 2 * mean)
    return 2 ** round(math.log2(best))


def _with_room(x: jax.Array, height: int) -> jax.Array:
    """Rows with zeros after them, so that a window may begin at any of them."""
    return jnp.pad(x, ((0, height), (0, 0)))


def _entry(stack: jax.Array, group: jax.Array) -> jax.Array:
    """`stack[group]`, moved as bits: XLA would widen a whole stack of narrow floats to read one entry."""
    # The barrier keeps the change of type in the loop. XLA would otherwise make it once, of the whole stack.
    stack, group = lax.optimization_barrier((stack, group))
    return moved_as_bits(lambda stack, group: stack[group], stack, where=group)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _by_rows(right: _Right, x: jax.Array, weights: StoredWeight, ends: jax.Array) -> jax.Array:
    rows = len(x)
    height = _window_height(rows, len(ends))
    padded = _with_room(x, height)
    starts = group_starts(ends)

    def write_group(group: jax.Array, sums: jax.Array) -> jax.Array:
        matrix = right.decoder.matrix(jax.tree.map(lambda part: _entry(part, group), weights))
        if x.dtype != np.int8:
            matrix = widened(matrix)

        def write_window(step: jax.Array, sums: jax.Array) -> jax.Array:
            # What it writes past the group's end, the later groups write over.
            top = starts[group] + step * height
            window = lax.dynamic_slice_in_dim(padded, top, height)
            part = dot(window, matrix.T if right.is_transposed else matrix)
            return lax.dynamic_update_slice_in_dim(sums, part, top, axis=0)

        steps = -((starts[group] - ends[group]) // height)
        return lax.fori_loop(np.int32(0), steps, write_window, sums)

    # Only the groups that have rows are visited, in their order.
    is_filled = starts < ends
    (filled,) = jnp.nonzero(is_filled, size=len(ends))
    matrix_type = jax.eval_shape(lambda weights: right.decoder.matrix(weights.of_group(0)), weights)
    columns = matrix_type.shape[0 if right.is_transposed else 1]
    sums = jnp.zeros_like(x, sum_type(x.dtype), shape=(rows + height, columns))
    sums = lax.fori_loop(0, is_filled.sum(), lambda at, sums: write_group(filled[at], sums), sums)
    return jnp.where(jnp.arange(rows)[:, None] < ends[-1], sums[:rows], 0)


def _by_rows_forward(right: _Right, *operands: Any) -> tuple[jax.Array, Any]:
    return _by_rows(right, *operands), operands


def _by_rows_backward(right: _Right, operands: Any, sums_gradient: jax.Array) -> tuple[Any, ...]:
    x, weights, ends = operands
    x_gradient = _by_rows(right._replace(is_transposed=not right.is_transposed), sums_gradient, weights, ends)
    if right.is_transposed:
        matrices_gradient = _by_terms(sums_gradient, x, ends)
    else:
        matrices_gradient = _by_terms(x, sums_gradient, ends)
    _, pull_back = jax.vjp(jax.vmap(lambda weight: widened(right.decoder.matrix(weight))), weights)
    (weights_gradient,) = pull_back(matrices_gradient)
    return x_gradient, weights_gradient, None


_by_rows.defvjp(_by_rows_forward, _by_rows_backward)


@jax.custom_vjp
def _by_terms(a: jax.Array, b: jax.Array, ends: jax.Array) -> jax.Array:
    height = _window_height(len(a), len(ends))
    padded_a = _with_room(a, height)
    padded_b = _with_room(b, height)

    def sum_of_group(bounds: tuple[jax.Array, jax.Array]) -> jax.Array:
        start, end = bounds

        def add_window(step: jax.Array, sums: jax.Array) -> jax.Array:
            top = start + step * height
            # Both sides are masked, since a row past the group's end may hold a NaN.
            is_own = (top + jnp.arange(height) < end)[:, None]
            window_a = jnp.where(is_own, lax.dynamic_slice_in_dim(padded_a, top, height), 0)
            window_b = jnp.where(is_own, lax.dynamic_slice_in_dim(padded_b, top, height), 0)
            return sums + dot(window_a.T, window_b)

        steps = -((start - end) // height)
        return lax.fori_loop(
            np.int32(0), steps, add_window, jnp.zeros_like(a, shape=(a.shape[1], b.shape[1]))
        )

    return lax.map(sum_of_group, (group_starts(ends), ends))


def _by_terms_forward(*operands: Any) -> tuple[jax.Array, Any]:
    return _by_terms(*operands), operands


def _by_terms_backward(operands: Any, sums_gradient: jax.Array) -> tuple[Any, ...]:
    a, b, ends = operands
    matrices = StoredWeight(sums_gradient)
    as_they_are = Decoder(Element(sums_gradient.dtype), packed_axis=-1, columns=b.shape[1])
    a_gradient = _by_rows(_Right(as_they_are, is_transposed=True), b, matrices, ends)
    b_gradient = _by_rows(_Right(as_they_are), a, matrices, ends)
    return a_gradient, b_gradient, None


_by_terms.defvjp(_by_terms_forward, _by_terms_backward)
