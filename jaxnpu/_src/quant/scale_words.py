"""The 64-bit word in which the cube unit takes a scale and an offset.

Bits 13 to 31 are those of the float32 scale, bits 37 to 45 the offset, and bit 46 is set
(hicann/ops-nn, quant/trans_quant_param_v2).
"""

from types import ModuleType

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_traced
from jaxnpu._src.quant import float32
from jaxnpu._src.quant.libraries import ArrayT, taken

_DROPPED_BITS = 13  # of the scale's fraction
_SCALE_MASK = 0xFFFFE000
_OFFSET_AT = 37
_OFFSET_MASK = 0x1FF  # nine bits, in two's complement
_OFFSET_SIGN = 0x100
_ALWAYS_SET = 1 << 46


def pack_scale(scale: ArrayT | float, offset: ArrayT | float | None = None, *, round_mode: int = 0) -> ArrayT:
    """A scale and an offset in one word, as `npu_trans_quant_param` packs them.

    The scale keeps ten fraction bits. A golden must multiply by that, which `unpack_scale` gives.

    Args:
      scale: float32 values, or Python numbers.
      offset: the same, broadcast against `scale`. It is rounded (ties to even) and clamped to -256 to 255.
      round_mode: 0 cuts the scale's other bits off. 1 rounds (ties to even), and takes subnormals as zero.

    Returns:
      int64 words.

    Raises:
      ValueError: if the shapes do not broadcast, an offset is NaN, or `round_mode` is neither 0 nor 1.
      TypeError: for another type, or for JAX arrays while its x64 mode is off.

    >>> hex(npu.quant.pack_scale(1.0))
    '0x40003f800000'
    """
    if round_mode not in (0, 1):
        raise ValueError(f"round_mode must be 0 or 1, got {round_mode!r}")
    if offset is None:
        offset = 0.0
    library, (scales, offsets) = taken(_from_python(scale), _from_python(offset))
    xp = library.xp
    _check_64_bits(xp)
    for name, x in (("scale", scales), ("offset", offsets)):
        if x.dtype != np.float32:
            raise TypeError(f"{name} must be float32, got {x.dtype}; convert it first")
    try:
        np.broadcast_shapes(scales.shape, offsets.shape)
    except ValueError:
        raise ValueError(
            f"scale of shape {scales.shape} and offset of {offsets.shape} do not broadcast"
        ) from None
    if not is_traced(offsets) and np.isnan(np.asarray(offsets)).any():
        raise ValueError("offset holds a NaN, which has no code")

    bits = xp.asarray(scales.view(np.uint32)).astype(np.int64)
    if round_mode == 1:
        bits = _round_scales(xp, bits)
    whole_offsets = xp.clip(xp.rint(offsets), -256, 255).astype(np.int64)
    scale_field = (bits & _SCALE_MASK) | _ALWAYS_SET
    offset_field = (whole_offsets & _OFFSET_MASK) << _OFFSET_AT
    return library.give_back(xp.bitwise_or(*xp.broadcast_arrays(scale_field, offset_field)))


def _round_scales(xp: ModuleType, bits: AnyArray) -> AnyArray:
    """Changes the bits of float32 scales so that cutting off the last 13 rounds them, with ties to even."""
    exponent = bits & float32.EXPONENT
    # Just under half a step is added, so a tie goes up only if the last kept bit adds one more.
    almost_half = (1 << (_DROPPED_BITS - 1)) - 1
    nearest = bits + almost_half + ((bits >> _DROPPED_BITS) & 1)
    is_subnormal = exponent == 0
    signed_zero = bits & float32.SIGN
    is_not_finite = exponent == float32.EXPONENT
    return xp.where(is_subnormal, signed_zero, xp.where(is_not_finite, bits, nearest))


def unpack_scale(words: ArrayT) -> tuple[ArrayT, ArrayT]:
    """The scale and the offset that the hardware reads from each word. It ignores the other bits.

    Args:
      words: int64 or uint64, also from code that only widens a float32's bits.

    Returns:
      (float32 scales, int16 offsets).

    Raises:
      TypeError: for another type.

    >>> [part.tolist() for part in npu.quant.unpack_scale(npu.quant.pack_scale([0.1], -3))]
    [[0.0999755859375], [-3]]
    """
    library, (array,) = taken(words)
    _check_64_bits(library.xp)
    if array.dtype.name not in ("int64", "uint64"):
        raise TypeError(f"words must be int64 or uint64, got {array.dtype}")
    offset_field = ((array >> _OFFSET_AT) & _OFFSET_MASK).astype(np.int16)
    offsets = (offset_field ^ _OFFSET_SIGN) - _OFFSET_SIGN  # 256 to 511 become -256 to -1
    scales = (array & _SCALE_MASK).astype(np.uint32).view(np.float32)
    return library.give_back(scales), library.give_back(offsets)


def _from_python(x: AnyArray) -> AnyArray:
    """Python's numbers and lists become float32. NumPy's float64, a subclass of `float`, does not."""
    return np.asarray(x, np.float32) if type(x) in (int, float, list, tuple) else x


def _check_64_bits(xp: ModuleType) -> None:
    if xp.result_type(int).itemsize < 8:
        raise TypeError(
            "the words have 64 bits, and JAX's x64 mode is off: pass NumPy arrays, or turn it on with "
            "jax.config.update('jax_enable_x64', True)"
        )
