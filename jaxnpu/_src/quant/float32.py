"""The bits of a float32: the sign, 8 bits of exponent, and 23 of fraction.

The encodings compute on these bits as integers. That gives the same result in every library, and keeps
subnormals, which XLA's floating-point arithmetic flushes to zero. With the sign cleared, the bits of two
floats compare as their magnitudes do.
"""

import numpy as np

from jaxnpu._src.base.arrays import AnyArray

FRACTION_BITS = 23
EXPONENT_BIAS = 127
LARGEST_EXPONENT_FIELD = 254  # of a finite value

SIGN = 0x80000000
MAGNITUDE = 0x7FFFFFFF
EXPONENT = 0x7F800000
FRACTION = 0x007FFFFF

LEADING_ONE = 0x00800000  # which a normal value has in front of its fraction, and does not store
LEAST_NORMAL = 0x00800000
INFINITY = 0x7F800000  # any greater magnitude is a NaN
NAN = 0x7FC00000

_SOURCE_TYPES = ("float16", "bfloat16", "float32")


def bits_of(x: AnyArray, name: str) -> AnyArray:
    """Widens floats to float32, and gives the bits as int32. So `bits >> 31` is -1 for a negative one."""
    if x.dtype.name not in _SOURCE_TYPES:
        raise TypeError(f"{name} must be {', '.join(_SOURCE_TYPES)}, got {x.dtype}; convert it first")
    if x.dtype.name == "bfloat16":  # the top half of a float32. A conversion could flush its subnormals
        return x.view(np.int16).astype(np.int32) << 16
    with np.errstate(invalid="ignore"):  # NumPy would warn of a signalling NaN
        return x.astype(np.float32).view(np.int32)
