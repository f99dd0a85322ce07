"""Caches, and other arguments of which an operator reads or writes only a part.

Such an argument may be large and tiled, so it is not turned into a plain array first. The operator gets a
`Stored`, whose reads and writes cost what they touch.
"""

import abc
import functools
import importlib
from types import ModuleType
from typing import Any

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_jax, plain_array
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.table import TILE_ROWS
from jaxnpu._src.ops.primitives import jax_only, namespace
from jaxnpu._src.placement.buffers import placement_of
from jaxnpu._src.placement.descriptor import Descriptor, Placement

Index = tuple[Any, ...]  # for each leading axis, a slice or an array of positions. With none, everything


class Stored(abc.ABC):
    """An array that is indexed where it lies.

    Attributes:
      format: the format of its storage.
      is_row_major: whether that format leaves every element where a plain one would: see `lies_row_major`.
    """

    shape: Shape
    dtype: np.dtype
    format: Format = Format.ND
    is_row_major: bool = True

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @abc.abstractmethod
    def take(self, index: Index = ()) -> AnyArray:
        """The values at an index that is in range, by NumPy's rules. They may share the cache's memory."""

    @abc.abstractmethod
    def put(self, index: Index, values: AnyArray, keep: AnyArray | None = None) -> Any:
        """What the operator returns for this argument once `values`, of its type, are written at `index`.

        Args:
          index: in range wherever `keep` is true. If it is traced, writes that are not are dropped.
          values: shaped as what the index picks.
          keep: booleans [T] that say which writes to make. The index must then begin with an array, and each
            of its arrays must be [T].
        """

    def put_as(self, shape: Shape, index: Index, values: AnyArray, keep: AnyArray | None = None) -> Any:
        """`put`, with an index into this array as reshaped to `shape`."""
        return self.put((), InArray(self.take()).put_as(shape, index, values, keep))


def lies_row_major(descriptor: Descriptor) -> bool:
    """Whether a storage holds its base in row-major order, without padding.

    A matrix in FRACTAL_NZ does if it is one whole column of tiles, as the pages of a tiled cache are.
    """
    if not descriptor.is_internal:
        return True
    if not descriptor.holds_matrices:
        return False
    rows, columns = descriptor.base_sizes[-2:]
    return columns == descriptor.c0 and rows % TILE_ROWS == 0


def kept(index: Index, values: np.ndarray, keep: np.ndarray | None) -> tuple[Index, np.ndarray]:
    """The writes to make, on the host."""
    if keep is None or keep.all():
        return index, values
    return tuple(part if isinstance(part, slice) else part[keep] for part in index), values[keep]


@functools.cache
def _scatters() -> ModuleType:
    """`scatters.py`, which imports JAX, and so is loaded only once a JAX array is at hand."""
    return importlib.import_module("jaxnpu._src.ops.scatters")


class InArray(Stored):
    """An array of NumPy or JAX. A write gives a new one."""

    def __init__(self, array: AnyArray) -> None:
        self._array = array
        self.shape = array.shape
        self.dtype = array.dtype

    def take(self, index: Index = ()) -> AnyArray:
        return self._array[index or ...]

    def put(self, index: Index, values: AnyArray, keep: AnyArray | None = None) -> AnyArray:
        return self.put_as(self.shape, index, values, keep)

    def put_as(self, shape: Shape, index: Index, values: AnyArray, keep: AnyArray | None = None) -> AnyArray:
        if is_jax(self._array):
            return _scatters().into_array(self._array, shape, _by_numpys_rules(index), values, keep)
        if any(map(is_jax, (*index, values, keep))):
            raise TypeError(
                f"JAX cannot write to {self.dtype} values while its x64 mode is off: "
                "turn that on, or pass only NumPy's arrays"
            )
        index, values = kept(index, values, keep)
        new = self._array.copy()
        new.reshape(shape)[index or ...] = values
        return new


class InTensor(Stored):
    """An `NpuTensor`. A write gives one that lies as it does, whose data is JAX's."""

    def __init__(self, tensor: Any, *, in_jax: bool) -> None:
        self.tensor = tensor
        self._in_jax = in_jax
        self.shape = tensor.shape
        self.dtype = tensor.dtype
        self.format = tensor.format
        self.is_row_major = lies_row_major(placement_of(tensor).descriptor)

    @functools.cached_property
    def _on_host(self) -> np.ndarray:
        """The values of a tensor whose data is NumPy's, untiled only once for all reads."""
        return plain_array(self.tensor)

    def take(self, index: Index = ()) -> AnyArray:
        if not self._in_jax:
            return self._on_host[index or ...]
        return jax_only().from_host(plain_array(self.tensor[_by_numpys_rules(index)]))

    def put(self, index: Index, values: AnyArray, keep: AnyArray | None = None) -> Any:
        return self.put_as(self.shape, index, values, keep)

    def put_as(self, shape: Shape, index: Index, values: AnyArray, keep: AnyArray | None = None) -> Any:
        if placement_of(self.tensor).view.reshaped(shape) is None:
            return super().put_as(shape, index, values, keep)
        return _scatters().into_tensor(self.tensor, shape, _by_numpys_rules(index), values, keep)


def _by_numpys_rules(index: Index) -> Index:
    """An index from which a tensor picks the shape that NumPy would.

    A tensor applies single numbers first, as PyTorch does. NumPy broadcasts them with the arrays.
    """
    rank = max((np.ndim(part) for part in index if not isinstance(part, slice)), default=0)
    if not rank:
        return index
    parts = []
    for part in index:
        is_number = not isinstance(part, slice) and np.ndim(part) == 0
        parts.append(namespace(part).reshape(part, (1,) * rank) if is_number else part)
    return tuple(parts)


def places_of(placement: Placement, index: Index) -> np.ndarray:
    """The flat positions in a storage of what a known index picks from a view, at the cost of just those."""
    shape = placement.view.shape
    picked = [np.broadcast_to(along, shape)[index or ...] for along in np.indices(shape, sparse=True)]
    return placement.locate(picked)
