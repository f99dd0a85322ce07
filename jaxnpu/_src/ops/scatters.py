"""The JAX side of `stored.py`: writes through `.at`, which are in place if the caller donates the array."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.core.inputs import INT32_INDICES
from jaxnpu._src.core.interface import from_values
from jaxnpu._src.ops.stored import Index, lies_row_major
from jaxnpu._src.placement.buffers import placement_of

_DROPPING: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}


def into_array(
    array: jax.Array, shape: Shape, index: Index, values: AnyArray, keep: AnyArray | None
) -> jax.Array:
    """`Stored.put_as`, for an array."""
    if not index:
        return jnp.broadcast_to(values, shape).reshape(array.shape)
    return into_tensor(from_values(array), shape, index, values, keep).data


def into_tensor(tensor: Any, shape: Shape, index: Index, values: AnyArray, keep: AnyArray | None) -> Any:
    """`Stored.put_as`, for a tensor that can be viewed in `shape`."""
    if not tensor.size or not values.size:
        return tensor
    if keep is not None:  # a write that is not kept is sent past the end of the first axis, and dropped
        index = (jnp.where(keep, index[0], shape[0]), *index[1:])
    descriptor, view = placement_of(tensor)
    if (
        view.size == descriptor.elements >= INT32_INDICES
        and view.is_contiguous()
        and lies_row_major(descriptor)
    ):
        # A tensor's indices count elements, and would need 64 bits. An array's count along each axis.
        data = tensor.data.reshape(shape).at[index].set(values, **_DROPPING).reshape(tensor.data.shape)
    else:
        data = tensor.view(shape).at[index].set(values, **_DROPPING).data
    return jax.tree.map(lambda _: data, tensor)
