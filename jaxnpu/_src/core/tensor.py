"""`NpuTensor`: a pytree of one array, `data`, and a static placement (format, storage sizes, strides).

`data` is the buffer that the device would hold, and the only thing that JAX traces. The `Placement` is plain
Python: a descriptor, which says how the buffer holds the whole logical array, and a strided view of that
array. So a transpose or a slice is a new placement over the same `data`, and runs no program.

This file has the class, its fields, how it is made and flattened and, at the end, its registration with JAX.
Four families of methods are mixed in. They hold no state:

- `view_methods.py`: `reshape`, `permute`, `narrow` and the other views.
- `operators.py`: `+`, `@`, `<` and Python's other operators.
- `array_methods.py`: `sum`, `max` and the others that forward to `jax.Array`.
- `storage_methods.py`: `locate`, `index_at`, `padding` and `with_padding`.

`t[index]` and `t.at[index]` are carried out in `indexing.py`, and `repr(t)` in `display.py`. Other rooms make
and write tensors through `interface.py`.
"""

import math
import operator
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import AnyArray, ArrayLike, TensorBase, plain_array, to_torch
from jaxnpu._src.base.dtypes import DTypeLike, byte_count, parse_dtype
from jaxnpu._src.core import display, indexing, storage
from jaxnpu._src.core.array_methods import ArrayMethods
from jaxnpu._src.core.at import Indexer
from jaxnpu._src.core.bitcast import reread
from jaxnpu._src.core.checkpoints import register_for_checkpoints
from jaxnpu._src.core.indexing import Index
from jaxnpu._src.core.inputs import as_array, as_dtype, is_float0
from jaxnpu._src.core.operators import Operators
from jaxnpu._src.core.static import PLAIN, Static, restored_placement, static_part
from jaxnpu._src.core.storage_methods import StorageMethods
from jaxnpu._src.core.view_methods import ViewMethods
from jaxnpu._src.formats.ids import NZ_FAMILY, Format
from jaxnpu._src.placement.allocation import place_default
from jaxnpu._src.placement.buffers import on_host, placement_of
from jaxnpu._src.placement.copies import place_bitcast, place_packed, place_transferred
from jaxnpu._src.placement.descriptor import Placement
from jaxnpu._src.quant.int4 import in_tiles_of
from jaxnpu._src.views.strides import preserved_strides
from jaxnpu._src.views.view import View

if TYPE_CHECKING:
    import torch


