"""The explanation that bytes of one type were read as another of the same width."""

from collections.abc import Iterator

import numpy as np

from jaxnpu._src.accuracy.criteria import Judge
from jaxnpu._src.accuracy.proof import probes_of, proves, share_near
from jaxnpu._src.accuracy.report import Diagnosis
from jaxnpu._src.base.dtypes import ELEMENT_TYPES, bit_width

_REAL = [row for row in ELEMENT_TYPES if row.kind not in ("bool", "complex")]


def wrong_types(bits: np.ndarray, values: np.ndarray, subject: str, judge: Judge) -> Iterator[Diagnosis]:
    """The types in which the bytes of `bits` are `values`, which has the same shape."""
    if bits.dtype.kind in "bc" or values.dtype.kind == "c":
        return
    bits, values = np.atleast_1d(bits, values)
    probes = probes_of(values.shape)
    for other in (row.dtype for row in _REAL if row.bits == bit_width(bits.dtype)):
        if other != bits.dtype and share_near(bits[probes].view(other), values[probes]) > 0.9:
            stored = (values if other.isbuiltin == 1 else values.astype(np.float32)).astype(other)
            # Small integers read as floats are all but zero, and zeros are zeros in any type.
            if stored.any() and proves(bits.view(other), stored, judge):
                yield Diagnosis("type", f"{subject} is {other}, read as {bits.dtype}")
    if share_near(_swapped(bits[probes]), values[probes]) > 0.9 and proves(_swapped(bits), values, judge):
        yield Diagnosis("byte_order", f"{subject} is in the other byte order")


def _swapped(x: np.ndarray) -> np.ndarray:
    return x.view(f"u{x.itemsize}").byteswap().view(x.dtype)
