"""What a loop needs inside `shard_map`."""

from collections.abc import Hashable
from typing import TypeVar

import jax

_Tree = TypeVar("_Tree")


def varying_alike(values: _Tree, *others: object) -> _Tree:
    """Makes each array of `values` vary over every mesh axis that any of them, or of the `others`, does.

    A loop's carry must have the same type after a step as before it, and a gradient that of its input.
    """
    axes = frozenset().union(*map(_varying_axes, jax.tree.leaves((values, others))))
    if not axes:
        return values
    return jax.tree.map(lambda x: jax.lax.pcast(x, tuple(axes - _varying_axes(x)), to="varying"), values)


def _varying_axes(x: jax.Array) -> frozenset[Hashable]:
    return jax.typeof(x).manual_axis_type.varying
