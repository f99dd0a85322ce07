"""Ascend's own eight-bit float, which trades fraction bits for exponent bits away from 1.

NumPy, JAX and PyTorch have no such type, so its codes are held as uint8.

After the sign comes a prefix, which says how the other bits are shared. The exponent field holds the
exponent's sign, and then its magnitude without the leading one:

    prefix  exponent field  fraction  exponents
    0001    none            3 bits    0
    001     1 bit           3 bits    1, or -1
    01      2 bits          3 bits    2 and 3, or their negatives
    10      3 bits          2 bits    4 to 7, or their negatives
    11      4 bits          1 bit     8 to 15, or their negatives
    0000    the other three bits, m, stand for 2^(m - 23), or for zero if they are 0

For example, 0 10 110 01 has the exponent -0b110 and the significand 0b1.01:

>>> from_hifloat8(np.uint8(0b0_10_110_01)).item() == 1.25 * 2**-6
True

The codes are not in the order of their values, so both conversions look their result up in a table.
"""

import functools
from typing import NamedTuple

import numpy as np

from jaxnpu._src.quant import float32
from jaxnpu._src.quant.libraries import ArrayT, taken

_SIGN = 0x80
_NAN = 0x80  # in the place of -0
_INFINITY = 0x6F  # in the place of the largest value, 1.5 * 2^15
_TINY_BIAS = 23  # of the codes that begin with 0000

# No tie between two codes has more than four fraction bits. So these last bits of a float32 cannot change
# its code, and the other 12 bits of its magnitude index a table.
_IGNORED_BITS = float32.FRACTION_BITS - 4

_EXPONENT_BITS = {"0001": 0, "001": 1, "01": 2, "10": 3, "11": 4}  # by prefix


class _Tables(NamedTuple):
    """Both conversions, worked out for every input.

    Attributes:
      codes: the nearest code, by the leading bits of a float32's magnitude. It is uint8 [4096].
      values: the bits of a float32, by code. It is int32 [256].
    """

    codes: np.ndarray
    values: np.ndarray


def _magnitude(code: int) -> float:
    """Decodes the seven bits after the sign. Infinity's code gives what it counts as in rounding."""
    bits = f"{code:07b}"
    if bits.startswith("0000"):
        return 2.0 ** (code - _TINY_BIAS) if code else 0.0
    prefix = next(prefix for prefix in _EXPONENT_BITS if bits.startswith(prefix))
    fraction_start = len(prefix) + _EXPONENT_BITS[prefix]
    fraction = bits[fraction_start:]
    significand = 1 + int(fraction, 2) / 2 ** len(fraction)
    return significand * 2.0 ** _exponent(bits[len(prefix) : fraction_start])


def _exponent(field: str) -> int:
    if not field:
        return 0
    magnitude = int("1" + field[1:], 2)
    return -magnitude if field[0] == "1" else magnitude


@functools.cache
def _tables() -> _Tables:
    magnitudes = np.array([_magnitude(code) for code in range(128)], np.float32)
    codes_by_value = np.argsort(magnitudes)
    ascending = magnitudes[codes_by_value]
    ties = (ascending[:-1] + ascending[1:]) / 2
    leading_bits = np.arange((float32.MAGNITUDE >> _IGNORED_BITS) + 1)
    # A value that is on a tie counts as past it, and so goes away from zero.
    ties_passed = np.searchsorted(ties.view(np.int32) >> _IGNORED_BITS, leading_bits, side="right")
    codes = codes_by_value[ties_passed]

    magnitudes[_INFINITY] = np.inf
    values = np.concatenate([magnitudes, -magnitudes])
    values[_NAN] = np.nan
    return _Tables(codes.astype(np.uint8), values.view(np.int32))


def to_hifloat8(x: ArrayT) -> ArrayT:
    """The nearest hifloat8 codes, with ties away from zero.

    From 40960 on a value is infinite, so clamp to 32768 first if it should saturate. There is no -0.

    Args:
      x: float16, bfloat16 or float32 values, in an array of any library.

    Returns:
      The codes, as uint8.

    Raises:
      TypeError: for another type.

    >>> npu.quant.to_hifloat8(np.float32([1, -1.0625, 32768, 40960])).tolist()
    [8, 137, 110, 111]
    """
    library, (array,) = taken(x)
    xp = library.xp
    bits = float32.bits_of(array, "x")
    magnitude = bits & float32.MAGNITUDE
    codes = xp.asarray(_tables().codes)[magnitude >> _IGNORED_BITS]
    is_negative = (bits < 0) & (codes != 0)  # a zero with a sign would be the NaN
    codes = xp.where(is_negative, codes | _SIGN, codes)
    is_nan = magnitude > float32.INFINITY
    return library.give_back(xp.where(is_nan, np.uint8(_NAN), codes))


def from_hifloat8(codes: ArrayT) -> ArrayT:
    """The values of hifloat8 codes.

    Args:
      codes: uint8 in an array of any library, or the `hifloat8` of the package en_dtypes.

    Returns:
      float32 values.

    Raises:
      TypeError: for another type.

    >>> npu.quant.from_hifloat8(np.uint8([8, 137, 1, 128])).tolist()
    [1.0, -1.125, 2.384185791015625e-07, nan]
    """
    library, (array,) = taken(codes)
    if array.dtype.name not in ("uint8", "hifloat8"):
        raise TypeError(f"codes must be uint8, got {array.dtype}")
    table = library.xp.asarray(_tables().values)
    bits = table[array.view(np.uint8).astype(np.int32)]
    return library.give_back(bits.view(np.float32))
