"""Caches, and other arguments of which an operator reads or writes only a part.

Such an argument may be large and tiled, so it is not turned into a plain array first. The operator gets a
`Stored`, whose reads and writes cost what they touch.
"""

import abc
from typing import Any

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_jax, plain_array
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.ops.primitives import jax_only, namespace
from jaxnpu._src.placement.descriptor import Placement

Index = tuple[Any, ...]  # for each leading axis, a slice or an array of positions. With none, everything


class Stored(abc.ABC):
    """An array that is indexed where it lies."""

    shape: Shape
    dtype: np.dtype
    format: Format = Format.ND

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @abc.abstractmethod
    def take(self, index: Index = ()) -> AnyArray:
        """The values at an index that is in range. They may share the cache's memory."""

    @abc.abstractmethod
    def put(self, index: Index, values: AnyArray, keep: AnyArray | None = None) -> Any:
        """What the operator returns for this argument once `values`, of its type, are written at `index`.

        Args:
          index: in range wherever `keep` is true. If it is traced, writes that are not are dropped.
          values: shaped as what the index picks.
          keep: booleans [T] that say which writes to make. The index must then begin with an array, and each
            of its arrays must be [T].
        """


def kept(index: Index, values: np.ndarray, keep: np.ndarray | None) -> tuple[Index, np.ndarray]:
    """The writes to make, on the host."""
    if keep is None:
        return index, values
    return tuple(part if isinstance(part, slice) else part[keep] for part in index), values[keep]


def _put_in_jax(target: Any, index: Index, values: AnyArray, keep: AnyArray | None) -> Any:
    """A write that is not kept is sent past the end of the first axis, where it is dropped."""
    if keep is not None:
        first = namespace(keep, index[0]).where(keep, index[0], target.shape[0])
        index = (first, *index[1:])
    return target.at[index or ...].set(values, mode="drop", wrap_negative_indices=False)


class InArray(Stored):
    """An array of NumPy or JAX. A write gives a new one."""

    def __init__(self, array: AnyArray) -> None:
        self._array = array
        self.shape = array.shape
        self.dtype = array.dtype

    def take(self, index: Index = ()) -> AnyArray:
        return self._array[index or ...]

    def put(self, index: Index, values: AnyArray, keep: AnyArray | None = None) -> AnyArray:
        if is_jax(self._array):
            return _put_in_jax(self._array, index, values, keep)
        index, values = kept(index, values, keep)
        new = self._array.copy()
        new[index] = values
        return new


class InTensor(Stored):
    """An `NpuTensor`. A write gives one that lies as it does, whose data is JAX's."""

    def __init__(self, tensor: Any, *, in_jax: bool) -> None:
        self._tensor = tensor
        self._in_jax = in_jax
        self.shape = tensor.shape
        self.dtype = tensor.dtype
        self.format = tensor.format

    def take(self, index: Index = ()) -> AnyArray:
        if not self._in_jax:
            return plain_array(self._tensor)[index or ...]
        return jax_only().from_host(plain_array(self._tensor[index or ...]))

    def put(self, index: Index, values: AnyArray, keep: AnyArray | None = None) -> Any:
        return _put_in_jax(self._tensor, index, values, keep)


def places_of(placement: Placement, index: Index) -> np.ndarray:
    """The flat positions in a storage of what a known index picks from a view, at the cost of just those."""
    shape = placement.view.shape
    picked = [np.broadcast_to(along, shape)[index or ...] for along in np.indices(shape, sparse=True)]
    return placement.locate(picked)
