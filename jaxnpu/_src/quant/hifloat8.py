"""Ascend's own eight-bit float, which trades fraction bits for exponent bits away from 1.

NumPy, JAX and PyTorch have no such type, so its codes are held as uint8.
"""

import functools

import numpy as np

from jaxnpu._src.quant.libraries import ArrayT, float32_bits, taken

_NAN, _INFINITY = 0x80, 0x6F
# After the sign comes a prefix, which tells the widths of the exponent field and of the fraction.
_FIELDS = {"11": (4, 1), "10": (3, 2), "01": (2, 3), "001": (1, 3), "0001": (0, 3)}
_UNSEEN_BITS = 19  # of a float32. No tie between two codes has more than four fraction bits


def _magnitude(code: int) -> float:
    """Of seven bits. That of infinity's code is what it counts as in rounding."""
    bits = f"{code:07b}"
    if bits.startswith("0000"):
        return 2.0 ** (code - 23) if code else 0.0
    prefix = next(prefix for prefix in _FIELDS if bits.startswith(prefix))
    width, fraction_bits = _FIELDS[prefix]
    field = bits[len(prefix) : len(prefix) + width]
    exponent = int("1" + field[1:], 2) * (-1 if field[0] == "1" else 1) if width else 0
    return (1 + int(bits[-fraction_bits:], 2) / 2**fraction_bits) * 2.0**exponent


@functools.cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    """The code for the leading bits of each float32 magnitude, and the bits of each code's value."""
    magnitudes = np.array([_magnitude(code) for code in range(128)], np.float32)
    order = np.argsort(magnitudes)
    ties = ((magnitudes[order[:-1]] + magnitudes[order[1:]]) / 2).view(np.int32) >> _UNSEEN_BITS
    codes = order[np.searchsorted(ties, np.arange(1 << 31 - _UNSEEN_BITS), side="right")]
    magnitudes[_INFINITY] = np.inf
    values = np.concatenate([magnitudes, -magnitudes])
    values[_NAN] = np.nan
    return codes.astype(np.uint8), values.view(np.int32)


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
    (xp, give), (array,) = taken(x)
    bits = float32_bits(array, "x")
    magnitude = bits & 0x7FFFFFFF
    codes = xp.asarray(_tables()[0])[magnitude >> _UNSEEN_BITS]
    signed = xp.where((bits < 0) & (codes != 0), codes | 0x80, codes)
    return give(xp.where(magnitude > 0x7F800000, np.uint8(_NAN), signed))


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
    (xp, give), (array,) = taken(codes)
    if array.dtype.name not in ("uint8", "hifloat8"):
        raise TypeError(f"codes must be uint8, got {array.dtype}")
    return give(xp.asarray(_tables()[1])[array.view(np.uint8).astype(np.int32)].view(np.float32))
