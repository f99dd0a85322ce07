"""Quantises with scales taken from the data (ops-nn, quant/dynamic_quant and quant/dynamic_block_quant).

The 910B multiplies the values by a factor, and the 950 divides them by the scale. That moves a few ties, so
each kernel's steps are kept in its own order.
"""

import math

import numpy as np

from jaxnpu._src.base.shapes import Shape, ceil_div
from jaxnpu._src.ops.arguments import Array, DType
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import FLOATS, HALF_FLOATS, check_choice, check_rank, check_shape, check_type
from jaxnpu._src.ops.codes import (
    FLOAT8,
    INT4,
    INT8,
    check_code_type,
    check_fills_words,
    range_of,
    refuse_unless_zero,
    to_codes,
)
from jaxnpu._src.ops.maxima import largest_magnitude
from jaxnpu._src.ops.primitives import divided, namespace, spread, widened
from jaxnpu._src.ops.quantisers.group_index import checked_ends, group_of_each_row
from jaxnpu._src.placement.chips import CHIPS, DEFAULT_CHIP, ChipLike, parse_chip

_MODELLED_CHIPS = ("910B", "910_93", "950")
_ONE = np.float32(1)
# The longest rows that the 910B's usual kernel holds in its 192 KB (op_host/dynamic_quant_tiling.cpp).
_LONGEST_ROW = 16320
_LONGEST_SMOOTHED_ROW = 12800


@operator
def dynamic_quant(
    input: Array,
    *,
    smooth_scales: Array | None = None,
    group_index: Array | None = None,
    dst_type: DType | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
    chip: ChipLike = DEFAULT_CHIP,
) -> tuple[Array, Array]:
    """Codes with a scale for each row, such that the row's largest magnitude `max` gets the largest code.

    With `limit` for that code, the scale is `max * (1 / limit)`. The 910B and 910_93 round
    `x * (limit / max)`, and the 950 rounds `x / scale`, with ties to even. All steps are in float32. A row of
    zeros has scale 0 and zero codes.

    For groups, and for rows of over 16,320 values (12,800 with `smooth_scales`), the 910B and 910_93 return
    `1 / (limit / max)`, which can differ in its last place.

    Args:
      input: [..., M, N], in float16 or bfloat16.
      smooth_scales: [N], of the same type, by which the values are multiplied first. With `group_index` they
        are [G, N], and in the mode "perchannel" [M].
      group_index: [G] cumulative ends of the groups of rows, which count all axes but the last.
      dst_type: int8, which None means; quint4x2, packed as by `npu.pack_int4`; or on the 950 a float8 type.
      quant_mode: "pertoken". The 950 also has "pertensor", with one scale for everything, and "perchannel",
        with one for each column of each matrix.
      dst_type_max: 0. Other values are for hifloat8.
      chip: the chip to follow.

    Returns:
      (codes, scales). The codes are shaped as `input`, but packed ones are int32 [..., M, N / 8]. The scales
      are float32: [..., M], or by `quant_mode` [1] or [..., N].

    Raises:
      ValueError, TypeError: if the shapes, the ends or the types are not so, or the chip lacks the mode.
      NotImplementedError: for hifloat8, `dst_type_max`, and the chips before the 910B.

    >>> codes, scales = npu.ops.dynamic_quant(np.float16([[254, 3, -5], [0, 0, 0]]))
    >>> codes.tolist(), scales.tolist()
    ([[127, 2, -2], [0, 0, 0]], [2.0, 0.0])
    """
    name = parse_chip(chip).name
    check_choice(name, "chip", _MODELLED_CHIPS, left_out=list(CHIPS))
    is_950 = name == "950"
    dtype = INT8 if dst_type is None else dst_type
    check_type(input, "input", HALF_FLOATS)
    check_rank(input, "input", 2)
    refuse_unless_zero(dst_type_max=dst_type_max)
    if is_950:
        check_code_type(dtype, "dst_type", ("int8", "int4", *FLOAT8))
        check_choice(quant_mode, "quant_mode", ("pertoken", "pertensor", "perchannel"))
    else:
        check_code_type(dtype, "unless chip is the 950, dst_type", ("int8", "int4"))
        check_choice(quant_mode, "unless chip is the 950, quant_mode", ("pertoken",))
    if dtype == INT4:
        check_fills_words(input, "input")

    x = _smoothed(input, smooth_scales, group_index, is_per_channel=quant_mode == "perchannel")
    axes = {"pertoken": (-1,), "perchannel": (-2,), "pertensor": tuple(range(x.ndim))}[quant_mode]
    largest = largest_magnitude(x, axes)
    _, limit = range_of(dtype)
    scales = largest * (_ONE / limit)
    if is_950:
        scaled = divided(widened(x), scales)
    else:
        factors = divided(limit, largest)
        scaled = widened(x) * factors
        longest = _LONGEST_ROW if smooth_scales is None else _LONGEST_SMOOTHED_ROW
        if group_index is not None or x.shape[-1] > longest:
            scales = divided(_ONE, factors)
    scales = scales.reshape(1) if quant_mode == "pertensor" else scales.squeeze(axes)
    return to_codes(scaled, dtype), scales


