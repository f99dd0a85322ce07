"""The 950's operators that make MX data (ops-nn, quant/dynamic_mx_quant and its variants).

`npu.quant.quantize_mx` has the arithmetic. These add the operators' arguments, and hand out bytes.
"""

from typing import NamedTuple, cast

import numpy as np

from jaxnpu._src.base.dtypes import bit_width, uninitialised
from jaxnpu._src.ops.arguments import Array, DType
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import FLOATS, HALF_FLOATS, check_choice, check_rank, check_type
from jaxnpu._src.ops.codes import check_code_type, refuse_unless_zero
from jaxnpu._src.ops.primitives import namespace
from jaxnpu._src.ops.quantisers.group_index import checked_ends, group_of_each_row
from jaxnpu._src.ops.stored import InArray
from jaxnpu._src.quant.int4 import pack_int4
from jaxnpu._src.quant.mx import MX_ELEMENTS, Rounding, quantize_mx

_BLOCK = 32
_PAIR = 2 * _BLOCK  # the rows whose two scales lie side by side


class _Options(NamedTuple):
    """What all three operators are told about the values that they are to make."""

    dst_type: np.dtype
    round_mode: str
    scale_alg: int


@operator
def dynamic_mx_quant(
    input: Array,
    *,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: DType = 296,
    block_size: int = 32,
    scale_alg: int | None = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
) -> tuple[Array, Array]:
    """Small floats, each block of which shares a power of two, as from `npu.quant.quantize_mx`.

    Each value is divided by its block's scale exactly, and rounded once. Values saturate. A block with a NaN
    or an infinity gets zeros, and the scale 255.

    Args:
      input: float16, bfloat16 or float32 values, with 1 to 7 axes.
      axis: the axis to cut into blocks. The last block may be short.
      round_mode: "rint" (ties to even); for float4 also "round" (ties away from zero) and "floor".
      dst_type: float4_e2m1fn, whose number is 296, or a float8 type.
      block_size: a multiple of 32 up to 1024; for float32, 32.
      scale_alg: 0 or None rounds the scale down. For float8, 1 rounds it up where a value would saturate.
      dst_type_max, max_low_bound: 0.

    Returns:
      (values, scales). The values are shaped as `input`, but float4 is packed two to a uint8 along the last
      axis, whatever `axis` is. The scales are float8_e8m0fnu's codes as uint8, in pairs: B blocks give size
      ceil(B / 2) on `axis`, and a new last axis of 2.

    Raises:
      ValueError, TypeError: if the shape, the options or the types are not so.
      NotImplementedError: for float4_e1m2, `scale_alg=2`, and a `dst_type_max` or `max_low_bound` but 0.

    >>> values, scales = npu.ops.dynamic_mx_quant(np.float16([8, -96]))
    >>> hex(values[0]), scales.tolist()
    ('0xf1', [[131, 0]])
    """
    check_type(input, "input", FLOATS)
    check_rank(input, "input", 1, 7)
    refuse_unless_zero(dst_type_max=dst_type_max, max_low_bound=max_low_bound)
    options = _Options(dst_type, round_mode, scale_alg or 0)
    _check_options(options, input, "input")
    return _quantised(input, options, axis, block_size)


@operator
def dynamic_mx_quant_with_dual_axis(
    input: Array,
    *,
    round_mode: str = "rint",
    dst_type: DType = 296,
    scale_alg: int = 0,
    dst_type_max: float | None = 0.0,
) -> tuple[Array, Array, Array, Array]:
    """`dynamic_mx_quant` in blocks of 32 along the last axis, and again along the one before it.

    Args:
      input: [..., M, N], in float16 or bfloat16, with up to 7 axes.
      round_mode, dst_type, scale_alg: as for `dynamic_mx_quant`.
      dst_type_max: 0 or None.

    Returns:
      (values, scales [..., M, ceil(N / 64), 2], values, scales [..., ceil(M / 64), N, 2]). Both arrays of
      float4 values are packed along the last axis.

    Raises:
      ValueError, TypeError: if the shape, the options or the types are not so.
      NotImplementedError: for float4_e1m2, `scale_alg=2` and `dst_type_max`.

    >>> [each.shape for each in npu.ops.dynamic_mx_quant_with_dual_axis(np.ones((3, 128), np.float16))]
    [(3, 64), (3, 2, 2), (3, 64), (1, 128, 2)]
    """
    check_type(input, "input", HALF_FLOATS)
    check_rank(input, "input", 2, 7)
    refuse_unless_zero(dst_type_max=dst_type_max)
    options = _Options(dst_type, round_mode, scale_alg)
    _check_options(options, input, "input")
    return *_quantised(input, options, axis=-1), *_quantised(input, options, axis=-2)