class NpuTensor(ViewMethods, Operators, ArrayMethods, StorageMethods, TensorBase):
    """What an Ascend NPU would hold: a buffer, the descriptor of its layout, and a strided view.

    It is immutable, and a pytree whose one leaf is `data`. Indexing with integers and slices gives
    views; arrays and traced indices gather into a new tensor. Arithmetic, comparisons and `@` give a
    row-major tensor whose format follows its rank. An array's other methods, such as `max`, `std` and
    `cumsum`, give plain arrays.

    >>> npu.tensor([[1, 2, 3], [4, 5, 6]], "NZ", dtype="int16").T
    NpuTensor(shape=(3, 2), dtype=int16, format=FRACTAL_NZ, storage_sizes=(1, 1, 16, 16), strides=(1, 3),
    offset=0, base_sizes=(2, 3),
    [[1, 4],
     [2, 5],
     [3, 6]])
    """

    __slots__ = ("_data", "_known_placement", "_known_static")

    # The storage: a JAX array, a NumPy array if it was loaded, or whatever a transformation puts in a leaf.
    _data: Any
    # The placement, and the form that it takes in the pytree, which is without batch axes (see `static.py`).
    # Our code makes a tensor from the first, and JAX from the second. The other is worked out on first use.
    _known_placement: Placement | None
    _known_static: Static | None

    # Making a tensor.

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("make a tensor with npu.tensor, npu.from_physical or another factory")

    @classmethod
    def _new(cls, data: AnyArray, placement: Placement | None, static: Static | None = None) -> Self:
        """Makes a tensor over a storage, with no checks. It needs `placement`, `static` or both."""
        self = object.__new__(cls)
        self._data = data
        self._known_placement = placement
        self._known_static = static
        return self

    @classmethod
    def _from_values(cls, values: AnyArray, placement: Placement | None = None) -> Self:
        """Stores logical values: by default whole, row-major and in the format of their rank."""
        if placement is None:
            return cls._new(values, place_default(values.shape))
        return cls._new(storage.store(values, placement), placement)

    def _with_view(self, view: View) -> Self:
        """Makes another view of this storage."""
        return self._new(self._data, Placement(self._placement.descriptor, view))

    def _with_data(self, data: AnyArray) -> Self:
        """Makes this view of another storage. The pytree's structure is kept, as a loop's carry needs."""
        return self._new(data, self._placement, self._known_static)

    def _refilled(self, values: AnyArray, name: str) -> Self:
        """Makes this view of a new storage, which has `values` in the view, and zeros outside it."""
        if values.shape != self.shape:
            raise ValueError(f"{name} has shape {values.shape}, but its tensor has shape {self.shape}")
        return self._with_data(storage.store(values, self._placement, gaps=0))

    # The pytree.

    def _flatten(self) -> tuple[tuple[Any], Static]:
        if self._known_static is None:
            self._known_static = static_part(self._placement)
        return (self._data,), self._known_static

    def _flatten_with_keys(self) -> tuple[list[tuple[jax.tree_util.GetAttrKey, Any]], Static]:
        (data,), static = self._flatten()
        return [(jax.tree_util.GetAttrKey("data"), data)], static

    @classmethod
    def _unflatten(cls, static: Static, leaves: Any) -> Self:
        # The leaf is not checked until `_placement` is read, since JAX also passes placeholders.
        (data,) = leaves
        # A whole, plain tensor's data is just its values. If `jax.tree.map` made a tensor of those, that
        # tensor is the result.
        if isinstance(data, cls) and static.example == PLAIN.example:
            return data
        return cls._new(data, None, static)

    def __reduce__(self) -> tuple[Any, ...]:
        leaves, static = self._flatten()
        return type(self)._unflatten, (static, leaves)  # pickles hold this name, so it must stay

    @property
    def _placement(self) -> Placement:
        if self._known_placement is None:
            if isinstance(self._data, NpuTensor) or not hasattr(self._data, "shape"):
                raise TypeError(
                    f"this tensor's data is a {type(self._data).__name__}, not an array. jax.tree.map "
                    "hands its function a tensor's storage; npu.tree.map hands it the tensor"
                )
            self._known_placement = restored_placement(self._known_static, tuple(self._data.shape))
        return self._known_placement

    # Attributes.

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

    # The logical values.

    def _values(self) -> AnyArray:
        """Reads the logical values, on the host if the data is there."""
        return storage.read(self._data, self._placement)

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
        if not api_version:
            return jnp
        return jnp.zeros(()).__array_namespace__(api_version=api_version)  # JAX checks the version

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

    # Indexing.

    def __getitem__(self, index: Index) -> "NpuTensor":
        return indexing.read(self, index)

    def __setitem__(self, index: Index, value: ArrayLike) -> None:
        raise TypeError("a tensor is immutable: use t = t.at[index].set(value)")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["NpuTensor"]:
        return (self.select(0, row) for row in range(len(self)))

    @property
    def at(self) -> Indexer:
        """JAX's indexed updates, such as `t.at[index].set(v)`: this view of a storage that holds the write.

        It has all of JAX's methods and keywords. Values are converted to the tensor's type, but arithmetic
        on integers keeps a value's fraction, and cuts only the result towards zero. An index that is known
        and out of range is an error, unless `mode` or `wrap_negative_indices=False` is given.

        >>> npu.zeros((2, 2), format="NZ").at[0].set(1).at[:, 1].add(2).tolist()
        [[1.0, 3.0], [0.0, 2.0]]
        """
        return Indexer(self)

    # Conversions.

    def astype(self, dtype: DTypeLike) -> "NpuTensor":
        """Converts the values. As with torch_npu's `to`, a copy keeps dense strides and drops the tiling.

        Args:
          dtype: the type to convert to.

        Returns:
          A copy, or this tensor if it has that type.

        Raises:
          TypeError: if the type is unknown, or has 64 bits while JAX's x64 mode is off.

        >>> t = npu.ones((16, 32), format="NZ").T.astype("float16")
        >>> t.format.name, t.strides
        ('ND', (1, 32))
        """
        dtype = as_dtype(dtype)
        if dtype == self.dtype:
            return self
        return self._from_values(as_array(self, "t", dtype), place_transferred(self._placement.view))

    def bitcast(self, dtype: DTypeLike) -> "NpuTensor":
        """Reads the same bytes as another type, as PyTorch's `view(dtype)`. No byte moves.

        Args:
          dtype: the type to read them as.

        Returns:
          A tensor over the same bytes. Its last axis follows the change of width.

        Raises:
          ValueError: if the width changes and the strides or the format do not allow that.

        >>> t = npu.zeros((32, 64), "int8", format="NZ").bitcast("int32")
        >>> t.shape, t.storage_sizes
        ((32, 16), (2, 2, 16, 8))
        """
        is_on_host = isinstance(self._data, np.ndarray)  # where 64-bit types need no x64 mode
        dtype = parse_dtype(dtype) if is_on_host else as_dtype(dtype)
        if dtype == self.dtype:
            return self
        placement = place_bitcast(self._placement, self.dtype, dtype)
        data = reread(self._data, dtype, placement.descriptor.storage_sizes)
        return self._new(data, placement)

    def copy(self) -> "NpuTensor":
        """The same view of a copy of the storage. `clone` is the device's copy, which may lie otherwise."""
        return self._with_data(self._data.copy())

    def to_torch(self) -> "torch.Tensor":
        """A copy as a PyTorch tensor on the CPU, with the strides that `.cpu()` gives.

        Returns:
          The copy.

        Raises:
          ImportError: if PyTorch is not installed.
          TypeError: for a four-bit type.

        >>> npu.zeros((16, 32), format="NZ").T.to_torch().stride()
        (1, 32)
        """
        values = to_torch(np.asarray(self))
        strides = preserved_strides(self._placement.view)
        if values.stride() == strides:
            return values
        return values.new_empty_strided(self.shape, strides).copy_(values)

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)


