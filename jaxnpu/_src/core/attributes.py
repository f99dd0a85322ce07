"""The fields of `NpuTensor`, and the attributes that report them."""

import math
from types import ModuleType
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import AnyArray, TensorBase
from jaxnpu._src.base.dtypes import byte_count
from jaxnpu._src.base.shapes import ShapeLike
from jaxnpu._src.core import storage
from jaxnpu._src.core.inputs import as_array, is_float0
from jaxnpu._src.core.static import PLAIN, Static, restored_placement, static_part
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.placement.allocation import place_default
from jaxnpu._src.placement.buffers import on_host
from jaxnpu._src.placement.descriptor import Placement

_NOT_YET: Any = object()


class Attributes(TensorBase):
    """One array and its placement.

    A tensor is made either from a placement or, by JAX, from the pytree's static part. Whichever of
    `_placed` and `_static` is missing is worked out on first use.
    """

    __slots__ = ("_data", "_placed", "_static")
    _data: Any
    _placed: Placement | None
    _static: Static

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("make a tensor with npu.tensor, npu.from_physical or another factory")

    @classmethod
    def _new(cls, data: AnyArray, placement: Placement | None, static: Static = _NOT_YET) -> Self:
        self = object.__new__(cls)
        self._data, self._placed, self._static = data, placement, static
        return self

    @classmethod
    def _holding(cls, values: AnyArray, placement: Placement) -> Self:
        return cls._new(storage.store(values, placement), placement)

    @classmethod
    def _of(cls, values: AnyArray) -> Self:
        return cls._new(values, place_default(values.shape))

    @classmethod
    def _unflatten(cls, static: Static, leaves: Any) -> Self:
        (data,) = leaves  # unchecked: JAX passes placeholders
        if isinstance(data, cls) and static.example == PLAIN.example:  # the data were just the values
            return data
        return cls._new(data, None, static)

    def _flatten(self) -> tuple[tuple[Any], Static]:
        if self._static is _NOT_YET:
            self._static = static_part(self._placement)
        return (self._data,), self._static

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._unflatten, self._flatten()[::-1]

    @property
    def _placement(self) -> Placement:
        if self._placed is None:
            if isinstance(self._data, Attributes) or not hasattr(self._data, "shape"):
                raise TypeError(
                    f"this tensor's data is a {type(self._data).__name__}, not an array. jax.tree.map "
                    "hands its function a tensor's storage; npu.tree.map hands it the tensor"
                )
            self._placed = restored_placement(self._static, tuple(self._data.shape))
        return self._placed

    def _values(self) -> AnyArray:
        """The logical values, on the host if the data is there."""
        return storage.read(self._data, self._placement)

    @property
    def data(self) -> jax.Array:
        """The device buffer, shaped as `storage_sizes`. It is the pytree's one leaf."""
        return self._data

    @property
    def format(self) -> Format:
        """The layout of the storage, as `get_npu_format` reports it."""
        return self._placement.descriptor.format

    @property
    def origin_format(self) -> Format:
        """The format that names the axes of `base_sizes`."""
        return self._placement.descriptor.origin_format

    @property
    def base_sizes(self) -> tuple[int, ...]:
        """The logical shape of the whole storage."""
        return self._placement.descriptor.base_sizes

    @property
    def storage_sizes(self) -> tuple[int, ...]:
        """The physical shape of the storage, padding included."""
        return self._placement.descriptor.storage_sizes

    @property
    def c0(self) -> int | None:
        """The innermost block of a tiled format, or None."""
        return self._placement.descriptor.c0

    @property
    def shape(self) -> tuple[int, ...]:
        """The logical shape."""
        return self._placement.view.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """Steps in elements of the logical base. They never address tiles."""
        return self._placement.view.strides

    @property
    def offset(self) -> int:
        """Where the first element lies in the logical base."""
        return self._placement.view.offset

    @property
    def dtype(self) -> np.dtype:
        """The element type."""
        return self._data.dtype

    @property
    def ndim(self) -> int:
        """The number of logical axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of logical elements."""
        return self._placement.view.size

    @property
    def nbytes(self) -> int:
        """The bytes of the whole storage on a device, where four-bit values share a byte."""
        if is_float0(self):
            return 0
        return byte_count(math.prod(self.storage_sizes), self.dtype)

    @property
    def itemsize(self) -> int:
        """The bytes of one element on the host."""
        return self.dtype.itemsize

    @property
    def sharding(self) -> jax.sharding.Sharding:
        """How the logical values are spread over devices. `data.sharding` is the storage's."""
        return self.to_array().sharding

    @property
    def device(self) -> Any:
        """The JAX device of the values, or their sharding if there are several."""
        return self.to_array().device

    @property
    def base(self) -> Self:
        """The whole storage as a tensor."""
        return self._new(self._data, Placement.whole(self._placement.descriptor))

    def is_contiguous(self) -> bool:
        """Whether the strides are row-major. That says nothing about the format."""
        return self._placement.view.is_contiguous()

    def locate(self, index: ShapeLike) -> int:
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

    def to_array(self) -> jax.Array:
        """The logical values. `np.asarray(t)` and `jnp.asarray(t)` give them too.

        Returns:
          A JAX array of `shape`.

        Raises:
          TypeError: for loaded 64-bit data while JAX's x64 mode is off.

        >>> npu.tensor([[1, 2], [3, 4]], "NZ").T.to_array()
        Array([[1, 3],
               [2, 4]], dtype=int32)
        """
        return as_array(self._values(), "t")

    def __jax_array__(self) -> jax.Array:
        return self.to_array()

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        return jnp.zeros(()).__array_namespace__(api_version=api_version) if api_version else jnp

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        values = on_host(self).values()
        if copy is False and self._placement.descriptor.is_internal:
            raise ValueError(f"a tensor in {self.format.name} cannot be read without a copy")
        return np.array(values, dtype, order="C", copy=copy)

    def item(self) -> Any:
        """The only element, as a Python number."""
        return np.asarray(self).item()

    def tolist(self) -> Any:
        """The logical values as nested lists."""
        return np.asarray(self).tolist()

    def block_until_ready(self) -> Self:
        """Waits until JAX has computed the data."""
        return jax.block_until_ready(self)
