"""Stand-ins for the functions by which NumPy pickles its arrays, so that none of NumPy's own is called."""

import math
from typing import Any

import numpy as np

from jaxnpu._src.base.dtypes import ELEMENT_TYPES, ElementType
from jaxnpu._src.base.spelling import check_shape


class _PickledType:
    """`dtype` is None unless it is a type of numbers or of text."""

    def __init__(self, code: object, *flags: object) -> None:
        self.dtype = code.dtype if isinstance(code, ElementType) else None
        if isinstance(code, str) and code[:1] in tuple("biufcSU") and code[1:].isdecimal():
            self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if self.dtype is not None and state[1] == ">":
            self.dtype = self.dtype.newbyteorder(">")


class PickledArray:
    """`values` is None if the array holds objects, dates or records."""

    def __init__(self, *ignored: object) -> None:
        self.values: np.ndarray | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, shape, pickled, fortran, data = state
        if pickled.dtype is not None:
            flat = np.frombuffer(data, pickled.dtype, math.prod(check_shape(shape)))
            self.values = flat.reshape(shape, order="F" if fortran else "C")


def _scalar(pickled: _PickledType, data: bytes) -> object:
    return PickledArray() if pickled.dtype is None else np.frombuffer(data, pickled.dtype)[0]


def _no_bytes() -> bytes:
    return b""


# Pairs of a stand-in and the name that it takes, as `torch.serialization.safe_globals` wants them.
NUMPY_STAND_INS = [
    (_PickledType, "numpy.dtype"),
    (PickledArray, "numpy.ndarray"),
    *((PickledArray, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    *((_scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    *((row, f"ml_dtypes.{row.name}") for row in ELEMENT_TYPES if row.carrier),
    (_no_bytes, "builtins.bytes"),
]
