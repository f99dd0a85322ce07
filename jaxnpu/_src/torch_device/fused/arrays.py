"""The device's tensors as the NumPy arrays that `npu.ops` takes, and its results as tensors."""

import functools
from typing import Any

import numpy as np
import torch

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.base.dtypes import element_type
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.ops.stored import Index, Stored, kept, lies_row_major, places_of
from jaxnpu._src.placement.descriptor import Placement, default_descriptor
from jaxnpu._src.torch_device import internals, memory
from jaxnpu._src.torch_device.aliases import read
from jaxnpu._src.torch_device.buffers import buffer_of
from jaxnpu._src.views.strides import overlaps_itself
from jaxnpu._src.views.view import View


def array_over(host: torch.UntypedStorage, dtype: torch.dtype, view: View) -> np.ndarray:
    """An array that shares a CPU storage, and keeps it alive. Pairs of float4 values are bytes in it."""
    return view.over(internals.as_vector(host, _numpy_type(dtype)))


@functools.cache
def _numpy_type(dtype: torch.dtype) -> np.dtype:
    return np.dtype(np.uint8) if dtype == torch.float4_e2m1fn_x2 else element_type(dtype).dtype


def as_array(t: torch.Tensor) -> np.ndarray:
    """The values of a CPU tensor, without a copy."""
    t = t.resolve_neg()
    return array_over(t.untyped_storage(), t.dtype, internals.view_of(t))


def as_tensor(x: AnyArray) -> torch.Tensor:
    """A copy of an array on the device, in the format of its rank."""
    x = np.asarray(x)
    dtype = getattr(torch, element_type(x.dtype).name)
    whole = View.whole(x.shape)
    buffer = memory.new_buffer(default_descriptor(x.shape), dtype)
    array_over(buffer.host, dtype, whole)[...] = x
    return memory.tensor_over(buffer, whole)


class OnDevice(Stored):
    """A tensor of the device, which is read and written in place, tiled or not."""

    def __init__(self, t: torch.Tensor) -> None:
        self.tensor = t
        self._descriptor, self._view = memory.placement_of(t)
        host = buffer_of(t.untyped_storage()).host
        self._storage = array_over(host, t.dtype, View.whole((host.nbytes() // t.element_size(),)))
        self.shape = self._view.shape
        self.dtype = self._storage.dtype
        self.format = self._descriptor.format
        self.is_row_major = lies_row_major(self._descriptor)

    def take(self, index: Index = ()) -> np.ndarray:
        if not index and not self.is_row_major:  # moving whole tiles is faster than finding each element
            return as_array(read(self.tensor))
        array, where = self._located(self._view, index)
        return array[where]

    def put(self, index: Index, values: AnyArray, keep: AnyArray | None = None) -> "OnDevice":
        return self.put_as(self.shape, index, values, keep)

    def put_as(
        self, shape: Shape, index: Index, values: AnyArray, keep: AnyArray | None = None
    ) -> "OnDevice":
        if overlaps_itself(self._view):
            raise ValueError(
                f"cannot write to a view that overlaps itself (shape {list(self.shape)}, "
                f"strides {list(self._view.strides)}); clone it first"
            )
        view = self._view if shape == self.shape else self._view.reshaped(shape)
        if view is None:  # its strides allow no such reshape
            return super().put_as(shape, index, values, keep)
        index, values = kept(index, values, keep)
        array, where = self._located(view, index)
        array[where] = values
        torch.autograd.graph.increment_version(self.tensor)  # so that autograd notices, as for any write
        return self

    def _located(self, view: View, index: Index) -> tuple[np.ndarray, Any]:
        """An array over the device's memory, and what picks from it the elements at `index` in the view."""
        if self.is_row_major:
            return view.over(self._storage), index or ...
        return self._storage, places_of(Placement(self._descriptor, view), index)
