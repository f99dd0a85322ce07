"""The product of two quantised operands (ops-nn, matmul/quant_batch_matmul_v3)."""

from collections.abc import Sequence

import numpy as np

from jaxnpu._src.base.caller import warn
from jaxnpu._src.base.shapes import Shape, as_ints
from jaxnpu._src.ops.arguments import Array, DType, Weight
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import (
    FLOATS,
    HALF_FLOATS,
    check_rank,
    check_shape,
    check_type,
    known,
    refuse_left_out,
)
from jaxnpu._src.ops.codes import FLOAT8, INT8
from jaxnpu._src.ops.matmuls.operands import (
    E8M0,
    MX_BLOCK,
    Element,
    as_declared,
    element_of,
    from_mx,
    mx_scale_shape,
    packed_axis,
    unpacked,
)
from jaxnpu._src.ops.matmuls.scales import (
    WORDS,
    Scales,
    Types,
    check_types,
    cut,
    from_words,
    is_words,
    scaled,
    whole_offset,
)
from jaxnpu._src.ops.matmuls.sums import batch_shape, product
from jaxnpu._src.placement.chips import DEFAULT_CHIP, ChipLike, parse_chip

_MOST_AXES = 6
_MX_GROUP_SIZES = (1, 1, MX_BLOCK)

# The types of any chip, from matmul/quant_batch_matmul_v4/docs/aclnnQuantMatmulV5.md. Where that has only
# words, torch_npu takes float32 too, and packs it.
_TO_BFLOAT16 = Types(("bfloat16",), ("float32", "bfloat16"), ("int32", "bfloat16", "float32"))
_INTEGERS_PER_TOKEN = (_TO_BFLOAT16, Types(("float16",), ("float32",), ("int32", "float16", "float32")))
_MX = Types(FLOATS, (E8M0.name,), ("float32",))
_WITHOUT_TOKEN_SCALES = {
    "int8": (
        Types(("int8", *HALF_FLOATS), WORDS, ("int32",)),
        Types(("int8", "float16"), ("float32",), ("int32",)),
        _TO_BFLOAT16,
        Types(("int32",), ("float32", "bfloat16"), ("int32",)),
    ),
    "int4": (Types(("float16",), (*WORDS, "float32"), ("int32",)),),
    "float8": (Types(FLOATS, (*WORDS, "float32"), ("float32",)),),
}
_WITH_TOKEN_SCALES = {
    "int8": _INTEGERS_PER_TOKEN,
    "int4": _INTEGERS_PER_TOKEN,
    "float8": (Types(FLOATS, ("float32",), ("float32",)), _MX),
    "float4": (_MX,),
}
_FAMILIES = {"int8": "int8", "int4": "int4", "float4_e2m1fn": "float4"} | dict.fromkeys(FLOAT8, "float8")


