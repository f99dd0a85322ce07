"""Reads and writes a storage through a view.

A storage holds a *base*, the whole logical array, and a view picks elements of that base. So a read untiles
the storage and takes the view's part, and a write untiles it, changes that part, and tiles it again. The part
is found in the cheapest way that fits the view:

- A whole view is the base itself.
- Most others are a `Box`: a slice of the reshaped base, perhaps transposed or broadcast. Of a [4, 6] base,
  `t[1:3, 2:5]` is the box of sizes (2, 3) that starts at (1, 2).
- Any other, such as overlapping windows, is a list of flat positions, to gather or scatter.

A small write to a large tiled storage goes through `tiles.py` instead. A view's offset is an argument of the
compiled programs, so that `t[0]`, `t[1]` and so on share one.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.base.dtypes import uninitialised
from jaxnpu._src.base.shapes import Shape, inverse_order
from jaxnpu._src.core import tiles
from jaxnpu._src.core.inputs import INT32_INDICES, index_dtype, is_float0
from jaxnpu._src.formats.executor import run
from jaxnpu._src.formats.xla import apply_steps
from jaxnpu._src.placement.buffers import HostBuffer
from jaxnpu._src.placement.descriptor import Descriptor, Placement
from jaxnpu._src.views.box import Box, find_box
from jaxnpu._src.views.strides import overlaps_itself
from jaxnpu._src.views.view import View

# Where a transposed write goes in strips, and how many columns each has.
_STRIP = 16
_FEWEST_FOR_STRIPS = 1 << 18  # elements
_COLLIDING_PITCH = 1024  # rows that lie a multiple of so many bytes apart compete for few places in the cache


def tile(base: AnyArray, descriptor: Descriptor) -> AnyArray:
    """Turns a base, of shape `base_sizes`, into its storage, of shape `storage_sizes`."""
    return run(descriptor.recipe(), base)


def untile(data: AnyArray, descriptor: Descriptor) -> AnyArray:
    """Turns a storage, of shape `storage_sizes`, into its base, of shape `base_sizes`."""
    return run(descriptor.recipe().inverse(), data)


def read(data: AnyArray, placement: Placement) -> AnyArray:
    """Reads the values of a view, in the view's shape. A storage on the host is read there."""
    descriptor, view = placement
    if is_float0(data):
        return np.zeros(view.shape, data.dtype)
    if isinstance(data, np.ndarray):
        return HostBuffer(data, placement).values()
    if placement.is_whole:
        return untile(data, descriptor)
    if view.size == 0:
        return jnp.zeros(view.shape, data.dtype)

    found = find_box(view, descriptor.base_sizes)
    if found is None:
        offset = index_dtype(descriptor.elements, "this view").type(view.offset)
        return _gather(data, offset, descriptor, view._replace(offset=0))
    box, starts = found
    if max(box.grid) >= INT32_INDICES:
        return _read_long_box(data, starts, descriptor, box, view.shape)
    return _read_box(data, np.array(starts, np.int32), descriptor, box, view.shape)


def write(data: jax.Array, placement: Placement, values: jax.Array) -> jax.Array:
    """Returns the storage with `values`, which have its type, broadcast into the view."""
    with jax.debug_nans(False):  # a movement makes no NaN, but what nobody wrote yet reads as one
        return _write(data, placement, values)


def _write(data: jax.Array, placement: Placement, values: jax.Array) -> jax.Array:
    descriptor, view = placement
    if overlaps_itself(view):
        raise _overlap_error(view)
    if view.size == 0:
        return data
    if placement.is_whole:
        return tile(jnp.broadcast_to(values, view.shape), descriptor)

    # A small write changes the tiles where they lie.
    every_element = (None,) * len(view.shape)
    part = tiles.find_part(data, placement, every_element, writes=True) if descriptor.is_internal else None
    if part is not None:
        return tiles.write(data, part, tiles.IndexRules(), "set", values)

    # Any other untiles the whole storage.
    box, starts = find_box(view, descriptor.base_sizes) or (None, ())
    if box is None:
        offset = index_dtype(descriptor.elements, "a write to this view").type(view.offset)
        return _scatter(data, values, offset, descriptor, view._replace(offset=0))
    dtype = index_dtype(max(box.grid), "this write")
    return _write_box(data, values, np.array(starts, dtype), descriptor, box)