@operator
def grouped_dynamic_mx_quant(
    x: Array,
    group_index: Array,
    *,
    round_mode: str = "rint",
    dst_type: DType = 23,
    blocksize: int = 32,
    scale_alg: int | None = 0,
    dst_type_max: float | None = 0.0,
) -> tuple[Array, Array]:
    """`dynamic_mx_quant` along the first axis, whose blocks begin anew with each group of rows.

    Args:
      x: [M, N], in float16 or bfloat16.
      group_index: [G] cumulative ends of the groups, the last of which is M. Groups may be empty.
      round_mode, scale_alg: as for `dynamic_mx_quant`, but `scale_alg` must not be None.
      dst_type: float8_e5m2, whose number is 23, float8_e4m3fn or float4_e2m1fn.
      blocksize: 32.
      dst_type_max: 0 or None.

    Returns:
      (values, scales). The values are as from `dynamic_mx_quant`. The scales are uint8 [M // 64 + G, N, 2].
      Those of group g begin at row `start // 64 + g`, and rows that no group needs are left unwritten.

    Raises:
      ValueError, TypeError: if the shapes, the ends, the options or the types are not so.
      NotImplementedError: for float4_e1m2, `scale_alg=2` and `dst_type_max`.

    >>> _, scales = npu.ops.grouped_dynamic_mx_quant(np.float16([[1], [2], [8]]), [2, 2, 3])
    >>> scales.tolist()
    [[[113, 0]], [[255, 255]], [[115, 0]]]
    """
    check_type(x, "x", HALF_FLOATS)
    check_rank(x, "x", 2, 2)
    check_choice(blocksize, "blocksize", (_BLOCK,))
    refuse_unless_zero(dst_type_max=dst_type_max)
    if scale_alg is None:
        raise ValueError("scale_alg must be a number here, such as 0; got None")
    options = _Options(dst_type, round_mode, scale_alg)
    _check_options(options, x, "x")
    rows, columns = x.shape
    ends = checked_ends(group_index, x, rows)

    # Each group is padded with zeros to whole pairs of blocks, so that one call quantises them all.
    xp = namespace(x)
    places = _places_of_rows(ends, rows)
    scale_rows = rows // _PAIR + len(ends)
    most_pairs = min(scale_rows, rows)  # a pair that is needed holds at least one row
    zeros = xp.zeros((most_pairs * _PAIR, columns), x.dtype)
    values, pairs = _quantised(InArray(zeros).put((places.padded,), x), options, axis=0)

    # The rows of a pair all write the same scales.
    unwritten = xp.full((scale_rows, columns, 2), uninitialised(pairs.dtype))
    scales = InArray(unwritten).put((places.scales,), pairs[places.padded // _PAIR])
    return values[places.padded], scales


class _Places(NamedTuple):
    """Two indices for each row of grouped data, each [M].

    Attributes:
      padded: its row once every group is padded to a multiple of 64 rows.
      scales: the row of the operator's scales that holds its block's.
    """

    padded: Array
    scales: Array


def _places_of_rows(ends: Array, rows: int) -> _Places:
    xp = namespace(ends)
    lengths = xp.diff(ends, prepend=0)
    starts = ends - lengths
    padded_lengths = lengths + -lengths % _PAIR
    padded_starts = xp.cumsum(padded_lengths) - padded_lengths

    group = group_of_each_row(ends, rows)
    in_group = xp.arange(rows) - starts[group]
    first_scales = starts[group] // _PAIR + group
    return _Places(padded=padded_starts[group] + in_group, scales=first_scales + in_group // _PAIR)


def _check_options(options: _Options, x: Array, name: str) -> None:
    dtype = options.dst_type
    check_code_type(dtype, "dst_type", MX_ELEMENTS)
    element = MX_ELEMENTS[dtype.name]
    is_float4 = bit_width(dtype) == 4
    check_choice(options.round_mode, f"for {dtype}, round_mode", element.roundings)
    left_out = (2,) if is_float4 else ()
    check_choice(options.scale_alg, f"for {dtype}, scale_alg", element.scale_algs, left_out)
    if is_float4 and x.shape[-1] % 2:
        raise ValueError(
            f"a byte holds two float4 values, so the last size of {name} must be even; got {list(x.shape)}"
        )


def _quantised(x: Array, options: _Options, axis: int, block: int = _BLOCK) -> tuple[Array, Array]:
    """The values and the scales, with bytes for the types that PyTorch's side of the operator lacks."""
    rounding = cast(Rounding, options.round_mode)
    values, scales = quantize_mx(
        x, options.dst_type, axis=axis, block=block, rounding=rounding, scale_alg=options.scale_alg
    )
    if bit_width(options.dst_type) == 4:
        values = pack_int4(values, dtype="uint8")
    return values, scales.view(np.uint8)
