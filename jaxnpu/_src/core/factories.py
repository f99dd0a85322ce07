"""Functions that make tensors."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import ArrayLike, is_torch
from jaxnpu._src.base.dtypes import DTypeLike, uninitialised
from jaxnpu._src.base.shapes import ShapeLike, as_shape
from jaxnpu._src.core import storage
from jaxnpu._src.core.inputs import as_array, as_dtype, as_values
from jaxnpu._src.core.interface import as_tensor, from_storage, from_values
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.formats.ids import FormatLike
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.placement.allocation import place_buffer, place_new, place_strided, place_with_axes
from jaxnpu._src.placement.buffers import placement_of
from jaxnpu._src.placement.chips import DEFAULT_CHIP, ChipLike, parse_chip
from jaxnpu._src.placement.copies import MemoryFormat, place_like, place_transferred, preserves_strides
from jaxnpu._src.placement.descriptor import Placement
from jaxnpu._src.views.view import View, strided

if TYPE_CHECKING:
    import torch


def tensor(
    x: ArrayLike,
    format: FormatLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    c0: int | None = None,
    axes: str | None = None,
) -> NpuTensor:
    """A tensor with the values of an array, a tensor or a list. Without `axes` it is whole and row-major.

    Args:
      x: the logical values. A 64-bit array needs `dtype` or JAX's x64 mode.
      format: by default NCHW for four axes, NCDHW for five, and ND otherwise. As in torch_npu's
        `empty_with_format`, a request is corrected to suit the rank: ND with four axes is NCHW.
      dtype: a type to convert to.
      c0: the innermost block of a tiled format, if not the default.
      axes: what the axes of `x` mean, such as "NHWC", or "HWCN" for a Flax kernel. The tensor keeps the shape
        of `x`, as a permuted view of the base that the format needs.

    Returns:
      The tensor.

    Raises:
      ValueError: if the format cannot hold the shape.
      TypeError: if the type is unknown, or has 64 bits while JAX's x64 mode is off.

    >>> npu.tensor(np.ones((15, 17), np.float16), "NZ").storage_sizes
    (2, 1, 16, 16)
    >>> kernel = npu.tensor(np.ones((3, 3, 18, 20), np.float16), "FRACTAL_Z", axes="HWCN")
    >>> kernel.shape, kernel.base_sizes
    ((3, 3, 18, 20), (20, 18, 3, 3))
    """
    values = as_array(x, "x", dtype)
    if axes is None:
        return from_values(values, place_new(values.shape, format, values.dtype, c0))
    if format is None:
        raise ValueError(f"axes={axes!r} needs a format to put them in order for")
    layout = Layout.parse(format, c0, axes=axes)
    return from_values(values, place_with_axes(values.shape, layout, values.dtype))


def from_physical(
    buffer: ArrayLike, format: FormatLike, shape: ShapeLike, *, c0: int | None = None
) -> NpuTensor:
    """A tensor over a device buffer, shaped as the storage or flat. Its padding is kept, and never read.

    Args:
      buffer: the elements in device order.
      format: the format that they are in.
      shape: the logical shape.
      c0: the innermost block, where a flat buffer leaves it open.

    Returns:
      A whole tensor whose `data` is the buffer.

    Raises:
      ValueError: if the buffer does not fit the shape and format, or fits with two values of C0.
      TypeError: if `buffer` is a tensor, or has a type that JAX cannot hold.

    >>> npu.from_physical(np.arange(256, dtype=np.int16), "NZ", (2, 3)).tolist()
    [[0, 1, 2], [16, 17, 18]]
    """
    if isinstance(buffer, NpuTensor):
        raise TypeError("buffer must be a plain array, got a tensor; pass its .data")
    data = as_array(buffer, "buffer")
    placement = place_buffer(data.shape, Layout.parse(format, c0), as_shape(shape), data.dtype)
    return from_storage(data.reshape(placement.descriptor.storage_sizes), placement)


def from_torch(x: "torch.Tensor", *, dtype: DTypeLike | None = None) -> NpuTensor:
    """A PyTorch tensor as `.npu()` would move it: dense strides are kept, and others keep their order.

    Args:
      x: a PyTorch tensor on any device.
      dtype: a type to convert to.

    Returns:
      A copy, in the format of its rank.

    Raises:
      TypeError: if `x` is no PyTorch tensor, or has a type that JAX cannot hold.

    >>> import torch
    >>> npu.from_torch(torch.zeros(256, 320).T).strides
    (1, 320)
    """
    if not is_torch(x):
        raise TypeError(f"x must be a torch.Tensor, got {type(x).__name__}; npu.tensor takes other arrays")
    values = as_array(x, "x", dtype)
    view = View(tuple(x.shape), x.stride())
    return from_values(values, place_transferred(view))


def _filled(placement: Placement, value: ArrayLike, dtype: np.dtype) -> NpuTensor:
    """Makes a tensor with `value` broadcast into its view. A scalar fills the rest of the base too."""
    values = as_values(value, "value", placement.view.shape, dtype)
    if values.ndim:
        return from_values(jnp.broadcast_to(values, placement.view.shape), placement)
    return from_storage(storage.filled(placement.descriptor, values), placement)


def full(
    shape: ShapeLike, value: ArrayLike, dtype: DTypeLike | None = None, *, format: FormatLike | None = None
) -> NpuTensor:
    """A tensor filled with `value`, by default in the type of `value`. Padding is zero.

    Args:
      shape: the logical shape.
      value: a number, or an array that broadcasts to `shape`.
      dtype: the element type.
      format: the format to store it in. By default it follows the rank.

    Returns:
      A whole, row-major tensor.

    Raises:
      ValueError: if the format cannot hold the shape.
      TypeError: if the type is unknown, or has 64 bits while JAX's x64 mode is off.

    >>> float(npu.full((2, 3), 2.0, format="NZ").data.sum())
    12.0
    """
    dtype = as_array(value, "value").dtype if dtype is None else as_dtype(dtype)
    placement = place_new(as_shape(shape), format, dtype)
    return _filled(placement, value, dtype)


def empty(shape: ShapeLike, dtype: DTypeLike = jnp.float32, *, format: FormatLike | None = None) -> NpuTensor:
    """An uninitialised tensor. It reads as NaN, or as the type's largest value, so that a read shows.

    Args:
      shape: the logical shape.
      dtype: the element type.
      format: the format to store it in. By default it follows the rank.

    Returns:
      A whole, row-major tensor.

    Raises:
      ValueError: if the format cannot hold the shape.
      TypeError: if the type is unknown, or has 64 bits while JAX's x64 mode is off.

    >>> npu.empty(2).tolist(), npu.empty(2, "int8").tolist()
    ([nan, nan], [127, 127])
    """
    return full(shape, uninitialised(as_dtype(dtype)), dtype, format=format)


def zeros(shape: ShapeLike, dtype: DTypeLike = jnp.float32, *, format: FormatLike | None = None) -> NpuTensor:
    """A tensor of zero bits.

    Args:
      shape: the logical shape.
      dtype: the element type.
      format: the format to store it in. By default it follows the rank.

    Returns:
      A whole, row-major tensor.

    Raises:
      ValueError: if the format cannot hold the shape.
      TypeError: if the type is unknown, or has 64 bits while JAX's x64 mode is off.

    >>> npu.zeros((2, 20, 3, 5), format="5HD").storage_sizes
    (2, 2, 3, 5, 16)
    """
    zero_bits = np.zeros((), as_dtype(dtype))  # not the number 0, which float8_e8m0fnu lacks
    return full(shape, zero_bits, dtype, format=format)


def ones(shape: ShapeLike, dtype: DTypeLike = jnp.float32, *, format: FormatLike | None = None) -> NpuTensor:
    """A tensor of ones.

    Args:
      shape: the logical shape.
      dtype: the element type.
      format: the format to store it in. By default it follows the rank.

    Returns:
      A whole, row-major tensor.

    Raises:
      ValueError: if the format cannot hold the shape.
      TypeError: if the type is unknown, or has 64 bits while JAX's x64 mode is off.

    >>> npu.ones(2, "int8").tolist()
    [1, 1]
    """
    return full(shape, 1, as_dtype(dtype), format=format)


def empty_strided(shape: ShapeLike, strides: ShapeLike, dtype: DTypeLike = jnp.float32) -> NpuTensor:
    """An uninitialised tensor with exactly these strides, over the smallest storage that holds them.

    Args:
      shape: the logical shape.
      strides: the step along each axis, in elements.
      dtype: the element type.

    Returns:
      A tensor in a plain format.

    Raises:
      ValueError: if `strides` does not have one entry, from 0 up, for each axis.
      TypeError: if the type is unknown, or has 64 bits while JAX's x64 mode is off.

    >>> npu.empty_strided((2, 3), (8, 2)).storage_sizes
    (13,)
    """
    dtype = as_dtype(dtype)
    placement = place_strided(strided(shape, strides))
    return _filled(placement, uninitialised(dtype), dtype)


def full_like(
    t: ArrayLike,
    value: ArrayLike,
    *,
    dtype: DTypeLike | None = None,
    memory_format: MemoryFormat = "preserve",
    chip: ChipLike = DEFAULT_CHIP,
) -> NpuTensor:
    """`empty_like`, filled with `value`.

    Args:
      t: a tensor, or an array of any library.
      value: a number, or an array that broadcasts to the shape of `t`.
      dtype: the element type. By default that of `t`.
      memory_format: "preserve" keeps the order of the strides, and "contiguous" makes them row-major.
      chip: the chip to model, as a name or a `Chip`.

    Returns:
      A tensor of the shape of `t`, in a storage of its own.

    Raises:
      ValueError: if `memory_format` or `chip` is unknown.
      TypeError: if the type is unknown, or has 64 bits while JAX's x64 mode is off.

    >>> npu.full_like(npu.zeros(2), 7).tolist()
    [7.0, 7.0]
    """
    t = as_tensor(t)
    dtype = _like_dtype(t, dtype)
    placement = place_like(placement_of(t), dtype, preserves_strides(memory_format), parse_chip(chip))
    return _filled(placement, value, dtype)


def _like_dtype(t: ArrayLike, dtype: DTypeLike | None) -> np.dtype:
    """Returns the type that was asked for, or else that of `t`."""
    return as_dtype(as_tensor(t).dtype if dtype is None else dtype)


def empty_like(
    t: ArrayLike,
    *,
    dtype: DTypeLike | None = None,
    memory_format: MemoryFormat = "preserve",
    chip: ChipLike = DEFAULT_CHIP,
) -> NpuTensor:
    """An uninitialised tensor of the same shape.

    In a plain format it keeps the order of the strides, unless `memory_format` is "contiguous".
    In an internal format it keeps the format, if the chip allows that, and is row-major.

    Args:
      t: a tensor, or an array of any library.
      dtype: the element type. By default that of `t`.
      memory_format: "preserve" keeps the order of the strides, and "contiguous" makes them row-major.
      chip: the chip to model, as a name or a `Chip`.

    Returns:
      A tensor of the shape of `t`, in a storage of its own.

    Raises:
      ValueError: if `memory_format` or `chip` is unknown.
      TypeError: if the type is unknown, or has 64 bits while JAX's x64 mode is off.

    >>> t = npu.zeros((16, 32)).T
    >>> npu.empty_like(t).strides, npu.empty_like(t, memory_format="contiguous").strides
    ((1, 32), (16, 1))
    """
    value = uninitialised(_like_dtype(t, dtype))
    return full_like(t, value, dtype=dtype, memory_format=memory_format, chip=chip)


def zeros_like(
    t: ArrayLike,
    *,
    dtype: DTypeLike | None = None,
    memory_format: MemoryFormat = "preserve",
    chip: ChipLike = DEFAULT_CHIP,
) -> NpuTensor:
    """`empty_like`, filled with zero bits.

    Args:
      t: a tensor, or an array of any library.
      dtype: the element type. By default that of `t`.
      memory_format: "preserve" keeps the order of the strides, and "contiguous" makes them row-major.
      chip: the chip to model, as a name or a `Chip`.

    Returns:
      A tensor of the shape of `t`, in a storage of its own.

    Raises:
      ValueError: if `memory_format` or `chip` is unknown.
      TypeError: if the type is unknown, or has 64 bits while JAX's x64 mode is off.

    >>> npu.zeros_like(npu.ones(2)).tolist()
    [0.0, 0.0]
    """
    zero_bits = np.zeros((), _like_dtype(t, dtype))
    return full_like(t, zero_bits, dtype=dtype, memory_format=memory_format, chip=chip)


def ones_like(
    t: ArrayLike,
    *,
    dtype: DTypeLike | None = None,
    memory_format: MemoryFormat = "preserve",
    chip: ChipLike = DEFAULT_CHIP,
) -> NpuTensor:
    """`empty_like`, filled with ones.

    Args:
      t: a tensor, or an array of any library.
      dtype: the element type. By default that of `t`.
      memory_format: "preserve" keeps the order of the strides, and "contiguous" makes them row-major.
      chip: the chip to model, as a name or a `Chip`.

    Returns:
      A tensor of the shape of `t`, in a storage of its own.

    Raises:
      ValueError: if `memory_format` or `chip` is unknown.
      TypeError: if the type is unknown, or has 64 bits while JAX's x64 mode is off.

    >>> npu.ones_like(npu.zeros(2)).tolist()
    [1.0, 1.0]
    """
    return full_like(t, 1, dtype=dtype, memory_format=memory_format, chip=chip)
