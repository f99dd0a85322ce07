"""MX (microscaling) data: small floats, each block of which shares a power of two.

The rules are those of `npu_dynamic_mx_quant` on the 950 (hicann/ops-nn, quant/dynamic_mx_quant).
"""

from typing import Any, Literal, NamedTuple

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_torch
from jaxnpu._src.base.dtypes import DTypeLike, bit_width, parse_dtype
from jaxnpu._src.base.shapes import Shape, as_axis, as_int, ceil_div
from jaxnpu._src.quant.int4 import split_words
from jaxnpu._src.quant.libraries import ArrayT, as_fp4, float32_bits, from_codes, is_pairs_of_fp4, taken

Rounding = Literal["rint", "round", "floor"]

# Fields of a float32, read as an int32.
_FRACTION, _ONE, _INFINITY, _NAN, _MAGNITUDE = 0x7FFFFF, 0x800000, 0x7F800000, 0x7FC00000, 0x7FFFFFFF
_NO_SCALE = 255  # the code of a block with a NaN or an infinity


class MxElement(NamedTuple):
    """One row of the table: the exponents of the normal values, the largest value's code, and the options."""

    fraction_bits: int
    least_exponent: int
    most_exponent: int
    largest_code: int
    roundings: tuple[Rounding, ...]
    scale_algs: tuple[int, ...]


MX_ELEMENTS = {
    "float8_e4m3fn": MxElement(3, -6, 8, 0x7E, ("rint",), (0, 1)),
    "float8_e5m2": MxElement(2, -14, 15, 0x7B, ("rint",), (0, 1)),
    "float4_e2m1fn": MxElement(1, 0, 2, 0x7, ("rint", "round", "floor"), (0,)),
}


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
    (xp, give), (array,) = taken(x)
    dtype = parse_dtype(dtype)
    element, bits = _element(dtype, "dtype"), float32_bits(array, "x")
    axis, block = _checked(array.shape, axis, block)
    if array.dtype == np.float32 and block != 32:
        raise ValueError(f"for float32 the operator takes only block=32, got {block}")
    for name, value, offered in (
        ("rounding", rounding, element.roundings),
        ("scale_alg", scale_alg, element.scale_algs),
    ):
        if value not in offered:
            raise ValueError(f"{name} for {dtype} must be {' or '.join(map(repr, offered))}, got {value!r}")
    blocks = _blocks(xp, bits, axis, block)
    largest = (blocks & _MAGNITUDE).max(axis=axis + 1, keepdims=True)
    # Under scale_alg=1, a fraction above 1.75 carries into the exponent.
    exponent = (xp.minimum(largest, _INFINITY) + (0x1FFFFF if scale_alg else 0)) >> 23
    scales = xp.where(largest >= _INFINITY, _NO_SCALE, xp.maximum(exponent - element.most_exponent, 0))
    codes = _magnitude_codes(xp, blocks, scales, element, rounding) | (
        (blocks >> 31) & (1 << bit_width(dtype) - 1)
    )
    values = _unblocked(xp.where(scales == _NO_SCALE, 0, codes).astype(np.uint8), array.shape, axis)
    paired = _paired(xp, scales.squeeze(axis + 1).astype(np.uint8), axis)
    return give(from_codes(values, dtype)), give(paired.view(parse_dtype("float8_e8m0fnu")))


