"""The kinds of argument that operators take. A parameter's annotation says which kind it is.

`calls.py` converts each argument by its kind, and the PyTorch device makes an operator's schema from the
kinds. So a signature is written only once.
"""

import enum
import functools
import inspect
import typing
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple

import numpy as np

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.base.dtypes import ELEMENT_TYPES, parse_dtype


class Kind(enum.Enum):
    ARRAY = enum.auto()
    ARRAYS = enum.auto()
    WEIGHT = enum.auto()
    CACHE = enum.auto()
    WRITTEN = enum.auto()
    INTEGERS = enum.auto()
    DTYPE = enum.auto()


# An array of any library, or a tensor in any format. The operator gets its values.
Array = Annotated[AnyArray, Kind.ARRAY]
# A list of those.
Arrays = Annotated[list[AnyArray], Kind.ARRAYS]
# The same as `Array` to the caller. A tensor whose data is JAX's stays one, so that its tiles can be used.
Weight = Annotated[AnyArray, Kind.WEIGHT]
# The same as `Array` to the caller. The operator gets a `Stored`, to read a part of it or ask for its format.
Cache = Annotated[AnyArray, Kind.CACHE]
# A `Cache` that the operator writes to. As a result, its new value.
Written = Annotated[AnyArray, Kind.WRITTEN]
# Data that torch_npu takes as a list, such as lengths. The operator gets a vector, which may be traced.
Integers = Annotated[AnyArray, Kind.INTEGERS]
# An element type in any spelling, or torch_npu's number for it. The operator gets a NumPy dtype.
DType = Annotated[Any, Kind.DTYPE]

ID_OFFSET = 256  # torch_npu numbers a type by its id in CANN plus this, or else as PyTorch does
HIFLOAT8_ID = ID_OFFSET + 34
FLOAT4_E1M2_ID = ID_OFFSET + 41
# PyTorch's numbers (c10::ScalarType). Its quantised types only name the integers that they hold.
_PYTORCHS_NUMBERS = {
    0: "uint8",
    1: "int8",
    2: "int16",
    3: "int32",
    4: "int64",
    5: "float16",
    6: "float32",
    7: "float64",
    11: "bool",
    12: "qint8",
    13: "quint8",
    14: "qint32",
    15: "bfloat16",
    16: "quint4x2",
    23: "float8_e5m2",
    24: "float8_e4m3fn",
    44: "float8_e8m0fnu",
    45: "float4_e2m1fn_x2",
}
_CANNS_NUMBERS = {ID_OFFSET + row.acl_id: row.name for row in ELEMENT_TYPES if row.acl_id is not None}
_LEFT_OUT_NUMBERS = {HIFLOAT8_ID: "hifloat8", FLOAT4_E1M2_ID: "float4_e1m2fn_x2"}
_HELD_BY = {
    "qint8": "int8",
    "quint8": "uint8",
    "qint32": "int32",
    "quint4x2": "int4",
    "float4_e2m1fn_x2": "float4_e2m1fn",
}


class Parameter(NamedTuple):
    """What an annotation says.

    Attributes:
      kind: a `Kind`, or else the plain type, such as `int`.
      is_optional: whether None is allowed.
    """

    kind: Any
    is_optional: bool


def parameter_of(annotation: Any) -> Parameter:
    options = [annotation]
    if typing.get_origin(annotation) in (typing.Union, UnionType):
        options = list(typing.get_args(annotation))
    kind = next(option for option in options if option is not NoneType)
    if typing.get_origin(kind) is Annotated:
        _, kind = typing.get_args(kind)
    return Parameter(kind, is_optional=NoneType in options)


@functools.cache
def parameters_of(function: Callable[..., Any]) -> dict[str, Parameter]:
    parameters = inspect.signature(function).parameters
    return {name: parameter_of(parameter.annotation) for name, parameter in parameters.items()}


def as_element_type(dtype: object, name: str) -> np.dtype:
    """The type that the argument `name` means. A packed type, such as quint4x2, gives that of one value."""
    if isinstance(dtype, int):
        known = _PYTORCHS_NUMBERS | _CANNS_NUMBERS | _LEFT_OUT_NUMBERS
        if dtype not in known:
            raise TypeError(f"{name}={dtype} is torch_npu's number for no type that an operator takes")
        dtype = known[dtype]
    spelling = str(dtype).removeprefix("torch.")
    if spelling in _LEFT_OUT_NUMBERS.values():
        raise NotImplementedError(f"{name}={spelling} is not modelled")
    try:
        return parse_dtype(_HELD_BY.get(spelling, dtype))
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
