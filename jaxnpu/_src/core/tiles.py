"""Small gathers and writes on a large tiled storage. They index the tiles, and so cost what they touch.

The general way to index a tensor untiles all of it, indexes that, and tiles it again. Here the index is
translated instead. The view's strides give an element's position in the *base*, the untiled array, and the
format's *recipe* says where that position lies in the storage. FRACTAL_NZ stores a matrix as [columns of
tiles, rows of tiles, 16, C0], where C0 is a tile's width. So of a float16 [32, 40] matrix, element (19, 36)
is position 796 of the base, and element (2, 1, 3, 4) of the storage [3, 2, 16, 16].

FRACTAL_NZ has two faster ways. A whole row is one row in each column of tiles, so it is moved C0 elements
at a time. And a box is written by untiling only the tiles that cover it.

A write leaves the padding that it does not touch as it was.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnpu._src.base.dtypes import element_type, is_float
from jaxnpu._src.base.shapes import Shape, ceil_div, unravel
from jaxnpu._src.core.inputs import INT32_INDICES
from jaxnpu._src.core.updates import Update, scattered
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.layout import Layout, recipe_for
from jaxnpu._src.formats.table import TILE_ROWS
from jaxnpu._src.formats.xla import apply_steps, moved_as_bits, unfused
from jaxnpu._src.placement.descriptor import Descriptor, Placement
from jaxnpu._src.views.box import Box
from jaxnpu._src.views.view import View

_SMALLEST = 1 << 14  # elements of a storage that is worth indexing
# Past one row in 4, or one element in 16, untiling everything is faster than indexing the tiles.
_SHARE_OF_ROWS = 4
_SHARE_OF_ELEMENTS = 16
_FEW_ELEMENTS = 1 << 12  # up to which one scatter is faster than the several steps of `write_box`

_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}

Indices = tuple[Any, ...]  # for each axis of a view, an array of positions, or None to take all of it


class IndexRules(NamedTuple):
    """How an array of indices is read.

    Attributes:
      clip: whether an index outside its axis means the nearest end. Otherwise it picks nothing.
      wrap: whether a negative index counts from the end.
      unique: whether the caller promises that no element is picked twice.
    """

    clip: bool = False
    wrap: bool = True
    unique: bool = False


class _Request(NamedTuple):
    """What one compiled read or write is made for. The view's offset and the indices are its arguments."""

    descriptor: Descriptor
    view: View  # at offset 0
    by_rows: bool
    rules: IndexRules


class _Places(NamedTuple):
    """Where the picked elements, or the picked rows, lie: at `storage.reshape(shape)[at]`."""

    shape: Shape
    at: tuple[Any, ...]
    in_range: jax.Array  # for each of them, whether the caller's indices were inside their axes


def picked_shape(shape: Shape, indices: Indices) -> Shape:
    """The shape that the indices pick from an array of `shape`."""
    whole_axes = [size for size, index in zip(shape, indices, strict=True) if index is None]
    of_indices = np.broadcast_shapes(*(index.shape for index in indices if index is not None))
    start = _first_indexed_axis(indices)
    return (*whole_axes[:start], *of_indices, *whole_axes[start:])


def _first_indexed_axis(indices: Indices) -> int:
    """By NumPy's rule, the indices' own axes stand where the arrays did if those are neighbours, or first."""
    # As in PyTorch, scalars are applied beforehand, so they separate no arrays.
    without_scalars = [index for index in indices if index is None or index.ndim]
    axes = [axis for axis, index in enumerate(without_scalars) if index is not None]
    are_neighbours = bool(axes) and axes[-1] - axes[0] == len(axes) - 1
    return axes[0] if are_neighbours else 0


def is_worth_it(data: Any, placement: Placement, indices: Indices) -> bool:
    """Whether `gather` or `scatter` can do this work, and faster than untiling the whole storage."""
    descriptor, view = placement
    if not descriptor.is_internal or not _suits_indexing(data):
        return False
    picked = math.prod(picked_shape(view.shape, indices))
    if view.size == 0 or picked == 0:
        return False
    share = _SHARE_OF_ROWS if _picks_rows(placement, indices) else _SHARE_OF_ELEMENTS
    return picked <= descriptor.elements // share


def _suits_indexing(data: Any) -> bool:
    """Whether a storage is large enough to gain, and small enough for 32-bit indices."""
    if not isinstance(data, jax.Array):
        return False
    is_on_explicit_mesh = any(jax.typeof(data).sharding.spec)  # where JAX would refuse to flatten it
    return _SMALLEST <= data.size < INT32_INDICES and not is_on_explicit_mesh


def _picks_rows(placement: Placement, indices: Indices) -> bool:
    """Whether everything that is picked is a whole row of a matrix in FRACTAL_NZ."""
    descriptor, view = placement
    if not descriptor.holds_matrices or not view.shape:
        return False
    columns = descriptor.base_sizes[-1]
    spans_a_row = view.shape[-1] == columns and view.strides[-1] == 1 and indices[-1] is None
    starts_at_rows = all(step % columns == 0 for step in (view.offset, *view.strides[:-1]))
    return spans_a_row and starts_at_rows


