"""A tensor's methods that speak of its storage: where each element lies, and what lies between them."""

# These methods are only ever called on an `NpuTensor`. mypy objects to a `self` that is a subclass.
# mypy: disable-error-code="misc"

import functools
import math
from typing import TYPE_CHECKING, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.shapes import Shape, ShapeLike, as_int
from jaxnpu._src.core.inputs import as_array, as_values, is_concrete, narrowed
from jaxnpu._src.formats.xla import apply_steps, moved_as_bits
from jaxnpu._src.placement.buffers import on_host, padding_mask
from jaxnpu._src.placement.descriptor import Descriptor

if TYPE_CHECKING:
    from jaxnpu._src.core.tensor import NpuTensor


class StorageMethods:
    """The methods of `NpuTensor` that a kernel's author needs to read `data`."""

    __slots__ = ()

    def locate(self: "NpuTensor", index: ShapeLike) -> int:
        """The position of an element in `data.ravel()`.

        Args:
          index: one integer for each axis.

        Returns:
          The position, in elements.

        Raises:
          IndexError: if the index names no element.

        >>> npu.zeros((15, 17), "float16", format="NZ").locate((3, 16))
        304
        """
        return self._placement.locate(self._placement.view.element(index))

    def index_at(self: "NpuTensor", position: SupportsIndex) -> Shape | None:
        """The index of the element that lies at a position in `data.ravel()`. It undoes `locate`.

        Args:
          position: counted in elements, and from the end if it is negative.

        Returns:
          The index, or None for padding and for an element that this view leaves out. Where several indices
          share the place, as in an expanded view, it is the first of them in row-major order.

        Raises:
          IndexError: if the position is outside the storage.

        >>> t = npu.zeros((15, 17), "float16", format="NZ")
        >>> t.index_at(304), t.T.index_at(304), t.index_at(305)
        ((3, 16), (16, 3), None)
        """
        position = as_int(position, "position")
        stored = math.prod(self.storage_sizes)
        if not -stored <= position < stored:
            raise IndexError(f"position {position} is outside a storage of {stored} elements")
        return self._placement.index_at(position % stored)

    @property
    def padding(self: "NpuTensor") -> np.ndarray:
        """Booleans, shaped as `data`, that are true where the storage holds no element.

        All views of a storage have the same padding. It is a NumPy array, and so is known under `jit` too.

        >>> t = npu.zeros((15, 17), "float16", format="NZ")
        >>> t.padding.shape, int(t.padding.sum())
        ((2, 1, 16, 16), 257)
        """
        return padding_mask(self._placement.descriptor)

    def with_padding(self: "NpuTensor", value: ArrayLike) -> "NpuTensor":
        """The same view of a storage whose padding holds `value`. Every element keeps its bits.

        Args:
          value: a number, or an array that broadcasts to `storage_sizes`. It takes the tensor's type.

        Returns:
          A tensor with the same logical values.

        Raises:
          ValueError: if `value` does not broadcast, or is a number that an integer type cannot hold.

        >>> t = npu.ones((2, 3), format="NZ").with_padding(-1)
        >>> t.data[0, 0, 0, :5].tolist(), float(t.sum())
        ([1.0, 1.0, 1.0, -1.0, -1.0], 6.0)
        """
        stays_on_host = isinstance(self.data, np.ndarray) and is_concrete(value)
        with jax.debug_nans(False), jax.debug_infs(False):  # to fill it with those is the usual aim
            if stays_on_host and narrowed(self.dtype) != self.dtype:  # loaded data, which JAX cannot hold
                fill = np.asarray(value, self.dtype)
                return self._with_data(on_host(self).with_padding(fill).data)

            filler = as_values(value, "value", self.storage_sizes, self.dtype)
            descriptor = self._placement.descriptor
            if not descriptor.recipe().pads:
                return self
            if stays_on_host:
                return self._with_data(on_host(self).with_padding(np.asarray(filler)).data)
            return self._with_data(_fill_padding(as_array(self.data, "t"), filler, descriptor))


@functools.partial(jax.jit, static_argnums=2)
@jax.named_scope("npu.with_padding")
def _fill_padding(data: jax.Array, filler: jax.Array, descriptor: Descriptor) -> jax.Array:
    # The mask is computed here. That of `padding` would be a constant as large as the storage.
    is_element = apply_steps(descriptor.recipe(), jnp.ones(descriptor.base_sizes, np.bool_))

    def choose(data: jax.Array, filler: jax.Array, is_element: jax.Array) -> jax.Array:
        return jnp.where(is_element, data, filler)

    return moved_as_bits(choose, data, jnp.broadcast_to(filler, data.shape), where=is_element)
