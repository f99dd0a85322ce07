"""Rounds float32 values to the narrow codes of quantised data, as the card's saturating casts do."""

import functools
from collections.abc import Collection

import numpy as np

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.base.dtypes import is_integer, limits, parse_dtype
from jaxnpu._src.ops.checks import either, refuse_left_out
from jaxnpu._src.ops.primitives import namespace
from jaxnpu._src.quant.int4 import pack_int4

INT4 = parse_dtype("int4")
INT8 = np.dtype(np.int8)
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
INT4_PER_WORD = 8


@functools.cache
def range_of(dtype: np.dtype) -> tuple[np.float32, np.float32]:
    """The least and the largest code. float32 rounds int32's largest up, to 2^31."""
    return np.float32(limits(dtype).min), np.float32(limits(dtype).max)


def to_codes(x: AnyArray, dtype: np.dtype) -> AnyArray:
    """The codes nearest to float32 values, with ties to even. They saturate, and a NaN gives zero.

    Args:
      x: float32 values.
      dtype: int8, uint8, int32, a float8 type, or int4, whose codes come packed: eight to an int32, along the
        last axis.
    """
    xp = namespace(x)
    least, largest = range_of(dtype)
    numbers = xp.where(xp.isnan(x), np.float32(0), x)
    clipped = xp.minimum(xp.maximum(numbers, least), largest)
    if not is_integer(dtype):
        return clipped.astype(dtype)
    whole = xp.rint(clipped)
    if dtype == INT4:
        return pack_int4(whole.astype(np.int8))
    if dtype == np.int32:
        return xp.where(whole == largest, np.int32(limits(dtype).max), whole.astype(dtype))
    return whole.astype(dtype)


def check_fills_words(x: AnyArray, name: str) -> None:
    """Refuses values whose int4 codes would leave the last word of a row part empty."""
    if x.shape[-1] % INT4_PER_WORD:
        raise ValueError(
            f"an int32 holds {INT4_PER_WORD} four-bit codes, so the last size of {name} must be a multiple "
            f"of {INT4_PER_WORD}; got shape {list(x.shape)}"
        )


def check_code_type(dtype: np.dtype, name: str, allowed: Collection[str]) -> None:
    """`check_type`, for an argument that names a type."""
    if dtype.name not in allowed:
        raise TypeError(f"{name} must be {either(allowed)}, got {dtype}")


def refuse_unless_zero(**arguments: float | None) -> None:
    """`refuse_left_out`, for numbers that 0 turns off."""
    refuse_left_out(**{name: value or None for name, value in arguments.items()})
