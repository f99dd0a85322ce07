"""The explanation that bytes of one type were read as another of the same width."""

from collections.abc import Iterator

import numpy as np

from jaxnpu._src.accuracy.trial import probes_of, share_near, verdict
from jaxnpu._src.layout.dtypes import NAMES, TypeName, bit_width, parse_dtype

_REAL = [TypeName(name) for name in NAMES if name != "bool" and "complex" not in name]


def wrong_types(bits: np.ndarray, values: np.ndarray, subject: str, criterion: str) -> Iterator[str]:
    """The types in which the bytes of `bits` are `values`, which has the same shape."""
    if bits.dtype.kind in "bc" or values.dtype.kind == "c":
        return
    bits, values = np.atleast_1d(bits, values)
    probes = probes_of(values.shape)
    for other in (parse_dtype(each.name) for each in _REAL if bit_width(each) == bit_width(bits.dtype)):
        if other != bits.dtype and share_near(bits[probes].view(other), values[probes]) > 0.9:
            stored = (values if other.isbuiltin == 1 else values.astype(np.float64)).astype(other)
            # Small integers read as floats are all but zero, and zeros are zeros in any type.
            if stored.any() and verdict(bits.view(other), stored, criterion).passed:
                yield f"{subject} is {other}, read as {bits.dtype}"
    swapped = bits.view(f"u{bits.itemsize}").byteswap().view(bits.dtype)
    if share_near(swapped[probes], values[probes]) > 0.9 and verdict(swapped, values, criterion).passed:
        yield f"{subject} is in the other byte order"
