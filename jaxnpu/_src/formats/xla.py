"""Runs a recipe on a JAX array. It is the one module of this room that imports JAX, and is loaded on demand.

A large FRACTAL_NZ matrix that is *ragged*, and so ends inside a tile, takes other routes on the CPU. Left
alone, XLA fuses the pad or the crop into the transposition, which then works an element at a time. Each route
keeps the two apart:

- `_tile_in_bands` cuts off the ragged edges, so that the bulk needs no padding. Of a [1025, 1025] matrix, the
  first 1024 rows and columns are whole tiles, and only the last row and the last column are padded.
- `_pad_then_tile`, for one-byte elements, pads in a pass of its own.
- `_untile_then_crop` untiles in a pass of its own. From JAX 0.12, only one-byte elements gain by that.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.dtypes import bit_width, is_float
from jaxnpu._src.base.shapes import Shape, ceil_div
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.layout import Layout, is_tiling, recipe_for
from jaxnpu._src.formats.recipe import Operation, Recipe
from jaxnpu._src.formats.table import TILE_ROWS

_SMALLEST_MATRIX = 1 << 20  # elements of a matrix that is worth another route
_BANDS = 5  # into which `_tile_in_bands` cuts the rows
_CROPS_WHILE_UNTILING = jax.__version_info__ >= (0, 12)  # whether XLA does both at once with vectors
_T = TypeVar("_T")


def _pad(x: jax.Array, shape: Shape) -> jax.Array:
    widths = [(0, after - before, 0) for before, after in zip(x.shape, shape, strict=True)]
    return jax.lax.pad(x, np.zeros((), x.dtype), widths)


def _crop(x: jax.Array, shape: Shape) -> jax.Array:
    return x[tuple(slice(0, size) for size in shape)]


_OPERATIONS: dict[Operation, Callable[[jax.Array, Shape], jax.Array]] = {
    "pad": _pad,
    "crop": _crop,
    "reshape": jnp.reshape,
    "permute": jnp.transpose,
}


def apply_steps(recipe: Recipe, x: jax.Array) -> jax.Array:
    """Applies the steps one by one, for use inside a larger program."""
    for step in recipe.steps:
        x = _OPERATIONS[step.operation](x, step.argument)
    return x


@functools.partial(jax.jit, static_argnums=0)
@jax.named_scope("npu.layout")
def npu_layout(recipe: Recipe, x: jax.Array) -> jax.Array:
    """Runs the whole recipe as one compiled program, by the fastest route."""
    is_on_explicit_mesh = any(jax.typeof(x).sharding.spec)  # where JAX may refuse to cut a sharded axis
    if x.size and jax.default_backend() == "cpu" and not is_on_explicit_mesh:
        if _tiles_large_ragged_matrices(recipe):
            return _pad_then_tile(recipe, x) if x.dtype.itemsize == 1 else _tile_in_bands(recipe, x)
        needs_two_passes = x.dtype.itemsize == 1 or not _CROPS_WHILE_UNTILING
        if needs_two_passes and _tiles_large_ragged_matrices(recipe.inverse()):
            return _untile_then_crop(recipe, x)
    return apply_steps(recipe, x)


def _tiles_large_ragged_matrices(recipe: Recipe) -> bool:
    shape = recipe.shape
    is_large = len(shape) >= 2 and shape[-2] * shape[-1] >= _SMALLEST_MATRIX
    return is_large and recipe.pads and is_tiling(recipe, Format.FRACTAL_NZ)


def _tile(x: jax.Array, c0: int) -> jax.Array:
    """Takes [..., rows, columns] to FRACTAL_NZ's [..., across, down, 16, C0] by the plain steps."""
    return apply_steps(recipe_for(Layout(Format.FRACTAL_NZ, c0), x.shape), x)


def _cut_at_last_block(x: jax.Array, c0: int) -> tuple[jax.Array, jax.Array]:
    """Parts the columns that fill whole blocks of C0 from the rest, of which there may be none."""
    whole_columns = x.shape[-1] - x.shape[-1] % c0
    return x[..., :whole_columns], x[..., whole_columns:]


