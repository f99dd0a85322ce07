"""Element types: how upstream spells them, and PyTorch's rules for them, which CANN shares."""

from jaxnpu._src.support.table import TYPES
from tools.support_table.values import DType, Options, Tensor, Value

# If a type that does not exist passes too, then no check of the type was seen.
MADE_UP = "float_made_up"

_ATEN = "Bool Byte Char Short Int Long Half BFloat16 Float Double ComplexFloat ComplexDouble"
_CANN = "BOOL UINT8 INT8 INT16 INT32 INT64 FLOAT16 BF16 FLOAT DOUBLE COMPLEX64 COMPLEX128"
_SPELLINGS = {
    spelling: DType(name)
    for name, aten, cann in zip(TYPES, _ATEN.split(), _CANN.split(), strict=True)
    for spelling in (f"k{aten}", f"ScalarType::{aten}", f"DT_{cann}", f"ACL_{cann}")
}
_ATEN_OTHERS = ("kFloat8", "kUInt", "kQInt", "kQUInt", "kComplexHalf", "ScalarType::")

BOOL, INTEGER, FLOATING, COMPLEX = range(4)
# The pairs whose promotion is not simply the later of TYPES.
_WIDENED = {
    ("uint8", "int8"): "int16",
    ("float16", "bfloat16"): "float32",
    ("float64", "complex64"): "complex128",
}


def named(qualified_name: str) -> DType | None:
    """Finds the type that a C++ name means. One that the table does not cover keeps that name."""
    parts = qualified_name.split("::")
    for spelling in (parts[-1], "::".join(parts[-2:])):
        if spelling in _SPELLINGS:
            return _SPELLINGS[spelling]
        if spelling.startswith(("DT_", *_ATEN_OTHERS)):
            return DType(spelling)
    return None


def dtype_of(value: Value) -> DType | None:
    if isinstance(value, Tensor | Options):
        return value.dtype
    return value if isinstance(value, DType) else None


def category(value: Value) -> int | None:
    dtype = dtype_of(value)
    if dtype is None or dtype.name not in (*TYPES, MADE_UP):
        return None
    if dtype.name == "bool":
        return BOOL
    if "int" in dtype.name:
        return INTEGER
    return COMPLEX if "complex" in dtype.name else FLOATING


def is_of(value: Value, *categories: int) -> bool | None:
    found = category(value)
    return None if found is None else found in categories


def can_cast(source: Value, target: Value) -> bool | None:
    low, high = category(source), category(target)
    return None if low is None or high is None else low <= high


def promote(first: Value, second: Value) -> DType | None:
    a, b = dtype_of(first), dtype_of(second)
    if a is None or b is None or a == b:
        return a if a == b else None
    if a.name not in TYPES or b.name not in TYPES:
        return None
    low, high = sorted((a.name, b.name), key=TYPES.index)
    return DType(_WIDENED.get((low, high), high))