@operator
def quant_matmul(
    x1: Array,
    x2: Weight,
    scale: Array,
    *,
    offset: Array | None = None,
    pertoken_scale: Array | None = None,
    bias: Array | None = None,
    output_dtype: DType | None = None,
    x1_dtype: DType | None = None,
    x2_dtype: DType | None = None,
    pertoken_scale_dtype: DType | None = None,
    scale_dtype: DType | None = None,
    group_sizes: Sequence[int] | None = None,
    y_scale: Array | None = None,
    chip: ChipLike = DEFAULT_CHIP,
) -> Array:
    """`(x1 @ x2 + int32 bias) * scale * pertoken_scale + floating bias`, which by default is int8.

    Integers are summed exactly in int32, and floats in float32. The rest is float32, and is rounded once. An
    int8 result is rounded, limited to nine bits, given its offset, and then saturated. An int32 result
    ignores `scale`. Without `pertoken_scale`, float8 operands get their bias before the scale.

    A float32 scale is cut to ten fraction bits, as by `trans_quant_param`, when there is no
    `pertoken_scale`. The exception is a bfloat16 result of integers, though the 950 cuts a single scale even
    there, unless the bias is floating. For float8 with two single scales and no bias, their product is cut.

    With float8_e8m0fnu scales the operands are MX data, and it multiplies what `dequantize_mx` gives.
    float8, float4 and MX exist only on the 950, and are taken whatever `chip` is.

    Args:
      x1: [..., M, K] with up to 6 axes, in int8, int4, a float8 type or float4_e2m1fn. int32 is packed int4,
        [..., M, K / 8]. Packed float4 is [..., M, K / 2] or [..., M / 2, K].
      x2: [..., K, N], of the same type, or of the other float8 type. If it is packed, either axis may be.
      scale: [N] or [1], in float32, in bfloat16 for a result in bfloat16 or int32, or as int64 words from
        `trans_quant_param`. Words may be NumPy's beside JAX's operands. For MX, [..., ceil(K / 64), N, 2].
      offset: float32 [N] or [1], for an int8 result. It is rounded to whole numbers. Words hold their own
        offset, and the card reads only that: another one here draws a warning.
      pertoken_scale: float32 [M], or for float8 also [1]. For MX, [..., M, ceil(K / 64), 2].
      bias: [N]; or [1, N] for a result with two axes, or [B, 1, N] for one with three. For integers it is
        int32; or float32 or the result's type, if that is bfloat16 or there is a `pertoken_scale`. For
        floats it is float32.
      output_dtype: int8, int32, float16 or bfloat16 for int8, and only the last two for int4 or with
        `pertoken_scale`. float16, bfloat16 or float32 for floats.
      x1_dtype, x2_dtype: the type that an operand's bytes hold, such as float4_e2m1fn_x2 for uint8.
      pertoken_scale_dtype, scale_dtype: float8_e8m0fnu, for MX scales that are given as bytes.
      group_sizes: [1, 1, 32] for MX. A zero stands for the size that the shapes imply.
      y_scale: must be None.
      chip: the chip whose roundings to follow.

    Returns:
      [..., M, N].

    Raises:
      ValueError, TypeError: if the shapes or the types are not so.
      NotImplementedError: for scales of other groups or blocks, 8-bit by 4-bit operands, and hifloat8.

    >>> x1, x2, scale = np.int8([[100, 100]]), np.int8([[10, 1], [20, 2]]), np.float32([0.1])
    >>> npu.ops.quant_matmul(x1, x2, scale).tolist()
    [[127, 30]]
    >>> npu.ops.quant_matmul(x1, x2, scale, output_dtype="float16").tolist()
    [[300.0, 30.0]]
    """
    refuse_left_out(y_scale=y_scale)
    check_rank(x1, "x1", 2, _MOST_AXES)
    check_rank(x2, "x2", 2, _MOST_AXES)
    left_element = element_of(x1, "x1", x1_dtype)
    right_element = element_of(x2, "x2", x2_dtype)
    family = _family(left_element, right_element)
    result = INT8 if output_dtype is None else output_dtype
    scale = as_declared(scale, "scale", scale_dtype)
    if pertoken_scale is not None:
        pertoken_scale = as_declared(pertoken_scale, "pertoken_scale", pertoken_scale_dtype)
    is_mx = scale.dtype == E8M0
    _check_groups(group_sizes, scale, pertoken_scale, is_mx=is_mx)
    _check_types(family, result, scale, pertoken_scale, bias)

    left = unpacked(x1, left_element, _packed_axis_of_x1(x1, pertoken_scale if is_mx else None))
    right = unpacked(x2, right_element, packed_axis(x2, "x2", right_element, left.shape[-1]))
    shape = (*batch_shape(x1, x2, "x1 and x2"), left.shape[-2], right.shape[-1])
    _check_bias_and_offset(bias, offset, shape, result)

    if is_mx:
        left = _from_mx(left, pertoken_scale, "pertoken_scale", axis=-1)
        right = _from_mx(right, scale, "scale", axis=-2)
        return scaled(product(left, right), Scales(bias=bias), result)

    check_shape(scale, "scale", shape[-1:], [1])
    is_float8 = family == "float8"
    if pertoken_scale is not None:
        scales = _scales_per_token(scale, pertoken_scale, bias, shape[-2], is_float8=is_float8)
    else:
        # torch_npu packs the scale into words, unless it calls CANN's older interface for bfloat16.
        is_packed = is_float8 or x1_dtype is not None or result.name != "bfloat16"
        # The 950 scales inside the cube unit where it can, and that reads the same bits.
        has_floating_bias = bias is not None and bias.dtype != np.int32
        is_in_cube = parse_chip(chip).name == "950" and scale.size == 1 and not has_floating_bias
        scales = _scales_per_column(scale, offset, is_cut=is_packed or is_in_cube)
        scales = scales._replace(early_bias=bias) if is_float8 else scales.with_bias(bias)
    return scaled(product(left, right), scales, result)


def _family(left: Element, right: Element) -> str:
    """The key of the tables of types."""
    for name, element in (("x1", left), ("x2", right)):
        if name == "x2" and element.dtype == np.float32 and left.dtype.name in FLOAT8:
            raise NotImplementedError("x1 in float8 by x2 in float32, which holds float4, is not modelled")
        if element.dtype.name not in _FAMILIES:
            raise TypeError(
                f"{name} must be int8, int32 (packed int4), float8 or float4, got {element.dtype}; "
                f"{name}_dtype says what plain bytes hold"
            )
    families = (_FAMILIES[left.dtype.name], _FAMILIES[right.dtype.name])
    if families in (("int8", "int4"), ("float8", "float4")):
        raise NotImplementedError(f"x1 in {left.dtype} by x2 in {right.dtype} is not modelled")
    if families[0] != families[1]:
        raise TypeError(f"x2 must hold {families[0]} values, as x1 does; got {right.dtype}")
    return families[0]