def _tile_in_bands(recipe: Recipe, x: jax.Array) -> jax.Array:
    """Tiles [..., rows, columns] in pieces, of which only those at the ragged edges are padded.

    The rows are cut into bands, so that a band stays in the cache while its columns are swept. The rows of
    the last, incomplete tiles are a band of their own.
    """
    rows = x.shape[-2]
    c0 = recipe.sizes[-1]
    whole_rows = rows - rows % TILE_ROWS
    band_height = ceil_div(rows, _BANDS * TILE_ROWS) * TILE_ROWS
    edges = sorted({*range(0, whole_rows, band_height), whole_rows, rows})

    def tile(x: jax.Array) -> jax.Array:
        bands = [_cut_at_last_block(x[..., top:bottom, :], c0) for top, bottom in itertools.pairwise(edges)]
        # Tiles are [..., across, down, 16, C0]: a band's two parts join across, and the bands join down.
        tiled = [jnp.concatenate([_tile(whole, c0), _tile(rest, c0)], axis=-4) for whole, rest in bands]
        return jnp.concatenate(tiled, axis=-3)

    return _without_widening_bfloat16(tile, x)


def _pad_then_tile(recipe: Recipe, x: jax.Array) -> jax.Array:
    """Pads [..., rows, columns] to whole tiles in one pass, and tiles that in another."""
    padded_shape = recipe.steps[0].after
    c0 = recipe.sizes[-1]

    def pad(x: jax.Array) -> jax.Array:
        # The columns are padded in their last block alone, and then the rows.
        whole, rest = _cut_at_last_block(x, c0)
        last_block = _pad(rest, (*x.shape[:-1], padded_shape[-1] - whole.shape[-1]))
        return _pad(jnp.concatenate([whole, last_block], axis=-1), padded_shape)

    return _tile(unfused(pad, x), c0)


def _untile_then_crop(recipe: Recipe, x: jax.Array) -> jax.Array:
    """Untiles [..., across, down, 16, C0] in one pass, and takes the recipe's last step, the crop, after."""
    untiling = Recipe(recipe.shape, recipe.steps[:-1])
    padded = unfused(functools.partial(apply_steps, untiling), x)
    return _without_widening_bfloat16(functools.partial(_crop, shape=recipe.sizes), padded)


def unfused(function: Callable[[_T], jax.Array], x: _T) -> jax.Array:
    """Computes `function(x)` in a pass of its own.

    XLA fuses across a barrier, but not across a conditional. So the call is one branch of a conditional, and
    the barrier only hides from XLA that this branch is always taken.
    """

    def never_taken(x: _T) -> jax.Array:
        return function(jax.tree.map(jnp.zeros_like, x))

    always = jax.lax.optimization_barrier(np.True_)
    return jax.lax.cond(always, function, never_taken, x)


def moved_as_bits(movement: Callable[..., jax.Array], *arrays: jax.Array, where: object) -> jax.Array:
    """Computes `movement(*arrays, where)` with narrow floats moved as integers, which XLA does not widen.

    The movement must be linear in the arrays, since it also moves their tangents. Every traced index that it
    needs must be in the pytree `where`: the derivative is traced later, when a closure's would be gone.
    """
    dtype = arrays[0].dtype
    if not is_float(dtype) or bit_width(dtype) not in (8, 16):
        return movement(*arrays, where)

    @jax.custom_jvp
    def as_bits(arrays: Sequence[jax.Array], where: object) -> jax.Array:
        words = [x.view(f"u{dtype.itemsize}") for x in arrays]
        return movement(*words, where).view(dtype)

    @as_bits.defjvp
    def derivative(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        arrays, where = primals
        array_tangents, _ = tangents
        return as_bits(arrays, where), movement(*array_tangents, where)

    return as_bits(arrays, where)


def _without_widening_bfloat16(movement: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """Computes `movement(x)`: as bits for bfloat16, and directly for every other type."""
    if x.dtype.name != "bfloat16":
        return movement(x)
    return moved_as_bits(lambda x, _: movement(x), x, where=None)
