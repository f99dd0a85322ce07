"""Element types: their names in NumPy, PyTorch and CANN, and the facts that layouts need."""

import functools
import re
from typing import Any

import ml_dtypes
import numpy as np

from jaxnpu._src.layout.shapes import ceil_div

DTypeLike = Any

FOUR_BIT = tuple(map(np.dtype, (ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float4_e2m1fn)))
_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("int4", "uint4", "float4_e2m1fn"),
)
DTYPES = {name: np.dtype(getattr(ml_dtypes, name, name)) for name in _NAMES}
_SUPPORTED = frozenset(DTYPES.values())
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


def parse_dtype(dtype: DTypeLike) -> np.dtype:
    """A NumPy, JAX or PyTorch type, or a name such as `fp16`, `half` or `DT_FLOAT16`, as a NumPy dtype."""
    if isinstance(dtype, str) or type(dtype).__module__ == "torch":
        name = re.sub(r"^(torch\.|numpy\.|np\.|jnp\.|dt_|acl_)", "", str(dtype).strip().lower())
        name = re.sub(r"^(fp|f(?=16|32|64|8_))", "float", name)
        found = DTYPES.get(_ALIASES.get(name, name))
    else:
        try:
            found = None if dtype is None else np.dtype(dtype).newbyteorder("=")
        except (TypeError, ValueError):
            found = None
    if found is None or found not in _SUPPORTED:
        raise TypeError(f"dtype {dtype!r} is not supported; use one of {', '.join(DTYPES)}")
    return found


def bit_width(dtype: np.dtype) -> int:
    """Bits per element on the device. NumPy and JAX spend a byte on each four-bit value."""
    return 4 if dtype in FOUR_BIT else 8 * dtype.itemsize


def byte_count(elements: int, dtype: np.dtype) -> int:
    return ceil_div(elements * bit_width(dtype), 8)


def default_c0(dtype: np.dtype) -> int:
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
    if is_integer(dtype):
        return np.array(ml_dtypes.iinfo(dtype).max, dtype)
    return np.array(ml_dtypes.finfo(dtype).max if dtype in FOUR_BIT else np.nan, dtype)