def _magnitude_codes(
    xp: Any, bits: AnyArray, scales: AnyArray, element: MxElement, rounding: str
) -> AnyArray:
    """Rounds in integers, so that every library gives the same codes."""
    magnitude = bits & _MAGNITUDE
    subnormal = magnitude < _ONE  # its fraction, converted as an integer, has the same significand
    normal = xp.where(subnormal, magnitude.astype(np.float32).view(np.int32), magnitude)
    exponent = (normal >> 23) - scales - 149 * subnormal.astype(np.int32)
    significand = xp.where(magnitude == 0, 0, (normal & _FRACTION) | _ONE)
    binade = xp.maximum(exponent, element.least_exponent)
    dropped = xp.minimum(23 - element.fraction_bits + binade - exponent, 25)
    half = xp.left_shift(np.int32(1), dropped - 1)
    if rounding == "rint":
        bias = half - 1 + ((significand >> dropped) & 1)
    else:
        bias = half if rounding == "round" else (2 * half - 1) & (bits >> 31)
    steps = (significand + bias) >> dropped
    return xp.minimum(
        ((binade - element.least_exponent) << element.fraction_bits) + steps, element.largest_code
    )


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
    (xp, give), (array, paired) = taken(values, scales)
    if is_pairs_of_fp4(values):
        array = split_words(np, array, -1, parse_dtype("float4_e2m1fn"))
    elif is_torch(values) and array.dtype == np.float32:
        array = as_fp4(array, "values")
    _element(array.dtype, "values")
    axis, block = _checked(array.shape, axis, block)
    count: int = ceil_div(array.shape[axis], block)
    needed = (*_with(array.shape, axis, ceil_div(count, 2)), 2)
    if paired.shape != needed:
        raise ValueError(
            f"scales has shape {paired.shape}, but values of shape {array.shape} in blocks of {block} "
            f"on axis {axis} need {needed}; pack_mx_scales lays out a checkpoint's scales so"
        )
    codes = xp.moveaxis(_scale_codes(paired), -1, axis + 1).reshape(
        _with(array.shape, axis, 2 * needed[axis])
    )
    codes = xp.expand_dims(_front(codes, axis, count), axis + 1).astype(np.int32)
    bits = _blocks(xp, array.astype(np.float32).view(np.int32), axis, block)
    magnitude = bits & _MAGNITUDE
    exponent, fraction = (magnitude >> 23) + codes - 127, magnitude & _FRACTION
    # No bit is lost: the least value times the least scale is 2^-143.
    subnormal = (fraction | _ONE) >> xp.clip(1 - exponent, 0, 31)
    scaled = xp.where(exponent > 0, xp.where(exponent > 254, _INFINITY, exponent << 23 | fraction), subnormal)
    scaled = xp.where((magnitude == 0) | (magnitude >= _INFINITY), bits, scaled | (bits & ~_MAGNITUDE))
    return give(_unblocked(xp.where(codes == _NO_SCALE, _NAN, scaled), array.shape, axis).view(np.float32))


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
    (xp, give), (array,) = taken(scales)
    if array.ndim == 0:
        raise ValueError("scales must have at least one axis, got a scalar")
    return give(_paired(xp, _scale_codes(array), as_axis(axis, array.ndim)).view(array.dtype))


def _element(dtype: np.dtype, name: str) -> MxElement:
    if dtype.name not in MX_ELEMENTS:
        raise TypeError(f"{name} must be one of {', '.join(MX_ELEMENTS)}, got {dtype}")
    return MX_ELEMENTS[dtype.name]


def _scale_codes(scales: AnyArray) -> AnyArray:
    if scales.dtype.name not in ("uint8", "float8_e8m0fnu", "float8_e8m0"):
        raise TypeError(f"scales must be float8_e8m0fnu, or its codes as uint8, got {scales.dtype}")
    return scales.view(np.uint8)


def _checked(shape: Shape, axis: int, block: int) -> tuple[int, int]:
    if not 1 <= len(shape) <= 7:
        raise ValueError(f"MX data has 1 to 7 axes, got shape {shape}")
    if (block := as_int(block, "block")) not in range(32, 1025, 32):
        raise ValueError(f"block must be a multiple of 32 up to 1024, got {block}")
    return as_axis(axis, len(shape)), block


def _with(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _front(x: AnyArray, axis: int, size: int) -> AnyArray:
    return x[(*[slice(None)] * axis, slice(size))]


def _blocks(xp: Any, x: AnyArray, axis: int, block: int) -> AnyArray:
    """With `axis` padded by zeros, and split into the blocks and the places in them."""
    if short := -x.shape[axis] % block:
        x = xp.pad(x, [(0, short if at == axis else 0) for at in range(x.ndim)])
    return x.reshape(_with(x.shape, axis, x.shape[axis] // block, block))


def _unblocked(blocks: AnyArray, shape: Shape, axis: int) -> AnyArray:
    whole = blocks.reshape(_with(shape, axis, blocks.shape[axis] * blocks.shape[axis + 1]))
    return _front(whole, axis, shape[axis])


def _paired(xp: Any, codes: AnyArray, axis: int) -> AnyArray:
    return xp.moveaxis(_blocks(xp, codes, axis, 2), axis + 1, -1)
