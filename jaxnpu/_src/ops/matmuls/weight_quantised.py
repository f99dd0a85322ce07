"""The product of floats with a quantised weight (ops-nn, matmul/weight_quant_batch_matmul_v2)."""

import numpy as np

from jaxnpu._src.base.shapes import as_int, ceil_div
from jaxnpu._src.ops.arguments import Array, DType
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import (
    HALF_FLOATS,
    check_choice,
    check_rank,
    check_shape,
    check_type,
    refuse_left_out,
)
from jaxnpu._src.ops.codes import FLOAT8
from jaxnpu._src.ops.matmuls.operands import FLOAT4, Antiquant, Element, element_of, packed_axis, unpacked
from jaxnpu._src.ops.matmuls.scales import Scales, is_words, scaled
from jaxnpu._src.ops.matmuls.sums import product
from jaxnpu._src.placement.chips import DEFAULT_CHIP, ChipLike, parse_chip

_MOST_AXES = 6
_GROUP_STEP = 32  # of which the size of a group is a multiple


@operator
def weight_quant_batchmatmul(
    x: Array,
    weight: Array,
    antiquant_scale: Array,
    antiquant_offset: Array | None = None,
    quant_scale: Array | None = None,
    quant_offset: Array | None = None,
    bias: Array | None = None,
    antiquant_group_size: int = 0,
    inner_precise: int = 0,
    weight_dtype: DType | None = None,
    *,
    chip: ChipLike = DEFAULT_CHIP,
) -> Array:
    """`x @ ((weight + antiquant_offset) * antiquant_scale) + bias`.

    The weight is rounded to the type of `x` before the product. In float16, and on the 950, so is its sum
    with the offset. The product and the bias are summed in float32, and rounded once.

    Args:
      x: [..., M, K], in float16 or bfloat16.
      weight: [K, N], or [..., K, N] with the batch of `x`, in int8, int4 or a float8 type. int32 is packed
        int4, [K, N / 8] or [K / 8, N].
      antiquant_scale: in the type of `x`. [1] or [1, 1] for the whole weight, [N] or [1, N] for each column,
        or [ceil(K / antiquant_group_size), N].
      antiquant_offset: of the same shape and type, for integers. It is added, not subtracted.
      quant_scale, quant_offset: must be None.
      bias: [N] or [1, N]. It is float16 for float16, and float32 for bfloat16. The 950 takes bfloat16 too.
      antiquant_group_size: how many rows of the weight share a scale: a multiple of 32 below K, or else 0.
      inner_precise: 0 or 1. It lets the card choose a faster kernel, and changes nothing here.
      weight_dtype: the type that the weight's bytes hold.
      chip: the chip whose roundings to follow.

    Returns:
      [..., M, N], in the type of `x`.

    Raises:
      ValueError, TypeError: if the shapes, the types or the options are not so.
      NotImplementedError: for `quant_scale`, int64 scales, and weights in float4 or hifloat8.

    >>> x, weight = np.float16([[1, 2]]), np.int8([[10, 20], [30, 40]])
    >>> npu.ops.weight_quant_batchmatmul(x, weight, np.float16([0.5]), np.float16([-10])).tolist()
    [[20.0, 35.0]]
    """
    if quant_offset is not None and quant_scale is None:
        raise ValueError("quant_offset needs a quant_scale")
    refuse_left_out(quant_scale=quant_scale)
    if is_words(antiquant_scale):
        raise NotImplementedError(f"antiquant_scale in int64 words is not modelled; pass it in {x.dtype}")
    check_choice(inner_precise, "inner_precise", (0, 1))
    chip_name = parse_chip(chip).name
    check_type(x, "x", HALF_FLOATS)
    check_rank(x, "x", 2, _MOST_AXES)
    check_shape(weight, "weight", ["K", "N"], [*x.shape[:-2], "K", "N"])
    element = element_of(weight, "weight", weight_dtype)
    check_weight_type(element, has_offset=antiquant_offset is not None)

    codes = unpacked(weight, element, packed_axis(weight, "weight", element, x.shape[-1]))
    terms, columns = codes.shape[-2:]
    group_size = as_int(antiquant_group_size, "antiquant_group_size")
    check_type(antiquant_scale, "antiquant_scale", (x.dtype,))
    check_shape(antiquant_scale, "antiquant_scale", *_scale_shapes(terms, columns, group_size))
    if antiquant_offset is not None:
        check_type(antiquant_offset, "antiquant_offset", (x.dtype,))
        check_shape(antiquant_offset, "antiquant_offset", antiquant_scale.shape)
    if bias is not None:
        check_type(bias, f"for {x.dtype} on the {chip_name}, bias", bias_types(x.dtype, chip_name))
        check_shape(bias, "bias", [columns], [1, columns])

    values = Antiquant(x.dtype, chip_name, group_size).applied(codes, antiquant_scale, antiquant_offset)
    return scaled(product(x, values), Scales(bias=bias), x.dtype)


def check_weight_type(element: Element, *, has_offset: bool) -> None:
    """Refuses a weight that cannot be brought to a floating type by `antiquant_scale`."""
    if element.dtype in (FLOAT4, np.float32):
        raise NotImplementedError("a weight in float4, or in float32 that holds it, is not modelled")
    if element.dtype.name not in ("int8", "int4", *FLOAT8):
        raise TypeError(f"weight must be int8, int32 (packed int4) or float8, got {element.dtype}")
    if has_offset and element.dtype.name in FLOAT8:
        raise TypeError(f"antiquant_offset is only for a weight of integers, got {element.dtype}")


def bias_types(dtype: np.dtype, chip: str) -> tuple[str, ...]:
    """The types of bias that a chip adds to a product of floats of this type."""
    if dtype.name != "bfloat16":
        return (dtype.name,)
    return ("float32", "bfloat16") if chip == "950" else ("float32",)


def _scale_shapes(terms: int, columns: int, group_size: int) -> list[list[int]]:
    shapes = [[1], [1, 1], [columns], [1, columns]]
    if group_size == 0:
        return shapes
    if group_size not in range(_GROUP_STEP, terms, _GROUP_STEP):
        raise ValueError(
            f"antiquant_group_size must be 0, or a multiple of {_GROUP_STEP} below K = {terms}; "
            f"got {group_size}"
        )
    return [[ceil_div(terms, group_size), columns], *shapes]
