"""Reads and writes a part of a storage where it lies, at the cost of what it touches.

There is one rule, for every format and index. `placement/patches.py` covers the part with patches of the
storage. A read gathers those, and untiles only them. A write puts its values into them, and scatters them
back, which XLA does in place if the storage is donated. All else keeps its bits, and so does the padding.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnpu._src.base.shapes import ceil_div, ravel
from jaxnpu._src.core.inputs import INT32_INDICES
from jaxnpu._src.core.runs import SCATTERS, Runs, moved, scatters_in_place, written
from jaxnpu._src.core.updates import Update, is_one_scatter, scattered
from jaxnpu._src.formats.xla import apply_steps
from jaxnpu._src.placement.descriptor import Placement
from jaxnpu._src.placement.patches import Axis, IndexShapes, Patches, plan_patches

_SMALLEST = 1 << 14  # elements of a storage that is worth indexing
_COST_OF_A_RUN = 16  # a jump to another place in memory takes as long as untiling so many elements
_FEW_PATCHES = 128  # up to which comparing each with all others is faster than a search

Indices = tuple[Any, ...]  # for each axis of a view, an array of positions, or None to take all of it


class IndexRules(NamedTuple):
    """How an array of indices is read.

    Attributes:
      clip: whether an index outside its axis means the nearest end. Otherwise it picks nothing.
      wrap: whether a negative index counts from the end.
      unique: whether no element is picked twice.
    """

    clip: bool = False
    wrap: bool = True
    unique: bool = False


class Part(NamedTuple):
    """What an index picks: a plan, and the values that are its program's arguments.

    Attributes:
      patches: the plan.
      offset: where the view starts in the base.
      arrays: the positions along each of `patches.indexed`.
    """

    patches: Patches
    offset: Any
    arrays: tuple[Any, ...]


class _Places(NamedTuple):
    """Where the patches lie.

    Attributes:
      positions: [patches], of the first picked element of each, in the base.
      starts: for each axis of the grid, [patches].
      margin: how many elements of each patch come before the part, along the axis that is cut.
      kept: [patches], false for one that is not to be read or written, since its index is out of range.
    """

    positions: jax.Array
    starts: tuple[jax.Array, ...]
    margin: Any
    kept: jax.Array


def shapes_of(indices: Indices) -> IndexShapes:
    return tuple(None if index is None else index.shape for index in indices)


def find_part(data: Any, placement: Placement, indices: Indices, *, writes: bool) -> Part | None:
    """The part that the indices pick, or None if it is better, or only possible, to index the whole view."""
    descriptor, view = placement
    arrays = tuple(index for index in indices if index is not None)
    if not isinstance(data, jax.Array) or view.size == 0 or any(array.size == 0 for array in arrays):
        return None
    is_on_explicit_mesh = any(jax.typeof(data).sharding.spec)  # where JAX may refuse to reshape it
    if is_on_explicit_mesh or max(data.size, view.size) >= INT32_INDICES:
        return None

    # JAX's own scatter would widen all of a plain storage, and change its NaNs.
    is_only_way = writes and not descriptor.is_internal and not scatters_in_place(data.dtype)
    is_just_an_array = not descriptor.is_internal and placement.is_whole
    if not is_only_way and (is_just_an_array or data.size < _SMALLEST):
        return None
    patches = plan_patches(placement, shapes_of(indices))
    covered = math.prod(patches.tiling.sizes)
    if not is_only_way and covered + _COST_OF_A_RUN * (covered // patches.run - 1) > data.size:
        return None
    return Part(patches, np.int32(view.offset), arrays)


def read(data: jax.Array, part: Part, rules: IndexRules, *, fill: Any = 0) -> jax.Array:
    """The values of the part, with `fill` wherever an index is out of range."""
    return _read(part.patches, rules, data, part.offset, part.arrays, np.asarray(fill).astype(data.dtype))


def write(data: jax.Array, part: Part, rules: IndexRules, update: Update, operand: Any) -> jax.Array:
    """The storage with the part updated. The operand broadcasts to it, or is the function of "apply"."""
    function, values = (operand, None) if update == "apply" else (None, operand)
    with jax.debug_nans(False):  # the storage may have uninitialised elements, which are NaN
        return _write(part.patches, rules, update, function, data, part.offset, part.arrays, values)


@functools.partial(jax.jit, static_argnums=(0, 1))
@jax.named_scope("npu.read")
def _read(
    patches: Patches, rules: IndexRules, data: jax.Array, offset: jax.Array, arrays: Indices, fill: jax.Array
) -> jax.Array:
    def read(data: jax.Array, fill: jax.Array, places: _Places) -> jax.Array:
        values = _values(patches, data, places)
        if not rules.clip:
            # A scatter, and not a select, which XLA counts as enough work to wake another thread for.
            missed = jnp.where(places.kept, patches.count, lax.iota(np.int32, patches.count))
            values = values.at[missed].set(
                fill, mode="drop", unique_indices=True, wrap_negative_indices=False
            )
        return apply_steps(patches.arranging.inverse(), values)

    return moved(read, data, fill, where=_locate(patches, rules, offset, arrays))


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
@jax.named_scope("npu.write")
def _write(
    patches: Patches,
    rules: IndexRules,
    update: Update,
    function: Any,
    data: jax.Array,
    offset: jax.Array,
    arrays: Indices,
    values: Any,
) -> jax.Array:
    places = _locate(patches, rules, offset, arrays)
    unique = rules.unique or all(array.size == 1 for array in arrays)
    if update != "apply":
        values = apply_steps(patches.arranging, jnp.broadcast_to(values, patches.arranging.shape))

    # Arithmetic is left to the scatter if it has this kind, and touches nothing but the part.
    scatter_computes = update != "apply" and is_one_scatter(update, data.dtype, values)
    scatter_computes &= scatters_in_place(data.dtype) and data.dtype != np.bool_ and not patches.has_margins
    if update != "set" and not scatter_computes:
        # Otherwise it is done on a copy of the part, in which all patches of one place update the first.
        numbers = jnp.arange(patches.count)
        first = numbers if unique else _first_at_same_place(places)
        targets = jnp.where(places.kept, first, patches.count)
        old = moved(functools.partial(_values, patches), data, where=places)
        values = scattered(old, targets, update, function or values, mode="drop", unique_indices=unique)
        places = places._replace(kept=targets == numbers)
        update = "set"
        unique = True

    tiled = _as_patches(patches, data, values, places)
    if jax.typeof(data).sharding.mesh.auto_axes:  # XLA would gather a sharded storage to flatten it
        return _scattered_in_grid(patches, data, tiled, places, update, unique=unique)
    firsts = ravel(places.starts, patches.grid.shape)
    firsts = jnp.where(places.kept, firsts, -data.size)  # from where all its runs start below 0
    starts = _stepped(firsts, patches.between_runs)
    return written(data, Runs(starts, tiled.reshape(-1, patches.run), patches.alignment, unique), update)


def _scattered_in_grid(
    patches: Patches, data: jax.Array, tiled: jax.Array, places: _Places, update: Update, *, unique: bool
) -> jax.Array:
    """Writes whole patches into the grid, so that each device writes to its own shard."""
    axes = tuple(range(len(patches.shape)))
    numbers = lax.ScatterDimensionNumbers(tuple(1 + axis for axis in axes), (), axes)
    corners = jnp.where(places.kept[:, None], jnp.stack(places.starts, axis=1), -1)

    def scatter(data: jax.Array, tiled: jax.Array, corners: jax.Array) -> jax.Array:
        grid = data.reshape(patches.grid.shape)
        grid = SCATTERS[update](grid, corners, tiled, numbers, unique_indices=unique, mode="drop")
        return grid.reshape(data.shape)

    return moved(scatter, data, tiled, where=corners)


def _locate(patches: Patches, rules: IndexRules, offset: jax.Array, arrays: Indices) -> _Places:
    """Follows the indices to the base, and from there to the grid."""
    positions = offset
    kept = jnp.bool_(True)
    for (size, stride), array in zip(patches.indexed, jnp.broadcast_arrays(*arrays), strict=True):
        index = array.astype(np.int32)
        if rules.wrap:
            index = jnp.where(index < 0, index + size, index)
        if not rules.clip:
            kept &= (index >= 0) & (index < size)
        # The stride of a single element may be anything, even too large for 32 bits.
        positions += jnp.clip(index, 0, size - 1) * (stride if size > 1 else 0)
    positions = _stepped(positions, patches.walked)
    kept = jnp.repeat(kept.ravel(), patches.count // kept.size)

    grid = patches.grid
    starts = [positions]
    for size in reversed(grid.base[1:]):
        starts[:1] = _divided(starts[0], size)
    margin: int | jax.Array = 0
    if grid.cut is not None:
        start = starts[grid.cut]
        blocks = ceil_div(grid.base[grid.cut], grid.c0)
        span = patches.tiling.shape[1 + grid.cut]
        if span > 1:  # a range, for which the patch begins with a block, and ends with the last at most
            aligned = jnp.minimum(start - lax.rem(start, np.int32(grid.c0)), blocks * grid.c0 - span)
            is_whole_axis = patches.arranging.sizes[1 + grid.cut] == grid.base[grid.cut]
            margin = 0 if is_whole_axis else (start - aligned)[0]
            start = aligned
        starts[grid.cut : grid.cut + 1] = _divided(start, grid.c0)
    return _Places(positions, tuple(starts[axis] for axis in grid.order), margin, kept)


def _divided(positions: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    """`divmod`, without the dozen steps that it takes for negative numbers."""
    return lax.div(positions, np.int32(size)), lax.rem(positions, np.int32(size))


def _stepped(positions: jax.Array, axes: tuple[Axis, ...]) -> jax.Array:
    """All that is reached from each position by steps along the axes, as a vector."""
    for size, stride in axes:
        positions = positions.reshape(-1, 1) + stride * lax.iota(np.int32, size)[None]
    return positions.ravel()


def _first_at_same_place(places: _Places) -> jax.Array:
    """For each patch that is kept, the number of the first that lies where it does."""
    positions = jnp.where(places.kept, places.positions, -1)
    order = jnp.argsort(positions)
    method = "compare_all" if len(positions) <= _FEW_PATCHES else "scan"
    return order[jnp.searchsorted(positions[order], positions, method=method)]


def _untiled_patches(patches: Patches, data: jax.Array, places: _Places) -> jax.Array:
    """Gathers [patches, *spans]."""
    axes = tuple(range(len(patches.shape)))
    numbers = lax.GatherDimensionNumbers(tuple(1 + axis for axis in axes), (), axes)
    corners = jnp.stack(places.starts, axis=1)
    grid = data.reshape(patches.grid.shape)
    tiled = lax.gather(grid, corners, numbers, patches.shape, mode="promise_in_bounds")
    return apply_steps(patches.tiling.inverse(), tiled)


def _values(patches: Patches, data: jax.Array, places: _Places) -> jax.Array:
    """Gathers the part as [patches, *lengths]."""
    untiled = _untiled_patches(patches, data, places)
    if not patches.has_margins:
        return untiled
    length = patches.arranging.sizes[patches.cut_axis]
    return lax.dynamic_slice_in_dim(untiled, places.margin, length, patches.cut_axis)


def _as_patches(patches: Patches, data: jax.Array, values: jax.Array, places: _Places) -> jax.Array:
    """Tiles the part, [patches, *lengths], between the margins that the storage has now."""

    def patched(data: jax.Array, values: jax.Array, places: _Places) -> jax.Array:
        if patches.has_margins:
            old = _untiled_patches(patches, data, places)
            values = lax.dynamic_update_slice_in_dim(old, values, places.margin, patches.cut_axis)
        return apply_steps(patches.tiling, values)

    return moved(patched, data, values, where=places)
