"""A tensor's elements as a NumPy vector, in each of the orders in which torch_npu hands them to HCCL."""

import numpy as np
from torch import Tensor

from jaxnpu._src.torch_device.aliases import Aliases, read
from jaxnpu._src.torch_device.buffers import buffer_of
from jaxnpu._src.torch_device.internals import as_vector, view_of
from jaxnpu._src.torch_device.memory import numpy_type
from jaxnpu._src.torch_device.turns import in_turn


def is_tiled(t: Tensor) -> bool:
    return buffer_of(t.untyped_storage()).is_tiled


def in_memory(t: Tensor) -> np.ndarray:
    """The device's own memory under a dense tensor. Under a tiled one, that is its whole storage."""
    dtype = numpy_type(t.dtype)
    if is_tiled(t):
        return as_vector(buffer_of(t.untyped_storage()).host, dtype)
    start = t.storage_offset()
    return as_vector(read(t).untyped_storage(), dtype)[start : start + t.numel()]


def by_rows(t: Tensor) -> np.ndarray:
    """The elements in the order of their indices. They may share the device's memory."""
    return _as_array(read(t)).ravel()


@in_turn
def store_by_rows(t: Tensor, values: np.ndarray) -> None:
    aliases = Aliases([t])
    _as_array(aliases.of(t))[...] = values.reshape(t.shape)
    aliases.store(t)


def untiled(t: Tensor) -> np.ndarray:
    """The memory of a dense tensor after torch_npu has cast it to its origin format."""
    return by_rows(t) if is_tiled(t) else in_memory(t)


@in_turn
def store_untiled(t: Tensor, values: np.ndarray) -> None:
    if is_tiled(t):
        store_by_rows(t, values)
    else:
        in_memory(t)[:] = values


def _as_array(alias: Tensor) -> np.ndarray:
    dtype = numpy_type(alias.dtype)
    if alias.numel() == 0:
        return np.empty(alias.shape, dtype)
    return view_of(alias).over(as_vector(alias.untyped_storage(), dtype))