def _request(placement: Placement, indices: Indices, rules: IndexRules) -> _Request:
    descriptor, view = placement
    return _Request(descriptor, view._replace(offset=0), _picks_rows(placement, indices), rules)


def _positions(
    view: View, offset: jax.Array, indices: Indices, rules: IndexRules
) -> tuple[jax.Array, jax.Array]:
    """The position in the base of each picked element, and whether its indices were in range."""
    shape = picked_shape(view.shape, indices)
    start = _first_indexed_axis(indices)
    stop = start + len(shape) - sum(index is None for index in indices)
    whole_axes = iter([*range(start), *range(stop, len(shape))])

    position = jnp.broadcast_to(offset, shape)
    in_range = jnp.ones(shape, np.bool_)
    for size, stride, index in zip(view.shape, view.strides, indices, strict=True):
        if index is None:
            along = lax.broadcasted_iota(np.int32, shape, next(whole_axes))
        else:
            along = lax.broadcast_in_dim(index.astype(np.int32), shape, range(stop - index.ndim, stop))
            if rules.wrap:
                along = jnp.where(along < 0, along + size, along)
            if not rules.clip:
                in_range &= (along >= 0) & (along < size)
            along = jnp.clip(along, 0, size - 1)
        if size > 1:  # the stride of a single element may be anything, even too large for 32 bits
            position += along * stride
    return position, in_range


def _places_of_elements(request: _Request, offset: jax.Array, indices: Indices) -> _Places:
    """The storage is taken as flat."""
    descriptor = request.descriptor
    position, in_range = _positions(request.view, offset, indices, request.rules)
    place = descriptor.recipe().locate(unravel(position, descriptor.base_sizes))
    return _Places((math.prod(descriptor.storage_sizes),), (place,), in_range)


