"""Host arrays as the bytes that a device holds, where values narrower than a byte lie side by side.

The first value takes the lowest bits, and unused bits at the end are zero.
"""

import math

import numpy as np

from jaxnpu._src.base.dtypes import bit_width, byte_count
from jaxnpu._src.base.shapes import Shape


def to_bytes(x: np.ndarray) -> np.ndarray:
    """The flat device bytes of an array."""
    octets = np.ascontiguousarray(x).reshape(-1).view(np.uint8)
    bits = bit_width(x.dtype)
    if bits >= 8:
        return octets
    return _regrouped(octets, old_bits=bits, new_bits=8)[: byte_count(x.size, x.dtype)]


def from_bytes(octets: np.ndarray, dtype: np.dtype, shape: Shape) -> np.ndarray:
    """The array that flat device bytes hold."""
    bits = bit_width(dtype)
    if bits < 8:
        octets = _regrouped(octets, old_bits=8, new_bits=bits)[: math.prod(shape)]
    return octets.view(dtype).reshape(shape)


def _regrouped(fields: np.ndarray, *, old_bits: int, new_bits: int) -> np.ndarray:
    """Cuts a stream of bit fields into fields of another width. Each field has a uint8 of its own.

    Old fields are joined into the shortest words that hold whole new ones, and the words are cut up again.

    >>> _regrouped(np.array([0x1, 0x2, 0x3], np.uint8), old_bits=4, new_bits=8).tobytes().hex(" ")
    '21 03'
    """
    word_bits = math.lcm(old_bits, new_bits)
    word_type = np.min_scalar_type(2**word_bits - 1)
    fields_per_word = word_bits // old_bits
    old_mask = 2**old_bits - 1
    new_mask = 2**new_bits - 1

    missing = -fields.size % fields_per_word
    groups = np.pad(fields & old_mask, (0, missing)).reshape(-1, fields_per_word)
    words = np.zeros(len(groups), word_type)
    for place, column in enumerate(groups.T):
        words |= column.astype(word_type) << (place * old_bits)

    columns = [((words >> shift) & new_mask).astype(np.uint8) for shift in range(0, word_bits, new_bits)]
    return np.stack(columns, axis=-1).reshape(-1)
