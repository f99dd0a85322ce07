"""Functions that make tensors."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxnpu._src.core import storage
from jaxnpu._src.core.arrays import as_array, as_dtype, as_values
from jaxnpu._src.core.tensor import NpuTensor, as_tensor
from jaxnpu._src.layout.chips import DEFAULT_CHIP, ChipLike, parse_chip
from jaxnpu._src.layout.convert import place_buffer
from jaxnpu._src.layout.descriptor import Placement, place_new, place_strided
from jaxnpu._src.layout.dtypes import DTypeLike, uninitialised
from jaxnpu._src.layout.formats import FormatLike
from jaxnpu._src.layout.namespaces import is_torch
from jaxnpu._src.layout.rules import place_like, place_transferred, preserves
from jaxnpu._src.layout.shapes import ShapeLike, as_shape
from jaxnpu._src.layout.view import View, strided


def tensor(
    x: Any, format: FormatLike | None = None, *, dtype: DTypeLike = None, c0: int | None = None
) -> NpuTensor:
    """A whole, row-major tensor with the values of an array, a tensor or a list.

    Args:
      x: the logical values. A 64-bit array needs `dtype` or JAX's x64 mode.
      format: by default NCHW for four axes, NCDHW for five, and ND otherwise. As in torch_npu's
        `empty_with_format`, a request is corrected to suit the rank: ND with four axes is NCHW.
      dtype: a type to convert to.
      c0: the innermost block of a tiled format, if not the default.

    >>> npu.tensor(np.ones((15, 17), np.float16), "NZ").storage_sizes
    (2, 1, 16, 16)
    """
    values = as_array(x, "x", dtype)
    return NpuTensor._holding(values, place_new(values.shape, format, values.dtype, c0))


def from_physical(buffer: Any, format: FormatLike, shape: ShapeLike, *, c0: int | None = None) -> NpuTensor:
    """A tensor over a device buffer, shaped as the storage or flat. Its padding is kept, and never read.

    >>> npu.from_physical(np.arange(256, dtype=np.int16), "NZ", (2, 3)).tolist()
    [[0, 1, 2], [16, 17, 18]]
    """
    if isinstance(buffer, NpuTensor):
        raise TypeError("buffer must be a plain array, got a tensor; pass its .data")
    data = as_array(buffer, "buffer")
    placement = place_buffer(data.shape, format, as_shape(shape), data.dtype, c0)
    return NpuTensor._new(data.reshape(placement.descriptor.storage_sizes), placement)


def from_torch(x: Any, *, dtype: DTypeLike = None) -> NpuTensor:
    """A PyTorch tensor as `.npu()` would move it: dense strides are kept, and others keep their order.

    >>> import torch
    >>> npu.from_torch(torch.zeros(256, 320).T).strides
    (1, 320)
    """
    if not is_torch(x):
        raise TypeError(f"x must be a torch.Tensor, got {type(x).__name__}; npu.tensor takes other arrays")
    return NpuTensor._holding(as_array(x, "x", dtype), place_transferred(View(tuple(x.shape), x.stride())))


def _filled(placement: Placement, value: Any, dtype: np.dtype) -> NpuTensor:
    values = as_values(value, "value", placement.view.shape, dtype)
    if values.ndim:
        return NpuTensor._holding(jnp.broadcast_to(values, placement.view.shape), placement)
    return NpuTensor._new(storage.filled(placement.descriptor, values), placement)


def full(
    shape: ShapeLike, value: Any, dtype: DTypeLike = None, *, format: FormatLike | None = None
) -> NpuTensor:
    """A tensor filled with `value`, by default in the type of `value`. Padding is zero.

    >>> float(npu.full((2, 3), 2.0, format="NZ").data.sum())
    12.0
    """
    dtype = as_array(value, "value").dtype if dtype is None else as_dtype(dtype)
    return _filled(place_new(as_shape(shape), format, dtype), value, dtype)


def empty(shape: ShapeLike, dtype: DTypeLike = jnp.float32, *, format: FormatLike | None = None) -> NpuTensor:
    """An uninitialised tensor. It reads as NaN, or as the type's largest value, so that a read shows.

    >>> npu.empty(2).tolist(), npu.empty(2, "int8").tolist()
    ([nan, nan], [127, 127])
    """
    return full(shape, uninitialised(as_dtype(dtype)), dtype, format=format)


def zeros(shape: ShapeLike, dtype: DTypeLike = jnp.float32, *, format: FormatLike | None = None) -> NpuTensor:
    """A tensor of zero bits.

    >>> npu.zeros((2, 20, 3, 5), format="5HD").storage_sizes
    (2, 2, 3, 5, 16)
    """
    return full(shape, np.zeros((), as_dtype(dtype)), dtype, format=format)


def ones(shape: ShapeLike, dtype: DTypeLike = jnp.float32, *, format: FormatLike | None = None) -> NpuTensor:
    """A tensor of ones.

    >>> npu.ones(2, "int8").tolist()
    [1, 1]
    """
    return full(shape, 1, as_dtype(dtype), format=format)


def empty_strided(shape: ShapeLike, strides: ShapeLike, dtype: DTypeLike = jnp.float32) -> NpuTensor:
    """An uninitialised tensor with exactly these strides, over the smallest storage that holds them.

    >>> npu.empty_strided((2, 3), (8, 2)).storage_sizes
    (13,)
    """
    dtype = as_dtype(dtype)
    return _filled(place_strided(strided(shape, strides)), uninitialised(dtype), dtype)


def full_like(
    t: Any,
    value: Any,
    *,
    dtype: DTypeLike = None,
    memory_format: str = "preserve",
    chip: ChipLike = DEFAULT_CHIP,
) -> NpuTensor:
    """`empty_like`, filled with `value`.

    >>> npu.full_like(npu.zeros(2), 7).tolist()
    [7.0, 7.0]
    """
    t = as_tensor(t)
    dtype = _like_dtype(t, dtype)
    return _filled(place_like(t._placement, dtype, preserves(memory_format), parse_chip(chip)), value, dtype)


def _like_dtype(t: Any, dtype: DTypeLike) -> np.dtype:
    return as_dtype(as_tensor(t).dtype if dtype is None else dtype)


def empty_like(
    t: Any, *, dtype: DTypeLike = None, memory_format: str = "preserve", chip: ChipLike = DEFAULT_CHIP
) -> NpuTensor:
    """An uninitialised tensor of the same shape.

    In a base format it keeps the order of the strides, unless `memory_format` is "contiguous".
    In a private format it keeps the format, if the chip allows that, and is row-major.

    >>> t = npu.zeros((16, 32)).T
    >>> npu.empty_like(t).strides, npu.empty_like(t, memory_format="contiguous").strides
    ((1, 32), (16, 1))
    """
    return full_like(
        t, uninitialised(_like_dtype(t, dtype)), dtype=dtype, memory_format=memory_format, chip=chip
    )


def zeros_like(
    t: Any, *, dtype: DTypeLike = None, memory_format: str = "preserve", chip: ChipLike = DEFAULT_CHIP
) -> NpuTensor:
    """`empty_like`, filled with zero bits.

    >>> npu.zeros_like(npu.ones(2)).tolist()
    [0.0, 0.0]
    """
    return full_like(
        t, np.zeros((), _like_dtype(t, dtype)), dtype=dtype, memory_format=memory_format, chip=chip
    )


def ones_like(
    t: Any, *, dtype: DTypeLike = None, memory_format: str = "preserve", chip: ChipLike = DEFAULT_CHIP
) -> NpuTensor:
    """`empty_like`, filled with ones.

    >>> npu.ones_like(npu.zeros(2)).tolist()
    [1.0, 1.0]
    """
    return full_like(t, 1, dtype=dtype, memory_format=memory_format, chip=chip)
