"""Reads and writes through a view. Offsets are traced, so views that differ in offset share a program."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.base.dtypes import uninitialised
from jaxnpu._src.base.shapes import Shape, inverse_order
from jaxnpu._src.core import tiles
from jaxnpu._src.core.inputs import index_dtype, is_float0
from jaxnpu._src.formats.executor import run
from jaxnpu._src.formats.xla import apply_steps
from jaxnpu._src.placement.buffers import HostBuffer
from jaxnpu._src.placement.descriptor import Descriptor, Placement
from jaxnpu._src.views.box import Box, find_box
from jaxnpu._src.views.strides import overlaps_itself
from jaxnpu._src.views.view import View


def tile(base: AnyArray, descriptor: Descriptor) -> AnyArray:
    """The storage that holds a logical base."""
    return run(descriptor.recipe(), base)


def untile(data: AnyArray, descriptor: Descriptor) -> AnyArray:
    return run(descriptor.recipe().inverse(), data)


def _fusible_base(data: jax.Array, descriptor: Descriptor) -> jax.Array:
    """`untile` as plain steps, which XLA fuses with a read so that it untiles only what is read."""
    return apply_steps(descriptor.recipe().inverse(), data)


def read(data: AnyArray, placement: Placement) -> AnyArray:
    """The view's values. A storage on the host is read there."""
    descriptor, view = placement
    if is_float0(data):
        return np.zeros(view.shape, data.dtype)
    if isinstance(data, np.ndarray):
        return HostBuffer(data, placement).values()
    if placement.is_whole:
        return untile(data, descriptor)
    if view.size == 0:
        return jnp.zeros(view.shape, data.dtype)
    if not (found := find_box(view, descriptor.base_sizes)):
        offset = index_dtype(descriptor.elements, "this view").type(view.offset)
        return _gather(data, offset, descriptor, view._replace(offset=0))
    box, starts = found
    if max(box.grid) >= 2**31:
        return _read_long_box(data, starts, descriptor, box, view.shape)
    return _read_box(data, np.array(starts, np.int32), descriptor, box, view.shape)


def write(data: jax.Array, placement: Placement, values: jax.Array) -> jax.Array:
    """The storage with `values`, of its type, broadcast into the view."""
    with jax.debug_nans(False):  # a movement makes no NaN, but what nobody wrote yet reads as one
        return _write(data, placement, values)


def _overlap_error(view: View) -> ValueError:
    return ValueError(
        f"cannot write through a view that overlaps itself (shape {view.shape}, strides {view.strides}); "
        "clone it first"
    )


def _write(data: jax.Array, placement: Placement, values: jax.Array) -> jax.Array:
    descriptor, view = placement
    if overlaps_itself(view):
        raise _overlap_error(view)
    if view.size == 0:
        return data
    if placement.is_whole:
        return tile(jnp.broadcast_to(values, view.shape), descriptor)
    found = find_box(view, descriptor.base_sizes)
    if found and tiles.is_small_box(data, descriptor, found[0]):
        return tiles.write_box(data, values, np.array(found[1], np.int32), found[0])
    if tiles.is_worth_it(data, placement, every_element := (None,) * len(view.shape)):
        return tiles.scatter(data, placement, every_element, tiles.IndexRules(), update="set", values=values)
    if not found:
        offset = index_dtype(descriptor.elements, "a write to this view").type(view.offset)
        return _scatter(data, values, offset, descriptor, view._replace(offset=0))
    box, starts = found
    return _write_box(
        data, values, np.array(starts, index_dtype(max(box.grid), "this write")), descriptor, box
    )


def filled(descriptor: Descriptor, value: AnyArray) -> jax.Array:
    """A storage whose base is `value` throughout."""
    with jax.debug_nans(False):
        return tile(jnp.broadcast_to(value, descriptor.base_sizes), descriptor)


def store(values: AnyArray, placement: Placement, gaps: int | None = None) -> AnyArray:
    """A new storage with `values` in its view, and `gaps` or nothing outside. Host values stay there."""
    descriptor, view = placement
    if is_float0(values):
        return np.zeros(descriptor.storage_sizes, values.dtype)
    if view.size == descriptor.elements and view.is_contiguous():
        return tile(values.reshape(descriptor.base_sizes), descriptor)
    rest = uninitialised(values.dtype) if gaps is None else np.array(gaps, values.dtype)
    if isinstance(values, np.ndarray):
        base = np.full(descriptor.base_sizes, rest)
        view.over(base)[...] = values
        # Values that were read from such a view agree wherever it repeats an element, and so lose nothing.
        if overlaps_itself(view) and view.over(base).tobytes() != values.tobytes():
            raise _overlap_error(view)
        return tile(base, descriptor)
    return write(filled(descriptor, rest), placement, values)


