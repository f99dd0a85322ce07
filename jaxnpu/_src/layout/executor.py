"""Runs a recipe on an array, in the array's own namespace."""

import functools
import sys
from collections.abc import Callable

from jaxnpu._src.layout import namespaces, ragged
from jaxnpu._src.layout.namespaces import Array
from jaxnpu._src.layout.recipe import Recipe


def run(recipe: Recipe, x: Array) -> Array:
    """The whole result of the steps. JAX arrays go through one compiled program."""
    if not namespaces.is_jax(x):
        return namespaces.fresh(namespaces.apply(recipe, x), x)
    return _jitted()(recipe, x) if recipe.steps else x


@functools.cache
def _jitted() -> Callable[[Recipe, Array], Array]:
    jax = sys.modules["jax"]

    @jax.named_scope("npu.layout")
    def npu_layout(recipe: Recipe, x: Array) -> Array:
        return (ragged.shortcut(recipe, x) or namespaces.apply)(recipe, x)

    return jax.jit(npu_layout, static_argnums=0)
