"""Host arrays as the bytes that a device holds, where values narrower than a byte lie side by side.

The first value takes the lowest bits, and unused bits at the end are zero.
"""

import math

import numpy as np

from jaxnpu._src.base.dtypes import bit_width, byte_count
from jaxnpu._src.base.shapes import Shape


def to_bytes(x: np.ndarray) -> np.ndarray:
    """The flat device bytes of an array."""
    octets, bits = np.ascontiguousarray(x).reshape(-1).view(np.uint8), bit_width(x.dtype)
    return octets if bits >= 8 else _regrouped(octets, bits, 8)[: byte_count(x.size, x.dtype)]


def from_bytes(octets: np.ndarray, dtype: np.dtype, shape: Shape) -> np.ndarray:
    """The array that flat device bytes hold."""
    if (bits := bit_width(dtype)) < 8:
        octets = _regrouped(octets, 8, bits)[: math.prod(shape)]
    return octets.view(dtype).reshape(shape)


def _regrouped(fields: np.ndarray, old: int, new: int) -> np.ndarray:
    """A stream of fields of `old` bits, cut into fields of `new` bits. Each field has a byte of its own."""
    width = math.lcm(old, new)
    word = np.min_scalar_type(2**width - 1)
    groups = np.pad(fields & (2**old - 1), (0, -fields.size % (width // old))).reshape(-1, width // old)
    words = np.zeros(len(groups), word)
    for at, column in enumerate(groups.T):
        words |= column.astype(word) << at * old
    cut = [((words >> shift) & (2**new - 1)).astype(np.uint8) for shift in range(0, width, new)]
    return np.stack(cut, axis=-1).reshape(-1)
