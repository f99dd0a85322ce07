"""Faster ways for XLA's CPU back end to convert large FRACTAL_NZ matrices that end inside a tile.

Left alone, it fuses the pad or the crop into the transposition, which then works an element at a time.
"""

import functools
import itertools
import sys
from collections.abc import Callable

import numpy as np

from jaxnpu._src.layout.formats import Format
from jaxnpu._src.layout.namespaces import Array, apply, crop, pad
from jaxnpu._src.layout.recipe import Recipe
from jaxnpu._src.layout.shapes import ceil_div
from jaxnpu._src.layout.table import TILE_ROWS, recipe_for

_LARGE = 1 << 20  # elements in one matrix
_BANDS = 5


def shortcut(recipe: Recipe, x: Array) -> Callable[[Recipe, Array], Array] | None:
    """A function that gives what `apply` gives, if one of this file's suits the case."""
    jax = sys.modules["jax"]
    if x.size == 0 or jax.default_backend() != "cpu" or any(jax.typeof(x).sharding.spec):
        return None
    if _tiles_large_matrices(recipe):
        return _pad_then_tile if x.dtype.itemsize == 1 else _tile_in_bands
    return _untile_then_crop if _tiles_large_matrices(recipe.inverse()) else None


def _tiles_large_matrices(recipe: Recipe) -> bool:
    shape = recipe.shape
    large = recipe.pads and len(shape) >= 2 and shape[-2] * shape[-1] >= _LARGE
    return large and recipe == recipe_for(Format.FRACTAL_NZ, shape, recipe.sizes[-1])


def _tile(x: Array, c0: int) -> Array:
    return apply(recipe_for(Format.FRACTAL_NZ, x.shape, c0), x)


def _cut_at_last_block(x: Array, c0: int) -> tuple[Array, Array]:
    whole = x.shape[-1] - x.shape[-1] % c0
    return x[..., :whole], x[..., whole:]


def _tile_in_bands(recipe: Recipe, x: Array) -> Array:
    """Only each band's last block is padded, and a band stays in the cache while its columns are swept."""
    join, rows, c0 = x.__array_namespace__().concatenate, x.shape[-2], recipe.sizes[-1]
    whole_rows, height = rows - rows % TILE_ROWS, ceil_div(rows, _BANDS * TILE_ROWS) * TILE_ROWS
    edges = sorted({*range(0, whole_rows, height), whole_rows, rows})

    def tile(x: Array) -> Array:
        bands = [_cut_at_last_block(x[..., top:bottom, :], c0) for top, bottom in itertools.pairwise(edges)]
        return join([join([_tile(part, c0) for part in band], axis=-4) for band in bands], axis=-3)

    return _moved(tile, x)


def _pad_then_tile(recipe: Recipe, x: Array) -> Array:
    padded, c0 = recipe.steps[0].after, recipe.sizes[-1]

    def widen(x: Array) -> Array:
        whole, rest = _cut_at_last_block(x, c0)
        rest = pad(rest, (*x.shape[:-1], padded[-1] - whole.shape[-1]))
        return pad(x.__array_namespace__().concatenate([whole, rest], axis=-1), padded)

    return _tile(_unfused(widen, x), c0)


def _untile_then_crop(recipe: Recipe, x: Array) -> Array:
    padded = _unfused(functools.partial(apply, Recipe(recipe.shape, recipe.steps[:-1])), x)
    return _moved(functools.partial(crop, shape=recipe.sizes), padded)


def _unfused(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(x)` as a pass of its own. XLA fuses across a barrier, but not across a conditional."""
    jax = sys.modules["jax"]
    always = jax.lax.optimization_barrier(np.True_)
    return jax.lax.cond(always, function, lambda x: function(jax.numpy.zeros_like(x)), x)


def _moved(movement: Callable[[Array], Array], x: Array) -> Array:
    """Moves bfloat16 as integers, which XLA does not take through float32. Derivatives stay as they were."""
    if x.dtype.name != "bfloat16":
        return movement(x)
    as_bits = sys.modules["jax"].custom_jvp(lambda x: movement(x.view(np.uint16)).view(x.dtype))
    as_bits.defjvp(lambda primals, tangents: (as_bits(*primals), movement(*tangents)))
    return as_bits(x)