def _smoothed(
    x: Array, smooth_scales: Array | None, group_index: Array | None, *, is_per_channel: bool
) -> Array:
    """`x` times its smoothing scales in float32, or as it came if it has none."""
    if group_index is not None and (smooth_scales is None or is_per_channel):
        raise ValueError("group_index needs smooth_scales [G, N], and a quant_mode other than 'perchannel'")
    if smooth_scales is None:
        return x
    check_type(smooth_scales, "smooth_scales", (x.dtype,))
    if is_per_channel:
        check_shape(smooth_scales, "smooth_scales", [x.shape[-2]])
        return widened(x) * spread(smooth_scales[:, None], x)
    if group_index is None:
        check_shape(smooth_scales, "smooth_scales", [x.shape[-1]])
        return widened(x) * spread(smooth_scales, x)

    rows = math.prod(x.shape[:-1])
    ends = checked_ends(group_index, x, rows)
    check_shape(smooth_scales, "smooth_scales", [len(ends), x.shape[-1]])
    of_each_row = smooth_scales[group_of_each_row(ends, rows)]
    return widened(x) * widened(of_each_row).reshape(x.shape)


@operator
def dynamic_block_quant(
    x: Array,
    *,
    min_scale: float = 0.0,
    round_mode: str = "rint",
    dst_type: DType = 1,
    row_block_size: int = 1,
    col_block_size: int = 128,
    dst_type_max: float = 0.0,
    chip: ChipLike = DEFAULT_CHIP,
) -> tuple[Array, Array]:
    """Codes with a scale for each block, such that the block's largest magnitude `max` gets the largest code.

    With `limit` for that code, the 950 takes `max / limit` as the scale and rounds `x / scale`. The 910B and
    910_93 return `max * (1 / limit)` and round `x * (1 / max * limit)`. All steps are in float32, and ties go
    to even. The formula in torch_npu's manual gives the reciprocal of the scale that the card returns.

    Args:
      x: [M, N] or [B, M, N], in float16 or bfloat16, or on the 950 in float32.
      min_scale: 0, or the least value of that reciprocal. So the scale is at most `1 / min_scale`.
      round_mode: "rint".
      dst_type: int8, whose number is 1, or on the 950 a float8 type.
      row_block_size: 1, or on the 950 also 64, 128, 256 or 512. The last block may be short.
      col_block_size: 128, or on the 950 also 64, 192 or 256. The last block may be short.
      dst_type_max: 0. Other values are for hifloat8.
      chip: the chip to follow: the 910B, 910_93 or 950.

    Returns:
      (codes shaped as `x`, float32 scales [..., ceil(M / row_block_size), ceil(N / col_block_size)]).

    Raises:
      ValueError, TypeError: if the shapes, the options or the types are not so.
      NotImplementedError: for hifloat8 and `dst_type_max`.

    >>> codes, scales = npu.ops.dynamic_block_quant(np.float16([[254] * 128 + [127, 3]]))
    >>> codes[0, -3:].tolist(), scales.tolist()
    ([127, 127, 3], [[2.0, 1.0]])
    """
    name = parse_chip(chip).name
    check_choice(name, "chip", _MODELLED_CHIPS)
    is_950 = name == "950"
    _check_blocks(x, dst_type, row_block_size, col_block_size, is_950=is_950)
    check_choice(round_mode, "round_mode", ("rint",))
    refuse_unless_zero(dst_type_max=dst_type_max)
    if min_scale < 0:
        raise ValueError(f"min_scale must be 0 or more, got {min_scale}")

    xp = namespace(x)
    blocks = _in_blocks(x, row_block_size, col_block_size)
    largest = largest_magnitude(blocks, (-3, -1))
    _, limit = range_of(dst_type)
    least_factor = np.float32(min_scale)
    greatest_scale = _ONE / abs(least_factor)
    if is_950:
        scales = divided(largest, limit)
        scales = xp.where(xp.isfinite(scales), xp.minimum(scales, greatest_scale), scales)
        scaled = divided(widened(blocks), scales)
    else:
        scales = xp.minimum(largest * (_ONE / limit), greatest_scale)
        factors = xp.maximum(divided(_ONE, largest) * limit, least_factor)
        scaled = widened(blocks) * factors
    return _out_of_blocks(to_codes(scaled, dst_type), x.shape), scales.squeeze((-3, -1))


def _check_blocks(x: Array, dtype: np.dtype, rows: int, columns: int, *, is_950: bool) -> None:
    check_rank(x, "x", 2, 3)
    if is_950:
        check_type(x, "x", FLOATS)
        check_code_type(dtype, "dst_type", ("int8", *FLOAT8))
        check_choice(rows, "row_block_size", (1, 64, 128, 256, 512))
        check_choice(columns, "col_block_size", (64, 128, 192, 256))
    else:
        check_type(x, "unless chip is the 950, x", HALF_FLOATS)
        check_code_type(dtype, "unless chip is the 950, dst_type", ("int8",))
        check_choice(rows, "unless chip is the 950, row_block_size", (1,))
        check_choice(columns, "unless chip is the 950, col_block_size", (128,))


def _in_blocks(x: Array, rows: int, columns: int) -> Array:
    """[..., M, N], padded with zeros, as [..., blocks down, rows, blocks across, columns]."""
    *batch, height, width = x.shape
    padding = [(0, 0)] * len(batch) + [(0, -height % rows), (0, -width % columns)]
    padded = namespace(x).pad(x, padding)
    return padded.reshape(*batch, ceil_div(height, rows), rows, ceil_div(width, columns), columns)


def _out_of_blocks(blocks: Array, shape: Shape) -> Array:
    """The inverse of `_in_blocks`, for an array that had `shape`."""
    *batch, down, rows, across, columns = blocks.shape
    padded = blocks.reshape(*batch, down * rows, across * columns)
    return padded[..., : shape[-2], : shape[-1]]
