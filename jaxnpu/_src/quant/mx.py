"""MX (microscaling) data: small floats, each block of which shares a power of two.

The rules are those of `npu_dynamic_mx_quant` on the 950 (hicann/ops-nn, quant/dynamic_mx_quant). This file
checks the arguments, and lays out blocks and scales. The arithmetic is in `mx_codes.py`.
"""

from types import ModuleType

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_torch
from jaxnpu._src.base.dtypes import DTypeLike, bit_width, parse_dtype
from jaxnpu._src.base.shapes import Shape, as_axis, as_int, ceil_div
from jaxnpu._src.quant import float32
from jaxnpu._src.quant.int4 import from_codes_in_pairs, split_words
from jaxnpu._src.quant.libraries import ArrayT, as_fp4, is_pairs_of_fp4, taken
from jaxnpu._src.quant.mx_codes import (
    MX_ELEMENTS,
    NAN_SCALE,
    MxElement,
    Rounding,
    choose_scales,
    magnitude_codes,
    times_scales,
)


def quantize_mx(
    x: ArrayT,
    dtype: DTypeLike,
    *,
    axis: int = -1,
    block: int = 32,
    rounding: Rounding = "rint",
    scale_alg: int = 0,
) -> tuple[ArrayT, ArrayT]:
    """Quantises each block of an axis with a scale of its own, as `npu_dynamic_mx_quant` does.

    Values saturate. A block with a NaN or an infinity gets zeros, and a scale that is NaN.

    Args:
      x: float16, bfloat16 or float32 values with 1 to 7 axes, in an array of any library.
      dtype: float8_e4m3fn, float8_e5m2 or float4_e2m1fn. PyTorch gets float4 values as float32.
      axis: the axis to cut into blocks. The last block may be short.
      block: a multiple of 32 up to 1024; for float32, 32.
      rounding: "rint" (ties to even); for float4 also "round" (ties away from zero) and "floor".
      scale_alg: 0 rounds the scale down. For float8, 1 rounds it up where a value would saturate.

    Returns:
      (values, scales). The values have the shape of `x`, and `pack_int4` packs four-bit ones. The scales are
      float8_e8m0fnu, laid out as by `pack_mx_scales`.

    Raises:
      ValueError: if the operator lacks this rank, block, rounding or `scale_alg`.
      TypeError: if it lacks either type.

    >>> values, scales = npu.quant.quantize_mx(np.float16([0.3, -7, 100]), "float4_e2m1fn")
    >>> values.tolist(), scales.astype(float).tolist()[0][0]
    ([0.0, -0.5, 6.0], 16.0)
    """
    library, (array,) = taken(x)
    xp = library.xp
    dtype = parse_dtype(dtype)
    element = _element(dtype, "dtype")
    bits = float32.bits_of(array, "x")
    axis, block = _checked_axis_and_block(array.shape, axis, block)
    if array.dtype == np.float32 and block != 32:
        raise ValueError(f"for float32 the operator takes only block=32, got {block}")
    _check_option(f"rounding for {dtype}", rounding, element.roundings)
    _check_option(f"scale_alg for {dtype}", scale_alg, element.scale_algs)

    blocks = _cut_into_blocks(xp, bits, axis, block)
    scales = choose_scales(xp, blocks, element, axis=axis + 1, round_up=scale_alg == 1)
    magnitudes = magnitude_codes(xp, blocks, scales, element, rounding=rounding)
    sign_bit = 1 << (bit_width(dtype) - 1)
    codes = magnitudes | ((blocks >> 31) & sign_bit)
    codes = xp.where(scales == NAN_SCALE, 0, codes).astype(np.uint8)

    codes = _join_blocks(codes, array.shape, axis)
    paired = _pair_scales(xp, scales.squeeze(axis + 1).astype(np.uint8), axis)
    values = library.give_back(from_codes_in_pairs(xp, codes, dtype))
    return values, library.give_back(paired.view(parse_dtype("float8_e8m0fnu")))


