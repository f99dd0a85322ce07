"""The `NpuTensor` pytree."""

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxnpu._src.base.arrays import AnyArray, ArrayLike, plain_array, to_torch
from jaxnpu._src.base.dtypes import DTypeLike, parse_dtype
from jaxnpu._src.core import display, storage
from jaxnpu._src.core.array_methods import ArrayMethods
from jaxnpu._src.core.at import Indexer
from jaxnpu._src.core.bitcast import reread
from jaxnpu._src.core.checkpoints import register_for_checkpoints
from jaxnpu._src.core.indexing import CHECKED, Bounds, Index, resolve
from jaxnpu._src.core.inputs import as_array, as_dtype, as_values
from jaxnpu._src.core.operators import Operators
from jaxnpu._src.core.static import Static
from jaxnpu._src.core.updates import Update, as_operand, combined
from jaxnpu._src.core.view_methods import ViewMethods
from jaxnpu._src.formats.ids import NZ_FAMILY
from jaxnpu._src.placement.buffers import placement_of
from jaxnpu._src.placement.copies import place_bitcast, place_packed, place_transferred
from jaxnpu._src.placement.descriptor import Placement
from jaxnpu._src.quant.int4 import in_tiles_of
from jaxnpu._src.views.strides import preserved_strides

if TYPE_CHECKING:
    import torch


class NpuTensor(ViewMethods, Operators, ArrayMethods):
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

    __slots__ = ()

    def __getitem__(self, index: Index) -> "NpuTensor":
        return self._read(index)

    def __setitem__(self, index: Index, value: ArrayLike) -> None:
        raise TypeError("a tensor is immutable: use t = t.at[index].set(value)")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["NpuTensor"]:
        return (self.select(0, row) for row in range(len(self)))

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)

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
        return self._holding(as_array(self, "t", dtype), place_transferred(self._placement.view))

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
        dtype = parse_dtype(dtype) if isinstance(self._data, np.ndarray) else as_dtype(dtype)
        if dtype == self.dtype:
            return self
        placement = place_bitcast(self._placement, self.dtype, dtype)
        return self._new(reread(self._data, dtype, placement.descriptor.storage_sizes), placement)

    def copy(self) -> "NpuTensor":
        """The same view of a copy of the storage. `clone` is the device's copy, which may lie otherwise."""
        return self._new(self._data.copy(), self._placement)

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
        return (
            values
            if values.stride() == strides
            else values.new_empty_strided(self.shape, strides).copy_(values)
        )

    def _refilled(self, values: AnyArray, name: str) -> "NpuTensor":
        """This placement over a new storage, which is zero outside the view."""
        if values.shape != self.shape:
            raise ValueError(f"{name} has shape {values.shape}, but its tensor has shape {self.shape}")
        return self._new(storage.store(values, self._placement, gaps=0), self._placement, self._static)

    def _read(self, index: Index, bounds: Bounds = CHECKED) -> "NpuTensor":
        view, selection = resolve(self._placement.view, index, bounds)
        part = self._viewed(view)
        return part if selection is None else self._of(selection.read(self._data, part._placement))

    def _written(self, index: Index, update: Update, value: Any, bounds: Bounds = CHECKED) -> "NpuTensor":
        data = as_array(self._data, "t")
        view, selection = resolve(self._placement.view, index, bounds)
        part = Placement(self._placement.descriptor, view)
        if selection is not None:
            return self._new(selection.write(data, part, update, value), self._placement, self._static)
        if update == "set":
            values = as_values(value, "value", view.shape, self.dtype)
        elif update == "apply":
            values = as_values(
                value(storage.read(data, part)), "the function's result", view.shape, self.dtype
            )
        else:
            operand = as_operand(update, value, view.shape, self.dtype)
            values = combined(update, storage.read(data, part), operand)
        return self._new(storage.write(data, part, values), self._placement, self._static)


def _flatten_with_keys(t: NpuTensor) -> tuple[list[tuple[object, jax.Array]], Static]:
    (data,), static = t._flatten()
    return [(jax.tree_util.GetAttrKey("data"), data)], static


jax.tree_util.register_pytree_with_keys(
    NpuTensor, _flatten_with_keys, NpuTensor._unflatten, NpuTensor._flatten
)
register_for_checkpoints(
    NpuTensor,
    static=(Static.to_bytes, Static.from_bytes),
    state=(np.asarray, lambda target, values: target._refilled(np.asarray(values), "the checkpoint")),
)


# The rooms below cannot import this class, so they learn here how to read it.
placement_of.register(NpuTensor, operator.attrgetter("_placement"))
plain_array.register(NpuTensor, NpuTensor._values)


@in_tiles_of.register
def _packed_weight(weight: NpuTensor, words: AnyArray, axis: int) -> AnyArray:
    if weight.format not in NZ_FAMILY or weight.ndim < 2:
        return words
    if axis != weight.ndim - 1:
        raise ValueError(
            f"a weight in {weight.format.name} is packed on its last axis, not on axis {axis}; "
            "pack weight.to_array(), and tile the words"
        )
    return NpuTensor._holding(words, place_packed(weight._placement, words.shape, words.dtype))
