"""Writes runs of neighbouring elements into a storage, in place if that is donated, and in any type.

Most types need only a scatter. But on a CPU, XLA scatters some narrow floats through a wider copy of the
whole storage. Even as integers they need a copy, since it fuses no change of type into a scatter. It does
fuse one into a select. So their storage is taken as a row of equal *cells*, the scatter goes into a copy of
the cells that it touches, and a select puts those back. Its loop skims the other cells without reading them.
"""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnpu._src.base.dtypes import element_type, is_float
from jaxnpu._src.base.shapes import ceil_div
from jaxnpu._src.core.meshes import varying_alike
from jaxnpu._src.core.updates import Update
from jaxnpu._src.formats.xla import moved_as_bits, unfused

SCATTERS = {
    "set": lax.scatter,
    "add": lax.scatter_add,
    "subtract": lax.scatter_sub,
    "multiply": lax.scatter_mul,
    "min": lax.scatter_min,
    "max": lax.scatter_max,
}


class Runs(NamedTuple):
    """Runs of one length.

    Attributes:
      starts: [runs], positions in the flat storage. A run whose start is negative is dropped.
      values: [runs, length].
      alignment: a number that divides each start, and the length.
      are_apart: whether no two start at the same place.
    """

    starts: jax.Array
    values: jax.Array
    alignment: int
    are_apart: bool


def scatters_in_place(dtype: np.dtype) -> bool:
    """On a CPU, XLA widens the floats of up to 8 bits, and in older versions bfloat16."""
    if dtype.name == "bfloat16" and jax.__version_info__ >= (0, 12, 1):
        return True
    is_narrow_float = is_float(dtype) and element_type(dtype).carrier is not None
    return not (is_narrow_float and jax.default_backend() == "cpu")


def moved(movement: Callable[..., jax.Array], *arrays: jax.Array, where: object) -> jax.Array:
    """`moved_as_bits`, for the types that need it. For the others, it would cost a scatter a copy."""
    if scatters_in_place(arrays[0].dtype):
        return movement(*arrays, where)
    return moved_as_bits(movement, *arrays, where=where)


def written(data: jax.Array, runs: Runs, update: Update) -> jax.Array:
    """The storage, updated by the runs. A type that does not scatter in place can only be set."""
    if scatters_in_place(data.dtype):
        return _scattered(data, runs.starts, runs.values, update, are_apart=runs.are_apart)
    cell = _best_cell(data, runs)

    def scatter(data: jax.Array, values: jax.Array, starts: jax.Array) -> jax.Array:
        return _scattered(data, starts, values, "set", are_apart=runs.are_apart)

    def select(data: jax.Array, values: jax.Array, starts: jax.Array) -> jax.Array:
        return _selected(data, runs._replace(starts=starts, values=values), cell)

    @jax.custom_jvp
    def as_bits(data: jax.Array, values: jax.Array, starts: jax.Array) -> jax.Array:
        if not cell:
            return moved_as_bits(scatter, data, values, where=starts)
        # Fused with a later read or write, the select would need a copy after all. So it is the one turn of a
        # loop, whose carry XLA updates in place. The barrier hides from XLA that there is only one.
        turns = lax.optimization_barrier(np.int32(1))
        return lax.fori_loop(
            0, turns, lambda _, data: moved_as_bits(select, data, values, where=starts), data
        )

    @as_bits.defjvp
    def derivative(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        _, tangent = jax.jvp(scatter, primals, tangents)  # which knows what to do if runs repeat
        return as_bits(*primals), tangent

    return as_bits(varying_alike(data, runs.values, runs.starts), runs.values, runs.starts)


def _scattered(
    data: jax.Array, starts: jax.Array, values: jax.Array, update: Update, *, are_apart: bool
) -> jax.Array:
    if len(starts) == 1:  # which XLA turns into the update of a slice
        values = _settled(values)
    numbers = lax.ScatterDimensionNumbers((1,), (), (0,))
    flat = data.ravel()  # given any other shape, XLA may order an axis of size 1 anew, and then copies
    flat = SCATTERS[update](flat, starts[:, None], values, numbers, unique_indices=are_apart, mode="drop")
    return flat.reshape(data.shape)


def _settled(values: jax.Array) -> jax.Array:
    """Keeps XLA from making the values inside the write, which needs a copy if they read the storage."""
    return unfused(lambda flat: flat, values.ravel()).reshape(values.shape)


def _cells_of_a_run(runs: Runs, cell: int) -> int:
    """How many cells of this size a run may touch."""
    length = runs.values.shape[1]
    return ceil_div(length - math.gcd(runs.alignment, cell), cell) + 1


def _best_cell(data: jax.Array, runs: Runs) -> int:
    """The size of cell that needs the least scratch, or 0 if a copy of the storage is as good."""

    def scratch(cell: int) -> int:
        copies = 2  # of each cell that is touched: before the scatter, and after it
        for_copies = copies * len(runs.starts) * _cells_of_a_run(runs, cell) * cell * data.itemsize
        return for_copies + data.size // cell * np.dtype(np.int32).itemsize

    # The select skims best where a cell is the last axes of the storage, or an even share of those.
    last_axes = list(itertools.accumulate(reversed(data.shape), operator.mul))
    quarters = [size // 4 for size in last_axes if size % (4 * data.shape[-1]) == 0]
    cell = min([*last_axes, *quarters, runs.alignment], key=scratch)
    return cell if scratch(cell) < data.nbytes else 0


def _selected(data: jax.Array, runs: Runs, cell: int) -> jax.Array:
    """Sets the runs by a select between the storage and a copy of the cells that they touch."""
    cell_count = data.size // cell
    is_kept = runs.starts[:, None] >= 0
    touched = runs.starts[:, None] // cell + lax.iota(np.int32, _cells_of_a_run(runs, cell))[None]
    touched = jnp.where(is_kept, touched, cell_count).ravel()
    copies = data.reshape(cell_count, cell).at[touched].get(mode="clip")
    # For each cell, which of its copies takes the writes, or -1 if it has none.
    numbers = lax.iota(np.int32, len(touched))
    copy_of = jnp.full(cell_count, -1, np.int32).at[touched].set(numbers, mode="drop")

    # The runs are cut into pieces that lie in one cell each.
    piece = math.gcd(runs.alignment, cell)
    places = runs.starts[:, None] + piece * lax.iota(np.int32, runs.values.shape[1] // piece)[None]
    places = jnp.where(is_kept, copy_of[places // cell] * cell + places % cell, -1)
    copies = _scattered(
        copies, places.ravel(), runs.values.reshape(-1, piece), "set", are_apart=runs.are_apart
    )

    # These are reshaped, and not the storage, which would cost a copy.
    is_touched = jnp.broadcast_to(copy_of[:, None] >= 0, (cell_count, cell)).reshape(data.shape)
    new = _settled(copies).at[copy_of].get(mode="clip", wrap_negative_indices=False).reshape(data.shape)
    return jnp.where(is_touched, new, data)