def _overlap_error(view: View) -> ValueError:
    return ValueError(
        f"cannot write through a view that overlaps itself (shape {view.shape}, strides {view.strides}); "
        "clone it first"
    )


def filled(descriptor: Descriptor, value: AnyArray) -> jax.Array:
    """Makes a storage whose base is the scalar `value` throughout. Its padding is zero."""
    with jax.debug_nans(False):  # an uninitialised float is NaN
        return tile(jnp.broadcast_to(value, descriptor.base_sizes), descriptor)


def store(values: AnyArray, placement: Placement, *, gaps: int | None = None) -> AnyArray:
    """Makes a storage with `values` in its view. Values on the host stay there.

    The elements outside the view are `gaps`, or else uninitialised.
    """
    descriptor, view = placement
    if is_float0(values):
        return np.zeros(descriptor.storage_sizes, values.dtype)
    if view.size == descriptor.elements and view.is_contiguous():
        return tile(values.reshape(descriptor.base_sizes), descriptor)

    outside = uninitialised(values.dtype) if gaps is None else np.array(gaps, values.dtype)
    if not isinstance(values, np.ndarray):
        return write(filled(descriptor, outside), placement, values)
    base = np.full(descriptor.base_sizes, outside)
    view.over(base)[...] = values
    # Values that were read from such a view agree wherever it repeats an element, and so lose nothing.
    if overlaps_itself(view) and view.over(base).tobytes() != values.tobytes():
        raise _overlap_error(view)
    return tile(base, descriptor)


def _untile_fusibly(data: jax.Array, descriptor: Descriptor) -> jax.Array:
    """Untiles in plain steps, which XLA fuses with a read so that it untiles only what is read."""
    return apply_steps(descriptor.recipe().inverse(), data)


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
@jax.named_scope("npu.read")
def _read_box(
    data: jax.Array, starts: jax.Array, descriptor: Descriptor, box: Box, shape: Shape
) -> jax.Array:
    """Reads a view of `shape` that is a box. `starts` has its start on each axis of `box.grid`."""
    region = _untile_fusibly(data, descriptor).reshape(box.grid)
    if box.extent != box.grid:
        region = lax.dynamic_slice(region, _corner(starts, box), box.extent, allow_negative_indices=False)
    return _region_as_view(region, box, shape)


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4))
@jax.named_scope("npu.read")
def _read_long_box(
    data: jax.Array, starts: Shape, descriptor: Descriptor, box: Box, shape: Shape
) -> jax.Array:
    """Reads a box from an axis past 2^31, where only a static slice is safe without 64-bit indices."""
    grid = _untile_fusibly(data, descriptor).reshape(box.grid)
    stops = [start + size for start, size in zip(starts, box.extent, strict=True)]
    return _region_as_view(lax.slice(grid, starts, stops), box, shape)


def _corner(starts: jax.Array, box: Box) -> list[jax.Array | np.ndarray]:
    """Returns the box's start, with a constant 0 on each axis that it spans, which XLA then need not test."""
    zero = np.zeros((), starts.dtype)
    return [zero if size == box.grid[axis] else starts[axis] for axis, size in enumerate(box.extent)]


def _region_as_view(region: jax.Array, box: Box, shape: Shape) -> jax.Array:
    """Turns the region that a box covers, of shape `box.extent`, into the view's values, of `shape`."""
    if box.extent != box.sizes:
        region = lax.slice(region, [0] * region.ndim, region.shape, box.steps)
    in_memory_order = region.reshape([box.varying[axis] for axis in box.order])
    in_view_order = in_memory_order.transpose(inverse_order(box.order))
    return jnp.broadcast_to(in_view_order, shape)


@functools.partial(jax.jit, static_argnums=(3, 4))
@jax.named_scope("npu.write")
def _write_box(
    data: jax.Array, values: jax.Array, starts: jax.Array, descriptor: Descriptor, box: Box
) -> jax.Array:
    """Returns the storage with `values` in a view that is the box at `starts`."""
    new = jnp.broadcast_to(values, box.varying).transpose(box.order).reshape(box.sizes)
    if box.sizes == box.grid:  # nothing of the old base is left
        return tile(new.reshape(descriptor.base_sizes), descriptor)

    grid = untile(data, descriptor).reshape(box.grid)
    corner = _corner(starts, box)
    if _is_faster_in_strips(data, values, box):
        return tile(_updated_in_strips(grid, new, corner).reshape(descriptor.base_sizes), descriptor)
    if box.extent != box.sizes:
        # XLA updates only slices without gaps, so the old values between the steps are written too.
        old = lax.dynamic_slice(grid, corner, box.extent, allow_negative_indices=False)
        new = _interleaved(new, old, box)
    grid = lax.dynamic_update_slice(grid, new, corner, allow_negative_indices=False)
    return tile(grid.reshape(descriptor.base_sizes), descriptor)


