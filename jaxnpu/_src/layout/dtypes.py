"""Element types: their names in NumPy, PyTorch and CANN, and the facts that layouts need.

ml_dtypes is imported only for data of one of its types: it takes longer than the rest of a short command.
"""

import functools
import importlib
import re
from typing import Any, NamedTuple

import numpy as np

from jaxnpu._src.layout.shapes import ceil_div

DTypeLike = Any

NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("int4", "uint4", "float4_e2m1fn"),
)
_ALIASES = {
    "half": "float16",
    "float": "float32",
    "single": "float32",
    "double": "float64",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "bf16": "bfloat16",
    "bool_": "bool",
    "float8_e4m3": "float8_e4m3fn",
    "float8_e8m0": "float8_e8m0fnu",
    "float4_e2m1": "float4_e2m1fn",
}


class TypeName(NamedTuple):
    """A type by its name alone, which is all that a layout needs of it."""

    name: str


Element = np.dtype | TypeName


def parse_type_name(dtype: DTypeLike) -> TypeName:
    """Takes a NumPy, JAX or PyTorch type, or a name such as `fp16`, `half` or `DT_FLOAT16`."""
    if isinstance(dtype, str) or type(dtype).__module__ == "torch":
        name = re.sub(
            r"^(torch\.|numpy\.|np\.|jnp\.|dt_|acl_)", "", str(dtype).strip().lower().removesuffix("_t")
        )
        name = re.sub(r"^(fp|f(?=16|32|64|8_))", "float", name)
        name = _ALIASES.get(name, name)
    else:
        try:
            name = "" if dtype is None else _name_of(np.dtype(dtype))
        except (TypeError, ValueError):
            name = ""
    if name not in NAMES:
        raise TypeError(f"dtype {dtype!r} is not supported; use one of {', '.join(NAMES)}")
    return TypeName(name)


def parse_dtype(dtype: DTypeLike) -> np.dtype:
    """What `parse_type_name` takes, as a NumPy dtype in the machine's byte order."""
    return _dtype_named(parse_type_name(dtype).name)


@functools.cache
def _name_of(dtype: np.dtype) -> str:
    return dtype.name  # NumPy works it out anew each time


@functools.cache
def _dtype_named(name: str) -> np.dtype:
    return np.dtype(getattr(np if hasattr(np, name) else importlib.import_module("ml_dtypes"), name))


def limits(dtype: np.dtype) -> Any:
    """`iinfo` or `finfo`, for every supported type."""
    library = np if dtype.isbuiltin == 1 else importlib.import_module("ml_dtypes")
    return library.iinfo(dtype) if is_integer(dtype) else library.finfo(dtype)


@functools.cache
def bit_width(dtype: Element) -> int:
    """Bits per element on the device. NumPy and JAX spend a byte on each four-bit value."""
    return int(digits[0]) if (digits := re.search(r"\d+", dtype.name)) else 8


def byte_count(elements: int, dtype: Element) -> int:
    return ceil_div(elements * bit_width(dtype), 8)


def default_c0(dtype: Element) -> int:
    """The innermost block of a tiled format: 16 elements, widened to 32 bytes for narrow types."""
    return max(16, 256 // bit_width(dtype))


@functools.cache
def is_integer(dtype: np.dtype) -> bool:
    return dtype.name.startswith(("int", "uint"))


@functools.cache
def is_float(dtype: np.dtype) -> bool:
    """Whether `dtype` is a real floating type. NumPy's own tests do not know bfloat16 and the like."""
    return "float" in dtype.name


def uninitialised(dtype: np.dtype) -> np.ndarray:
    """What stands for memory that nobody wrote: NaN, or the largest value of a type without one."""
    if dtype == np.bool_:
        return np.array(True)
    return np.array(limits(dtype).max if is_integer(dtype) or bit_width(dtype) == 4 else np.nan, dtype)
