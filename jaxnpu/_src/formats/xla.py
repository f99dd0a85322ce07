"""Runs a recipe on a JAX array. It is the one module of this room that imports JAX, and is loaded on demand.

Large FRACTAL_NZ matrices that end inside a tile take other routes on the CPU. Left alone, XLA fuses the
pad or the crop into the transposition, which then works an element at a time.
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
from jaxnpu._src.formats.layout import Layout, recipe_for
from jaxnpu._src.formats.recipe import Operation, Recipe
from jaxnpu._src.formats.table import TILE_ROWS

_LARGE = 1 << 20  # elements in one matrix
_BANDS = 5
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
    """The steps one by one, for use inside a larger program."""
    for step in recipe.steps:
        x = _OPERATIONS[step.operation](x, step.argument)
    return x


@functools.partial(jax.jit, static_argnums=0)
@jax.named_scope("npu.layout")
def npu_layout(recipe: Recipe, x: jax.Array) -> jax.Array:
    """The whole recipe as one compiled program, by the fastest route."""
    if x.size and jax.default_backend() == "cpu" and not any(jax.typeof(x).sharding.spec):
        if _tiles_large_matrices(recipe):
            return _pad_then_tile(recipe, x) if x.dtype.itemsize == 1 else _tile_in_bands(recipe, x)
        if _tiles_large_matrices(recipe.inverse()):
            return _untile_then_crop(recipe, x)
    return apply_steps(recipe, x)


def _tiles_large_matrices(recipe: Recipe) -> bool:
    shape = recipe.shape
    large = recipe.pads and len(shape) >= 2 and shape[-2] * shape[-1] >= _LARGE
    return large and recipe == recipe_for(Layout(Format.FRACTAL_NZ, recipe.sizes[-1]), shape)


def _tile(x: jax.Array, c0: int) -> jax.Array:
    return apply_steps(recipe_for(Layout(Format.FRACTAL_NZ, c0), x.shape), x)


def _cut_at_last_block(x: jax.Array, c0: int) -> tuple[jax.Array, jax.Array]:
    whole = x.shape[-1] - x.shape[-1] % c0
    return x[..., :whole], x[..., whole:]


def _tile_in_bands(recipe: Recipe, x: jax.Array) -> jax.Array:
    """Only each band's last block is padded, and a band stays in the cache while its columns are swept."""
    rows, c0 = x.shape[-2], recipe.sizes[-1]
    whole_rows, height = rows - rows % TILE_ROWS, ceil_div(rows, _BANDS * TILE_ROWS) * TILE_ROWS
    edges = sorted({*range(0, whole_rows, height), whole_rows, rows})

    def tile(x: jax.Array) -> jax.Array:
        bands = [_cut_at_last_block(x[..., top:bottom, :], c0) for top, bottom in itertools.pairwise(edges)]
        return jnp.concatenate(
            [jnp.concatenate([_tile(part, c0) for part in band], axis=-4) for band in bands], axis=-3
        )

    return _moved(tile, x)


def _pad_then_tile(recipe: Recipe, x: jax.Array) -> jax.Array:
    padded, c0 = recipe.steps[0].after, recipe.sizes[-1]

    def widen(x: jax.Array) -> jax.Array:
        whole, rest = _cut_at_last_block(x, c0)
        rest = _pad(rest, (*x.shape[:-1], padded[-1] - whole.shape[-1]))
        return _pad(jnp.concatenate([whole, rest], axis=-1), padded)

    return _tile(unfused(widen, x), c0)


def _untile_then_crop(recipe: Recipe, x: jax.Array) -> jax.Array:
    padded = unfused(functools.partial(apply_steps, Recipe(recipe.shape, recipe.steps[:-1])), x)
    return _moved(functools.partial(_crop, shape=recipe.sizes), padded)


def unfused(function: Callable[[_T], jax.Array], x: _T) -> jax.Array:
    """`function(x)` as a pass of its own. XLA fuses across a barrier, but not across a conditional."""
    always = jax.lax.optimization_barrier(np.True_)
    return jax.lax.cond(always, function, lambda x: function(jax.tree.map(jnp.zeros_like, x)), x)


def moved_as_bits(movement: Callable[..., jax.Array], *arrays: jax.Array, where: object) -> jax.Array:
    """`movement(*arrays, where)`, with narrow floats moved as integers, which XLA does not widen.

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


def _moved(movement: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    if x.dtype.name != "bfloat16":
        return movement(x)
    return moved_as_bits(lambda x, _: movement(x), x, where=None)
