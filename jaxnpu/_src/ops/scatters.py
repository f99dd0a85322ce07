"""The JAX side of `stored.py`: writes that XLA makes in place, if the caller donates the array."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnpu._src.base.arrays import AnyArray, is_jax
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.core.inputs import INT32_INDICES
from jaxnpu._src.core.tiles import scatters_in_place
from jaxnpu._src.ops.stored import Index
from jaxnpu._src.placement.buffers import placement_of

_DROPPING: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}
# Each turn of the loop skims the whole array. Past this many, one copy of the array is faster.
MOST_WINDOWS_IN_TURN = 64


def into_array(
    array: jax.Array, shape: Shape, index: Index, values: AnyArray, keep: AnyArray | None
) -> jax.Array:
    """`Stored.put_as`, for an array."""
    if not index:
        return jnp.broadcast_to(values, shape).reshape(array.shape)
    if not array.size or not values.size:
        return array
    index = _dropped_unless(keep, index, shape)
    if not _picks_whole_windows(index):
        return array.reshape(shape).at[index].set(values, **_DROPPING).reshape(array.shape)

    positions = tuple(None if isinstance(part, slice) else part for part in index)
    write = _scattered if scatters_in_place(array.dtype) else _written_as_bits
    return write(array, shape, positions, values)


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


def _picks_whole_windows(index: Index) -> bool:
    """Whether an index begins with an array, and takes all of each axis for which it has none."""
    slices = [part for part in index if isinstance(part, slice)]
    return not isinstance(index[0], slice) and all(part == slice(None) for part in slices)


@functools.partial(jax.jit, static_argnums=1)
def _scattered(array: jax.Array, shape: Shape, positions: Index, values: jax.Array) -> jax.Array:
    """One scatter into the array, seen in another shape. `positions` has None for a whole axis."""
    index = tuple(slice(None) if each is None else each for each in positions)
    if array.shape == shape or array.size >= INT32_INDICES:
        return array.reshape(shape).at[index].set(values, **_DROPPING).reshape(array.shape)
    # Given any reshape but a vector, XLA may order an axis of size 1 anew, and then copies.
    every_place = jnp.arange(array.size, dtype=np.int32).reshape(shape)  # XLA computes only those picked
    places = every_place.at[index].get(mode="fill", fill_value=array.size, wrap_negative_indices=False)
    return array.ravel().at[places].set(values, **_DROPPING).reshape(array.shape)


@functools.partial(jax.jit, static_argnums=1)
def _written_as_bits(array: jax.Array, shape: Shape, positions: Index, values: jax.Array) -> jax.Array:
    """`_scattered`, with the floats moved as integers. Its derivative is that of the plain scatter."""
    words = f"u{array.dtype.itemsize}"
    window_count = math.prod(np.broadcast_shapes(*map(np.shape, positions)))
    # Across a reshape that merges or splits axes, XLA would copy the array in every turn of the loop.
    has_own_axes = [size for size in shape if size > 1] == [size for size in array.shape if size > 1]
    suits_loop = has_own_axes and window_count <= MOST_WINDOWS_IN_TURN

    def at_once(array: jax.Array, positions: Index, values: jax.Array) -> jax.Array:
        return _scattered(array.view(words), shape, positions, values.view(words)).view(array.dtype)

    @jax.custom_batching.custom_vmap
    def in_turn(array: jax.Array, positions: Index, values: jax.Array) -> jax.Array:
        return _window_by_window(array, shape, positions, values.view(words))

    @in_turn.def_vmap
    def mapped(size: int, is_mapped: list[Any], *inputs: Any) -> tuple[jax.Array, bool]:
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(is_mapped))
        return jax.vmap(at_once, axes, axis_size=size)(*inputs), True

    @jax.custom_jvp
    def write(*inputs: Any) -> jax.Array:
        return in_turn(*inputs) if suits_loop else at_once(*inputs)

    @write.defjvp
    def derivative(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        _, tangent = jax.jvp(lambda array, *rest: _scattered(array, shape, *rest), primals, tangents)
        return write(*primals), tangent

    return write(array, positions, values)


def _window_by_window(array: jax.Array, shape: Shape, positions: Index, values: jax.Array) -> jax.Array:
    """Copies each window into place. A window is all that one index picks, and `values` are integers.

    Even as integers, a scatter needs a copy of everything, since XLA fuses no change of type into it. It does
    fuse one into the update of a slice, and then skips the rows that the update leaves as they are.
    """
    positions = (*positions, *[None] * (len(shape) - len(positions)))
    indexed = [axis for axis, each in enumerate(positions) if each is not None]
    picks = [each.ravel() for each in jnp.broadcast_arrays(*(positions[axis] for axis in indexed))]
    count = len(picks[0])
    starts = jnp.zeros((count, len(shape)), np.int32).at[:, indexed].set(jnp.stack(picks, axis=1))

    # The update of a slice cannot be dropped, so the loop visits only the windows that are in range.
    in_range = ((starts >= 0) & (starts < np.array([shape], np.int32))).all(axis=1)
    (order,) = jnp.nonzero(in_range, size=count)

    window_shape = [1 if axis in indexed else size for axis, size in enumerate(shape)]
    windows = values.reshape(count, *window_shape)

    def write_one(step: jax.Array, target: jax.Array) -> jax.Array:
        number = order[step]
        bits = target.view(values.dtype).reshape(shape)
        written = lax.dynamic_update_slice(bits, windows[number], list(starts[number]))
        return written.reshape(array.shape).view(array.dtype)

    return lax.fori_loop(0, in_range.sum(), write_one, array)
