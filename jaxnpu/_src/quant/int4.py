"""Four-bit values packed into words: value i lies in bits 4i to 4i + 3."""

import functools
from types import ModuleType
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, ArrayLike, TensorBase, TorchLike, is_torch, is_traced
from jaxnpu._src.base.dtypes import DTypeLike, bit_width, element_type, is_integer, parse_dtype
from jaxnpu._src.base.shapes import as_axis
from jaxnpu._src.quant.libraries import as_fp4, from_codes, taken

if TYPE_CHECKING:
    import jax
    import torch

    from jaxnpu._src.core.tensor import NpuTensor

_CODE_BITS = 4  # a value's code is its bits, read as an unsigned integer
_CODE_MASK = 0b1111
_CODE_SIGN = 0b1000


@overload
def pack_int4(  # type: ignore[overload-overlap]
    x: "jax.Array", *, axis: int = -1, dtype: DTypeLike = "int32"
) -> "jax.Array": ...
@overload
def pack_int4(
    x: TensorBase, *, axis: int = -1, dtype: DTypeLike = "int32"
) -> "NpuTensor | jax.Array | np.ndarray": ...
@overload
def pack_int4(x: TorchLike, *, axis: int = -1, dtype: DTypeLike = "int32") -> "torch.Tensor": ...
@overload
def pack_int4(x: ArrayLike, *, axis: int = -1, dtype: DTypeLike = "int32") -> np.ndarray: ...
def pack_int4(x: Any, *, axis: int = -1, dtype: DTypeLike = "int32") -> AnyArray:
    """Packs neighbours on an axis into words, the first in the lowest bits.

    `x` has a four-bit type (int4, uint4, float4_e2m1fn), or an integer type with values from -8 to 7
    (0 to 15 if unsigned). Under jit, where values cannot be checked, their low four bits are taken.

    Args:
      x: the values, in an array of any library. PyTorch holds float4 values as float32.
      axis: the axis to pack.
      dtype: int32 for eight values a word; or int8 or uint8 for two, with a zero after an odd length.

    Returns:
      The words, in an array of the same library. A tensor in FRACTAL_NZ gives one too, as on the device.

    Raises:
      ValueError: if the axis does not fill int32 words or is not a tiled tensor's last, or a value does not
        fit four bits.
      TypeError: if `x` or `dtype` is another type.

    >>> hex(npu.pack_int4(np.array([1, -2, 0, 0, 0, 0, 0, 0]))[0])
    '0xe1'
    >>> npu.pack_int4(npu.zeros((17, 128), "int32", format="NZ")).storage_sizes
    (2, 2, 16, 8)
    """
    library, (values,) = taken(x)
    dtype = parse_dtype(dtype)
    if dtype.name not in ("int32", "int8", "uint8"):
        raise TypeError(f"dtype must be int32, int8 or uint8, got {dtype}")
    if values.ndim == 0:
        raise ValueError("x must have an axis to pack, of a multiple of 8 for int32 words, got a scalar")
    axis = as_axis(axis, values.ndim)
    if dtype.name == "int32" and values.shape[axis] % 8:
        raise ValueError(f"axis {axis} of x must be a multiple of 8, got shape {values.shape}; pad it first")
    if is_torch(x) and values.dtype == np.float32:
        values = as_fp4(values, "x")
    words = _join_codes(library.xp, _codes(values), axis, dtype)
    return in_tiles_of(x, library.give_back(words), axis)


