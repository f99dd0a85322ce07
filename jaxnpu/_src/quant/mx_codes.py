"""The arithmetic of MX data: the scale of a block, the code of an element, and the way back.

A scale is a power of two, and its code is biased as the exponent field of a float32 is. So to scale a value
is to subtract that code from its exponent field. What remains is to round its significand to a few bits.
Everything here works on the bits of float32 values (see `float32.py`), in int32 arrays of the library `xp`.

Take the block [-7, 100] in float4_e2m1fn, whose magnitudes are 0, 0.5, 1, 1.5, 2, 3, 4 and 6:

- The largest value is 1.5625 * 2^6, and the type's exponents end at 2. So the scale is 2^4, with code 131.
- 100 becomes 1.5625 * 2^2. From 4 on the type counts in steps of 2, so that is 3.125 steps, which round to 3.
  Each exponent above the least adds two codes, so the code is 2 * 2 + 3 = 7. It stands for 6.
- 7 becomes 1.75 * 2^-2. Below 2 the steps are 0.5, so that is 0.875 steps, which round to 1. The code is 1.

>>> element = MX_ELEMENTS["float4_e2m1fn"]
>>> bits = np.float32([-7, 100]).view(np.int32)
>>> scale = choose_scales(np, bits, element, axis=0, round_up=False)
>>> scale.tolist(), magnitude_codes(np, bits, scale, element, rounding="rint").tolist()
([131], [1, 7])
"""

from types import ModuleType
from typing import Literal, NamedTuple

import numpy as np

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.quant import float32

Rounding = Literal["rint", "round", "floor"]

NAN_SCALE = 255  # the code of the scale of a block with a NaN or an infinity

# Added to a float32's bits, this carries into the exponent if the significand is above 1.75. That is the
# significand of the largest value of both float8 types.
_CARRY_ABOVE_LARGEST = 0x1FFFFF
_SUBNORMAL_SHIFT = 149  # the bits of a subnormal float32, read as an integer, are 2^149 times its value
_MOST_DROPPED = 25  # a significand has 24 bits, so by then it is under half a step, and more changes nothing


class MxElement(NamedTuple):
    """A type that the elements of MX data can have.

    Attributes:
      fraction_bits: the width of its fraction.
      least_exponent, most_exponent: the range of exponents of its normal values.
      largest_code: the code of its largest finite value.
      roundings, scale_algs: the options that the operator offers for it.
    """

    fraction_bits: int
    least_exponent: int
    most_exponent: int
    largest_code: int
    roundings: tuple[Rounding, ...]
    scale_algs: tuple[int, ...]


MX_ELEMENTS = {
    "float8_e4m3fn": MxElement(
        fraction_bits=3,
        least_exponent=-6,
        most_exponent=8,
        largest_code=0x7E,
        roundings=("rint",),
        scale_algs=(0, 1),
    ),
    "float8_e5m2": MxElement(
        fraction_bits=2,
        least_exponent=-14,
        most_exponent=15,
        largest_code=0x7B,
        roundings=("rint",),
        scale_algs=(0, 1),
    ),
    "float4_e2m1fn": MxElement(
        fraction_bits=1,
        least_exponent=0,
        most_exponent=2,
        largest_code=0x7,
        roundings=("rint", "round", "floor"),
        scale_algs=(0,),
    ),
}


def choose_scales(
    xp: ModuleType, bits: AnyArray, element: MxElement, *, axis: int, round_up: bool
) -> AnyArray:
    """The code of the scale of each block, which lies along `axis`. That axis is kept, with size 1.

    The scale brings the block's largest value to the type's largest exponent. With `round_up` it is doubled
    where that value would saturate.
    """
    largest = (bits & float32.MAGNITUDE).max(axis=axis, keepdims=True)
    carry = _CARRY_ABOVE_LARGEST if round_up else 0
    # A NaN is lowered to an infinity, so that the carry cannot reach the sign.
    exponent_field = (xp.minimum(largest, float32.INFINITY) + carry) >> float32.FRACTION_BITS
    is_not_finite = largest >= float32.INFINITY
    return xp.where(is_not_finite, NAN_SCALE, xp.maximum(exponent_field - element.most_exponent, 0))


def magnitude_codes(
    xp: ModuleType, bits: AnyArray, scales: AnyArray, element: MxElement, *, rounding: Rounding
) -> AnyArray:
    """The code of each value over its scale, without the sign. `scales` broadcasts against `bits`."""
    magnitude = bits & float32.MAGNITUDE
    # Converting a subnormal's bits as an integer gives a normal float with the same significand.
    is_subnormal = magnitude < float32.LEAST_NORMAL
    normal = xp.where(is_subnormal, magnitude.astype(np.float32).view(np.int32), magnitude)
    exponent = (normal >> float32.FRACTION_BITS) - scales  # the two biases cancel
    exponent = exponent - _SUBNORMAL_SHIFT * is_subnormal.astype(np.int32)
    significand = xp.where(magnitude == 0, 0, (normal & float32.FRACTION) | float32.LEADING_ONE)

    # Below the type's least exponent its steps get no finer, so more bits of the significand are dropped.
    kept_exponent = xp.maximum(exponent, element.least_exponent)
    dropped = float32.FRACTION_BITS - element.fraction_bits + kept_exponent - exponent
    dropped = xp.minimum(dropped, _MOST_DROPPED)

    # The shift rounds down, so what is added before it decides the rounding.
    half_step = xp.left_shift(np.int32(1), dropped - 1)
    if rounding == "rint":  # a tie goes up only from an odd count of steps
        nudge = half_step - 1 + ((significand >> dropped) & 1)
    elif rounding == "round":
        nudge = half_step
    else:  # the floor of a negative value has the larger magnitude
        nudge = (2 * half_step - 1) & (bits >> 31)
    steps = (significand + nudge) >> dropped

    # `steps` includes the leading one. Added and not or-ed, it may carry into the next exponent.
    codes = ((kept_exponent - element.least_exponent) << element.fraction_bits) + steps
    return xp.minimum(codes, element.largest_code)


def times_scales(xp: ModuleType, bits: AnyArray, scales: AnyArray) -> AnyArray:
    """The bits of each value times its scale. No element of MX data is a subnormal as a float32."""
    magnitude = bits & float32.MAGNITUDE
    exponent_field = (magnitude >> float32.FRACTION_BITS) + scales - float32.EXPONENT_BIAS
    fraction = magnitude & float32.FRACTION

    # This shift loses no bit: the least value times the least scale is 2^-143.
    as_subnormal = (fraction | float32.LEADING_ONE) >> xp.clip(1 - exponent_field, 0, 31)
    is_normal = exponent_field > 0
    overflows = exponent_field > float32.LARGEST_EXPONENT_FIELD
    as_normal = xp.where(overflows, float32.INFINITY, exponent_field << float32.FRACTION_BITS | fraction)
    scaled = xp.where(is_normal, as_normal, as_subnormal)

    ignores_scale = (magnitude == 0) | (magnitude >= float32.INFINITY)
    sign = bits & ~float32.MAGNITUDE
    signed = xp.where(ignores_scale, bits, scaled | sign)
    return xp.where(scales == NAN_SCALE, float32.NAN, signed)
