"""The JAX side of `stored.py`: writes that XLA makes in place, if the caller donates the array."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnpu._src.base.arrays import AnyArray, is_jax
from jaxnpu._src.base.dtypes import element_type, is_float
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.xla import moved_as_bits
from jaxnpu._src.ops.stored import Index
from jaxnpu._src.placement.buffers import placement_of

_DROPPING: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}


def into_array(
    array: jax.Array, shape: Shape, index: Index, values: AnyArray, keep: AnyArray | None
) -> jax.Array:
    """`Stored.put_as`, for an array."""
    if not index:
        return jnp.broadcast_to(values, shape).reshape(array.shape)
    if not array.size or not values.size:
        return array
    index = _dropped_unless(keep, index, shape)
    if _picks_whole_windows(index):
        positions = tuple(None if isinstance(part, slice) else part for part in index)
        if _scatter_would_widen(array.dtype):
            return _selected(array, shape, positions, values)
        if array.shape != shape and array.size < 2**31:
            return _scattered_flat(array, shape, positions, values)
    return array.reshape(shape).at[index].set(values, **_DROPPING).reshape(array.shape)


def into_tensor(tensor: Any, index: Index, values: AnyArray, keep: AnyArray | None) -> Any:
    """`Stored.put`, for any tensor."""
    return tensor.at[_dropped_unless(keep, index, tensor.shape) or ...].set(values, **_DROPPING)


def is_run_of_rows(tensor: Any, shape: Shape) -> bool:
    """Whether a tensor in a row-major storage, reshaped to `shape`, is a slice of that storage's first axis.

    A whole tensor is, and so is `both[1]`. A row is all that lies after the first axis.
    """
    view = placement_of(tensor).view
    if not (is_jax(tensor.data) and view.size and view.is_contiguous()):
        return False
    row_size = math.prod(shape[1:])
    return view.offset % row_size == 0 and tensor.data.size % row_size == 0


def into_rows(tensor: Any, shape: Shape, index: Index, values: AnyArray, keep: AnyArray | None) -> Any:
    """`Stored.put_as`, for a run of rows and an index that begins with an array. No row is cut out first."""
    rows, *rest = index
    row_size = math.prod(shape[1:])
    first_row = placement_of(tensor).view.offset // row_size
    is_in_view = (rows >= 0) & (rows < shape[0])
    keep = is_in_view if keep is None else is_in_view & keep
    all_rows = (tensor.data.size // row_size, *shape[1:])
    written = into_array(tensor.data, all_rows, (first_row + rows, *rest), values, keep)
    return jax.tree.map(lambda _: written, tensor)


def _dropped_unless(keep: AnyArray | None, index: Index, shape: Shape) -> Index:
    """A write that is not kept is sent past the end of the first axis, where it is dropped."""
    if keep is None:
        return index
    return (jnp.where(keep, index[0], shape[0]), *index[1:])


def _scatter_would_widen(dtype: np.dtype) -> bool:
    """On a CPU, XLA scatters bfloat16 and float8 through a wider copy of everything."""
    is_narrow_float = is_float(dtype) and element_type(dtype).carrier is not None
    return is_narrow_float and jax.default_backend() == "cpu"


def _picks_whole_windows(index: Index) -> bool:
    """Whether an index begins with an array, and takes all of each axis for which it has none."""
    slices = [part for part in index if isinstance(part, slice)]
    return not isinstance(index[0], slice) and all(part == slice(None) for part in slices)


@functools.partial(jax.jit, static_argnums=1)
def _scattered_flat(array: jax.Array, shape: Shape, positions: Index, values: jax.Array) -> jax.Array:
    """A scatter into the array as a vector. `positions` has None for a whole axis.

    Given any other reshape, XLA may order an axis of size 1 otherwise than the array does, and then copies.
    """
    index = tuple(slice(None) if each is None else each for each in positions)
    every_place = jnp.arange(array.size, dtype=np.int32).reshape(shape)  # XLA computes only those picked
    places = every_place.at[index].get(mode="fill", fill_value=array.size, wrap_negative_indices=False)
    return array.ravel().at[places].set(values, **_DROPPING).reshape(array.shape)


@functools.partial(jax.jit, static_argnums=1)
def _selected(array: jax.Array, shape: Shape, positions: Index, values: jax.Array) -> jax.Array:
    """A scatter, as a select between the old values and the new. `positions` has None for a whole axis.

    Even as integers, a scatter needs a copy of everything, since XLA fuses no change of type into it. A
    select needs none, and its compiled loop skips what it would only copy onto itself. What remains is a look
    at one number for each place that the positions could pick.
    """
    axes = tuple(axis for axis, each in enumerate(positions) if each is not None)
    arrays = tuple(positions[axis] for axis in axes)
    picked_shape = np.broadcast_shapes(*map(np.shape, arrays))
    count = math.prod(picked_shape)
    windows = values.reshape(count, *values.shape[len(picked_shape) :])

    # For each place: which of the windows it takes, or -1.
    numbers = jnp.arange(count, dtype=np.int32).reshape(picked_shape)
    sources = jnp.full([shape[axis] for axis in axes], -1, np.int32).at[arrays].set(numbers, **_DROPPING)

    def select(array: jax.Array, windows: jax.Array, sources: jax.Array) -> jax.Array:
        picked = windows.at[jnp.maximum(sources, 0)].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )
        new = jnp.moveaxis(picked, range(len(axes)), axes)
        is_new = lax.broadcast_in_dim(sources >= 0, shape, axes)
        # The new values are reshaped, since a reshape of the old ones would cost a copy.
        return jnp.where(is_new.reshape(array.shape), new.reshape(array.shape), array)

    return moved_as_bits(select, array, windows, where=sources)
