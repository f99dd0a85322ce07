"""Plain arrays between logical and device order."""

from typing import TYPE_CHECKING, Any, overload

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, ArrayLike, TensorBase, TorchLike, is_tensor, plain_array
from jaxnpu._src.base.dtypes import DTypeLike, tiled_like
from jaxnpu._src.base.shapes import ShapeLike, as_shape
from jaxnpu._src.formats.executor import run
from jaxnpu._src.formats.ids import FormatLike
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.recipe import Recipe

if TYPE_CHECKING:
    import jax
    import torch


def storage_sizes(
    shape: ShapeLike,
    format: FormatLike,
    dtype: DTypeLike,
    *,
    c0: int | None = None,
    groups: int = 1,
    axes: str | None = None,
) -> tuple[int, ...]:
    """The shape in which a format stores a logical `shape`.

    Args:
      shape: the logical shape.
      format: the format to store it in.
      dtype: the element type.
      c0: the innermost block of a tiled format, if not the default.
      groups: the group count of a convolution weight in FRACTAL_Z or FRACTAL_Z_3D.
      axes: what the logical axes mean, such as "NHWC" or "HWCN". By default NCHW, NCDHW or ND.

    Returns:
      The sizes of the storage, padding included.

    Raises:
      ValueError: if the format is unknown, or does not take this shape, `c0`, `groups` or `axes`.
      TypeError: if the element type is not supported.

    >>> npu.storage_sizes((15, 17), "NZ", "float16")
    (2, 1, 16, 16)
    """
    layout = Layout.parse(format, c0, groups, axes)
    return layout.recipe(as_shape(shape), tiled_like(dtype)).sizes


@overload
def to_physical(  # type: ignore[overload-overlap]
    x: "jax.Array", format: FormatLike, *, c0: int | None = None, groups: int = 1, axes: str | None = None
) -> "jax.Array": ...
@overload
def to_physical(
    x: TensorBase, format: FormatLike, *, c0: int | None = None, groups: int = 1, axes: str | None = None
) -> "jax.Array | np.ndarray": ...
@overload
def to_physical(
    x: TorchLike, format: FormatLike, *, c0: int | None = None, groups: int = 1, axes: str | None = None
) -> "torch.Tensor": ...
@overload
def to_physical(
    x: ArrayLike, format: FormatLike, *, c0: int | None = None, groups: int = 1, axes: str | None = None
) -> np.ndarray: ...
def to_physical(
    x: Any, format: FormatLike, *, c0: int | None = None, groups: int = 1, axes: str | None = None
) -> AnyArray:
    """Rearranges a logical array into device order, with zero bits as padding.

    NumPy, PyTorch and JAX arrays each give their own kind. The first two compile nothing and keep every bit.

    Args:
      x: the logical values.
      format: the layout to produce.
      c0: the innermost block: by default 16, or 32 for one-byte and 64 for four-bit elements.
      groups: the group count of a convolution weight in FRACTAL_Z or FRACTAL_Z_3D.
      axes: what the axes of `x` mean, such as "NHWC" or "HWCN". By default NCHW, NCDHW or ND.

    Returns:
      A new array, shaped as the storage.

    Raises:
      ValueError: if the format is unknown, or does not take this shape, `c0`, `groups` or `axes`.
      TypeError: if the element type is not supported.

    >>> x = np.arange(512, dtype=np.float16).reshape(16, 32)
    >>> tiles = npu.to_physical(x, "NZ")
    >>> tiles.shape, float(tiles.ravel()[16])
    ((2, 1, 16, 16), 32.0)
    """
    x = plain_array(x)
    layout = Layout.parse(format, c0, groups, axes)
    recipe = layout.recipe(tuple(x.shape), tiled_like(x.dtype))
    return run(recipe, x)


@overload
def to_logical(  # type: ignore[overload-overlap]
    buffer: "jax.Array",
    format: FormatLike,
    shape: ShapeLike,
    *,
    c0: int | None = None,
    groups: int = 1,
    axes: str | None = None,
) -> "jax.Array": ...
@overload
def to_logical(
    buffer: TorchLike,
    format: FormatLike,
    shape: ShapeLike,
    *,
    c0: int | None = None,
    groups: int = 1,
    axes: str | None = None,
) -> "torch.Tensor": ...
@overload
def to_logical(
    buffer: ArrayLike,
    format: FormatLike,
    shape: ShapeLike,
    *,
    c0: int | None = None,
    groups: int = 1,
    axes: str | None = None,
) -> np.ndarray: ...
def to_logical(
    buffer: Any,
    format: FormatLike,
    shape: ShapeLike,
    *,
    c0: int | None = None,
    groups: int = 1,
    axes: str | None = None,
) -> AnyArray:
    """Reads the logical array of `shape` from a device buffer, ignoring its padding.

    A buffer shaped as the storage states its own C0. A flat one of four-byte elements needs `c0`
    where both 8 and 16 fit and give different results.

    Args:
      buffer: the elements in device order: shaped as the storage, flat, or for FRACTAL_NZ with the two row
        axes merged.
      format: the format that they are in.
      shape: the logical shape.
      c0: the innermost block, where a flat buffer leaves it open.
      groups: the group count of a convolution weight in FRACTAL_Z or FRACTAL_Z_3D.
      axes: what the logical axes mean, such as "NHWC" or "HWCN". By default NCHW, NCDHW or ND.

    Returns:
      A new array of `shape`, of the same library as `buffer`.

    Raises:
      ValueError: if the buffer does not fit the shape and format, or fits with two values of C0.
      TypeError: if `buffer` is a tensor.

    >>> npu.to_logical(np.arange(256, dtype=np.int16), "NZ", (2, 3))
    array([[ 0,  1,  2],
           [16, 17, 18]], dtype=int16)
    """
    if is_tensor(buffer):
        raise TypeError("buffer must be a plain array, got a tensor; pass its .data, or call .to_array()")
    buffer = plain_array(buffer)
    shape = as_shape(shape)
    dtype = tiled_like(buffer.dtype).dtype
    layout = Layout.parse(format, c0, groups, axes).of_buffer(tuple(buffer.shape), shape, dtype)
    tiling = layout.recipe(shape, dtype)
    if isinstance(buffer, np.ndarray):
        # The fast route for large NumPy arrays knows only an untiling with no other step before it.
        return run(tiling.inverse(), buffer.reshape(tiling.sizes))
    as_storage = Recipe(tuple(buffer.shape)).then("reshape", tiling.sizes)
    return run(as_storage.followed_by(tiling.inverse()), buffer)