def _join_codes(xp: ModuleType, codes: AnyArray, axis: int, dtype: np.dtype) -> AnyArray:
    """From codes [..., length, ...] to words [..., length / codes in a word, ...] of `dtype`."""
    word = np.dtype(f"u{dtype.itemsize}")
    codes_per_word = 2 * word.itemsize
    codes = xp.moveaxis(codes, axis, -1)
    *batch, length = codes.shape
    if length % codes_per_word:  # only bytes get here, so one code is missing
        codes = xp.pad(codes, [(0, 0)] * len(batch) + [(0, 1)])
    grouped = codes.reshape(*batch, codes.shape[-1] // codes_per_word, codes_per_word).astype(word)
    words = (grouped << _shifts(word, grouped.ndim)).sum(axis=-1, dtype=word)
    return xp.moveaxis(words, -1, axis).view(dtype)


def from_codes_in_pairs(xp: ModuleType, codes: AnyArray, dtype: np.dtype) -> AnyArray:
    """Does what `from_codes` does, but takes four-bit codes in JAX by way of packed bytes.

    XLA uses no vectors in a loop that writes four-bit elements, nor for arithmetic that it fuses into that
    loop. Packing ends in a sum, which it does not fuse, so the codes get a fast loop of their own.
    """
    if xp is np or bit_width(dtype) != 4:
        return from_codes(codes, dtype)
    if not codes.aval.sharding.mesh.empty:  # a pair could lie across two devices
        return from_codes(codes, dtype)
    pairs = _join_codes(xp, codes, -1, np.dtype(np.uint8))
    return pairs.view(dtype)[..., : codes.shape[-1]]


@functools.singledispatch
def in_tiles_of(weight: object, words: AnyArray, axis: int) -> AnyArray:
    """Lays the words out as the weight was. Arrays need nothing, and `core` adds the case of a tensor."""
    return words


@overload
def unpack_int4(  # type: ignore[overload-overlap]
    words: "jax.Array", *, axis: int = -1, dtype: DTypeLike = "int8"
) -> "jax.Array": ...
@overload
def unpack_int4(
    words: TensorBase, *, axis: int = -1, dtype: DTypeLike = "int8"
) -> "jax.Array | np.ndarray": ...
@overload
def unpack_int4(words: TorchLike, *, axis: int = -1, dtype: DTypeLike = "int8") -> "torch.Tensor": ...
@overload
def unpack_int4(words: ArrayLike, *, axis: int = -1, dtype: DTypeLike = "int8") -> np.ndarray: ...
def unpack_int4(words: Any, *, axis: int = -1, dtype: DTypeLike = "int8") -> AnyArray:
    """The four-bit values of each word, along an axis, padding included.

    An unsigned `dtype` reads them as 0 to 15, a signed one as -8 to 7, and float4_e2m1fn as its codes.

    Args:
      words: 32-bit or one-byte integers in an array of any library; float32 that only carries such bits; or
        PyTorch's float4_e2m1fn_x2.
      axis: the axis that was packed.
      dtype: the type of the result. PyTorch gets float4 values as float32.

    Returns:
      The values, in an array of the same library.

    Raises:
      TypeError: if the words have another type, or `dtype` is neither an integer type nor float4_e2m1fn.
      ValueError: if `words` has no such axis.

    >>> npu.unpack_int4(np.array([0xE1], np.int32))
    array([ 1, -2,  0,  0,  0,  0,  0,  0], dtype=int8)
    """
    library, (array,) = taken(words)
    dtype = parse_dtype(dtype)
    if not (is_integer(dtype) or bit_width(dtype) == 4):
        raise TypeError(f"dtype must be an integer type or float4_e2m1fn, got {dtype}")
    if array.dtype.name not in ("int32", "uint32", "float32", "int8", "uint8"):
        raise TypeError(f"words must be int32, float32, int8 or uint8, got {array.dtype}")
    if not array.dtype.isnative:  # its bytes are about to be read in this machine's order
        array = array.astype(array.dtype.name)
    return library.give_back(split_words(library.xp, array, axis, dtype))


def split_words(xp: ModuleType, words: AnyArray, axis: int, dtype: np.dtype) -> AnyArray:
    """From words [..., length, ...] to values [..., length * codes in a word, ...] of `dtype`."""
    if words.ndim == 0:
        raise ValueError("words must have at least one axis, got a scalar")
    axis = as_axis(axis, words.ndim)
    word = np.dtype(f"u{words.dtype.itemsize}")
    codes_per_word = 2 * word.itemsize
    words = xp.moveaxis(words.view(word), axis, -1)
    *batch, length = words.shape
    grouped = (words[..., None] >> _shifts(word, words.ndim + 1)) & _CODE_MASK
    codes = grouped.astype(np.int8).reshape(*batch, length * codes_per_word)
    codes = xp.moveaxis(codes, -1, axis)

    if not is_integer(dtype):
        return from_codes(codes, dtype)
    if element_type(dtype).kind == "uint":
        return codes.astype(dtype)
    signed = (codes ^ _CODE_SIGN) - _CODE_SIGN  # 0 to 7 stay, and 8 to 15 become -8 to -1
    return signed.astype(dtype)


def _shifts(word: np.dtype, rank: int) -> np.ndarray:
    """The lowest bit of each code in a word, on the last of `rank` axes."""
    return np.array(range(0, 8 * word.itemsize, _CODE_BITS), word, ndmin=rank)


def _codes(x: AnyArray) -> AnyArray:
    """Checks the values, and gives the four bits of each in a uint8 of their own."""
    if bit_width(x.dtype) == 4:
        return x.view(parse_dtype("uint4")).astype(np.uint8)
    if not is_integer(x.dtype):
        raise TypeError(f"x must have a four-bit or an integer type, got {x.dtype}")
    low, high = (0, 15) if x.dtype.kind == "u" else (-8, 7)
    if not is_traced(x) and x.size:
        values = np.asarray(x)
        if values.min() < low or values.max() > high:
            raise ValueError(f"x must lie from {low} to {high}, got {values.min()} to {values.max()}")
    return x.astype(np.uint8) & _CODE_MASK