def _is_faster_in_strips(data: jax.Array, values: jax.Array, box: Box) -> bool:
    """Tells whether a write transposes many values, whose rows would evict each other from a CPU's cache."""
    if jax.default_backend() != "cpu" or values.size < _FEWEST_FOR_STRIPS:
        return False
    # For each strip, XLA could gather a sharded storage, or widen all of one whose type NumPy lacks.
    is_on_mesh = any(not jax.typeof(x).sharding.mesh.empty for x in (data, values))
    if is_on_mesh or data.dtype.isbuiltin != 1:
        return False
    if values.shape != box.varying or box.extent != box.sizes:  # a broadcast, or a box with gaps
        return False
    rows = len(values)
    rows_become_columns = box.order[-1] == 0 and box.sizes[-1] == rows
    pitch = math.prod(values.shape[1:]) * values.dtype.itemsize
    return rows_become_columns and rows % _STRIP == 0 and pitch % _COLLIDING_PITCH == 0


def _updated_in_strips(grid: jax.Array, new: jax.Array, corner: list[jax.Array | np.ndarray]) -> jax.Array:
    """Writes `new` into `grid` at `corner`, a few columns at a time, and so reads few rows of the values."""
    columns = jnp.moveaxis(new, -1, 0)  # which undoes the transposition, so that XLA makes neither
    strips = columns.reshape(-1, _STRIP, *columns.shape[1:])
    *outer, left = corner
    lefts = left + _STRIP * jnp.arange(len(strips), dtype=left.dtype)

    def write_strip(grid: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        strip, left = step
        strip = jnp.moveaxis(strip, 0, -1)
        return lax.dynamic_update_slice(grid, strip, [*outer, left], allow_negative_indices=False), None

    grid, _ = lax.scan(write_strip, grid, (strips, lefts))
    return grid


def _interleaved(new: jax.Array, old: jax.Array, box: Box) -> jax.Array:
    """Puts `new`, of shape `box.sizes`, on the box's steps in `old`, of shape `box.extent`.

    With a step of 2, [a, b, c] is stretched to [a, a, b, b, c], and every second element is taken from that.
    """
    on_step = jnp.bool_(True)
    for axis, step in enumerate(box.steps):
        if step > 1:
            length = box.extent[axis]
            new = lax.slice_in_dim(jnp.repeat(new, step, axis), 0, length, axis=axis)
            along = lax.broadcasted_iota(index_dtype(length, "this write"), old.shape, axis)
            on_step &= along % step == 0
    return jnp.where(on_step, new, old)


@functools.partial(jax.jit, static_argnums=(2, 3))
@jax.named_scope("npu.read")
def _gather(data: jax.Array, offset: jax.Array, descriptor: Descriptor, view: View) -> jax.Array:
    """Reads any view, element by element."""
    flat = _untile_fusibly(data, descriptor).reshape(-1)
    positions = _positions(offset, view)
    return flat.at[positions].get(mode="promise_in_bounds", wrap_negative_indices=False)


@functools.partial(jax.jit, static_argnums=(3, 4))
@jax.named_scope("npu.write")
def _scatter(
    data: jax.Array, values: jax.Array, offset: jax.Array, descriptor: Descriptor, view: View
) -> jax.Array:
    """Returns the storage with `values` in any view that does not overlap itself, element by element."""
    flat = untile(data, descriptor).reshape(-1)
    part = flat.at[_positions(offset, view)]
    flat = part.set(values, mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False)
    return tile(flat.reshape(descriptor.base_sizes), descriptor)


def _positions(offset: jax.Array, view: View) -> jax.Array:
    """Returns, in the view's shape, each element's position in the flat base. `view.offset` is not read."""
    positions = jnp.broadcast_to(offset, view.shape)
    for axis, stride in enumerate(view.strides):
        if view.shape[axis] > 1:  # the stride of a single element may be anything, even too large for 32 bits
            positions += lax.broadcasted_iota(offset.dtype, view.shape, axis) * stride
    return positions