def _corner(starts: jax.Array, box: Box) -> list[jax.Array | np.ndarray]:
    """The box's start, with a constant on the axes that it spans, which XLA then need not test."""
    zero = np.zeros((), starts.dtype)
    return [zero if size == box.grid[axis] else starts[axis] for axis, size in enumerate(box.extent)]


def _box_as_view(cut: jax.Array, box: Box, shape: Shape) -> jax.Array:
    cut = lax.slice(cut, [0] * cut.ndim, cut.shape, box.steps) if box.extent != box.sizes else cut
    ordered = cut.reshape([box.varying[axis] for axis in box.order])
    return jnp.broadcast_to(ordered.transpose(inverse_order(box.order)), shape)


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
@jax.named_scope("npu.read")
def _read_box(
    data: jax.Array, starts: jax.Array, descriptor: Descriptor, box: Box, shape: Shape
) -> jax.Array:
    cut = _fusible_base(data, descriptor).reshape(box.grid)
    if box.extent != box.grid:
        cut = lax.dynamic_slice(cut, _corner(starts, box), box.extent, allow_negative_indices=False)
    return _box_as_view(cut, box, shape)


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4))
@jax.named_scope("npu.read")
def _read_long_box(
    data: jax.Array, starts: Shape, descriptor: Descriptor, box: Box, shape: Shape
) -> jax.Array:
    """For an axis past 2^31, where only a static slice is safe without 64-bit indices."""
    limits = [start + size for start, size in zip(starts, box.extent, strict=True)]
    return _box_as_view(
        lax.slice(_fusible_base(data, descriptor).reshape(box.grid), starts, limits), box, shape
    )


@functools.partial(jax.jit, static_argnums=(3, 4))
@jax.named_scope("npu.write")
def _write_box(
    data: jax.Array, values: jax.Array, starts: jax.Array, descriptor: Descriptor, box: Box
) -> jax.Array:
    grid = jnp.broadcast_to(values, box.varying).transpose(box.order).reshape(box.sizes)
    if box.sizes != box.grid:
        old, corner = untile(data, descriptor).reshape(box.grid), _corner(starts, box)
        if box.extent != box.sizes:
            grid = _interleaved(
                grid, lax.dynamic_slice(old, corner, box.extent, allow_negative_indices=False), box
            )
        grid = lax.dynamic_update_slice(old, grid, corner, allow_negative_indices=False)
    return tile(grid.reshape(descriptor.base_sizes), descriptor)


def _interleaved(new: jax.Array, old: jax.Array, box: Box) -> jax.Array:
    """The box's extent, with `new` on its steps and `old` between them."""
    on_step = jnp.bool_(True)
    for axis, step in enumerate(box.steps):
        if step > 1:
            new = lax.slice_in_dim(jnp.repeat(new, step, axis), 0, box.extent[axis], axis=axis)
            on_step &= (
                lax.broadcasted_iota(index_dtype(box.extent[axis], "this write"), old.shape, axis) % step == 0
            )
    return jnp.where(on_step, new, old)


def _positions(offset: jax.Array, view: View) -> jax.Array:
    positions = jnp.broadcast_to(offset, view.shape)
    for axis, stride in enumerate(view.strides):
        if view.shape[axis] > 1:
            positions += lax.broadcasted_iota(offset.dtype, view.shape, axis) * stride
    return positions


@functools.partial(jax.jit, static_argnums=(2, 3))
@jax.named_scope("npu.read")
def _gather(data: jax.Array, offset: jax.Array, descriptor: Descriptor, view: View) -> jax.Array:
    places = _fusible_base(data, descriptor).reshape(-1).at[_positions(offset, view)]
    return places.get(mode="promise_in_bounds", wrap_negative_indices=False)


@functools.partial(jax.jit, static_argnums=(3, 4))
@jax.named_scope("npu.write")
def _scatter(
    data: jax.Array, values: jax.Array, offset: jax.Array, descriptor: Descriptor, view: View
) -> jax.Array:
    places = untile(data, descriptor).reshape(-1).at[_positions(offset, view)]
    flat = places.set(values, mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False)
    return tile(flat.reshape(descriptor.base_sizes), descriptor)
