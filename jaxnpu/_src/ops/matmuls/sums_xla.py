"""The JAX side of `sums.py`, which steers each product to a route on which XLA is fast."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import AnyArray, plain_array
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.formats.table import TILE_ROWS
from jaxnpu._src.formats.xla import unfused
from jaxnpu._src.ops.matmuls.sums import as_rows, sum_type
from jaxnpu._src.ops.primitives import widened
from jaxnpu._src.placement.buffers import placement_of

# Up to this many rows, a pass over the weight takes longer than the product itself.
_FEW_ROWS = 8
# XLA widens any other type in a pass of its own, which untiles the weight at little further cost.
_NATIVE_TYPES = ("float32", "bfloat16", "int8")


class _Matrix(NamedTuple):
    """A matrix in FRACTAL_NZ, whose storage is taken as *strips* of C0 columns: [strips, padded rows, C0]."""

    rows: int
    columns: int
    is_transposed: bool  # whether the weight is its transpose


def product(x: jax.Array, w: AnyArray) -> jax.Array:
    has_few_rows = 0 < math.prod(x.shape[:-1]) <= _FEW_ROWS
    matrix = _tiled_matrix(w) if has_few_rows and x.dtype == w.dtype else None
    if matrix is not None:
        sums = _product_with_tiles(as_rows(x), w.data, w.offset // w.size, matrix)
        return sums.reshape(*x.shape[:-1], w.shape[-1])
    w = plain_array(w)
    if x.dtype != np.int8:
        return dot(widened(x), widened(w))
    return dot(x, w) if has_few_rows else _large_product_of_int8(x, w)


def dot(x: jax.Array, w: jax.Array) -> jax.Array:
    """`x @ w` by XLA's own routine for their types."""
    # In full precision: a GPU would otherwise round float32 operands to TF32.
    return jnp.matmul(x, w, precision="highest", preferred_element_type=sum_type(x.dtype))


@jax.jit
def _large_product_of_int8(x: jax.Array, w: jax.Array) -> jax.Array:
    """On a CPU, XLA is ten times slower if it folds the transposition of an operand into the product."""
    return unfused(lambda operands: dot(*operands), (x, w))


def _tiled_matrix(w: AnyArray) -> _Matrix | None:
    """What a weight is, if it is all of one matrix in FRACTAL_NZ, or its transpose."""
    if not isinstance(w, NpuTensor) or w.ndim != 2 or w.size == 0 or w.dtype.name not in _NATIVE_TYPES:
        return None
    is_on_explicit_mesh = any(jax.typeof(w.data).sharding.spec)  # where JAX may refuse to merge axes
    if is_on_explicit_mesh or not placement_of(w).descriptor.holds_matrices:
        return None
    rows, columns = w.base_sizes[-2:]
    is_as_stored = w.shape == (rows, columns) and w.strides == (columns, 1)
    is_transposed = w.shape == (columns, rows) and w.strides == (1, columns)
    if w.offset % w.size or not (is_as_stored or is_transposed):
        return None
    return _Matrix(rows, columns, is_transposed=not is_as_stored)


@jax.jit(static_argnames="matrix")
def _product_with_tiles(x: jax.Array, data: jax.Array, number: int, matrix: _Matrix) -> jax.Array:
    """`x @ w` for rows `x` [M, K], straight from the storage in which `w` is the matrix of this number."""
    if x.dtype.name == "bfloat16":
        # Either operand may be a sum in the same program, whose rounding XLA must not skip.
        x, data = jax.lax.optimization_barrier((x, data))
    count, down, _, c0 = data.shape[-4:]
    height = down * TILE_ROWS
    strips = data.reshape(-1, count, height, c0)[number]
    stored_terms = count * c0 if matrix.is_transposed else height

    def in_place(x: jax.Array, strips: jax.Array) -> jax.Array:
        padded = jnp.pad(x, ((0, 0), (0, stored_terms - x.shape[1])))
        if matrix.is_transposed:
            return _along_strips(padded, strips)[:, : matrix.rows]
        return _across_strips(padded, strips)[:, : matrix.columns]

    if x.dtype == np.int8 or strips.size == matrix.rows * matrix.columns:
        return in_place(x, strips)

    def untiled(x: jax.Array, strips: jax.Array) -> jax.Array:
        w = strips.transpose(1, 0, 2).reshape(height, count * c0)[: matrix.rows, : matrix.columns]
        return dot(x, w.T if matrix.is_transposed else w)

    # Padding may hold anything. It meets only zeros, so it adds nothing to a sum, or else makes it NaN.
    @jax.custom_jvp
    def checked(x: jax.Array, strips: jax.Array) -> jax.Array:
        sums = in_place(x, strips)
        if stored_terms == x.shape[1]:
            return sums
        return jax.lax.cond(jnp.isnan(sums).any(), lambda: untiled(x, strips), lambda: sums)

    @checked.defjvp
    def derivative(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        return checked(*primals), jax.jvp(untiled, primals, tangents)[1]

    return checked(x, strips)


def _across_strips(x: jax.Array, strips: jax.Array) -> jax.Array:
    """`x @ w`, where a strip is [K, C0] and gives C0 columns of the result."""
    count, terms, c0 = strips.shape
    # XLA is twice as fast on a wider strip, so each two of its rows are read as one. The even terms of `x`
    # then belong to the left half, and the odd terms to the right. The other two products are not needed.
    wide = strips.reshape(count, terms // 2, 2 * c0)
    even_and_odd = jnp.concatenate([x[:, 0::2], x[:, 1::2]])
    parts = dot(jnp.broadcast_to(even_and_odd, (count, *even_and_odd.shape)), wide)
    sums = parts[:, : len(x), :c0] + parts[:, len(x) :, c0:]
    return sums.transpose(1, 0, 2).reshape(len(x), count * c0)


def _along_strips(x: jax.Array, strips: jax.Array) -> jax.Array:
    """`x @ w.T`, where a strip is [N, C0] and gives C0 terms of every sum."""
    count, columns, c0 = strips.shape
    # XLA's fast route for narrow types begins at two rows.
    rows = x if len(x) > 1 or x.dtype == np.float32 else jnp.pad(x, ((0, 1), (0, 0)))
    parts = dot(strips, rows.T.reshape(count, c0, len(rows)))
    # As a product with ones, since its sum over the first axis is several times slower.
    sums = jnp.matmul(jnp.ones(count, parts.dtype), parts.reshape(count, -1), precision="highest")
    return sums.reshape(columns, len(rows)).T[: len(x)]
