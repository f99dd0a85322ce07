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
from jaxnpu._src.core.inputs import INT32_INDICES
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
    if _picks_whole_windows(index) and array.size < INT32_INDICES:
        positions = tuple(None if isinstance(part, slice) else part for part in index)
        if _scatter_would_widen(array.dtype):
            return _written_in_turn(array, shape, positions, values)
        if array.shape != shape:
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
    return array.ravel().at[_flat_places(shape, positions)].set(values, **_DROPPING).reshape(array.shape)


def _flat_places(shape: Shape, positions: Index) -> jax.Array:
    """The row-major number of each element that is picked, or their count for one that is out of range."""
    index = tuple(slice(None) if each is None else each for each in positions)
    size = math.prod(shape)
    every_place = jnp.arange(size, dtype=np.int32).reshape(shape)  # XLA computes only those picked
    return every_place.at[index].get(mode="fill", fill_value=size, wrap_negative_indices=False)


@functools.partial(jax.jit, static_argnums=1)
def _written_in_turn(array: jax.Array, shape: Shape, positions: Index, values: jax.Array) -> jax.Array:
    """A scatter, as a loop. Its derivative, and a map of it, are those of the scatter."""

    def scatter(array: jax.Array, positions: Index, values: jax.Array) -> jax.Array:
        index = tuple(slice(None) if each is None else each for each in positions)
        return array.reshape(shape).at[index].set(values, **_DROPPING).reshape(array.shape)

    @jax.custom_batching.custom_vmap
    def loop(array: jax.Array, positions: Index, values: jax.Array) -> jax.Array:
        return _run_by_run(array, shape, positions, values)

    @loop.def_vmap
    def mapped(size: int, is_mapped: list[Any], *inputs: Any) -> tuple[jax.Array, bool]:
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(is_mapped))
        return jax.vmap(scatter, axes, axis_size=size)(*inputs), True

    write = jax.custom_jvp(lambda *inputs: loop(*inputs))

    @write.defjvp
    def derivative(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        _, tangent = jax.jvp(scatter, primals, tangents)
        return write(*primals), tangent

    return write(array, positions, values)


def _run_by_run(array: jax.Array, shape: Shape, positions: Index, values: jax.Array) -> jax.Array:
    """Copies each run of neighbouring elements into place, as integers.

    Even as integers, a scatter needs a copy of everything, since XLA fuses no change of type into it. It does
    fuse one into the update of a slice.
    """
    last_indexed = max(axis for axis, each in enumerate(positions) if each is not None)
    outer_shape = shape[: last_indexed + 1]
    run_length = math.prod(shape[last_indexed + 1 :])
    numbers = _flat_places(outer_shape, positions[: last_indexed + 1]).ravel()
    words = f"u{array.dtype.itemsize}"
    runs = values.view(words).reshape(len(numbers), run_length)

    # The update of a slice cannot be dropped, so the loop visits only the runs that are in range.
    in_range = numbers < math.prod(outer_shape)
    (order,) = jnp.nonzero(in_range, size=len(numbers))

    def write_one(step: jax.Array, vector: jax.Array) -> jax.Array:
        run = order[step]
        written = lax.dynamic_update_slice(vector.view(words), runs[run], [numbers[run] * run_length])
        return written.view(array.dtype)

    return lax.fori_loop(0, in_range.sum(), write_one, array.ravel()).reshape(array.shape)
