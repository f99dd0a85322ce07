"""Four-bit values packed into words: value i lies in bits 4i to 4i + 3."""

from typing import TYPE_CHECKING, Any, overload

import numpy as np

from jaxnpu._src.base.arrays import (
    AnyArray,
    ArrayLike,
    TensorBase,
    TorchLike,
    is_torch,
    is_traced,
    plain_array,
    to_numpy,
    to_torch,
)
from jaxnpu._src.base.dtypes import DTypeLike, bit_width, element_type, is_integer, parse_dtype

if TYPE_CHECKING:
    import jax
    import torch


@overload
def pack_int4(x: "jax.Array") -> "jax.Array": ...  # type: ignore[overload-overlap]
@overload
def pack_int4(x: TensorBase) -> "jax.Array | np.ndarray": ...
@overload
def pack_int4(x: TorchLike) -> "torch.Tensor": ...
@overload
def pack_int4(x: ArrayLike) -> np.ndarray: ...
def pack_int4(x: Any) -> AnyArray:
    """Packs eight values of the last axis into each int32, the first in the lowest bits.

    `x` has a four-bit type (int4, uint4, float4_e2m1fn), or an integer type with values from -8 to 7
    (0 to 15 if unsigned). Under jit, where values cannot be checked, their low four bits are taken.

    Args:
      x: the values, in an array of any library.

    Returns:
      The words, in an array of the same library.

    Raises:
      ValueError: if the last axis is no multiple of 8, or a value does not fit four bits.
      TypeError: if `x` has another type.

    >>> hex(npu.pack_int4(np.array([1, -2, 0, 0, 0, 0, 0, 0]))[0])
    '0xe1'
    """
    x = plain_array(x)
    if is_torch(x):
        return to_torch(pack_int4(to_numpy(x))).to(x.device)
    if x.ndim == 0 or x.shape[-1] % 8:
        raise ValueError(f"the last axis of x must be a multiple of 8, got shape {x.shape}; pad it first")
    words = _join(_codes(x), np.dtype(np.uint32))
    return words.view(np.int32)


@overload
def unpack_int4(words: "jax.Array", *, dtype: DTypeLike = "int8") -> "jax.Array": ...  # type: ignore[overload-overlap]
@overload
def unpack_int4(words: TensorBase, *, dtype: DTypeLike = "int8") -> "jax.Array | np.ndarray": ...
@overload
def unpack_int4(words: TorchLike, *, dtype: DTypeLike = "int8") -> "torch.Tensor": ...
@overload
def unpack_int4(words: ArrayLike, *, dtype: DTypeLike = "int8") -> np.ndarray: ...
def unpack_int4(words: Any, *, dtype: DTypeLike = "int8") -> AnyArray:
    """The eight values of each int32 word, along the last axis.

    An unsigned `dtype` reads them as 0 to 15, a signed one as -8 to 7, and float4_e2m1fn as its codes.

    Args:
      words: int32 words, in an array of any library.
      dtype: the type of the result.

    Returns:
      The values, in an array of the same library.

    Raises:
      TypeError: if the words are not int32, or `dtype` is neither an integer type nor float4_e2m1fn.
      ValueError: if `words` is a scalar.

    >>> npu.unpack_int4(np.array([0xE1], np.int32))
    array([ 1, -2,  0,  0,  0,  0,  0,  0], dtype=int8)
    """
    words, dtype = plain_array(words), parse_dtype(dtype)
    if not (is_integer(dtype) or bit_width(dtype) == 4):
        raise TypeError(f"dtype must be an integer type or float4_e2m1fn, got {dtype}")
    if is_torch(words):
        return to_torch(unpack_int4(to_numpy(words), dtype=dtype)).to(words.device)
    if parse_dtype(words.dtype) not in (np.int32, np.uint32):
        raise TypeError(f"words must be int32, got {words.dtype}")
    if words.ndim == 0:
        raise ValueError("words must have at least one axis, got a scalar")
    return _split(words.astype(np.uint32), dtype)


def _codes(x: AnyArray) -> AnyArray:
    """The four bits of each value, in a byte of their own."""
    if bit_width(x.dtype) == 4:
        return x.view(parse_dtype("uint4")).astype(np.uint8)
    if not is_integer(x.dtype):
        raise TypeError(f"x must have a four-bit or an integer type, got {x.dtype}")
    low, high = (0, 15) if x.dtype.kind == "u" else (-8, 7)
    if not is_traced(x) and x.size:
        values = np.asarray(x)
        if values.min() < low or values.max() > high:
            raise ValueError(f"x must lie from {low} to {high}, got {values.min()} to {values.max()}")
    return x.astype(np.uint8) & 15


def _join(codes: AnyArray, word: np.dtype) -> AnyArray:
    count = 2 * word.itemsize
    grouped = codes.reshape(*codes.shape[:-1], codes.shape[-1] // count, count).astype(word)
    return (grouped << np.arange(0, 4 * count, 4, dtype=word)).sum(axis=-1, dtype=word)


def _split(words: AnyArray, dtype: np.dtype) -> AnyArray:
    count = 2 * words.dtype.itemsize
    codes = ((words[..., None] >> np.arange(0, 4 * count, 4, dtype=words.dtype)) & 15).astype(np.int8)
    codes = codes.reshape(*words.shape[:-1], words.shape[-1] * count)
    if not is_integer(dtype):
        return codes.astype(parse_dtype("uint4")).view(dtype)
    return (codes if element_type(dtype).kind == "uint" else (codes ^ 8) - 8).astype(dtype)
