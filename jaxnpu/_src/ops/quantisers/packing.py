"""Operators that put weights and scales into the words in which the products take them."""

import numpy as np

from jaxnpu._src.base.dtypes import parse_dtype
from jaxnpu._src.ops.arguments import Array
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import check_rank, check_shape, check_type
from jaxnpu._src.ops.codes import check_fills_words
from jaxnpu._src.ops.primitives import namespace
from jaxnpu._src.quant.int4 import pack_int4
from jaxnpu._src.quant.scale_words import pack_scale

_FLOAT4 = parse_dtype("float4_e2m1fn")
_ONE_FRACTION_BIT = np.uint32(0xFFC00000)  # of a float32, with its sign and its exponent


@operator
def trans_quant_param(scale: Array, offset: Array | None = None, round_mode: int | None = 0) -> Array:
    """Each scale and offset in one 64-bit word, as by `npu.quant.pack_scale`.

    The scale keeps ten fraction bits. The offset is rounded (ties to even), and clamped to -256 to 255.

    Args:
      scale: float32, [N] or [1, N]. Without an offset, the 950 also takes [G, N].
      offset: float32, [N] or [1, N], or one value for all. Beside a `scale` of shape [1], it sets N.
      round_mode: 0 or None cuts the scale's other bits off. 1 rounds them, with ties to even.

    Returns:
      int64 words, with the axes of `scale`.

    Raises:
      ValueError: if the shapes are not so, an array is empty, or `round_mode` is another number.
      TypeError: for another type, or for JAX's arrays while its x64 mode is off.

    >>> [hex(word) for word in npu.ops.trans_quant_param([1.0], [0.0, -1.0])]
    ['0x40003f800000', '0x7fe03f800000']
    """
    check_type(scale, "scale", ("float32",))
    check_rank(scale, "scale", 1, 2)
    _check_not_empty(scale, "scale")
    if offset is not None:
        check_type(offset, "offset", ("float32",))
        check_shape(scale, "with an offset, scale", ["N"], [1, "N"])
        count = "N" if scale.shape == (1,) else scale.size
        check_shape(offset, "offset", [count], [1, count], [1], [1, 1])
        _check_not_empty(offset, "offset")
        offset = offset.reshape(-1)
    return pack_scale(scale, offset, round_mode=round_mode or 0)


@operator
def convert_weight_to_int4pack(weight: Array, inner_k_tiles: int = 0) -> Array:
    """Each eight neighbours of the last axis in one word, the first in the lowest bits.

    The result is a plain array. `npu.pack_int4` gives the same words, and keeps a tensor's tiles.

    Args:
      weight: [K, N], where N is a multiple of 8; int32 values from -8 to 7. The 950 also takes [G, K, N], and
        float32 that holds float4_e2m1fn's values. It cuts any other float32 to one fraction bit, and takes
        zero if that is still no such value.
      inner_k_tiles: reserved. The card does not read it either.

    Returns:
      Words [..., N / 8], in the type of `weight`. float32 only carries their bits.

    Raises:
      ValueError: if the shape is not so, the weight is empty, or an int32 does not fit four bits.
      TypeError: for another type.

    >>> hex(npu.ops.convert_weight_to_int4pack([[1, -2, 0, 0, 0, 0, 0, 7]])[0, 0])
    '0x700000e1'
    """
    check_type(weight, "weight", ("int32", "float32"))
    check_rank(weight, "weight", 2, 3)
    _check_not_empty(weight, "weight")
    check_fills_words(weight, "weight")
    if weight.dtype == np.int32:
        return pack_int4(weight)
    return pack_int4(_as_float4(weight)).view(np.float32)


def _as_float4(weight: Array) -> Array:
    """The float4 value that op-plugin finds by the leading bits of each float32, or zero."""
    leading = weight.view(np.uint32) & _ONE_FRACTION_BIT
    nearest = leading.view(np.float32).astype(_FLOAT4).astype(np.float32)
    is_exact = nearest.view(np.uint32) == leading
    return namespace(weight).where(is_exact, nearest, np.float32(0)).astype(_FLOAT4)


def _check_not_empty(x: Array, name: str) -> None:
    if x.size == 0:
        raise ValueError(f"{name} must hold at least one value, got shape {list(x.shape)}")
