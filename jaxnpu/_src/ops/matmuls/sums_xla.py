"""The JAX side of `sums.py`, which steers each product to a route on which XLA is fast."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import AnyArray, plain_array
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.formats.ids import NZ_FAMILY
from jaxnpu._src.formats.xla import unfused
from jaxnpu._src.ops.matmuls.sums import as_rows, sum_type
from jaxnpu._src.ops.primitives import widened

# Up to this many rows, a pass over the weight takes longer than the product itself.
_FEW_ROWS = 8


def product(x: jax.Array, w: AnyArray) -> jax.Array:
    has_few_rows = math.prod(x.shape[:-1]) <= _FEW_ROWS
    if has_few_rows and isinstance(w, NpuTensor) and _is_whole_tiles(w):
        return _product_with_tiles(x, w.data, is_transposed=w.strides[-1] != 1)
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


def _is_whole_tiles(w: NpuTensor) -> bool:
    """Whether a tensor is all of one matrix in FRACTAL_NZ, or its transpose, with no padding."""
    if w.format not in NZ_FAMILY or w.ndim != 2 or len(w.base_sizes) != 2:
        return False
    rows, columns = w.base_sizes
    is_as_stored = w.shape == (rows, columns) and w.strides == (columns, 1)
    is_transposed = w.shape == (columns, rows) and w.strides == (1, columns)
    is_unpadded = w.data.size == rows * columns > 0
    is_on_explicit_mesh = any(jax.typeof(w.data).sharding.spec)  # where JAX may refuse to merge axes
    return (is_as_stored or is_transposed) and is_unpadded and not is_on_explicit_mesh


@jax.jit(static_argnames="is_transposed")
def _product_with_tiles(x: jax.Array, tiles: jax.Array, *, is_transposed: bool) -> jax.Array:
    """`x @ w` straight from the storage of `w`, [across, down, 16, C0], which is strips of C0 columns."""
    # Either operand may be a bfloat16 sum in the same program, whose rounding XLA must not skip.
    rows, tiles = jax.lax.optimization_barrier((as_rows(x), tiles))
    count, *_, c0 = tiles.shape
    strips = tiles.reshape(count, -1, c0)
    height = len(rows)
    if height == 1:  # XLA's route for one row is slower than its route for two
        rows = jnp.pad(rows, ((0, 1), (0, 0)))

    if is_transposed:
        # A strip is [N, C0], and gives C0 terms of every sum.
        parts = dot(strips, rows.T.reshape(count, c0, len(rows)))
        sums = parts.sum(axis=0, dtype=parts.dtype).T
    else:
        # A strip is [K, C0], and gives C0 columns of the result.
        parts = dot(jnp.broadcast_to(rows, (count, *rows.shape)), strips)
        sums = parts.transpose(1, 0, 2).reshape(len(rows), count * c0)
    return sums[:height].reshape(*x.shape[:-1], sums.shape[-1])
