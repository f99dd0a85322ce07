"""Small gathers and writes on a large tiled storage. They index the tiles, and so cost what they touch.

In FRACTAL_NZ, whole rows are moved a tile's row at a time, and a box by the tiles that cover it. Anything
else is moved an element at a time. A write leaves the padding that it does not touch as it was.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnpu._src.base.dtypes import element_type, is_float
from jaxnpu._src.base.shapes import Shape, ceil_div, unravel
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.layout import Layout, recipe_for
from jaxnpu._src.formats.table import TILE_ROWS
from jaxnpu._src.formats.xla import apply_steps, moved_as_bits, unfused
from jaxnpu._src.placement.descriptor import Descriptor, Placement
from jaxnpu._src.views.box import Box
from jaxnpu._src.views.view import View

_SMALLEST = 1 << 14  # elements of a storage that is worth indexing
_SHARE_OF_ROWS, _SHARE_OF_ELEMENTS = 4, 16  # past one in so many, untiling everything is faster
_FEW_ELEMENTS = 1 << 12  # up to which one scatter is faster than the several steps of `write_box`
_KEEP_ZERO = ("set", "add", "subtract", "multiply", "min", "max")  # updates that may run over padding too

_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}

Indices = tuple[Any, ...]  # for each axis of a view, None or an array of positions


def picked_shape(shape: Shape, indices: Indices) -> tuple[Shape, int]:
    """The shape that the indices pick, by NumPy's rule, and the axis at which their own shape begins."""
    kept = [index for index in indices if index is None or index.ndim]  # scalars go first, as in PyTorch
    arrays = [at for at, index in enumerate(kept) if index is not None]
    start = arrays[0] if arrays and arrays[-1] - arrays[0] == len(arrays) - 1 else 0
    rest = [size for size, index in zip(shape, indices, strict=True) if index is None]
    own = np.broadcast_shapes(*(index.shape for index in indices if index is not None))
    return (*rest[:start], *own, *rest[start:]), start


def is_worth_it(data: Any, placement: Placement, indices: Indices) -> bool:
    descriptor, view = placement
    if not (descriptor.is_internal and _is_large(data)):
        return False
    share = _SHARE_OF_ROWS if _picks_rows(placement, indices) else _SHARE_OF_ELEMENTS
    count = math.prod(picked_shape(view.shape, indices)[0])
    return view.size > 0 < count <= descriptor.elements // share


def _is_large(data: Any) -> bool:
    """And within reach of 32-bit indices, and on no explicit mesh, where JAX would refuse to flatten it."""
    return (
        isinstance(data, jax.Array)
        and _SMALLEST <= data.size < 2**31
        and not any(jax.typeof(data).sharding.spec)
    )


def _picks_rows(placement: Placement, indices: Indices) -> bool:
    descriptor, (shape, strides, offset) = placement
    if not descriptor.holds_matrices:
        return False
    columns = descriptor.base_sizes[-1]
    is_whole_row = (shape[-1:], strides[-1:]) == ((columns,), (1,)) and indices[-1] is None
    return is_whole_row and not any(step % columns for step in (offset, *strides[:-1]))


def _positions(
    view: View, offset: jax.Array, indices: Indices, clip: bool, wrap: bool
) -> tuple[jax.Array, jax.Array]:
    """Where in the base each picked element lies, and whether its indices were in range."""
    shape, start = picked_shape(view.shape, indices)
    own = len(shape) - sum(index is None for index in indices)
    others = iter([*range(start), *range(start + own, len(shape))])
    position, inside = jnp.broadcast_to(offset, shape), jnp.ones(shape, np.bool_)
    for size, stride, index in zip(view.shape, view.strides, indices, strict=True):
        if index is None:
            at = lax.broadcasted_iota(np.int32, shape, next(others))
        else:
            at = lax.broadcast_in_dim(
                index.astype(np.int32), shape, range(start + own - index.ndim, start + own)
            )
            at = jnp.where(at < 0, at + size, at) if wrap else at
            inside &= clip | ((at >= 0) & (at < size))
            at = jnp.clip(at, 0, size - 1)
        position += at * (stride if size > 1 else 0)
    return position, inside