jax.tree_util.register_pytree_with_keys(
    NpuTensor, NpuTensor._flatten_with_keys, NpuTensor._unflatten, NpuTensor._flatten
)


def _from_checkpoint(target: NpuTensor, values: ArrayLike) -> NpuTensor:
    """Flax's checkpoints hold logical values, so they can be restored into a tensor of any format."""
    return target._refilled(np.asarray(values), "the checkpoint")


register_for_checkpoints(
    NpuTensor, static=(Static.to_bytes, Static.from_bytes), state=(np.asarray, _from_checkpoint)
)

# The rooms below cannot import this class. They know it by `TensorBase`, and learn here how to handle it.
placement_of.register(NpuTensor, operator.attrgetter("_placement"))
plain_array.register(NpuTensor, NpuTensor._values)


@in_tiles_of.register
def _packed_weight(weight: NpuTensor, words: AnyArray, axis: int) -> AnyArray:
    """Keeps the words that `pack_int4` made of a weight in FRACTAL_NZ in tiles. Others stay plain."""
    if weight.format not in NZ_FAMILY or weight.ndim < 2:
        return words
    if axis != weight.ndim - 1:
        raise ValueError(
            f"a weight in {weight.format.name} is packed on its last axis, not on axis {axis}; "
            "pack weight.to_array(), and tile the words"
        )
    return NpuTensor._from_values(words, place_packed(weight._placement, words.shape, words.dtype))