def _places_of_rows(request: _Request, offset: jax.Array, indices: Indices) -> _Places:
    """The storage is taken as [matrices, columns of tiles, rows, C0], so that a row is [m, :, r]."""
    *batch, across, down, _, c0 = request.descriptor.storage_sizes
    rows, columns = request.descriptor.base_sizes[-2:]
    first_column = View(request.view.shape[:-1], request.view.strides[:-1])
    position, in_range = _positions(first_column, offset, indices[:-1], request.rules)
    matrix, row = divmod(position // columns, rows)
    return _Places((math.prod(batch), across, down * TILE_ROWS, c0), (matrix, slice(None), row), in_range)


def _places(request: _Request, offset: jax.Array, indices: Indices) -> _Places:
    find = _places_of_rows if request.by_rows else _places_of_elements
    return find(request, offset, indices)


def gather(
    data: jax.Array, placement: Placement, indices: Indices, rules: IndexRules, *, fill: Any
) -> jax.Array:
    """What the indices pick from the view, with `fill` for each that is out of range."""
    request = _request(placement, indices, rules)
    return _gather(
        request, data, np.int32(placement.view.offset), indices, np.asarray(fill).astype(data.dtype)
    )


@functools.partial(jax.jit, static_argnums=0)
@jax.named_scope("npu.read")
def _gather(
    request: _Request, data: jax.Array, offset: jax.Array, indices: Indices, fill: jax.Array
) -> jax.Array:
    def read(data: jax.Array, fill: jax.Array, where: tuple[jax.Array, Indices]) -> jax.Array:
        shape, index, in_range = _places(request, *where)
        values = data.reshape(shape).at[index].get(**_IN_BOUNDS)
        if request.by_rows:
            padded_rows = values.reshape(*in_range.shape, -1)
            values = padded_rows[..., : request.view.shape[-1]]
            in_range = in_range[..., None]
        return jnp.where(in_range, values, fill)

    return moved_as_bits(read, data, fill, where=(offset, indices))


def scatter(
    data: jax.Array,
    placement: Placement,
    indices: Indices,
    rules: IndexRules,
    *,
    update: Update,
    values: jax.Array,
) -> jax.Array:
    """The storage after an update that is one scatter. `values` broadcast to what the indices pick."""
    request = _request(placement, indices, rules)
    if update != "set" and np.zeros((), data.dtype) != 0:
        # Rows are updated with their padding, which would change in float8_e8m0fnu: that has no zero.
        request = request._replace(by_rows=False)
    return _scatter(request, update, data, np.int32(placement.view.offset), indices, values)


@functools.partial(jax.jit, static_argnums=(0, 1))
@jax.named_scope("npu.write")
def _scatter(
    request: _Request, update: Update, data: jax.Array, offset: jax.Array, indices: Indices, values: jax.Array
) -> jax.Array:
    places = _places(request, offset, indices)
    # What is out of range is sent past the end of the first axis, where the scatter drops it.
    first = jnp.where(places.in_range, places.at[0], places.shape[0])
    index = (first, *places.at[1:])

    values = jnp.broadcast_to(values, picked_shape(request.view.shape, indices))
    if request.by_rows:
        values = _cut_into_blocks(values, c0=data.shape[-1])
        if update == "set" and not scatters_in_place(data.dtype):
            matrix, _, row = index
            return moved_as_bits(_with_rows, data, values, where=(matrix, row))
    keywords = {"mode": "drop", "wrap_negative_indices": False, "unique_indices": request.rules.unique}
    return scattered(data.reshape(places.shape), index, update, values, **keywords).reshape(data.shape)


def _cut_into_blocks(rows: jax.Array, c0: int) -> jax.Array:
    """Pads rows [..., columns] to [..., columns of tiles, C0]. Zeros leave zero padding as it is."""
    *batch, columns = rows.shape
    across = ceil_div(columns, c0)
    widths = [(0, 0, 0)] * len(batch) + [(0, across * c0 - columns, 0)]
    return lax.pad(rows, np.zeros((), rows.dtype), widths).reshape(*batch, across, c0)


def _with_rows(tiles: jax.Array, rows: jax.Array, where: tuple[jax.Array, jax.Array]) -> jax.Array:
    """Writes `rows` [..., columns of tiles, C0] by a select over all tiles, which is in place in any type.

    `where` has the matrix and the row that each goes to.
    """
    *batch, across, down, _, c0 = tiles.shape
    matrix, row = where
    # For each row of the storage: which of the new rows it takes, or -1.
    numbers = jnp.arange(row.size, dtype=np.int32).reshape(row.shape)
    source = jnp.full((math.prod(batch), down * TILE_ROWS), -1, np.int32)
    source = source.at[matrix, row].set(numbers, mode="drop")
    source = source.reshape(*batch, 1, down, TILE_ROWS)  # a reshape of the tiles would cost a copy

    column_of_tiles = lax.broadcasted_iota(np.int32, tiles.shape[:-1], len(batch))
    new = rows.reshape(-1, across, c0).at[jnp.maximum(source, 0), column_of_tiles].get(**_IN_BOUNDS)
    return jnp.where(source[..., None] >= 0, new, tiles)


def scatters_in_place(dtype: np.dtype) -> bool:
    """On a CPU, XLA scatters bfloat16 and float8 through a wider copy of everything."""
    is_narrow_float = is_float(dtype) and element_type(dtype).carrier is not None
    return not (is_narrow_float and jax.default_backend() == "cpu")


def is_small_box(data: jax.Array, descriptor: Descriptor, box: Box) -> bool:
    """Whether it is a box without gaps in matrices of FRACTAL_NZ, and worth writing by `write_box`."""
    lies_in_matrices = descriptor.holds_matrices and box.grid[-2:] == descriptor.base_sizes[-2:]
    has_gaps = box.extent != box.sizes
    if not lies_in_matrices or has_gaps or not _suits_indexing(data):
        return False
    too_few = _FEW_ELEMENTS if scatters_in_place(data.dtype) else 0
    return too_few < math.prod(box.sizes) <= descriptor.elements // _SHARE_OF_ROWS


@functools.partial(jax.jit, static_argnums=3)
@jax.named_scope("npu.write")
def write_box(data: jax.Array, values: jax.Array, starts: jax.Array, box: Box) -> jax.Array:
    """The storage with `values` in the box that begins at `starts`, which is traced to share this program."""
    # From the order of the view's axes to that of the base's, which `box.grid` shapes as matrices.
    new = jnp.broadcast_to(values, box.varying).transpose(box.order).reshape(box.sizes)
    tiles = data.reshape(*box.grid[:-2], *data.shape[-4:])
    return moved_as_bits(_with_box, tiles, new, where=starts).reshape(data.shape)


def _with_box(tiles: jax.Array, new: jax.Array, where: jax.Array) -> jax.Array:
    """Untiles the patch of tiles that covers `new` at the start `where`, writes into it, and puts it back."""
    across, down, _, c0 = tiles.shape[-4:]
    *batch, rows, columns = new.shape
    # The start is traced, so the patch is as large as the box's worst alignment needs.
    tiles_high = min(down, ceil_div(rows - 1, TILE_ROWS) + 1)
    tiles_wide = min(across, ceil_div(columns - 1, c0) + 1)
    top = jnp.minimum(where[-2] // TILE_ROWS, down - tiles_high)
    left = jnp.minimum(where[-1] // c0, across - tiles_wide)
    zero = np.zeros((), where.dtype)
    patch_start = (*where[:-2], left, top, zero, zero)
    start_in_patch: list[Any] = [*(zero for _ in batch), where[-2] - top * TILE_ROWS, where[-1] - left * c0]
    recipe = recipe_for(Layout(Format.FRACTAL_NZ, c0), (*batch, tiles_high * TILE_ROWS, tiles_wide * c0))

    def patched(arrays: tuple[jax.Array, jax.Array]) -> jax.Array:
        patch, new = arrays
        untiled = apply_steps(recipe.inverse(), patch)
        return apply_steps(recipe, lax.dynamic_update_slice(untiled, new, start_in_patch))

    # Made in a pass of its own. Fused into the update, it would read the tiles that the update overwrites.
    patch = unfused(patched, (lax.dynamic_slice(tiles, patch_start, recipe.sizes), new))
    return lax.dynamic_update_slice(tiles, patch, patch_start)  # which XLA now does in place