def _places(
    descriptor: Descriptor,
    view: View,
    offset: jax.Array,
    indices: Indices,
    by_rows: bool,
    clip: bool,
    wrap: bool,
) -> tuple[Shape, tuple[Any, ...], jax.Array]:
    """A shape for the storage, the index into that, and whether each element or row was in range."""
    if not by_rows:
        position, inside = _positions(view, offset, indices, clip, wrap)
        place = descriptor.recipe().locate(unravel(position, descriptor.base_sizes))
        return (math.prod(descriptor.storage_sizes),), (place,), inside
    *batch, across, down, _, c0 = descriptor.storage_sizes
    position, inside = _positions(View(view.shape[:-1], view.strides[:-1]), offset, indices[:-1], clip, wrap)
    matrix, row = divmod(position // descriptor.base_sizes[-1], descriptor.base_sizes[-2])
    return (math.prod(batch), across, down * TILE_ROWS, c0), (matrix, slice(None), row), inside


def gather(
    data: jax.Array, placement: Placement, indices: Indices, fill: Any, clip: bool, wrap: bool
) -> jax.Array:
    (descriptor, view), by_rows = placement, _picks_rows(placement, indices)
    fill = np.asarray(fill).astype(data.dtype)
    offset, steps = np.int32(view.offset), view._replace(offset=0)
    return _gather(data, offset, indices, fill, descriptor, steps, by_rows, clip, wrap)


@functools.partial(jax.jit, static_argnums=(4, 5, 6, 7, 8))
@jax.named_scope("npu.read")
def _gather(
    data: jax.Array,
    offset: jax.Array,
    indices: Indices,
    fill: jax.Array,
    descriptor: Descriptor,
    view: View,
    by_rows: bool,
    clip: bool,
    wrap: bool,
) -> jax.Array:
    shape, place, inside = _places(descriptor, view, offset, indices, by_rows, clip, wrap)

    def picked(data: jax.Array, fill: jax.Array) -> jax.Array:
        values = data.reshape(shape).at[place].get(**_IN_BOUNDS)
        if by_rows:
            values = values.reshape(*inside.shape, -1)[..., : view.shape[-1]]
        return jnp.where(inside[..., None] if by_rows else inside, values, fill)

    return moved_as_bits(picked, data, fill)


def scatter(
    data: jax.Array,
    placement: Placement,
    indices: Indices,
    update: str,
    values: jax.Array,
    clip: bool = False,
    wrap: bool = True,
) -> jax.Array:
    """`update` names a method of `.at`, and `values` broadcast to what the indices pick."""
    (descriptor, view), by_rows = placement, _picks_rows(placement, indices) and update in _KEEP_ZERO
    offset, steps = np.int32(view.offset), view._replace(offset=0)
    return _scatter(data, offset, indices, values, descriptor, steps, by_rows, clip, wrap, update)


@functools.partial(jax.jit, static_argnums=(4, 5, 6, 7, 8, 9))
@jax.named_scope("npu.write")
def _scatter(
    data: jax.Array,
    offset: jax.Array,
    indices: Indices,
    values: jax.Array,
    descriptor: Descriptor,
    view: View,
    by_rows: bool,
    clip: bool,
    wrap: bool,
    update: str,
) -> jax.Array:
    shape, (first, *rest), inside = _places(descriptor, view, offset, indices, by_rows, clip, wrap)
    values = jnp.broadcast_to(values, picked_shape(view.shape, indices)[0])
    if by_rows:
        spare = [(0, 0, 0)] * inside.ndim + [(0, shape[1] * shape[3] - view.shape[-1], 0)]
        values = lax.pad(values, np.zeros((), data.dtype), spare).reshape(*inside.shape, shape[1], shape[3])
    place = (jnp.where(inside, first, shape[0]), *rest)
    if by_rows and update == "set" and not _scatters_in_place(data.dtype):
        return moved_as_bits(functools.partial(_with_rows, place), data, values)
    method = getattr(data.reshape(shape).at[place], update)
    return method(values, mode="drop", wrap_negative_indices=False).astype(data.dtype).reshape(data.shape)


def _with_rows(place: tuple[Any, ...], tiles: jax.Array, rows: jax.Array) -> jax.Array:
    """Writes rows by a select over all tiles, which runs in place in any type."""
    (*batch, across, down, _, c0), (matrix, _, row) = tiles.shape, place
    numbers = jnp.arange(row.size, dtype=np.int32).reshape(row.shape)
    source = (
        jnp.full((math.prod(batch), down * TILE_ROWS), -1, np.int32).at[matrix, row].set(numbers, mode="drop")
    )
    source = source.reshape(*batch, 1, down, TILE_ROWS)  # a reshape of the tiles would cost a copy
    block = lax.broadcasted_iota(np.int32, tiles.shape[:-1], len(batch))
    new = rows.reshape(-1, across, c0).at[jnp.maximum(source, 0), block].get(**_IN_BOUNDS)
    return jnp.where(source[..., None] >= 0, new, tiles)


def _scatters_in_place(dtype: np.dtype) -> bool:
    """On a CPU, XLA scatters bfloat16 and float8 through a wider copy of everything."""
    return not (is_float(dtype) and element_type(dtype).carrier and jax.default_backend() == "cpu")


def is_small_box(data: jax.Array, descriptor: Descriptor, box: Box) -> bool:
    """Whether it is a box without gaps in matrices of FRACTAL_NZ, and worth writing by `write_box`."""
    in_matrices = descriptor.holds_matrices and box.grid[-2:] == descriptor.base_sizes[-2:]
    least = _FEW_ELEMENTS if _scatters_in_place(data.dtype) else 0
    small = least < math.prod(box.sizes) <= descriptor.elements // _SHARE_OF_ROWS
    return in_matrices and box.extent == box.sizes and small and _is_large(data)


@functools.partial(jax.jit, static_argnums=3)
@jax.named_scope("npu.write")
def write_box(data: jax.Array, values: jax.Array, starts: jax.Array, box: Box) -> jax.Array:
    """Untiles only the tiles that cover the box, writes into those, and puts them back."""
    across, down, _, c0 = data.shape[-4:]
    *batch, rows, columns = box.sizes
    high, wide = min(down, ceil_div(rows - 1, TILE_ROWS) + 1), min(across, ceil_div(columns - 1, c0) + 1)
    top = jnp.minimum(starts[-2] // TILE_ROWS, down - high)
    left = jnp.minimum(starts[-1] // c0, across - wide)
    zero = np.zeros((), starts.dtype)
    corner = (*starts[:-2], left, top, zero, zero)
    within = (starts[-2] - top * TILE_ROWS, starts[-1] - left * c0)
    recipe = recipe_for(Layout(Format.FRACTAL_NZ, c0), (*batch, high * TILE_ROWS, wide * c0))

    def patched(arrays: tuple[jax.Array, jax.Array]) -> jax.Array:
        old = apply_steps(recipe.inverse(), arrays[0])
        return apply_steps(recipe, lax.dynamic_update_slice(old, arrays[1], (*[zero] * len(batch), *within)))

    def written(tiles: jax.Array, new: jax.Array) -> jax.Array:
        patch = unfused(patched, (lax.dynamic_slice(tiles, corner, recipe.sizes), new))
        return lax.dynamic_update_slice(tiles, patch, corner)  # in place, since it no longer reads the tiles

    new = jnp.broadcast_to(values, box.varying).transpose(box.order).reshape(box.sizes)
    return moved_as_bits(written, data.reshape(*box.grid[:-2], *data.shape[-4:]), new).reshape(data.shape)
