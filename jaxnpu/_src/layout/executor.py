"""Runs a recipe on an array, in the array's own namespace."""

import functools
import itertools
import sys
from collections.abc import Callable

from jaxnpu._src.layout import namespaces
from jaxnpu._src.layout.formats import Format
from jaxnpu._src.layout.namespaces import Array
from jaxnpu._src.layout.recipe import Recipe
from jaxnpu._src.layout.shapes import ceil_div
from jaxnpu._src.layout.table import TILE_ROWS, recipe_for

_BANDS = 5
_BANDED_FROM = 1 << 20  # elements in one matrix


def run(recipe: Recipe, x: Array) -> Array:
    """The result of the steps. JAX arrays go through one compiled program."""
    if not namespaces.is_jax(x):
        return namespaces.fresh(_apply(recipe, x), x)
    return _jitted()(recipe, x) if recipe.steps else x


def _apply(recipe: Recipe, x: Array) -> Array:
    for step in recipe.steps:
        x = getattr(namespaces, step.operation)(x, step.argument)
    return x


@functools.cache
def _jitted() -> Callable[[Recipe, Array], Array]:
    jax = sys.modules["jax"]

    @jax.named_scope("npu.layout")
    def npu_layout(recipe: Recipe, x: Array) -> Array:
        return _apply_in_bands(recipe, x) if _is_ragged_matrix(recipe, x) else _apply(recipe, x)

    return jax.jit(npu_layout, static_argnums=0)


def _is_ragged_matrix(recipe: Recipe, x: Array) -> bool:
    """Whether the recipe tiles large, unsharded matrices into FRACTAL_NZ, with padding."""
    return (
        recipe.pads
        and x.ndim >= 2
        and x.shape[-2] * x.shape[-1] >= _BANDED_FROM
        and x.size > 0
        and not any(sys.modules["jax"].typeof(x).sharding.spec)
        and recipe == recipe_for(Format.FRACTAL_NZ, x.shape, recipe.sizes[-1])
    )


def _apply_in_bands(recipe: Recipe, x: Array) -> Array:
    """The same result as `_apply`, from bands of rows, each cut into whole tiles and a ragged rest.

    XLA fuses a pad into the transposition, which then tests every element and sweeps whole columns.
    Here only the rests are padded, and a band stays in the cache while its columns are swept.
    """
    join = x.__array_namespace__().concatenate
    rows, c0 = x.shape[-2], recipe.sizes[-1]
    whole_rows, whole_columns = rows - rows % TILE_ROWS, x.shape[-1] - x.shape[-1] % c0
    height = ceil_div(rows, _BANDS * TILE_ROWS) * TILE_ROWS
    edges = sorted({*range(0, whole_rows, height), whole_rows, rows})
    bands = []
    for top, bottom in itertools.pairwise(edges):
        parts = (x[..., top:bottom, :whole_columns], x[..., top:bottom, whole_columns:])
        bands.append(join([_apply(recipe_for(Format.FRACTAL_NZ, p.shape, c0), p) for p in parts], axis=-4))
    return join(bands, axis=-3)