def dequantize_mx(values: ArrayT, scales: ArrayT, *, axis: int = -1, block: int = 32) -> ArrayT:
    """Each value times its block's scale, exactly. A scale that is NaN makes its block NaN.

    Args:
      values: as `quantize_mx` gives them, or as PyTorch's float4_e2m1fn_x2.
      scales: float8_e8m0fnu, or its codes as uint8, laid out as by `pack_mx_scales`.
      axis: the axis that was cut into blocks.
      block: the length of a block.

    Returns:
      float32 values.

    Raises:
      ValueError: if the scales do not fit the values, `axis` and `block`.
      TypeError: if either has another type.

    >>> npu.quant.dequantize_mx(*npu.quant.quantize_mx(np.float16([0.3, -7, 100]), "float8_e4m3fn")).tolist()
    [0.3125, -7.0, 96.0]
    """
    array: AnyArray
    library, (array, paired) = taken(values, scales)
    xp = library.xp
    if is_pairs_of_fp4(values):
        array = split_words(np, array, -1, parse_dtype("float4_e2m1fn"))
    elif is_torch(values) and array.dtype == np.float32:
        array = as_fp4(array, "values")
    _element(array.dtype, "values")  # refuses the other types
    axis, block = _checked_axis_and_block(array.shape, axis, block)
    block_count: int = ceil_div(array.shape[axis], block)
    needed = (*_replace_axis(array.shape, axis, ceil_div(block_count, 2)), 2)
    if paired.shape != needed:
        raise ValueError(
            f"scales has shape {paired.shape}, but values of shape {array.shape} in blocks of {block} "
            f"on axis {axis} need {needed}; pack_mx_scales lays out a checkpoint's scales so"
        )

    scale_codes = _unpair_scales(xp, _scale_codes(paired), axis, block_count)
    scale_codes = xp.expand_dims(scale_codes, axis + 1).astype(np.int32)
    blocks = _cut_into_blocks(xp, array.astype(np.float32).view(np.int32), axis, block)
    bits = _join_blocks(times_scales(xp, blocks, scale_codes), array.shape, axis)
    return library.give_back(bits.view(np.float32))


def pack_mx_scales(scales: ArrayT, *, axis: int = -1) -> ArrayT:
    """Lays out one scale a block as the operators take them: in pairs, on a new last axis.

    Block b goes to index b // 2 on `axis`, and b % 2 on the new axis. An odd count is padded with code 0.

    Args:
      scales: float8_e8m0fnu, or its codes as uint8.
      axis: the axis that counts the blocks.

    Returns:
      The scales, in the same type.

    Raises:
      ValueError: if there is no such axis.
      TypeError: for another type.

    >>> npu.quant.pack_mx_scales(np.uint8([[1, 2], [3, 4], [5, 6]]), axis=0).tolist()
    [[[1, 3], [2, 4]], [[5, 0], [6, 0]]]
    """
    library, (array,) = taken(scales)
    if array.ndim == 0:
        raise ValueError("scales must have at least one axis, got a scalar")
    paired = _pair_scales(library.xp, _scale_codes(array), as_axis(axis, array.ndim))
    return library.give_back(paired.view(array.dtype))


def _element(dtype: np.dtype, name: str) -> MxElement:
    if dtype.name not in MX_ELEMENTS:
        raise TypeError(f"{name} must be one of {', '.join(MX_ELEMENTS)}, got {dtype}")
    return MX_ELEMENTS[dtype.name]


def _scale_codes(scales: AnyArray) -> AnyArray:
    if scales.dtype.name not in ("uint8", "float8_e8m0fnu", "float8_e8m0"):
        raise TypeError(f"scales must be float8_e8m0fnu, or its codes as uint8, got {scales.dtype}")
    return scales.view(np.uint8)


def _check_option(what: str, value: object, offered: tuple[object, ...]) -> None:
    if value not in offered:
        raise ValueError(f"{what} must be {' or '.join(map(repr, offered))}, got {value!r}")


def _checked_axis_and_block(shape: Shape, axis: int, block: int) -> tuple[int, int]:
    if not 1 <= len(shape) <= 7:
        raise ValueError(f"MX data has 1 to 7 axes, got shape {shape}")
    block = as_int(block, "block")
    if block not in range(32, 1025, 32):
        raise ValueError(f"block must be a multiple of 32 up to 1024, got {block}")
    return as_axis(axis, len(shape)), block


def _replace_axis(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _cut_into_blocks(xp: ModuleType, x: AnyArray, axis: int, block: int) -> AnyArray:
    """From [..., length, ...] to [..., blocks, block, ...]. The last block is filled up with zeros."""
    missing = -x.shape[axis] % block
    if missing:
        x = xp.pad(x, [(0, missing if at == axis else 0) for at in range(x.ndim)])
    return x.reshape(_replace_axis(x.shape, axis, x.shape[axis] // block, block))


def _join_blocks(blocks: AnyArray, shape: Shape, axis: int) -> AnyArray:
    """From [..., blocks, block, ...] back to `shape`, without the padding."""
    padded_length = blocks.shape[axis] * blocks.shape[axis + 1]
    padded = blocks.reshape(_replace_axis(shape, axis, padded_length))
    earlier_axes = [slice(None)] * axis
    return padded[(*earlier_axes, slice(shape[axis]))]


def _pair_scales(xp: ModuleType, codes: AnyArray, axis: int) -> AnyArray:
    """From [..., blocks, ...] to [..., pairs, ..., 2]."""
    return xp.moveaxis(_cut_into_blocks(xp, codes, axis, block=2), axis + 1, -1)


def _unpair_scales(xp: ModuleType, paired: AnyArray, axis: int, block_count: int) -> AnyArray:
    """From [..., pairs, ..., 2] back to [..., blocks, ...]."""
    shape = _replace_axis(paired.shape[:-1], axis, block_count)
    return _join_blocks(xp.moveaxis(paired, -1, axis + 1), shape, axis)
