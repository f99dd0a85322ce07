"""Stand-ins for the functions by which NumPy pickles its arrays, so that none of NumPy's own is called.

A pickle makes each of these with a call, and then hands it a state:

    a type     dtype("f2", ...)            the state (version, byte order, ...)
    an array   _reconstruct(ndarray, ...)  the state (version, shape, type, Fortran order?, bytes)
    a scalar   scalar(type, bytes)         no state
"""

import math
from typing import Any

import numpy as np

from jaxnpu._src.base.dtypes import ELEMENT_TYPES, ElementType
from jaxnpu._src.base.spelling import check_shape

_NUMBERS_AND_TEXT = tuple("biufcSU")  # as NumPy's codes of types begin


class _PickledType:
    """Stands in for a type. `dtype` is None unless it is one of numbers or of text."""

    def __init__(self, code: object, *flags: object) -> None:
        self.dtype: np.dtype | None = None
        if isinstance(code, ElementType):  # which stands in for a class of ml_dtypes
            self.dtype = code.dtype
        elif isinstance(code, str) and code.startswith(_NUMBERS_AND_TEXT) and code[1:].isdecimal():
            self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if self.dtype is not None and state[1] == ">":
            self.dtype = self.dtype.newbyteorder(">")


class PickledArray:
    """Stands in for an array. `values` is None if it holds objects, dates or records."""

    def __init__(self, *ignored: object) -> None:
        self.values: np.ndarray | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, shape, pickled_type, is_fortran, data = state
        if pickled_type.dtype is not None:
            flat = np.frombuffer(data, pickled_type.dtype, math.prod(check_shape(shape)))
            self.values = flat.reshape(shape, order="F" if is_fortran else "C")


def _scalar(pickled_type: _PickledType, data: bytes) -> PickledArray | np.generic:
    if pickled_type.dtype is None:
        return PickledArray()
    return np.frombuffer(data, pickled_type.dtype)[0]


def _no_bytes() -> bytes:
    """Stands in for `bytes()`, by which an empty array's data is pickled. The real one takes any length."""
    return b""


# Pairs of a stand-in and the name that it takes, as `torch.serialization.safe_globals` wants them.
NUMPY_STAND_INS = [
    (_PickledType, "numpy.dtype"),
    (PickledArray, "numpy.ndarray"),
    (PickledArray, "numpy.core.multiarray._reconstruct"),  # NumPy 1
    (PickledArray, "numpy._core.multiarray._reconstruct"),
    (_scalar, "numpy.core.multiarray.scalar"),  # NumPy 1
    (_scalar, "numpy._core.multiarray.scalar"),
    *((row, f"ml_dtypes.{row.name}") for row in ELEMENT_TYPES if row.carrier),
    (_no_bytes, "builtins.bytes"),
]
