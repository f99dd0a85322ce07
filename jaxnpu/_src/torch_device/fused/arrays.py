"""The device's tensors as the NumPy arrays that `npu.ops` takes, and its results as tensors."""

from typing import Any

import numpy as np
import torch

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.base.dtypes import element_type
from jaxnpu._src.ops.stored import Index, Stored, kept, places_of
from jaxnpu._src.placement.descriptor import default_descriptor
from jaxnpu._src.torch_device import internals, memory
from jaxnpu._src.torch_device.buffers import buffer_of
from jaxnpu._src.views.view import View


def array_over(host: torch.UntypedStorage, dtype: torch.dtype, view: View) -> np.ndarray:
    """An array that shares a CPU storage, and keeps it alive. Pairs of float4 values are bytes in it."""
    words = internals.as_vector(host, dtype.itemsize)
    if dtype == torch.float4_e2m1fn_x2:
        return view.over(words)
    return view.over(words.view(element_type(dtype).dtype))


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
        self._placement = memory.placement_of(t)
        buffer = buffer_of(t.untyped_storage())
        self._is_tiled = buffer.is_tiled
        # A tiled storage is taken as a vector, in which `places_of` finds the elements.
        flat = View.whole((buffer.host.nbytes() // t.element_size(),))
        self._array = array_over(buffer.host, t.dtype, flat if self._is_tiled else self._placement.view)
        self.shape = tuple(t.shape)
        self.dtype = self._array.dtype
        self.format = self._placement.descriptor.format

    def take(self, index: Index = ()) -> np.ndarray:
        return self._array[self._located(index)]

    def put(self, index: Index, values: AnyArray, keep: AnyArray | None = None) -> "OnDevice":
        index, values = kept(index, values, keep)
        self._array[self._located(index)] = values
        torch.autograd.graph.increment_version(self.tensor)  # so that autograd notices, as for any write
        return self

    def _located(self, index: Index) -> Any:
        return places_of(self._placement, index) if self._is_tiled else index or ...