def _check_groups(
    group_sizes: Sequence[int] | None, scale: Array, pertoken_scale: Array | None, *, is_mx: bool
) -> None:
    """Refuses scales for parts of K, other than MX's."""
    sizes = () if group_sizes is None else as_ints(group_sizes, "group_sizes")
    if len(sizes) not in (0, 3) or any(size < 0 for size in sizes):
        raise ValueError(f"group_sizes must be three sizes, for M, N and K; got {list(sizes)}")
    if is_mx:
        if any(size not in (0, wanted) for size, wanted in zip(sizes, _MX_GROUP_SIZES, strict=False)):
            raise ValueError(f"for MX scales, group_sizes must be {list(_MX_GROUP_SIZES)}, got {list(sizes)}")
        return
    are_matrices = pertoken_scale is not None and pertoken_scale.ndim > 1 and scale.ndim > 1
    if are_matrices and scale.dtype in (np.uint8, np.int8):
        raise TypeError(
            f"scale is {scale.dtype}; for MX, pass scale_dtype and pertoken_scale_dtype as {E8M0}"
        )
    if are_matrices or any(sizes):
        raise NotImplementedError("group_sizes, and scales for groups or blocks, are modelled only for MX")


def _check_types(
    family: str, result: np.dtype, scale: Array, pertoken_scale: Array | None, bias: Array | None
) -> None:
    if pertoken_scale is not None:
        check_types(_WITH_TOKEN_SCALES[family], f"{family} with pertoken_scale", result, scale, bias)
        check_type(pertoken_scale, "pertoken_scale", (E8M0.name if scale.dtype == E8M0 else "float32",))
    elif family == "float4" or scale.dtype == E8M0:
        raise TypeError(f"MX operands need both scale and pertoken_scale, in {E8M0}")
    else:
        check_types(_WITHOUT_TOKEN_SCALES[family], f"{family} without pertoken_scale", result, scale, bias)


def _check_bias_and_offset(bias: Array | None, offset: Array | None, shape: Shape, result: np.dtype) -> None:
    """`shape` is the result's."""
    columns = shape[-1]
    if bias is not None:
        with_batch = [[*shape[:-2], 1, columns]] if len(shape) <= 3 else []
        check_shape(bias, "bias", [columns], *with_batch)
    if offset is not None:
        if result != np.int8:
            raise TypeError(f"offset is only for an int8 result, but output_dtype is {result}")
        check_type(offset, "offset", ("float32",))
        check_shape(offset, "offset", [columns], [1])


def _packed_axis_of_x1(x1: Array, mx_scales: Array | None) -> int:
    """K, unless x1 has half as many rows as its MX scales. It is then the transpose of a packed matrix."""
    if mx_scales is None or mx_scales.ndim < 3:
        return -1
    return -2 if mx_scales.shape[-3] == 2 * x1.shape[-2] > 0 else -1


def _from_mx(values: Array, scales: Array, name: str, *, axis: int) -> Array:
    shape = mx_scale_shape(values.shape, axis)
    check_shape(scales, name, shape, shape[-3:])
    return from_mx(values, scales, axis)


def _scales_per_token(
    scale: Array, pertoken_scale: Array, bias: Array | None, rows: int, *, is_float8: bool
) -> Scales:
    check_shape(pertoken_scale, "pertoken_scale", [rows], [1 if is_float8 else rows])
    if is_float8 and scale.size == pertoken_scale.size == 1 and bias is None:
        return Scales(columns=cut(scale * pertoken_scale))
    return Scales(columns=scale, rows=pertoken_scale[:, None]).with_bias(bias)


def _scales_per_column(scale: Array, offset: Array | None, *, is_cut: bool) -> Scales:
    if is_words(scale):
        factors, offsets = from_words(scale)
        _warn_of_another_offset(offset, offsets)
        return Scales(columns=factors, offset=offsets)
    if is_cut and scale.dtype == np.float32:
        scale = cut(scale)
    return Scales(columns=scale, offset=None if offset is None else whole_offset(offset))


def _warn_of_another_offset(offset: Array | None, in_words: Array) -> None:
    given = None if offset is None else known(offset)
    held = known(in_words)
    if given is not None and held is not None and (whole_offset(given) != held).any():
        warn("an NPU ignores offset beside int64 scales, which hold another; pass it to trans_quant_param")
