"""Quantises with given scales, and back (ops-nn, quant/quantize and quant/ascend_*quant_v2)."""

import numpy as np

from jaxnpu._src.base.shapes import as_axis
from jaxnpu._src.ops.arguments import Array, DType
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import FLOATS, HALF_FLOATS, check_rank, check_shape, check_type
from jaxnpu._src.ops.codes import FLOAT8, INT4, check_code_type, check_fills_words, to_codes
from jaxnpu._src.ops.primitives import divided, narrowed, widened
from jaxnpu._src.quant.int4 import unpack_int4


@operator
def quantize(
    x: Array, /, scales: Array, zero_points: Array | None, dtype: DType, axis: int = 1, div_mode: bool = True
) -> Array:
    """The codes nearest to `x / scales + zero_points`, or without `div_mode` to `x * scales + zero_points`.

    It computes in float32, and rounds once, with ties to even. Codes saturate, and a NaN gives zero.

    Args:
      x: float16, bfloat16 or float32 values.
      scales: floats, [1] or one for each place on `axis`. With `div_mode`, bfloat16 needs the same in `x`.
        Without, they have the type of a 16-bit `x`, and may have its rank, with size 1 on the other axes.
      zero_points: None, or shaped as `scales`. With `div_mode` they are int8, uint8, int32 or, on the 950,
        float32; but bfloat16 if and only if `scales` is. Without, they have the type of `scales`.
      dtype: int8 or, on the 950, a float8 type. With `div_mode` also uint8 and int32. Without, int32 and
        quint4x2 both mean four-bit codes, which are packed as by `npu.pack_int4`.
      axis: the axis of the scales. Without `div_mode`, anything above -2 means the last.
      div_mode: whether to divide by the scales.

    Returns:
      Codes shaped as `x`, but for packed ones: int32 [..., N / 8].

    Raises:
      ValueError, TypeError: if the shapes, the axis or the types are not so.
      NotImplementedError: for hifloat8.

    >>> npu.ops.quantize(np.float16([[1, 3, 5, 999]]), [2.0], [10], "int8").tolist()
    [[10, 12, 12, 127]]
    """
    check_type(x, "x", FLOATS)
    check_type(scales, "scales", FLOATS)
    if zero_points is not None:
        check_shape(zero_points, "zero_points", scales.shape)

    if div_mode:
        _check_division(x, scales, zero_points, dtype)
        scaled = divided(widened(x), _along(axis, scales, x, "scales"))
    else:
        _check_product(x, scales, zero_points, dtype, axis)
        axis = min(axis, -1)
        if dtype in (INT4, np.int32):
            check_fills_words(x, "x")
            dtype = INT4
        scaled = widened(x) * _along(axis, scales, x, "scales")
    if zero_points is not None:
        scaled = scaled + _along(axis, zero_points, x, "zero_points")
    return to_codes(scaled, dtype)


def _check_division(x: Array, scales: Array, zero_points: Array | None, dtype: np.dtype) -> None:
    check_rank(x, "x", 0)
    check_rank(scales, "with div_mode, scales", 1, 1)
    check_code_type(dtype, "with div_mode, dtype", ("int8", "uint8", "int32", *FLOAT8))
    if scales.dtype.name == "bfloat16":
        check_type(x, "with bfloat16 scales, x", ("bfloat16",))
        zero_types: tuple[str, ...] = ("bfloat16",)
    else:
        zero_types = ("int8", "uint8", "int32", "float32")
    if zero_points is not None:
        check_type(zero_points, "with div_mode and such scales, zero_points", zero_types)


def _check_product(x: Array, scales: Array, zero_points: Array | None, dtype: np.dtype, axis: int) -> None:
    check_rank(x, "x", 1)
    check_code_type(dtype, "without div_mode, dtype", ("int8", "int4", "int32", *FLOAT8))
    if axis < -min(x.ndim, 2):
        raise ValueError(
            f"without div_mode, axis must be one of the last two of x, got {axis} for shape {list(x.shape)}"
        )
    if x.dtype != np.float32:
        check_type(scales, "without div_mode, scales", (x.dtype,))
    if zero_points is not None:
        check_type(zero_points, "without div_mode, zero_points", (scales.dtype,))


@operator
def anti_quant(
    x: Array,
    scale: Array,
    *,
    offset: Array | None = None,
    dst_dtype: DType | None = None,
    src_dtype: DType | None = None,
) -> Array:
    """`(x + offset) * scale`. The offset is added, so it is the negative of `quantize`'s zero point.

    It computes in float32, and rounds once.

    Args:
      x: int8 codes [..., N], or int32 [..., N / 8] that holds four-bit ones. The 950 also takes float8.
      scale: [1] or [N], in float32 or, for integer codes, bfloat16. The 950 also takes one for each row of
        [..., M, N]: as [M] where that is not N, and as [1, ..., M, 1]. It takes [1, ..., 1, N] too.
      offset: of the same shape and type.
      dst_dtype: float16, which None means, or bfloat16.
      src_dtype: if given, the type of the codes, which for int32 is quint4x2.

    Returns:
      The values, [..., N].

    Raises:
      ValueError, TypeError: if the shapes or the types are not so.
      NotImplementedError: for uint8, which stands for hifloat8.

    >>> npu.ops.anti_quant(np.int8([1, 2]), [2.0], offset=[3.0]).tolist()
    [8.0, 10.0]
    """
    if x.dtype == np.uint8:
        raise NotImplementedError("x in uint8 stands for hifloat8, which is not modelled")
    check_type(x, "x", ("int8", "int32", *FLOAT8))
    is_packed = x.dtype == np.int32
    check_rank(x, "x", 1 if is_packed else 0)
    check_type(scale, "scale", ("float32", "bfloat16") if x.dtype.kind == "i" else ("float32",))
    if offset is not None:
        check_type(offset, "offset", (scale.dtype,))
        check_shape(offset, "offset", scale.shape)
    if src_dtype is not None:
        check_code_type(src_dtype, "for this x, src_dtype", (str(INT4 if is_packed else x.dtype),))
    if dst_dtype is None:
        dst_dtype = np.dtype(np.float16)
    check_code_type(dst_dtype, "dst_dtype", HALF_FLOATS)

    values = widened(unpack_int4(x) if is_packed else x)
    axis = _axis_of_scale(scale, values)
    if offset is not None:
        values = values + _along(axis, offset, values, "offset")
    return narrowed(values * _along(axis, scale, values, "scale"), dst_dtype)


def _axis_of_scale(scale: Array, values: Array) -> int:
    """`anti_quant` has no argument for the axis, and reads it from the shapes. The last axis wins a tie."""
    if values.ndim < 2 or scale.shape[-1:] == values.shape[-1:]:
        return -1
    is_per_row = scale.shape == values.shape[-2:-1] or scale.shape[-2:] == (values.shape[-2], 1)
    return -2 if is_per_row else -1


def _along(axis: int, factors: Array, x: Array, name: str) -> Array:
    """One value, or one for each place on an axis of `x`, as float32 with the rank of `x`."""
    ones = [1] * x.ndim
    if factors.shape == (1,):  # the card does not look at the axis then
        return widened(factors).reshape(ones)
    shape = list(ones)
    axis = as_axis(axis, x.ndim)
    shape[axis] = x.shape[axis]
    check_shape(factors, f"for axis {axis} of x, {name}", [shape[axis]], [1], shape, ones)
    return widened(factors).reshape(ones if factors.size == 1 else shape)
